"""The task interface. Gold labels, pseudo-labels and predictions all have the shape rows x outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.columns import get_text_columns
from foldwise.tasks.metrics import Metric

Activation = Literal["identity", "softmax", "sigmoid"]
RowUnit = Literal["input", "word"]
# A column of the output table, or a function that computes a column from that table.
SubmissionSource = str | Callable[[pd.DataFrame], list[str]]
# The values of one section of params.yaml, by key.
SectionValues = Mapping[str, Any]
HARD_PREDICTION_COLUMN = "decision"


class Predictions(NamedTuple):
    """A model's outputs before and after thresholding. Both are rows x outputs, so a class is a one-hot row."""

    values: FloatArray
    hard_predictions: FloatArray


class DiscreteLabels(NamedTuple):
    """One target's true and predicted labels in its labeled rows, as indices into `names`."""

    names: list[str]
    true_indices: IntArray
    predicted_indices: IntArray


class ErrorDescription(NamedTuple):
    """One row's error, under the user's target and class names."""

    target: str
    true_label: str
    predicted_label: str
    true_label_probability: float | None = None


@dataclass(frozen=True)
class Thresholds:
    """The decision rule that was tuned for the metric. If empty, the most probable class or the raw value is used."""

    divisors: list[float] = field(default_factory=list)
    """One per class. The class with the highest ratio of probability to divisor is predicted."""
    levels: Annotated[list[list[float]], Field(alias="grades")] = field(default_factory=list)
    """Per target, its ordinal levels."""
    cut_points: Annotated[list[list[float]], Field(alias="cuts")] = field(default_factory=list)
    """Per target, the cut point at which each level after the first begins."""
    label_thresholds: list[float] = field(default_factory=list)
    """One per label of a multi-label task. A label is predicted if its probability is at least this."""


