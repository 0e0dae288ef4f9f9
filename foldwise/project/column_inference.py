"""Column role inference by names and values. A wrong guess costs hours of training, so ambiguity is an error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.config.fields import as_list
from foldwise.core.errors import UserError, format_names
from foldwise.core.normalization import normalize_name, split_name
from foldwise.data.labels import MAX_CLASSES
from foldwise.data.tables import Table
from foldwise.data.tables.numbers import NA_VALUES, parse_numbers
from foldwise.project.target_layouts import PLURAL_LABEL_NAME, are_binary_columns, holds_label_lists

ID_NAME_PATTERN = re.compile(r"(.* )?([a-z]?id|uuid|guid|key|idx|index)|unnamed 0")
FOLD_NAME_PATTERN = re.compile(r"(.* )?(k?fold|split)")
TARGET_NAME_PATTERN = re.compile(r"targets?|labels?|class|y")
TEXT_NAME_PATTERN = re.compile(r"text")
PROSE_NAME_PATTERN = re.compile(
    r"(.* )?(text|title|body|content|message|sms|email|review|comment|tweet|post|sentence|question|answer|query"
    r"|premise|hypothesis|essay|passage|excerpt|summary|description|headline|subject|prompt|response)s?( ?\d)?"
)
# Chinese, Japanese, Thai and related scripts have no spaces, so two characters count as a word.
WORD_PATTERN = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]{1,2}|[^\W\d_][^\s\u3040-\u9fff]*")
SAMPLE_SIZE = 1000
MIN_PROSE_WORD_COUNT = 2.5
# A body is this much longer than its title, but one question of a pair is not longer than the other.
MIN_TEXT_LENGTH_RATIO = 3
MIN_ROWS_PER_CLASS = 4
# Two 0/1 columns are as likely to be a label and a feature.
MIN_LABEL_COLUMNS = 3
MULTIPLE_COLUMN_HINTS = {
    "text": "Repeat it for a text pair, or list the others in data.context in params.yaml afterwards.",
    "target": "Repeat it to predict several labels or numbers.",
}


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    row_count: int
    cells: list[str]
    """The cells that are not blank."""

    @classmethod
    def from_table(cls, table: Table, name: str, setting: str = "") -> "ColumnProfile":
        return cls.from_cells(name, table.get_text_column(name, setting))

    @classmethod
    def from_cells(cls, name: str, cells: Sequence[str]) -> "ColumnProfile":
        return cls(name, len(cells), [cell for cell in map(str.strip, cells) if cell.lower() not in NA_VALUES])

    def matches_name(self, pattern: re.Pattern[str]) -> bool:
        """Return whether the name matches. `essayID`, `Essay-Id` and `essay_id` are all matched as `essay id`."""
        return bool(pattern.fullmatch(" ".join(split_name(self.name))))

    def has_same_name(self, other: "ColumnProfile") -> bool:
        return normalize_name(self.name) == normalize_name(other.name)

    @cached_property
    def sample(self) -> list[str]:
        return self.cells[:: max(1, len(self.cells) // SAMPLE_SIZE)]

    @cached_property
    def distinct_count(self) -> int:
        return len(set(self.cells))

    @cached_property
    def mean_word_count(self) -> float:
        return sum(len(WORD_PATTERN.findall(cell)) for cell in self.sample) / max(1, len(self.sample))

    @cached_property
    def distinct_numbers(self) -> np.ndarray | None:
        """The distinct values, if the cells are numbers. A few typos are tolerated, and `prepare` reports them."""
        if len(_extract_numbers(self.sample)) <= 0.95 * len(self.sample):
            return None
        return np.unique(_extract_numbers(self.cells))

    @cached_property
    def has_label_lists(self) -> bool:
        return holds_label_lists(self.name, self.cells)

    @property
    def is_fractional(self) -> bool:
        return self.distinct_numbers is not None and bool((self.distinct_numbers % 1).any())

    @property
    def has_high_cardinality(self) -> bool:
        return self.distinct_count > len(self.cells) / 2

    @property
    def is_mostly_filled(self) -> bool:
        return len(self.cells) > self.row_count / 2

    @property
    def is_identifier(self) -> bool:
        """Whether the column identifies rows or groups of rows."""
        has_id_suffix = self.name.lower().endswith("id") and self.distinct_count > self.row_count / MIN_ROWS_PER_CLASS
        return (self.matches_name(ID_NAME_PATTERN) or has_id_suffix) and not self.is_fractional

    @property
    def is_row_index(self) -> bool:
        return self.distinct_numbers is not None and self.cells in (
            [str(row + first) for row in range(self.row_count)] for first in (0, 1)
        )


def find_text_column(table: Table, columns: Sequence[ColumnProfile]) -> ColumnProfile:
    _reject_duplicate_names(table, TEXT_NAME_PATTERN)
    word_columns = [
        column for column in columns if column.mean_word_count and column.is_mostly_filled and not column.is_identifier
    ]
    if name_matches := [column for column in word_columns if column.matches_name(TEXT_NAME_PATTERN)]:
        return name_matches[0]
    prose = [column for column in word_columns if column.mean_word_count >= MIN_PROSE_WORD_COUNT]
    candidates = (
        [column for column in prose if column.has_high_cardinality]
        or prose
        or [column for column in word_columns if column.has_high_cardinality and column.distinct_numbers is None]
    )
    if not candidates:
        _reject_skipped_columns(table, columns, "text")
    max_word_count = max((column.mean_word_count for column in candidates), default=0)
    candidates = [column for column in candidates if column.mean_word_count * MIN_TEXT_LENGTH_RATIO > max_word_count]
    return _require_single_candidate(candidates, table, "text")


def find_id_column(columns: Sequence[ColumnProfile], test: Table | None) -> ColumnProfile | None:
    """Return the first id column that is unique in both tables. Without one, the rows are numbered."""
    for column in columns:
        is_unique = column.distinct_count == column.row_count and (column.is_identifier or column.is_row_index)
        if is_unique and (
            test is None
            or (
                test.has_column(column.name) and ColumnProfile.from_table(test, column.name).distinct_count == len(test)
            )
        ):
            return column
    return None


def find_target_columns(table: Table, columns: Sequence[ColumnProfile], test: Table | None) -> list[ColumnProfile]:
    """Return the only candidate, or all of them if they are label columns or exactly the columns that `test` lacks."""
    _reject_duplicate_names(table, TARGET_NAME_PATTERN)
    candidates = find_target_candidates(columns, test)
    if len(candidates) > 1:
        # Unlike the candidates, these include the columns that are mostly blank.
        eligible = [column for column in columns if _could_be_target(column, allows_sparse=True)]
        binary = [column for column in eligible if are_binary_columns(table, [column.name])]
        missing = [column for column in eligible if test is not None and not test.has_column(column.name)]
        is_numeric = all(column.distinct_numbers is not None for column in missing)
        if missing and (is_numeric or all(column in binary for column in missing)):
            return missing
        if not missing and len(binary) >= MIN_LABEL_COLUMNS and all(column in binary for column in candidates):
            return binary
    if not candidates:
        _reject_skipped_columns(table, columns, "target")
    return [_require_single_candidate(candidates, table, "target")]


def find_target_candidates(columns: Sequence[ColumnProfile], test: Table | None) -> list[ColumnProfile]:
    candidates = [column for column in columns if column.matches_name(TARGET_NAME_PATTERN) or _could_be_target(column)]
    train_only_columns = [column for column in candidates if test is not None and not test.has_column(column.name)]
    candidates = train_only_columns or candidates
    return [column for column in candidates if column.matches_name(TARGET_NAME_PATTERN)] or candidates


def find_unused_columns(columns: Sequence[ColumnProfile], data: dict[str, Any]) -> list[ColumnProfile]:
    """Return the columns that no key of the `data` section uses."""
    settings = [*data.values(), *(data.get("spans") or {}).values(), *(data.get("lookup") or {}).values()]
    used_names = {normalize_name(name) for value in settings for name in as_list(value) if isinstance(name, str)}
    return [column for column in columns if normalize_name(column.name) not in used_names]


def find_unused_text_columns(columns: Sequence[ColumnProfile], data: dict[str, Any]) -> list[str]:
    """Return the names of the prose columns that no key of the `data` section uses."""
    prose = [
        column
        for column in find_unused_columns(columns, data)
        if column.mean_word_count >= MIN_PROSE_WORD_COUNT or column.matches_name(PROSE_NAME_PATTERN)
    ]
    return [column.name for column in prose if column.mean_word_count]


def find_group_candidates(columns: Sequence[ColumnProfile]) -> list[str]:
    return [
        column.name
        for column in columns
        if column.matches_name(ID_NAME_PATTERN) and 1 < column.distinct_count < len(column.cells)
    ]


def _could_be_target(column: ColumnProfile, allows_sparse: bool = False) -> bool:
    if (
        column.is_identifier
        or column.matches_name(FOLD_NAME_PATTERN)
        or not (allows_sparse or column.is_mostly_filled)
        or column.distinct_count < 2
    ):
        return False
    if column.distinct_numbers is not None:
        return not column.is_row_index
    max_class_count = min(MAX_CLASSES, max(2, len(column.cells) / MIN_ROWS_PER_CLASS))
    return column.distinct_count <= max_class_count or (
        column.matches_name(PLURAL_LABEL_NAME) and column.has_label_lists
    )


def _reject_duplicate_names(table: Table, pattern: re.Pattern[str] | None = None) -> None:
    """Raise for a name, matching `pattern` if given, that several columns have. Inference skips those columns."""
    for name in table.columns:
        if table.columns.count(name) > 1 and (pattern is None or ColumnProfile(name, 0, []).matches_name(pattern)):
            table.has_column(name)  # It raises, naming the columns' positions.


def _reject_skipped_columns(table: Table, columns: Sequence[ColumnProfile], role: str) -> None:
    """When no column fits `role`, raise with the reason that one was skipped."""
    _reject_duplicate_names(table)
    for column in sorted(columns, key=lambda column: not column.matches_name(PROSE_NAME_PATTERN)):
        if not column.cells:
            reason = f"is blank. Fill it, or name another with --{role}"
        elif not column.is_mostly_filled:
            blank_count = column.row_count - len(column.cells)
            reason = f"is blank in {blank_count} of {column.row_count} rows. Name one with --{role}"
        elif column.distinct_count == 1:
            reason = f"is {format_names(column.cells[:1])} in every row. Add other rows, or name another with --{role}"
        else:
            continue
        raise UserError(f"{table.path}: no column looks like the {role}, and column {column.name!r} {reason}.")


def _require_single_candidate(candidates: Sequence[ColumnProfile], table: Table, role: str) -> ColumnProfile:
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        names = format_names(table.columns, max_count=30)
        raise UserError(f"{table.path}: none of the columns {names} looks like the {role}. Name it with --{role}.")
    names = format_names((column.name for column in candidates), max_count=30)
    hint = MULTIPLE_COLUMN_HINTS[role]
    raise UserError(f"{table.path}: the {role} could be any of {names}. Name it with --{role}. {hint}")


def _extract_numbers(cells: Sequence[str]) -> np.ndarray:
    """Return the cells that are numbers. They are parsed together if possible, because 1,234 alone is ambiguous."""
    try:
        return parse_numbers(cells, str)
    except UserError:
        return np.concatenate([_extract_numbers([cell]) for cell in cells]) if len(cells) > 1 else np.empty(0)
