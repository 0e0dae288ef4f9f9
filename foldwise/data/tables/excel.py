"""Excel workbooks. openpyxl is imported on use, because it is slow to load and a GPU image may lack it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import ParseError

from foldwise.core.errors import UserError, format_names
from foldwise.data.tables.header import (
    HEADER_SEARCH_ROWS,
    Row,
    check_header_width,
    find_header,
    get_nonempty_width,
    iter_data_rows,
    split_into_tables,
)
from foldwise.data.tables.options import ReadOptions
from foldwise.data.tables.streams import open_archive
from foldwise.data.tables.table import Table, convert_to_text

MAX_SHEET_ROWS = 1_048_576
MAX_CELL_LENGTH = 32_767
# A workbook escapes characters that are invalid in XML as _x000B_, so text of that form needs escaping too.
NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


class WorksheetViews(NamedTuple):
    """One sheet opened twice, because openpyxl reads either the cached values or the formulas."""

    value_view: Any
    formula_view: Any

    def iter_rows(self) -> Iterator[Row]:
        from openpyxl.utils.escape import unescape

        for view in self:
            view.reset_dimensions()  # Some programs store a wrong size, which would truncate the table.
        for row_number, (row, formulas) in enumerate(
            zip(self.value_view.rows, self.formula_view.values, strict=True), 1
        ):
            cells = [unescape(text) for text in map(_get_display_value, row, formulas)]
            yield row_number, cells if any(cells) or any(cell.data_type != "n" for cell in row) else []

    def read_first_rows(self) -> list[list[str]]:
        return [cells for _, cells in islice(self.iter_rows(), HEADER_SEARCH_ROWS)]


def read_workbook(
    path: Path, file: IO[bytes], expected_columns: Sequence[str], chunk_size: int, options: ReadOptions
) -> Iterator[Table]:
    """Yield the sheet that best matches `expected_columns`, as tables of at most `chunk_size` rows."""
    from openpyxl import load_workbook

    if "[Content_Types].xml" not in open_archive(path, file).namelist():
        raise UserError(f"{path} is not an Excel workbook. Save it again as .xlsx or as CSV.")
    try:
        views = [load_workbook(file, read_only=True, data_only=data_only).worksheets for data_only in (True, False)]
        sheet = _choose_sheet(path, list(map(WorksheetViews, *views)), expected_columns, options)
        first_rows = sheet.read_first_rows()
        header = find_header(first_rows, expected_columns, options)
        check_header_width(path, header, first_rows)
        rows = iter_data_rows(path, header.names, islice(sheet.iter_rows(), header.row + 1, None), "row", options)
        yield from split_into_tables(path, header, rows, chunk_size, "row")
    except (ParseError, KeyError) as error:
        raise UserError(f"{path} is damaged ({error}). Save it again as .xlsx or as CSV.") from None


def _choose_sheet(
    path: Path, sheets: list[WorksheetViews], expected_columns: Sequence[str], options: ReadOptions
) -> WorksheetViews:
    def score_sheet(sheet: WorksheetViews) -> tuple[int, bool, bool]:
        first_rows = sheet.read_first_rows()
        match_count = find_header(first_rows, expected_columns, options).match_count
        return match_count, any(map(get_nonempty_width, first_rows)), sheet.value_view.sheet_state == "visible"

    scores = list(map(score_sheet, sheets))
    best_sheets = [sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores)]
    if len(best_sheets) > 1 and max(scores)[0]:
        titles = format_names(sheet.value_view.title for sheet in best_sheets)
        raise UserError(
            f"{path}: the sheets {titles} could each be the table. "
            "Hide or delete all but one, or save that one as a separate file."
        )
    return best_sheets[0]


def _get_display_value(cell: Any, formula: Any) -> str:
    if cell.value is None and cell.data_type == "n":
        return convert_to_text(formula)  # pandas stores a text that starts with = as a formula without a value.
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))  # The id 007 is often 7 in the format 000.
    return convert_to_text(cell.value)


def write_workbook(rows: Iterable[Sequence[Any]], path: Path) -> None:
    """Write `rows` as one sheet, with every string stored as text and never as a formula."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def create_cell(value: Any, row_number: int) -> Any:
        if not isinstance(value, str):
            return value
        text = NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(text) > MAX_CELL_LENGTH:
            raise UserError(
                f"{path.name}, row {row_number}: a workbook's cell holds at most {MAX_CELL_LENGTH:,} characters. "
                "Write .csv or .parquet instead."
            )
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # Otherwise openpyxl stores =1+1 as a formula.
        if text.startswith(("=", "+", "-", "@")):
            cell.quotePrefix = True  # The cell stays text when it is edited.
        return cell

    try:
        for row_number, row in enumerate(rows, 1):
            if row_number > MAX_SHEET_ROWS:
                raise UserError(
                    f"{path.name}: a sheet holds at most {MAX_SHEET_ROWS:,} rows. Write .csv or .parquet instead."
                )
            sheet.append([create_cell(value, row_number) for value in row])
    finally:
        workbook.save(path)  # Only saving removes openpyxl's temporary file. The caller discards a failed write.
