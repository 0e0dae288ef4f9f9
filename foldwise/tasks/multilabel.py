"""Multi-label classification: one independent probability per label."""

__lazy_modules__ = ["scipy.special"]

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from foldwise.core.arrays import FloatArray, IntArray
from foldwise.tasks.base import (
    DiscreteLabels,
    ErrorDescription,
    Predictions,
    SectionValues,
    SubmissionSource,
    Task,
    Thresholds,
)
from foldwise.tasks.classification import MIN_INVERTIBLE_PROBABILITY, compute_binary_logits
from foldwise.tasks.label_thresholds import DEFAULT_THRESHOLD, list_label_thresholds
from foldwise.tasks.metrics import Metric


@dataclass(frozen=True)
class MultilabelTask(Task):
    """`classes` are the labels. `targets` are the same names, or else the one column that lists them."""

    activation = "sigmoid"
    has_probabilities = True
    classifier_lr = 3e-3
    has_independent_labels = True
    default_metric = "log_loss"
    progress_metric = "auc"

    kind: Literal["multilabel"] = field(default="multilabel", kw_only=True)
    separator: str = field(default=" ", kw_only=True)
    """Between the labels in a cell of the list column, unless the cell is a bracketed list."""
    is_indexed: bool = field(default=False, kw_only=True)
    """Whether the list column holds indices into `classes`, and not their names."""

    @classmethod
    def find_invalid_keys(cls, section: SectionValues) -> dict[str, str]:
        message = f"{cls.kind} does not support this key, because its labels are independent. Remove it."
        hint = " For rare labels, use metric: macro_f1, which tunes their thresholds."
        messages = {"class_weights": message + hint, "negative": message, "match_priors": message + hint}
        return {key: message for key, message in messages.items() if section.get(key)}

    @property
    def description(self) -> str:
        return f"{len(self.classes):,} labels"

    @property
    def listed_names(self) -> list[str]:
        """Each label as the list column spells it."""
        return list(map(str, range(len(self.classes)))) if self.is_indexed else self.classes

    def apply_activation(self, logits: FloatArray) -> FloatArray:
        return expit(logits)

    def invert_activation(self, values: FloatArray) -> FloatArray:
        return compute_binary_logits(values)

    def harden_labels(self, labels: FloatArray) -> FloatArray:
        return np.where(np.isnan(labels), np.nan, labels >= DEFAULT_THRESHOLD)

    def compute_strata(self, labels: FloatArray, bin_count: int) -> IntArray:
        """Return the indicator matrix of the positive cells, as rows x labels."""
        return (labels >= DEFAULT_THRESHOLD).astype(np.int8)

    def get_predicted_classes(self, values: FloatArray) -> IntArray:
        """Group rows by the label whose probability is highest relative to its mean, and by whether it is predicted.

        Grouping by the most probable label would leave a rare label's rows in the groups of frequent ones.
        """
        labels = (values / np.nanmean(values, 0).clip(MIN_INVERTIBLE_PROBABILITY)).argmax(1)
        return 2 * labels + (values[np.arange(len(values)), labels] >= DEFAULT_THRESHOLD)

    def compute_confidences(self, values: FloatArray) -> FloatArray:
        """Return the expected fraction of each row's labels that is predicted correctly."""
        return np.maximum(values, 1 - values).mean(1)

    def to_ordinal_values(self, values: FloatArray) -> FloatArray:
        return values

    def list_threshold_candidates(self, y_true: FloatArray, values: FloatArray) -> Iterator[Thresholds]:
        for thresholds in list_label_thresholds(y_true, values):
            yield Thresholds(label_thresholds=thresholds.tolist())

    def apply_thresholds(self, values: FloatArray, thresholds: Thresholds) -> FloatArray:
        return (values >= np.array(self.fill_thresholds(thresholds).label_thresholds)).astype(float)

    def fill_thresholds(self, thresholds: Thresholds) -> Thresholds:
        defaults = [DEFAULT_THRESHOLD] * len(self.classes)
        return replace(thresholds, label_thresholds=thresholds.label_thresholds or defaults)

    def build_output_columns(self, predictions: Predictions) -> dict[str, Any]:
        columns = [*predictions.hard_predictions.astype(int).T, *predictions.values.T]
        return dict(zip([*self.classes, *self.output_names], columns, strict=True))

    def parse_output_table(self, table: pd.DataFrame) -> Predictions:
        return Predictions(table[self.output_names].to_numpy(float), table[self.classes].to_numpy(float))

    def get_submission_sources(self, metric: Metric | None) -> dict[str, SubmissionSource]:
        columns = self.output_names if metric and not metric.on_decisions else self.classes
        sources: dict[str, SubmissionSource] = {self.targets[0]: self._join_predicted_labels}
        return sources | dict(zip(self.classes, columns, strict=True))

    def _join_predicted_labels(self, table: pd.DataFrame) -> list[str]:
        """Return each row of an output table as a cell of the list column."""
        names = np.array(self.listed_names, object)
        return [self.separator.join(names[mask]) for mask in table[self.classes].to_numpy(bool)]

    def compute_errors(self, y_true: FloatArray, values: FloatArray) -> FloatArray:
        """Return how far the probability of each given 0 or 1 falls below its mean over the label's equal cells.

        An absolute error would rank first every positive cell of a rare label that the model has not learned.
        """
        confidences = 1 - np.abs(y_true - values)
        positive_means, negative_means = (
            np.ma.masked_where(y_true != value, confidences).mean(0).filled(1) for value in (1, 0)
        )
        means = np.where(y_true == 1, positive_means, negative_means)
        return (1 - confidences / means.clip(MIN_INVERTIBLE_PROBABILITY)).clip(0)

    def describe_error(self, y_true: FloatArray, predictions: Predictions, row: int, output: int) -> ErrorDescription:
        """List the row's true and predicted labels, except those whose cell is blank."""
        names = np.array(self.classes, object)
        labeled_mask = ~np.isnan(y_true[row])
        true_labels, predicted_labels = (
            ", ".join(names[labeled_mask & (array[row] >= DEFAULT_THRESHOLD)]) or "(no label)"
            for array in (y_true, predictions.hard_predictions)
        )
        return ErrorDescription(self.classes[output], true_labels, predicted_labels)

    def to_discrete_labels(self, y_true: FloatArray, hard_predictions: FloatArray, target: int) -> DiscreteLabels:
        """`target` is the index of a label."""
        labeled_mask = ~np.isnan(y_true[:, target])
        true_indices = (y_true[labeled_mask, target] >= DEFAULT_THRESHOLD).astype(int)
        return DiscreteLabels(["0", "1"], true_indices, hard_predictions[labeled_mask, target].astype(int))
