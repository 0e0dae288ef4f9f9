"""Preference labels: one column that names the preferred text or a tie, or one probability column for each."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Self

from foldwise.config.data import DataConfig
from foldwise.config.fields import MetricChoice
from foldwise.core.arrays import FloatArray
from foldwise.core.errors import Setting, UserError, format_names
from foldwise.core.normalization import normalize_label, split_name
from foldwise.data.labels.classification import ClassificationLabelReader, validate_declared_classes
from foldwise.data.labels.probabilities import SoftClassLabelReader
from foldwise.data.tables import Table
from foldwise.data.tables.numbers import NA_VALUES
from foldwise.tasks.metrics import get_metric
from foldwise.tasks.preference import PreferenceTask

POSITION_WORDS = [("first", "second"), ("left", "right"), ("a", "b"), ("1", "2")]
TIE_WORDS = {"tie", "tied", "draw", "equal", "same", "both", "neither"}
TIE_INDEX = 2
PREDICTED_CLASS_COLUMN = "winner"
ORDER_HINT = "in the order first text, second text and, if there are ties, tie"


def find_preference_classes(labels: Sequence[str], text_columns: Sequence[str]) -> list[str]:
    """Return those of `labels` that mean the first text, the second and any tie, or none unless both texts have one.

    A label refers to a text by a word that distinguishes its column's name, such as `a` in `model_a` for `response_a`,
    or else by its position. Of several labels with one meaning, the earliest is returned.
    """
    first_words, second_words = (set(split_name(name)) for name in text_columns)
    schemes = [(first_words - second_words, second_words - first_words)]
    schemes += [({first}, {second}) for first, second in POSITION_WORDS]
    ties = list(filter(is_tie, labels))
    words_by_label = {label: set(split_name(label)) for label in labels if not is_tie(label)}
    for scheme in schemes:
        first_labels, second_labels = (
            [label for label, words in words_by_label.items() if words & text_words and not words & other_text_words]
            for text_words, other_text_words in (scheme, scheme[::-1])
        )
        if first_labels and second_labels:
            return [first_labels[0], second_labels[0], *ties[:1]]
    return []


def list_labels(cells: Sequence[str]) -> list[str]:
    """Return the distinct labels, the most frequent first."""
    counts = Counter(map(str.strip, cells))
    return [label for label, _ in counts.most_common() if normalize_label(label) not in NA_VALUES]


class PreferenceLabelReader(ClassificationLabelReader):
    @classmethod
    def from_training_table(cls, table: Table, data: DataConfig, metric: MetricChoice) -> Self:
        (column,) = data.target
        labels = list_labels(table.get_text_column(column, "data.target"))
        validate_declared_classes(data.classes)
        classes = data.classes or find_preference_classes(labels, data.text_columns)
        if not classes:
            raise UserError(
                f"{table.path}: the labels {format_names(labels)} in column {column!r} do not name both of the texts "
                f"{format_names(data.text_columns)}. Declare them with ",
                Setting("data.classes"),
                f", {ORDER_HINT}.",
            )
        _validate_class_count(classes, "data.classes")
        return cls(table, PreferenceTask(data.target, classes))

    def read_labels(self) -> FloatArray:
        for label in self._find_unknown_labels()[:1]:
            raise UserError(
                f"{self._locate_label(label)}: {label!r} in column {self.task.targets[0]!r} is none of the labels "
                f"{format_names(self.task.classes)}. Correct it, or declare the labels with ",
                Setting("data.classes"),
                f", {ORDER_HINT}.",
            )
        return self._encode_cells()

    def _validate_distribution(self, labels: FloatArray, metric: MetricChoice) -> None:
        """One text may win every row, as in a table of chosen and rejected answers, since both orders are trained."""
        _validate_winners(self.table, labels, metric)
        super()._validate_distribution(2 * self.task.symmetrize_outputs(labels), metric)

    def _check_spellings(self, data: DataConfig) -> None:
        super()._check_spellings(data.model_copy(update={"classes": self.task.classes}))

    @cached_property
    def _class_indices(self) -> dict[str, int]:
        """All kinds of tie, such as `tie (bothbad)`, are one class."""
        ties = filter(is_tie, dict.fromkeys(self._cells)) if len(self.task.classes) > TIE_INDEX else []
        return dict.fromkeys(ties, TIE_INDEX) | super()._class_indices

    def _find_unknown_labels(self) -> list[str]:
        return [label for label in super()._find_unknown_labels() if label not in self._class_indices]


class PreferenceColumnsReader(SoftClassLabelReader):
    """Columns whose names refer to the texts may be listed in any order."""

    @classmethod
    def from_training_table(cls, table: Table, data: DataConfig, metric: MetricChoice) -> Self:
        _validate_class_count(data.target, "data.target")
        classes = find_preference_classes(data.target, data.text_columns)
        classes += [name for name in data.target if name not in classes]
        return cls(table, PreferenceTask([PREDICTED_CLASS_COLUMN], classes, has_soft_labels=True))

    def _validate_distribution(self, labels: FloatArray, metric: MetricChoice) -> None:
        _validate_winners(self.table, self.task.harden_labels(labels), metric)
        super()._validate_distribution(self.task.symmetrize_outputs(labels), metric)


def is_tie(label: str) -> bool:
    return not TIE_WORDS.isdisjoint(split_name(label))


def _validate_winners(table: Table, labels: FloatArray, metric: MetricChoice) -> None:
    if get_metric(metric).needs_negatives and not labels[:, :TIE_INDEX].any(0).all():
        raise UserError(
            f"{table.path}: one of the two texts never wins, so {metric} cannot score the preference. Use ",
            Setting("metric", "accuracy"),
            ", or swap the texts and labels in half of the rows.",
        )


def _validate_class_count(classes: Sequence[str], key: str) -> None:
    if len(classes) not in (2, 3):
        raise UserError(Setting(key), f" must have two or three names, {ORDER_HINT}, got {format_names(classes)}.")
