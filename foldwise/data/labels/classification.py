"""Classification labels: one column of class names, encoded as one-hot rows."""

import logging
import re
from collections import Counter
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.config.data import DataConfig
from foldwise.config.fields import MetricChoice
from foldwise.core.arrays import FloatArray
from foldwise.core.errors import Setting, UserError, format_names, format_suggestion
from foldwise.core.normalization import normalize_label, normalize_spelling
from foldwise.data.label_lists import reject_label_lists
from foldwise.data.labels.base import LabelReader
from foldwise.data.labels.spellings import BINARY_LABEL_PAIRS, check_spellings, match_classes
from foldwise.data.tables import Table
from foldwise.data.tables.numbers import NA_VALUES
from foldwise.tasks.base import Task
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.metrics import get_metric

logger = logging.getLogger(__name__)

MAX_CLASSES = 1000
NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class ClassificationLabelReader(LabelReader[ClassificationTask]):
    @classmethod
    def from_training_table(cls, table: Table, data: DataConfig, metric: MetricChoice) -> Self:
        if data.columns:
            _reject_header_as_example(table, data.target[0])
        if not data.classes:
            reject_label_lists(table, data.target[0])
        validate_declared_classes(data.classes)
        classes = data.classes or infer_classes(table, data.target[0])
        is_ordered = bool(data.classes) or _has_natural_order(classes)
        reader = cls(table, ClassificationTask(data.target, classes, is_ordered))
        reader._check_spellings(data)
        reader._validate_classes(metric)
        return reader

    def read_labels(self) -> FloatArray:
        if unknown_labels := self._find_unknown_labels():
            label = unknown_labels[0]
            raise build_unknown_label_error(self._locate_label(label), label, self.task, "class", self.task.classes)
        return self._encode_cells()

    def _validate_classes(self, metric: MetricChoice) -> None:
        properties = get_metric(metric)
        classes = self.task.classes
        summary = f"{self.table.path}: column {self.task.targets[0]!r} has the classes {format_names(classes)}"
        if len(classes) < 2:
            raise UserError(f"{summary}, but training needs at least two. Check ", Setting("data.target"), ".")
        if properties.is_binary and len(classes) > 2:
            raise UserError(
                f"{summary}, but {metric} scores two. Correct the labels, or use ", Setting("metric", "macro_f1"), "."
            )
        if (properties.is_binary or properties.is_ordinal) and not self.task.ordered:
            order = "with the positive class last" if properties.is_binary else "from lowest to highest"
            raise UserError(
                f"{summary}, and {metric} depends on their order. Declare each with ",
                Setting("data.classes"),
                f", {order}.",
            )

    def _validate_distribution(self, labels: FloatArray, metric: MetricChoice) -> None:
        path = self.table.path
        row_counts = dict(zip(self.task.classes, labels.sum(0), strict=True))
        if absent_classes := [name for name, count in row_counts.items() if count == 0]:
            raise UserError(
                f"{path} has no row of class {format_names(absent_classes)}. Remove it from ",
                Setting("data.classes"),
                ".",
            )
        if singletons := [name for name, count in row_counts.items() if count == 1]:
            logger.warning(
                f"{path}: only one row has class {format_names(singletons)}, so CV cannot predict it correctly."
            )

    def _read_scorable_labels(self, train_labels: FloatArray, data: DataConfig) -> FloatArray:
        column = self.task.targets[0]
        classes = self.task.classes
        self._check_spellings(data)
        labels = self._encode_cells()
        unknown_labels = self._find_unknown_labels()
        if not unknown_labels:
            return labels
        location = self._locate_label(unknown_labels[0])
        if len({label.strip() for label in unknown_labels}) > 1 and np.isnan(labels).all():
            raise UserError(
                f"{location}: column {column!r} contains {format_names(unknown_labels)}, but the training classes are "
                f"{format_names(classes)}. Use those labels, or remove the column to predict without scoring."
            )
        row_count = sum(map(set(unknown_labels).__contains__, self._cells))
        suggestion = format_suggestion(unknown_labels[0], classes)
        logger.warning(
            f"{location}: no training row has the class {format_names(unknown_labels)}. Predicted but not scored: "
            f"{row_count:,} of {len(labels):,} rows." + (f" {suggestion}" if suggestion.startswith("Did") else "")
        )
        return labels

    @cached_property
    def _cells(self) -> list[str]:
        return self.table.get_text_column(self.task.targets[0], "data.target")

    @cached_property
    def _class_indices(self) -> dict[str, int]:
        return match_classes(self.table, self.task.targets[0], self.task.classes)

    def _check_spellings(self, data: DataConfig) -> None:
        check_spellings(self.table, self.task.targets[0], self.task.classes, self._class_indices, bool(data.classes))

    def _encode_cells(self) -> FloatArray:
        return self.task.encode_labels(np.array([self._class_indices.get(cell, -1) for cell in self._cells], int))

    def _find_unknown_labels(self) -> list[str]:
        """Return the distinct cells of the target column that are neither blank nor a class."""
        valid_keys = NA_VALUES | set(map(normalize_label, self.task.classes))
        return [cell for cell in dict.fromkeys(self._cells) if normalize_label(cell) not in valid_keys]

    def _locate_label(self, label: str) -> str:
        return self.table.format_location(self._cells.index(label))


