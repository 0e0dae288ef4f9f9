"""Header detection, and iteration over the data rows of a CSV file or a sheet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from foldwise.core.errors import UserError, format_names
from foldwise.core.normalization import normalize_name
from foldwise.data.tables.options import ReadOptions
from foldwise.data.tables.table import COLUMNS_SETTING, Table

HEADER_SEARCH_ROWS = 100
NUMBER_PATTERN = re.compile(r"[-+]?\d[\d.,]*")
TOTAL_LABELS = {"total", "totals", "grand total", "sum"}

# The line or row number at which a row starts in the file, and its cells.
Row = tuple[int, list[str]]


class Header(NamedTuple):
    names: list[str]
    row: int
    """Its index, or -1 if the file has no header row."""
    match_count: int
    """How many of the expected names it has."""


def get_nonempty_width(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def find_header(first_rows: Sequence[list[str]], expected_columns: Sequence[str], options: ReadOptions) -> Header:
    """Return the file's header row, or `options.columns` unless the file has a row of those names."""
    if not options.columns:
        return _find_header_row(first_rows, expected_columns)
    header = _find_header_row(first_rows, options.columns)
    rows = [cells for cells in first_rows if get_nonempty_width(cells)]
    header_names = set(map(normalize_name, header.names)) - {""}
    # A single matching cell further down is a text that happens to equal the name.
    is_plausible = len(header_names) > 1 or rows[:1] == [header.names]
    if is_plausible and header_names in [set(map(normalize_name, names)) for names in options.column_layouts]:
        return header
    # A sheet omits a row's last blank cells, and a delimited file may end each row with a delimiter.
    widths = [max(map(get_nonempty_width, rows), default=0), *map(len, rows[:1])]
    for names in options.column_layouts:
        if len(names) in widths:
            return Header(names, -1, len(names))
    # The lines of a single column may contain a delimiter without quotes.
    return Header(list(options.columns), -1, int(len(options.columns) == 1))


def check_header_width(path: Path, header: Header, first_rows: Sequence[list[str]]) -> None:
    """Raise if the names given for a file without a header row do not match its number of columns."""
    if header.row < 0 and not header.match_count and (width := max(map(get_nonempty_width, first_rows), default=0)):
        raise UserError(
            f"{path} has {width} columns, but {len(header.names)} are named: {format_names(header.names)}. "
            "Name each column in order with ",
            *COLUMNS_SETTING,
        )


def _find_header_row(first_rows: Sequence[list[str]], expected_columns: Sequence[str]) -> Header:
    """Return the first row with the most expected names. A title may have one too, but is narrower than the data."""
    expected_names = set(map(normalize_name, expected_columns))
    widths = list(map(get_nonempty_width, first_rows))

    nonempty_rows = [row for row, width in enumerate(widths) if width]
    # Below a header of the one expected name, a line such as "call, text, or write" is data.
    samples = [first_rows[row] for row in nonempty_rows]
    if samples and len(samples[0]) == 1 and {normalize_name(samples[0][0])} == expected_names:
        has_table_below = len(set(map(len, samples[1:]))) == 1
        if not (has_table_below and expected_names <= set(map(normalize_name, samples[1]))):
            return Header(samples[0], nonempty_rows[0], 1)

    def score_row(row: int) -> tuple[int, bool]:
        match_count = len(expected_names.intersection(map(normalize_name, first_rows[row])))
        if match_count and row and widths[row - 1] == widths[row] > 1 and _looks_like_data(first_rows, row):
            match_count = 0
        return match_count, widths[row] >= median_low([width for width in widths[row + 1 :] if width] or [0])

    best_row = max(nonempty_rows, key=score_row, default=None)
    return (
        Header([], len(first_rows), 0)
        if best_row is None
        else Header(first_rows[best_row], best_row, score_row(best_row)[0])
    )


def _looks_like_data(first_rows: Sequence[list[str]], row: int) -> bool:
    """Return whether the row has a number or shares a value with an adjacent row, and so is not a header."""
    neighbors = [*first_rows[row - 1 : row], *first_rows[row + 1 : row + 2]]
    pairs = (pair for cells in neighbors for pair in zip(first_rows[row], cells, strict=False))
    has_shared_value = any(cell.strip() and cell == other for cell, other in pairs)
    return has_shared_value or any(map(NUMBER_PATTERN.fullmatch, first_rows[row]))


def iter_data_rows(
    path: Path, header: list[str], rows: Iterable[Row], unit: str, options: ReadOptions
) -> Iterator[Row]:
    """Yield the examples among the rows below the header. In a single column, an empty line is a blank text."""
    if sum(bool(name.strip()) for name in header) <= 1:
        yield from _fill_empty_rows(rows, len(header))
        return
    has_key = bool(options.key_column) and normalize_name(options.key_column or "") in map(normalize_name, header)
    last_row: Row = (0, [])
    blank_rows: list[Row] = []
    for row in rows:
        if row[1] == header:  # Files joined with `cat` repeat the header.
            continue
        if "".join(row[1]).strip():
            yield from ((position, [""] * len(header)) for position, _ in blank_rows)
            blank_rows.clear()
            last_row = row
            yield row
        # An empty line between rows of delimited fields is not a row. An empty row of a sheet is one.
        elif options.keep_blank_rows and (unit == "row" or len(row[1]) > 1):
            blank_rows.append(row)
    if _is_totals_row(last_row[1], header):
        raise UserError(f"{path}, {unit} {last_row[0]} looks like a row of totals, not an example. Delete it.")
    if not has_key:
        trailing_rows = ((position, [""] * len(header) if cells else []) for position, cells in blank_rows)
        yield from _fill_empty_rows(trailing_rows, len(header))


def _fill_empty_rows(rows: Iterable[Row], width: int) -> Iterator[Row]:
    """Yield `rows`, with blank cells for each empty row that is followed by a non-empty one."""
    empty_positions: list[int] = []
    for position, cells in rows:
        if not cells:
            empty_positions.append(position)
            continue
        yield from ((empty_position, [""] * width) for empty_position in empty_positions)
        empty_positions.clear()
        yield position, cells


def _is_totals_row(cells: list[str], header: list[str]) -> bool:
    values = [normalize_name(cell) for cell in cells if cell.strip()]
    is_sparse = 1 < len(values) < get_nonempty_width(header)
    return is_sparse and values[0].rstrip(":") in TOTAL_LABELS and all(map(NUMBER_PATTERN.fullmatch, values[1:]))


def split_into_tables(path: Path, header: Header, rows: Iterator[Row], chunk_size: int, unit: str) -> Iterator[Table]:
    """Yield tables of at most `chunk_size` rows. At least one is yielded, which may be empty."""
    width = len(header.names)
    is_first_chunk = True
    while True:
        positions = []
        cells = []  # One flat list, so that the garbage collector need not track a list per row.
        for position, row in islice(rows, chunk_size):
            positions.append(position)
            cells += row if len(row) == width else (row + [""] * width)[:width]
        if not positions and not is_first_chunk:
            return
        columns = [cells[column::width] for column in range(width)]
        yield Table(path, header.names, columns.__getitem__, positions, unit, has_header_row=header.row >= 0)
        is_first_chunk = False
