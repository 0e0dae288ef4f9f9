"""Multi-label targets: one column per label with values from 0 to 1, or one column of label lists."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.config.data import DataConfig
from foldwise.config.fields import MetricChoice
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.columns import FLAG_DESCRIPTIONS
from foldwise.core.errors import Setting, UserError, format_names
from foldwise.core.normalization import normalize_spelling
from foldwise.data.label_lists import EMPTY_LIST, LabelLists, infer_separator
from foldwise.data.labels.base import LabelReader
from foldwise.data.labels.classification import build_unknown_label_error, infer_classes, validate_declared_classes
from foldwise.data.labels.probabilities import read_probability_columns
from foldwise.data.labels.spellings import check_spellings, match_classes
from foldwise.data.tables import Table
from foldwise.tasks.multilabel import MultilabelTask

logger = logging.getLogger(__name__)


class MultilabelReader(LabelReader[MultilabelTask]):
    """The checks that both layouts share."""

    def _validate_distribution(self, labels: FloatArray, metric: MetricChoice) -> None:
        path = self.table.path
        names = np.array(self.task.classes, object)
        maxima = np.fmax.reduce(labels, 0)
        constant_mask = ~(np.fmin.reduce(labels, 0) < maxima)
        if constant_mask.any():
            index = int(constant_mask.argmax())
            value = "blank" if np.isnan(maxima[index]) else f"{maxima[index]:g}"
            raise UserError(
                f"{path}: label {names[index]!r} is {value} in every labeled row, so it cannot be learned. ",
                *self._get_constant_label_hint(),
            )
        rare_mask = (self.task.harden_labels(labels) == 1).sum(0) < 2
        if rare_mask.any():
            logger.warning(
                f"{path}: fewer than two rows have the label {format_names(names[rare_mask])}, "
                "so CV cannot predict it correctly."
            )

    def _get_constant_label_hint(self) -> tuple[str | Setting, ...]:
        return (
            "A blank cell is unknown, so write 0 for an absent label. Or remove it from ",
            Setting("data.target"),
            ".",
        )

    def _validate_output_names(self, id_column: str | None) -> None:
        reserved_names = {id_column or "row", *FLAG_DESCRIPTIONS, *self.task.output_names}
        if names := [name for name in self.task.classes if name in reserved_names]:
            raise UserError(
                f"{self.table.path}: the predictions would have two columns named {names[0]!r}. Rename that label."
            )


class LabelColumnsReader(MultilabelReader):
    @classmethod
    def from_training_table(cls, table: Table, data: DataConfig, metric: MetricChoice) -> Self:
        reader = cls(table, MultilabelTask(data.target, data.target))
        reader._validate_output_names(data.id)
        return reader

    def read_labels(self) -> FloatArray:
        return read_probability_columns(self.table, self.task.classes)

    def validate_folds(self, labels: FloatArray, fold_ids: IntArray) -> None:
        self._validate_target_folds(labels, fold_ids)

    def _read_scorable_labels(self, train_labels: FloatArray, data: DataConfig) -> FloatArray:
        return read_probability_columns(self.table, self.task.classes, allows_placeholders=True)


@dataclass(frozen=True)
class LabelListReader(MultilabelReader):
    lists: LabelLists

    @classmethod
    def from_training_table(cls, table: Table, data: DataConfig, metric: MetricChoice) -> Self:
        (column,) = data.target
        separator = infer_separator(table.get_text_column(column, "data.target"))
        lists = LabelLists.from_table(table, column, separator)
        lists.validate_format()
        if not data.classes and np.bincount(lists.rows, minlength=1).max() < 2:
            raise UserError(
                f"{table.path}: no cell of column {column!r} lists several labels. Use ",
                Setting("data.task", "classification"),
                ", name one column per label with ",
                Setting("data.target"),
                ", or declare the labels with ",
                Setting("data.classes"),
                ".",
            )
        validate_declared_classes(data.classes)
        classes = data.classes or infer_classes(lists.table, column)
        has_indices = all(normalize_spelling(label).isdecimal() for label in set(lists.labels))
        is_indexed = has_indices and not any(map(str.isdecimal, classes))
        reader = cls(table, MultilabelTask(data.target, classes, separator=separator, is_indexed=is_indexed), lists)
        reader._validate_output_names(data.id)
        reader._check_spellings(data)
        if blank_rows := np.flatnonzero(lists.blank_mask).tolist():
            logger.warning(
                f"{table.format_location(blank_rows[0])}: column {column!r} is blank in {len(blank_rows):,} rows, "
                f"whose labels are therefore unknown. If no label applies to them, write {EMPTY_LIST}."
            )
        return reader

    @classmethod
    def from_test_table(cls, table: Table, task: MultilabelTask, data: DataConfig) -> Self:
        (column,) = task.targets
        if not table.has_column(column):
            return cls(table, task, LabelLists(table, [], np.empty(0, int), np.ones(len(table), bool)))
        return cls(table, task, LabelLists.from_table(table, column, task.separator))

    def read_labels(self) -> FloatArray:
        if unknown_labels := self._find_unknown_labels():
            label = unknown_labels[0]
            names = self.task.listed_names
            raise build_unknown_label_error(self._locate_label(label), label, self.task, "label", names)
        return self._encode_lists()

    def _read_scorable_labels(self, train_labels: FloatArray, data: DataConfig) -> FloatArray:
        """An unknown label is ignored. A row that lists only unknown labels may be a placeholder, and is not scored."""
        self._check_spellings(data)
        labels = self._encode_lists()
        if unknown_labels := self._find_unknown_labels():
            unscored_mask = np.isin(np.arange(len(labels)), self.lists.rows) & ~labels.any(1)
            labels[unscored_mask] = np.nan
            logger.warning(
                f"{self._locate_label(unknown_labels[0])}: no training row has the label "
                f"{format_names(unknown_labels)}, so it is not scored. Neither are the {unscored_mask.sum():,} rows "
                "that list no other label."
            )
        return labels

    def _get_constant_label_hint(self) -> tuple[str | Setting, ...]:
        return "Remove it from the lists and from ", Setting("data.classes"), "."

    @cached_property
    def _label_indices(self) -> dict[str, int]:
        return match_classes(self.lists.table, self.task.targets[0], self.task.listed_names)

    def _check_spellings(self, data: DataConfig) -> None:
        names = self.task.listed_names
        check_spellings(self.lists.table, self.task.targets[0], names, self._label_indices, bool(data.classes))

    def _encode_lists(self) -> FloatArray:
        indices = np.array([self._label_indices.get(label, -1) for label in self.lists.labels], int)
        labels = np.zeros((len(self.table), len(self.task.classes)))
        labels[self.lists.rows[indices >= 0], indices[indices >= 0]] = 1
        labels[self.lists.blank_mask] = np.nan
        return labels

    def _find_unknown_labels(self) -> list[str]:
        return [label for label in dict.fromkeys(self.lists.labels) if label not in self._label_indices]

    def _locate_label(self, label: str) -> str:
        return self.lists.table.format_location(self.lists.labels.index(label))
