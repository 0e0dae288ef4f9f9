"""A target column with several labels per cell: its detection, and its parsing."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.core.arrays import BoolArray, IntArray
from foldwise.core.errors import Setting, UserError
from foldwise.core.normalization import normalize_label
from foldwise.data.tables import Table
from foldwise.data.tables.numbers import NA_VALUES
from foldwise.data.tables.table import convert_to_text
from foldwise.data.token_lists import STRING_LITERAL, parse_list

BRACKETED = re.compile(r"\[.*\]|\(.*\)|\{.*\}", re.DOTALL)
DECIMAL_COMMA = re.compile(r"\d+,\d+")
PROBABILITY = re.compile(r"[01]|0?\.\d*|1\.0*|true|false")
# In descending order of precedence: names may contain spaces and commas, but rarely a vertical bar.
SEPARATORS = ("|", ";", "\n", ",", " ")
EMPTY_LIST = "[]"
MIN_COMBINATION_COUNT = 2


@dataclass(frozen=True)
class LabelLists:
    """A list column with one entry per label of each row."""

    table: Table
    """Its only column is `labels`, and each entry has the location of its cell."""
    labels: list[str]
    rows: IntArray
    """The row of the original table that each label is from."""
    blank_mask: BoolArray
    """Per row of the original table, whether its labels are unknown."""

    @classmethod
    def from_table(cls, table: Table, column: str, separator: str) -> Self:
        cells = table.get_text_column(column, "data.target")
        labels_by_cell = {}
        for cell in dict.fromkeys(cells):
            try:
                labels_by_cell[cell] = split_label_list(cell, separator)
            except ValueError as error:
                raise UserError(
                    f"{table.format_location(cells.index(cell))}: {cell[:60]!r} in column {column!r} {error}. "
                    'Write a list such as ["a", "b"] or a|b.'
                ) from None
        labels = [label for cell in cells for label in labels_by_cell[cell]]
        rows = np.arange(len(cells)).repeat([len(labels_by_cell[cell]) for cell in cells])
        positions = np.array(table.positions, int)[rows].tolist()
        label_table = replace(table, header=[column], get_cells=lambda _: labels, positions=positions)
        return cls(label_table, labels, rows, np.array([cell.strip().lower() in NA_VALUES for cell in cells], bool))

    def validate_format(self) -> None:
        """Raise if the cells are vectors with one value per label, or mix separators."""
        (column,) = self.table.header
        distinct_labels = list(dict.fromkeys(self.labels))
        if len(self.labels) > len(set(zip(self.rows.tolist(), self.labels, strict=True))) and all(
            PROBABILITY.fullmatch(normalize_label(label)) for label in distinct_labels
        ):
            raise UserError(
                f"{self.table.path}: column {column!r} holds vectors with one value per label, but must list the "
                "labels that apply. Give each label a column, and name each with ",
                Setting("data.target"),
                ".",
            )
        label_set = set(distinct_labels)
        for label in distinct_labels:
            parts = [part.strip() for part in re.split(r"[|;,\n]", label)]
            if len(parts) > 1 and label_set.issuperset(parts):
                raise UserError(
                    f"{self.table.format_location(self.labels.index(label))}: {label!r} in column {column!r} joins "
                    "labels with another separator than other cells do. Use one separator."
                )


def infer_separator(cells: list[str]) -> str:
    """Return the first of `SEPARATORS` that a cell has outside a bracketed list."""
    text = "".join(cell for cell in map(str.strip, set(cells)) if not BRACKETED.fullmatch(cell))
    return next((separator for separator in SEPARATORS if separator in text), " ")


def split_label_list(cell: str, separator: str) -> list[str]:
    """Return the labels in a delimited cell, or in a list as JSON, Python or NumPy prints it.

    Raises:
        ValueError: The cell is a malformed list. The message continues a sentence about the cell.
    """
    cell = cell.strip()
    if cell.lower() in NA_VALUES or cell == "set()":
        return []
    if BRACKETED.fullmatch(cell):
        labels = _split_bracketed_list(cell)
    elif cell.count("[") != cell.count("]"):
        raise ValueError("has unbalanced brackets")
    else:
        labels = cell.split(separator)
    return [label.strip() for label in labels if normalize_label(label)]


def _split_bracketed_list(cell: str) -> list[str]:
    content = cell[1:-1]
    unquoted = STRING_LITERAL.sub("", content)
    if not re.search(r"[\[\]{}]", unquoted):
        if unquoted == content:  # `parse_list` would read names such as 007 and 1_2 as numbers.
            labels = content.split() if re.fullmatch(r"[\d.\s]+", content) else content.split(",")
            return [label for label in labels if label.strip() != "null"]
        if items := parse_list(f"[{content}]"):
            return list(map(convert_to_text, items))
    raise ValueError("is not a flat list of labels")


def find_label_list(cells: list[str]) -> str | None:
    """Return a cell that has several labels, if the column looks like lists of labels."""
    return _find_label_list([cell for cell in dict.fromkeys(map(str.strip, cells)) if cell.lower() not in NA_VALUES])


def reject_label_lists(table: Table, column: str) -> None:
    """Raise if the cells of `column` look like lists of labels, which would make each combination a class."""
    cells = [cell.strip() for cell in table.get_text_column(column, "data.target")]
    example = find_label_list(cells)
    if not example:
        return
    decimal_hint = (" If they are decimals, use ", Setting("data.task", "regression"), ".")
    raise UserError(
        f"{table.format_location(cells.index(example))}: column {column!r} holds lists of labels, such as "
        f"{example[:60]!r}. Use ",
        Setting("data.task", "multilabel"),
        ". If each value is one class, declare the classes with ",
        Setting("data.classes"),
        ".",
        *(decimal_hint if DECIMAL_COMMA.fullmatch(example) else ()),
    )


def _find_label_list(labels: list[str]) -> str | None:
    if labels and all(map(BRACKETED.fullmatch, labels)):
        return next((label for label in labels if _has_several_elements(label[1:-1])), None)
    # Names such as "Food, drink" also contain a separator, but their parts are not labels themselves.
    label_set = set(labels)
    for separator in SEPARATORS:
        parts_by_label = {label: [part.strip() for part in label.split(separator)] for label in labels}
        compound_labels = [label for label, parts in parts_by_label.items() if len(parts) > 1]
        combinations = [label for label in compound_labels if label_set.issuperset(parts_by_label[label])]
        if len(combinations) >= max(MIN_COMBINATION_COUNT, len(compound_labels) / 2) and not _are_decimals(
            compound_labels
        ):
            return combinations[0]
    return None


def _has_several_elements(content: str) -> bool:
    unquoted = STRING_LITERAL.sub("x", content).strip()
    return "," in unquoted or bool(re.fullmatch(r"[\d.x]+(\s+[\d.x]+)+", unquoted))  # NumPy prints no commas.


def _are_decimals(labels: list[str]) -> bool:
    """Return whether these are half steps with a decimal comma, such as 1,5 and 2,5."""
    return all(re.fullmatch(r"\d+,[05]0*", label) for label in labels)
