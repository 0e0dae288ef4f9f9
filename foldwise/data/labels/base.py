"""The label reader interface, and the checks that apply to every kind of task."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.config.data import DataConfig
from foldwise.config.fields import MetricChoice
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.custom_code import CUSTOM_CODE_FILE, CustomCode
from foldwise.core.dataset import Dataset
from foldwise.core.errors import Setting, UserError
from foldwise.data.tables import Table
from foldwise.tasks.base import Task
from foldwise.tasks.scoring import Evaluator

logger = logging.getLogger(__name__)

# Equal labels in all rows are placeholders if the training distribution makes that less probable than this.
MIN_CONSTANT_PROBABILITY = 1e-3
# Benchmarks mark a withheld label with this value.
PLACEHOLDER = -1


@dataclass(frozen=True)
class LabelReader[TaskType: Task](ABC):
    """Reads the target columns of one table. All label arrays are rows x outputs, with NaN for a blank cell.

    A new kind of task implements the abstract methods and is listed in `LABEL_READERS`.
    """

    table: Table
    task: TaskType

    @classmethod
    @abstractmethod
    def from_training_table(cls, table: Table, data: DataConfig, metric: MetricChoice) -> Self:
        """Build the task from the training table, and raise if `metric` cannot score it."""

    @classmethod
    def from_test_table(cls, table: Table, task: TaskType, data: DataConfig) -> Self:
        """Return a reader for a test table, which may lack the target columns."""
        return cls(table, task)

    @classmethod
    def from_auxiliary_table(cls, table: Table, task: TaskType, data: DataConfig) -> Self:
        """Return a reader for labeled rows from another source, and raise if their spelling of a class is ambiguous."""
        reader = cls.from_test_table(table, task, data)
        reader._check_spellings(data)
        return reader

    def _check_spellings(self, data: DataConfig) -> None:  # noqa: B027
        """Raise if a label could be a class or a separate one. By default, labels are not class names."""

    def expand_rows(self, dataset: Dataset) -> Dataset:
        """Convert rows of `table`, which the frame's index identifies, to the rows that members predict."""
        return dataset

    @abstractmethod
    def read_labels(self) -> FloatArray:
        """Return the labels of all rows, and raise on an invalid one."""

    @abstractmethod
    def _validate_distribution(self, labels: FloatArray, metric: MetricChoice) -> None:
        """Raise if the labeled training rows cannot be trained on, or scored by `metric`."""

    @abstractmethod
    def _read_scorable_labels(self, train_labels: FloatArray, data: DataConfig) -> FloatArray:
        """Return a test table's labels, with NaN for the values that this kind of task cannot score."""

    def validate_labels(self, labels: FloatArray, metric: MetricChoice) -> None:
        """Raise if `labels`, which are those of the labeled training rows, are unusable or `metric` fails on them."""
        if isinstance(metric, CustomCode):
            imputed_labels = np.nan_to_num(labels)
            predictions = imputed_labels[::-1]
            try:
                Evaluator.from_metric(self.task, metric).score(imputed_labels, predictions, predictions)
            except Exception as error:  # Custom code can raise anything, and would otherwise fail after all training.
                raise UserError(
                    f"{CUSTOM_CODE_FILE}: {metric} fails on the labels ({error!r}). "
                    "It must take two arrays of rows x outputs and return a number."
                ) from None
        self._validate_distribution(labels, metric)

    def validate_folds(self, labels: FloatArray, fold_ids: IntArray) -> None:  # noqa: B027
        """Raise if a fold's model could not be trained on the other folds. By default, any split is valid."""

    def _validate_target_folds(self, labels: FloatArray, fold_ids: IntArray) -> None:
        """Raise unless every fold's training rows have a value for every target."""
        for name, labeled_mask in zip(self.task.targets, np.isfinite(labels).T, strict=True):
            if len(np.unique(fold_ids[labeled_mask])) < 2:
                raise UserError(
                    f"{self.table.path}: all {labeled_mask.sum()} values of column {name!r} are in one fold, whose "
                    "model would train on none. Fill the column in more rows or groups, or remove it from ",
                    Setting("data.target"),
                    ".",
                )

    def read_holdout_labels(self, train_labels: FloatArray, data: DataConfig) -> FloatArray:
        """Return a test table's labels, with NaN for placeholders and other values that are not scored."""
        labels = self._read_scorable_labels(train_labels, data)
        if not _is_constant_placeholder(labels, train_labels):
            return labels
        column = data.target[0]
        example = self.table.get_text_column(column)[int(np.isfinite(labels).any(1).argmax())]
        logger.warning(
            f"{self.table.path}: every row has the same label, {example!r} in column {column!r}, "
            "which is treated as a placeholder. The rows are predicted but not scored."
        )
        return np.full_like(labels, np.nan)


def mask_placeholders(table: Table, labels: FloatArray, minima: FloatArray | float) -> FloatArray:
    """Return `labels` with NaN for `PLACEHOLDER`, except in the outputs whose entry in `minima` is negative."""
    placeholder_mask = (labels == PLACEHOLDER) & (minima >= 0)
    row_mask = placeholder_mask.any(1)
    if row_mask.any():
        logger.warning(
            f"{table.format_location(int(row_mask.argmax()))}: the target is {PLACEHOLDER} and no training target is "
            "negative, so it is treated as a placeholder and not scored, "
            f"in {row_mask.sum():,} of {len(labels):,} rows."
        )
    return np.where(placeholder_mask, np.nan, labels)


def _is_constant_placeholder(labels: FloatArray, train_labels: FloatArray) -> bool:
    labeled_rows = labels[np.isfinite(labels).any(1)]
    if len(labeled_rows) < 2 or not (labeled_rows == labeled_rows[0]).all():
        return False
    train_fraction = (train_labels == labeled_rows[0]).all(1).mean()
    return bool(train_fraction ** len(labeled_rows) < MIN_CONSTANT_PROBABILITY)
