"""Detecting a file without a header row, whose first example would be taken for the column names."""

from collections import Counter

from foldwise.core.errors import UserError, format_names
from foldwise.core.normalization import normalize_label
from foldwise.data.tables import Table
from foldwise.data.tables.table import convert_to_text
from foldwise.project.column_inference import (
    ID_NAME_PATTERN,
    MIN_PROSE_WORD_COUNT,
    PROSE_NAME_PATTERN,
    TARGET_NAME_PATTERN,
    ColumnProfile,
)

# A column name rarely has this many words.
MIN_EXAMPLE_WORD_COUNT = 4


def check_header(table: Table) -> None:
    if is_example_row(table):
        raise UserError(
            f"{table.path} seems to have no header row: its first row, {format_names(table.header)}, "
            "looks like an example. Name the columns in order, as in --columns label,text. "
            "If that row is the header, pass --text."
        )


def is_example_row(table: Table) -> bool:
    """Return whether a cell of the header looks like its column's values, and none looks like a name."""
    if not table.has_header_row:
        return False
    # pandas numbers the columns of a frame that has no names.
    if len(table.columns) > 1 and table.columns == [str(index) for index in range(len(table.columns))]:
        return False
    results = {
        _is_name_a_value(ColumnProfile.from_cells(name.strip(), list(map(convert_to_text, table.get_cells(index)))))
        for index, name in enumerate(table.header)
        if name.strip()
    }
    return True in results and False not in results


def _is_name_a_value(column: ColumnProfile) -> bool | None:
    """Return whether the column's name is one of its values, or None if there is no evidence either way."""
    if not column.cells:
        return None
    name_as_value = ColumnProfile.from_cells("", [column.name])
    if column.distinct_numbers is not None:
        return name_as_value.distinct_numbers is not None if name_as_value.cells else None
    label_counts = Counter(map(normalize_label, column.cells))
    if normalize_label(column.name) in label_counts:
        return True
    is_short = name_as_value.mean_word_count < MIN_EXAMPLE_WORD_COUNT
    if is_short and any(map(column.matches_name, (PROSE_NAME_PATTERN, TARGET_NAME_PATTERN, ID_NAME_PATTERN))):
        return False
    if column.mean_word_count >= MIN_PROSE_WORD_COUNT:
        return None if is_short else True
    # If every class has several rows, the first row is unlikely to have a new one.
    return False if min(label_counts.values()) > 1 else None
