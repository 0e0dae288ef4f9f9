"""CSV and TSV with dialect detection: the delimiter is the one that splits the header into the expected columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

from foldwise.core.errors import UserError
from foldwise.data.tables.header import (
    HEADER_SEARCH_ROWS,
    Header,
    Row,
    check_header_width,
    find_header,
    get_nonempty_width,
    iter_data_rows,
    split_into_tables,
)
from foldwise.data.tables.options import ReadOptions
from foldwise.data.tables.streams import LineReader
from foldwise.data.tables.table import MAX_TEXT_LENGTH, Table

DELIMITERS = ",\t;|"
NO_DELIMITER = "\uffff"  # A Unicode noncharacter, which no text contains.
FASTTEXT_PREFIX = "__label__"
WELL_QUOTED = re.compile(r'[^"]*|("[^"]*")+')


def read_delimited(
    path: Path, file: IO[bytes], expected_columns: Sequence[str], chunk_size: int, options: ReadOptions
) -> Iterator[Table]:
    """Detect the dialect and the header, and return the rows as tables of at most `chunk_size` rows."""
    csv.field_size_limit(max(MAX_TEXT_LENGTH, csv.field_size_limit()))
    lines = LineReader(path, file, options.encoding)
    samples = {delimiter: _read_first_rows(lines, delimiter=delimiter) for delimiter in DELIMITERS}
    headers = {
        delimiter: find_header(first_rows, expected_columns, options) for delimiter, first_rows in samples.items()
    }
    delimiter = _choose_delimiter(headers, samples)
    if not headers[delimiter].match_count:
        _reject_fasttext(lines)
    dialect = _detect_dialect(lines, delimiter, headers[delimiter], samples[delimiter])
    first_rows = _read_first_rows(lines, **dialect)
    header = find_header(first_rows, expected_columns, options)
    check_header_width(path, header, first_rows)
    rows = iter_data_rows(path, header.names, _read_data_rows(lines, header, dialect), "line", options)
    return split_into_tables(path, header, _validate_row_widths(path, rows, header, first_rows), chunk_size, "line")


def _choose_delimiter(headers: dict[str, Header], samples: dict[str, list[list[str]]]) -> str:
    if any(header.row >= 0 for header in headers.values()):
        candidates = [delimiter for delimiter, header in headers.items() if header.row >= 0]
        return max(candidates, key=lambda delimiter: _score_delimiter(headers[delimiter], samples[delimiter]))

    def rank_delimiter(delimiter: str) -> tuple[int, int, bool]:
        """Rank by the number of rows of equal width. A tab wins a tie, because it is the rarest inside a text."""
        width_counts = Counter(len(cells) for cells in samples[delimiter] if len(cells) > 1)
        is_in_most_rows = 2 * width_counts.total() > sum(map(bool, samples[delimiter]))
        if width_counts and not is_in_most_rows:
            return -1, 0, False
        return max(width_counts.values(), default=0), headers[delimiter].match_count, delimiter == "\t"

    return max(headers, key=rank_delimiter)


def _reject_fasttext(lines: LineReader) -> None:
    first_lines = list(islice(filter(str.strip, lines), HEADER_SEARCH_ROWS))
    if first_lines and all(line.startswith(FASTTEXT_PREFIX) for line in first_lines):
        raise UserError(
            f"{lines.path} is in fastText's format, where each line starts with {FASTTEXT_PREFIX}. Save it as a "
            "table with a header row, one column for the text and one for the label, such as a CSV file."
        )


def _score_delimiter(header: Header, first_rows: list[list[str]]) -> tuple[int, int, int]:
    """Score by the expected names, and then by the number of rows that are as wide as the header."""
    width = len(header.names)
    return header.match_count, sum(len(cells) == width > 1 for cells in first_rows), width


def _read_first_rows(lines: LineReader, **dialect: Any) -> list[list[str]]:
    first_rows: list[list[str]] = []
    # A wrong delimiter can cause this error. If the file is at fault, `_read_data_rows` reports it with its line.
    with suppress(csv.Error):
        first_rows.extend(islice(csv.reader(lines, **dialect), HEADER_SEARCH_ROWS))
    return first_rows


def _detect_dialect(lines: LineReader, delimiter: str, header: Header, first_rows: list[list[str]]) -> dict[str, Any]:
    if len(header.names) <= 1:
        return {"delimiter": NO_DELIMITER}
    first_row = header.names if header.row >= 0 else next(filter(None, first_rows), [])
    return {
        "delimiter": delimiter,
        "skipinitialspace": all(cell.startswith(" ") for cell in first_row[1:]),
        "quoting": csv.QUOTE_NONE if delimiter == "\t" and _has_bare_quotes(lines, header) else csv.QUOTE_MINIMAL,
    }


def _has_bare_quotes(lines: LineReader, header: Header) -> bool:
    """Return whether each line of a TSV file is one row, and has quotes that no quoting writer would produce."""
    has_bare_quote = False
    for index, line in enumerate(islice(lines, max(header.row, 0), None)):
        cells = line.rstrip("\n").split("\t")
        is_quoted_header = index == 0 and header.row >= 0 and cells != header.names
        if is_quoted_header or (line.strip() and len(cells) != len(header.names)):
            return False
        has_bare_quote = has_bare_quote or ('"' in line and not all(map(WELL_QUOTED.fullmatch, cells)))
    return has_bare_quote


def _read_data_rows(lines: LineReader, header: Header, dialect: dict[str, Any]) -> Iterator[Row]:
    line_iterator = iter(lines)
    preamble_reader = csv.reader(line_iterator, **dialect)
    for _ in islice(preamble_reader, header.row + 1):
        pass
    reader = csv.reader(line_iterator, strict=True, **dialect)
    first_line = preamble_reader.line_num + 1
    start_line = first_line
    try:
        for cells in reader:
            yield start_line, cells
            start_line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            message = f"a quoted text is longer than the limit of {MAX_TEXT_LENGTH:,} characters, or is never closed"
        else:
            message = "a quote is never closed, or more text follows its end"
        raise UserError(
            f'{lines.path}, line {start_line}: {message}. Quote the whole text and write each " in it as "".'
        ) from None


def _validate_row_widths(path: Path, rows: Iterator[Row], header: Header, first_rows: list[list[str]]) -> Iterator[Row]:
    """Yield `rows`, and reject one whose width differs from the header's, because its cells may be misaligned."""
    width = len(header.names)
    named_width = get_nonempty_width(header.names)
    # Some programs end the header, or every row but the header, with a delimiter.
    row_widths = {len(cells) for cells in first_rows[header.row + 1 :] if get_nonempty_width(cells)}
    row_width = row_widths.pop() if len(row_widths) == 1 else width
    for line_number, cells in rows:
        if len(cells) != width and not (
            len(cells) == row_width and get_nonempty_width(cells) <= named_width <= len(cells)
        ):
            if len(cells) > width:
                hint = "Put quotes around any text that contains the delimiter."
            else:
                hint = "Add the missing fields, even if empty, and put quotes around a text with a line break."
            origin = "the header has" if header.row >= 0 else "the list of column names has"
            raise UserError(f"{path}, line {line_number}: {origin} {width} fields, this row {len(cells)}. {hint}")
        yield line_number, cells
