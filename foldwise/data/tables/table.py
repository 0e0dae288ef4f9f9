"""A table whose cells stay text until the caller asks for numbers."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.core.errors import Setting, UserError, format_suggestion
from foldwise.core.normalization import normalize_name
from foldwise.data.tables.numbers import parse_numbers

MAX_TEXT_LENGTH = 10_000_000
# Message parts. `foldwise predict` reads no params.yaml, so its option is named too.
COLUMNS_SETTING = (Setting("data.columns"), " (in `foldwise predict`, --columns).")
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def convert_to_text(cell: Any) -> str:
    """Return the text that a CSV file would contain for this typed cell."""
    if isinstance(cell, str):
        # Truncating UTF-16 text can leave a lone surrogate, which tokenizers reject.
        return cell if cell.isascii() else LONE_SURROGATE.sub("\ufffd", cell)
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bytes):  # Parquet from Impala and Hive does not mark its strings as UTF-8.
        return cell.decode(errors="replace")
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, datetime) and cell.time() == time.min:
        return str(cell.date())
    return str(cell)


@dataclass(frozen=True)
class Table:
    """The rows of a file, with their locations for error messages."""

    path: Path
    header: Sequence[str]
    get_cells: Callable[[int], Sequence[Any]]
    """Returns the cells of the column with this index, so that an unused column is never converted."""
    positions: Sequence[int]
    """The number of the `unit` at which each row starts in the file, counted from 1."""
    unit: str = "line"
    has_header_row: bool = False
    """Whether `header` was read from a row that could have been an example."""
    _parsed_columns: dict[tuple[str, object], list[Any]] = field(default_factory=dict, init=False, compare=False)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def columns(self) -> list[str]:
        """The named columns. One without a name, such as the index that pandas writes, is left out."""
        return [name for name in self.header if name.strip()]

    @cached_property
    def blank_rows(self) -> set[int]:
        """The indices of the rows whose cells are all blank."""
        columns = [self.get_cells(index) for index in range(len(self.header))]
        return {row for row in range(len(self)) if not any(convert_to_text(cells[row]).strip() for cells in columns)}

    def has_column(self, name: str) -> bool:
        return self._find_column_index(name) is not None

    def format_location(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.positions[row]}"

    def get_text_column(self, name: str, setting: str = "") -> list[str]:
        """Return the cells of a column as written. `setting` is the params.yaml key that names it, for errors."""
        index = self._find_column_index(name)
        if index is None:
            raise self._create_missing_column_error(name, setting)
        texts = list(map(convert_to_text, self.get_cells(index)))
        longest_text = max(texts, key=len, default="")
        if len(longest_text) > MAX_TEXT_LENGTH:
            raise UserError(
                f"{self.format_location(texts.index(longest_text))}: column {name!r} has {len(longest_text):,} "
                f"characters, and the limit is {MAX_TEXT_LENGTH:,}. Shorten or split that text."
            )
        return texts

    def get_numeric_column(self, name: str, setting: str = "") -> np.ndarray:
        """Return the cells of a column as float64, with NaN where a value is missing."""
        cells = self.get_text_column(name, setting)
        return parse_numbers(cells, lambda row: f"{self.format_location(row)}, column {name!r}")

    def parse_column[T](self, name: str, setting: str, parse_cell: Callable[[str], T]) -> list[T]:
        """Return `parse_cell` of each cell of a column. The result is cached, so callers must not modify it."""
        if (name, parse_cell) not in self._parsed_columns:
            self._parsed_columns[name, parse_cell] = list(map(parse_cell, self.get_text_column(name, setting)))
        return self._parsed_columns[name, parse_cell]

    def _find_column_index(self, name: str) -> int | None:
        indices = [index for index, column in enumerate(self.header) if column == name]
        if not indices:
            key = normalize_name(name)
            indices = [index for index, column in enumerate(self.header) if normalize_name(column) == key]
        if len(indices) > 1:
            numbers = " and ".join(str(index + 1) for index in indices)
            raise UserError(f"{self.path}: columns {numbers} are each named {name!r}. Rename all but one.")
        return indices[0] if indices else None

    def _create_missing_column_error(self, name: str, setting: str) -> UserError:
        parts: list[str | Setting] = [f"{self.path} has no column {name!r}"]
        if setting:
            parts += [", which ", Setting(setting), " names"]
        hint = format_suggestion(name, self.columns) if self.columns else "It is empty. Add a header and rows."
        parts.append(f". {hint}")
        if self.has_header_row and hint.startswith("Choose"):
            parts += [" If it has no header row, name its columns with ", *COLUMNS_SETTING]
        return UserError(*parts)