@dataclass(frozen=True)
class Task(ABC):
    """What is predicted. A subclass holds everything that differs between kinds of task."""

    activation: ClassVar[Activation]
    """Maps a model's raw outputs to predictions. Members choose their loss function by it."""
    has_probabilities: ClassVar[bool]
    has_independent_labels: ClassVar[bool] = False
    """Whether each output is a separate binary decision, with its own threshold and scores."""
    classifier_lr: ClassVar[float | None] = None
    """The default `head_lr` of a small head. Logits must move much further from zero than standardized targets."""
    row_unit: ClassVar[RowUnit] = "input"
    """What members predict: each row of the input table, or each word of its text. It selects the `InputReader`."""
    default_metric: ClassVar[str]
    progress_metric: ClassVar[str]
    """Logged after each fold. Logging the configured metric would make a change to it retrain every member."""
    compares_texts: ClassVar[bool] = False
    """Whether outputs refer to the texts of a pair by position. Networks then get a head that compares them."""

    targets: list[str]
    classes: list[str] = field(default_factory=list)
    """In order: the last is the positive class, and ordinal metrics treat them as a scale."""
    ordered: bool = True
    """False if the classes are only sorted by name, so that the positive class is unknown."""
    span_types: list[str] = field(default_factory=list)
    kind: str = field(kw_only=True)
    symmetric: bool = field(default=False, kw_only=True)
    """Whether swapping the texts of a pair must change nothing but the order of the outputs, by `swap_indices`."""

    @classmethod
    def find_invalid_keys(cls, section: SectionValues) -> dict[str, str]:
        """Return an error message for each key whose value in `section` this kind of task does not support."""
        return {}

    @classmethod
    def find_unused_keys(cls, section: SectionValues) -> dict[str, str]:
        """Return the reason for each key that would have no effect in `section` with this kind of task."""
        return {}

    @classmethod  # noqa: B027
    def require_row_output(cls, requirement: str, hint: str) -> None:
        """Raise a `UserError` with `requirement` and `hint`, unless the output table has one row per input row."""

    def validate_class_balancing(self) -> None:  # noqa: B027
        """Raise a `UserError` if `class_weights: balanced` would have no effect with any labels."""

    @property
    def is_binary(self) -> bool:
        """Whether there are two outputs, and each determines the other."""
        return False

    @property
    def is_order_sensitive(self) -> bool:
        """Whether swapping the texts of a pair can change an output."""
        return not self.symmetric

    @property
    def description(self) -> str:
        """What is predicted, such as `3 classes`."""
        return self.kind.capitalize()

    @property
    def swap_indices(self) -> list[int]:
        """For each output, the output that takes its value when the texts of a symmetric pair are swapped."""
        return list(range(len(self.output_names)))

    def symmetrize_outputs(self, values: FloatArray) -> FloatArray:
        """Return the mean of `values`, whose last axis is the outputs, and of the same values for swapped texts."""
        return values

    def append_swapped_outputs(self, values: FloatArray) -> FloatArray:
        """Return the rows of `values` (rows x outputs), followed by the same rows for swapped texts."""
        return np.concatenate([values, values[:, self.swap_indices]])

    def augment_rows[T](
        self,
        features: T,
        labels: FloatArray,
        weights: FloatArray,
        append_swapped: Callable[[T], T],
    ) -> tuple[T, FloatArray, FloatArray]:
        """Return the features, labels and sample weights that a model on fixed features is fitted on.

        `append_swapped` maps the features of pairs to those rows, followed by the same rows for swapped texts.
        """
        return features, labels, weights

    @property
    def output_names(self) -> list[str]:
        """The column name of each output in a table of predictions."""
        return [f"prob_{name}" for name in self.classes]

    @abstractmethod
    def apply_activation(self, logits: FloatArray) -> FloatArray:
        """Convert raw outputs to predictions. Both are rows x outputs."""

    @abstractmethod
    def invert_activation(self, values: FloatArray) -> FloatArray:
        """Return finite raw outputs that `apply_activation` maps to `values`. Both are rows x outputs."""

    def normalize_outputs(self, values: FloatArray) -> FloatArray:
        """Scale each row of `values` (rows x outputs) to sum to 1, if the outputs are a distribution."""
        return values

    def harden_labels(self, labels: FloatArray) -> FloatArray:
        """Round soft gold labels (rows x outputs) to the form of hard predictions. Blank cells stay NaN."""
        return labels

    @abstractmethod
    def compute_strata(self, labels: FloatArray, bin_count: int) -> IntArray:
        """Return the `strata` of `assign_folds`. Continuous labels get `bin_count` quantile bins."""

    def get_output_scales(self, values: FloatArray) -> FloatArray:
        """Return one positive divisor per output that makes errors in the outputs comparable."""
        return np.ones(len(self.output_names))

    @abstractmethod
    def get_predicted_classes(self, values: FloatArray) -> IntArray:
        """Return each row's most probable class, or zeros if the task has no classes."""

    def compute_confidences(self, values: FloatArray) -> FloatArray:
        """Return one number per row of probabilities, by which `keep_confident` ranks pseudo-labels."""
        return values.max(1)

    @abstractmethod
    def to_ordinal_values(self, values: FloatArray) -> FloatArray:
        """Return each row's position on each target's ordinal scale, as rows x targets."""

    def list_threshold_candidates(self, y_true: FloatArray, values: FloatArray) -> Iterable[Thresholds]:
        """Return the decision rules among which a metric that is not ordinal selects. On a tie, the first wins."""
        return [Thresholds()]

    def select_thresholds(self, y_true: FloatArray, candidates: list[Thresholds], losses: FloatArray) -> Thresholds:
        """Return one of `candidates`, given the metric of each on `y_true` as a loss."""
        return candidates[int(losses.argmin())]

    @abstractmethod
    def apply_thresholds(self, values: FloatArray, thresholds: Thresholds) -> FloatArray:
        """Return the hard predictions for `values`. Both are rows x outputs."""

    def fill_thresholds(self, thresholds: Thresholds) -> Thresholds:
        """Return `thresholds` with the defaults that `apply_thresholds` would use written out."""
        return thresholds

    def decode(self, values: FloatArray, thresholds: Thresholds, rows: pd.DataFrame | None) -> FloatArray:
        """Return the hard predictions. Override it if they depend on the other `rows` of the same document."""
        return self.apply_thresholds(values, thresholds)

    def balance_ties(self, values: FloatArray, hard_predictions: FloatArray) -> FloatArray:
        """Return the hard predictions to score. Override it if the rule that breaks ties can correlate with labels."""
        return hard_predictions

    def aggregate_output(self, table: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
        """Convert the output table, which has one row per row of `frame`, to the table that the user gets."""
        return table

    @abstractmethod
    def build_output_columns(self, predictions: Predictions) -> dict[str, Any]:
        """Return one array per column of the output table, under the user's target and class names."""

    @abstractmethod
    def parse_output_table(self, table: pd.DataFrame) -> Predictions:
        """Invert `build_output_columns`, as far as scoring requires."""

    def get_submission_sources(self, metric: Metric | None) -> dict[str, SubmissionSource]:
        """Return, by name, the columns of a submission that the general rules do not fill. A custom metric is None."""
        return {}

    def build_hard_prediction_table(self, hard_predictions: FloatArray) -> pd.DataFrame:
        """Return the columns that store `hard_predictions` in a stage's output. Their names are never the user's."""
        return pd.DataFrame(hard_predictions).add_prefix(f"{HARD_PREDICTION_COLUMN}_")

    def parse_hard_prediction_table(self, table: pd.DataFrame) -> FloatArray:
        """Invert `build_hard_prediction_table`. Other columns of `table` are ignored."""
        return table.filter(like=HARD_PREDICTION_COLUMN).to_numpy(float)

    @abstractmethod
    def compute_errors(self, y_true: FloatArray, values: FloatArray) -> FloatArray:
        """Return each cell's error on a scale that all outputs share, or NaN if its label is blank."""

    @abstractmethod
    def describe_error(self, y_true: FloatArray, predictions: Predictions, row: int, output: int) -> ErrorDescription:
        """Describe the error in `row`, which is largest in `output`."""

    def describe_rows(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the columns that locate prepared `rows` in the user's table, and the columns that quote them."""
        return rows[["id"]], rows[get_text_columns(rows)]

    @abstractmethod
    def to_discrete_labels(self, y_true: FloatArray, hard_predictions: FloatArray, target: int) -> DiscreteLabels:
        """Return the input of a confusion matrix for the target with index `target`."""
