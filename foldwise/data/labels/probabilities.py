"""Target columns that hold probabilities, and soft labels for classification: one such column per class."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from foldwise.config.data import DataConfig
from foldwise.config.fields import MetricChoice
from foldwise.core.arrays import FloatArray
from foldwise.core.errors import Setting, UserError, format_names
from foldwise.core.normalization import normalize_label
from foldwise.data.labels.base import LabelReader, mask_placeholders
from foldwise.data.labels.spellings import BINARY_LABEL_PAIRS
from foldwise.data.tables import Table
from foldwise.data.tables.numbers import parse_numbers
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.metrics import get_metric

DIGIT_BY_WORD = {word: str(index) for pair in BINARY_LABEL_PAIRS for index, word in enumerate(sorted(pair))}
# Allows for probabilities that were rounded to two decimals.
SUM_TOLERANCE = 0.03
PREDICTED_CLASS_COLUMN = "label"


def read_probability_columns(table: Table, columns: Sequence[str], allows_placeholders: bool = False) -> FloatArray:
    """Return rows x `columns`, with NaN in blank cells and, if `allows_placeholders`, in those that hold -1."""
    values = np.column_stack([_parse_column(table, name) for name in columns])
    if allows_placeholders:
        values = mask_placeholders(table, values, minima=0)
    for row, index in np.argwhere((values < 0) | (values > 1))[:1].tolist():
        raise UserError(
            f"{table.format_location(row)}: column {columns[index]!r} must hold a value from 0 to 1, got "
            f"{values[row, index]:g}. Correct it, or leave the cell blank if it is unknown. For other numbers, use ",
            Setting("data.task", "regression"),
            ".",
        )
    return values


def are_distributions(values: FloatArray) -> bool:
    """Return whether each row of `values` is blank, or is complete and sums to 1."""
    return not _find_invalid_distributions(values)


def _find_invalid_distributions(values: FloatArray) -> list[int]:
    return np.flatnonzero(np.isfinite(values).any(1) & ~(np.abs(values.sum(1) - 1) <= SUM_TOLERANCE)).tolist()


def _parse_column(table: Table, name: str) -> FloatArray:
    cells = table.get_text_column(name, "data.target")
    numbers = {cell: DIGIT_BY_WORD.get(normalize_label(cell), cell) for cell in set(cells)}
    return parse_numbers(
        [numbers[cell] for cell in cells], lambda row: f"{table.format_location(row)}, column {name!r}"
    )


class SoftClassLabelReader(LabelReader[ClassificationTask]):
    """The columns' names are the classes, in the order of `data.target`."""

    @classmethod
    def from_training_table(cls, table: Table, data: DataConfig, metric: MetricChoice) -> Self:
        if get_metric(metric).is_binary and len(data.target) > 2:
            raise UserError(
                f"{table.path}: the classes are {format_names(data.target)}, but {metric} scores two. Use ",
                Setting("metric", "macro_f1"),
                ".",
            )
        return cls(table, ClassificationTask([PREDICTED_CLASS_COLUMN], data.target, has_soft_labels=True))

    def read_labels(self) -> FloatArray:
        return self._normalize_rows(read_probability_columns(self.table, self.task.classes))

    def _validate_distribution(self, labels: FloatArray, metric: MetricChoice) -> None:
        if absent_classes := [name for name, total in zip(self.task.classes, labels.sum(0), strict=True) if not total]:
            raise UserError(
                f"{self.table.path}: column {format_names(absent_classes)} is 0 in every row. Remove it from ",
                Setting("data.target"),
                ".",
            )

    def _read_scorable_labels(self, train_labels: FloatArray, data: DataConfig) -> FloatArray:
        values = read_probability_columns(self.table, self.task.classes, allows_placeholders=True)
        values[~values.any(1)] = np.nan  # A row of zeros is a placeholder too.
        return self._normalize_rows(values)

    def _normalize_rows(self, values: FloatArray) -> FloatArray:
        for row in _find_invalid_distributions(values)[:1]:
            total = values[row].sum()
            raise UserError(
                f"{self.table.format_location(row)}: the probabilities in {format_names(self.task.classes)} must sum "
                f"to 1, got {'a blank cell' if np.isnan(total) else f'{total:g}'}. Correct the row or, if the labels "
                "are independent, use ",
                Setting("data.task", "multilabel"),
                ".",
            )
        return values / values.sum(1, keepdims=True)