def _reject_header_as_example(table: Table, column: str) -> None:
    """Raise if `data.columns` seems to have turned a header row into the only example of a class."""
    cells = table.get_text_column(column, "data.target")
    singletons = [label for label, count in Counter(cells).items() if count == 1 and label.strip()]
    if not table.has_header_row and cells and singletons == cells[:1]:
        raise UserError(
            f"{table.format_location(0)} looks like a header row: no other row has the label {cells[0]!r}. Remove ",
            Setting("data.columns"),
            " or, if this row is an example, move it down.",
        )


def build_unknown_label_error(location: str, label: str, task: Task, noun: str, known_names: list[str]) -> UserError:
    return UserError(
        f"{location}: {label!r} in column {task.targets[0]!r} is not a known {noun}. "
        f"{format_suggestion(label, known_names)} Correct the label, or declare every {noun} with ",
        Setting("data.classes"),
        ".",
    )


def validate_declared_classes(classes: list[str]) -> None:
    if len(set(map(normalize_spelling, classes))) < len(classes):
        raise UserError(Setting("data.classes"), " lists one class in two spellings. Keep one of them.")


def infer_classes(table: Table, column: str) -> list[str]:
    """Return each class in its most frequent spelling, sorted by number or else by name."""
    cells = table.get_text_column(column, "data.target")
    spellings: dict[str, str] = {}
    row_counts: Counter[str] = Counter()
    for cell, count in Counter(cells).most_common():
        if key := normalize_label(cell):
            spellings.setdefault(key, cell.strip())
            row_counts[key] += count
    if len(spellings) > MAX_CLASSES:
        raise UserError(
            f"{table.path}: column {column!r} has {len(spellings)} classes, and the limit is {MAX_CLASSES}. Check ",
            Setting("data.target"),
            ", or use ",
            Setting("data.task", "regression"),
            ".",
        )
    numbers = sorted(filter(NUMBER.fullmatch, spellings), key=lambda key: float(key.replace(",", ".")))
    words = spellings.keys() - numbers - NA_VALUES
    # A word that occurs once among numeric classes is a typo, which `read_labels` then reports.
    if len(numbers) > 1 and all(row_counts[word] == 1 for word in words):
        keys = numbers
    elif words in BINARY_LABEL_PAIRS and not numbers:
        keys = sorted(words)
    else:
        keys = sorted(spellings)
    # Next to numbers or a binary pair, NA is a missing label. Among other names it may be North America.
    if na_classes := [spellings[key] for key in keys if key in NA_VALUES]:
        logger.warning(
            f"{table.path}: {format_names(na_classes)} is treated as a class. "
            "If it means no label, omit it in data.classes."
        )
    return [spellings[key] for key in keys]


def _has_natural_order(classes: list[str]) -> bool:
    """Return whether sorting gives these classes their true order. `1,500` sorts as 1.5, which may be wrong."""
    keys = set(map(normalize_label, classes))
    is_numeric = all(map(NUMBER.fullmatch, keys)) and not any(map(GROUPED_NUMBER.fullmatch, classes))
    return keys in BINARY_LABEL_PAIRS or is_numeric
