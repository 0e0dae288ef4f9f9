"""Single-label classification: one output per class, which holds its probability."""

__lazy_modules__ = ["scipy.special"]

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.strings import create_string_array
from foldwise.tasks.base import (
    HARD_PREDICTION_COLUMN,
    DiscreteLabels,
    ErrorDescription,
    Predictions,
    SectionValues,
    SubmissionSource,
    Task,
    Thresholds,
)
from foldwise.tasks.metrics import Metric
from foldwise.tasks.ordinal import discretize_targets

MIN_INVERTIBLE_PROBABILITY = 1e-7


@dataclass(frozen=True)
class ClassificationTask(Task):
    activation = "softmax"
    has_probabilities = True
    classifier_lr = 1e-2
    default_metric = "log_loss"
    progress_metric = "accuracy"

    kind: Literal["classification"] = field(default="classification", kw_only=True)
    has_soft_labels: bool = field(default=False, kw_only=True)
    """Whether a gold label is a distribution over the classes, and not always one-hot."""

    @classmethod
    def find_unused_keys(cls, section: SectionValues) -> dict[str, str]:
        return {"per_target": "there is one target"}

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def description(self) -> str:
        return f"{len(self.classes):,} classes"

    def encode_labels(self, class_indices: IntArray) -> FloatArray:
        """Return one-hot rows. The index -1 gives a row of NaN."""
        one_hot = (class_indices[:, None] == np.arange(len(self.classes))).astype(float)
        one_hot[class_indices < 0] = np.nan
        return one_hot

    def apply_activation(self, logits: FloatArray) -> FloatArray:
        return softmax(logits, axis=1)

    def invert_activation(self, values: FloatArray) -> FloatArray:
        """Return the logits whose mean in each row is zero."""
        logits = np.log(values.clip(MIN_INVERTIBLE_PROBABILITY))
        return logits - logits.mean(1, keepdims=True)

    def normalize_outputs(self, values: FloatArray) -> FloatArray:
        return values / values.sum(1, keepdims=True)

    def harden_labels(self, labels: FloatArray) -> FloatArray:
        if not self.has_soft_labels:
            return labels
        return self.encode_labels(np.where(np.isnan(labels[:, 0]), -1, labels.argmax(1)))

    def compute_strata(self, labels: FloatArray, bin_count: int) -> IntArray:
        return labels.argmax(1)

    def get_predicted_classes(self, values: FloatArray) -> IntArray:
        return values.argmax(1)

    def to_ordinal_values(self, values: FloatArray) -> FloatArray:
        return values @ self._get_class_levels()[:, None]

    def list_threshold_candidates(self, y_true: FloatArray, values: FloatArray) -> list[Thresholds]:
        return [Thresholds(divisors=divisors) for divisors in _list_divisor_candidates(y_true, values)]

    def apply_thresholds(self, values: FloatArray, thresholds: Thresholds) -> FloatArray:
        if thresholds.cut_points:
            levels = discretize_targets(self.to_ordinal_values(values), thresholds)
            return (levels == self._get_class_levels()).astype(float)
        return self.encode_labels((values / np.array(thresholds.divisors or 1.0)).argmax(1))

    def build_output_columns(self, predictions: Predictions) -> dict[str, Any]:
        labels = np.array(self.classes, object)[predictions.hard_predictions.argmax(1)]
        probabilities = dict(zip(self.output_names, predictions.values.T, strict=True))
        return {self.targets[0]: create_string_array(labels), **probabilities}

    def parse_output_table(self, table: pd.DataFrame) -> Predictions:
        class_indices = pd.Index(self.classes).get_indexer(pd.Index(table[self.targets[0]]))
        return Predictions(table[self.output_names].to_numpy(float), self.encode_labels(class_indices))

    def get_submission_sources(self, metric: Metric | None) -> dict[str, SubmissionSource]:
        return {self.targets[0]: partial(self._join_top_classes, metric.top_k)} if metric and metric.top_k else {}

    def build_hard_prediction_table(self, hard_predictions: FloatArray) -> pd.DataFrame:
        labels = pd.Categorical.from_codes(hard_predictions.argmax(1), pd.Index(self.classes))
        return pd.DataFrame({HARD_PREDICTION_COLUMN: labels})

    def parse_hard_prediction_table(self, table: pd.DataFrame) -> FloatArray:
        return self.encode_labels(pd.Index(self.classes).get_indexer(pd.Index(table[HARD_PREDICTION_COLUMN])))

    def compute_errors(self, y_true: FloatArray, values: FloatArray) -> FloatArray:
        """Return the probability of all other classes in the true class's cell, and zero elsewhere."""
        return y_true * (1 - values)

    def describe_error(self, y_true: FloatArray, predictions: Predictions, row: int, output: int) -> ErrorDescription:
        true_index = y_true[row].argmax()
        predicted_label = self.classes[predictions.hard_predictions[row].argmax()]
        probability = float(predictions.values[row, true_index])
        return ErrorDescription(self.targets[0], self.classes[true_index], predicted_label, probability)

    def to_discrete_labels(self, y_true: FloatArray, hard_predictions: FloatArray, target: int) -> DiscreteLabels:
        return DiscreteLabels(self.classes, y_true.argmax(1), hard_predictions.argmax(1))

    def _join_top_classes(self, class_count: int, table: pd.DataFrame) -> list[str]:
        """Return each row's `class_count` most probable classes in descending order, separated by spaces."""
        class_indices = np.argsort(-table[self.output_names].to_numpy(float), axis=1, kind="stable")[:, :class_count]
        return list(map(" ".join, np.array(self.classes, object)[class_indices]))

    def _get_class_levels(self) -> FloatArray:
        """Return the class names as numbers if they increase, and otherwise 0, 1, 2, ..."""
        try:
            numbers = np.array(self.classes, float)
        except ValueError:
            numbers = np.zeros(len(self.classes))
        return numbers if (np.diff(numbers) > 0).all() else np.arange(len(numbers), dtype=float)


def compute_binary_logits(probabilities: FloatArray) -> FloatArray:
    """Return finite log-odds, for an array of any shape."""
    return logit(probabilities.clip(MIN_INVERTIBLE_PROBABILITY, 1 - MIN_INVERTIBLE_PROBABILITY))


def _list_divisor_candidates(y_true: FloatArray, probabilities: FloatArray) -> list[list[float]]:
    """Return candidates for `Thresholds.divisors`, the nearest to argmax first."""
    if probabilities.shape[1] == 2:
        # The quantiles cover the low thresholds that a rare class needs.
        grid = np.concatenate([np.linspace(0.05, 0.95, 19), np.quantile(probabilities[:, 1], np.linspace(0, 1, 51))])
        thresholds = sorted(grid.clip(1e-9, 1 - 1e-9).tolist(), key=lambda threshold: abs(threshold - 0.5))
        return [[1 - threshold, threshold] for threshold in thresholds]
    # One parameter, the exponent of the class prior, because a threshold per class overfits.
    prior = (y_true.sum(0) + 1) / len(y_true)
    return [(prior**exponent).tolist() for exponent in np.linspace(0, 1, 11)]
