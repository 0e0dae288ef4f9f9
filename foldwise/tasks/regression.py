"""Regression: one output per numeric target."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from foldwise.core.arrays import FloatArray, IntArray
from foldwise.tasks.base import DiscreteLabels, ErrorDescription, Predictions, SectionValues, Task, Thresholds
from foldwise.tasks.ordinal import discretize_targets


@dataclass(frozen=True)
class RegressionTask(Task):
    activation = "identity"
    has_probabilities = False
    default_metric = "rmse"
    progress_metric = "rmse"

    kind: Literal["regression"] = field(default="regression", kw_only=True)

    @classmethod
    def find_invalid_keys(cls, section: SectionValues) -> dict[str, str]:
        if section.get("classes"):
            return {"classes": f"{cls.kind} has no classes. Remove this key."}
        if section.get("logits"):
            return {"logits": f"{cls.kind} has no probabilities, so this key has no effect. Remove it."}
        if section.get("loss") == "focal":
            return {"loss": f"focal loss requires classes, and {cls.kind} has none. Set loss: auto."}
        return {}

    @classmethod
    def find_unused_keys(cls, section: SectionValues) -> dict[str, str]:
        reasons = dict.fromkeys(["class_weights", "match_priors"], f"{cls.kind} has no classes")
        reasons["keep_confident"] = f"{cls.kind} has no class probabilities"
        reasons["temperature"] = f"{cls.kind} has no logits"
        if len(section.get("target", ())) == 1:
            reasons["per_target"] = "there is one target"
        return reasons

    @property
    def output_names(self) -> list[str]:
        return self.targets

    def apply_activation(self, logits: FloatArray) -> FloatArray:
        return logits

    def invert_activation(self, values: FloatArray) -> FloatArray:
        return values

    def compute_strata(self, labels: FloatArray, bin_count: int) -> IntArray:
        """Bin the mean of the standardized targets, ignoring blank cells."""
        levels = np.nanmean((labels - np.nanmean(labels, 0)) / np.nanstd(labels, 0), 1)
        return np.searchsorted(np.quantile(levels, np.linspace(0, 1, bin_count + 1)[1:-1]), levels)

    def get_output_scales(self, values: FloatArray) -> FloatArray:
        stds = np.nanstd(values, 0)
        return np.where(stds > 0, stds, 1)

    def get_predicted_classes(self, values: FloatArray) -> IntArray:
        return np.zeros(len(values), int)

    def to_ordinal_values(self, values: FloatArray) -> FloatArray:
        return values

    def apply_thresholds(self, values: FloatArray, thresholds: Thresholds) -> FloatArray:
        return discretize_targets(values, thresholds) if thresholds.cut_points else values

    def build_output_columns(self, predictions: Predictions) -> dict[str, Any]:
        return dict(zip(self.output_names, predictions.hard_predictions.T, strict=True))

    def parse_output_table(self, table: pd.DataFrame) -> Predictions:
        values = table[self.output_names].to_numpy(float)
        return Predictions(values, values)

    def compute_errors(self, y_true: FloatArray, values: FloatArray) -> FloatArray:
        """Return the absolute errors in standard deviations of each target."""
        return np.abs(y_true - values) / self.get_output_scales(y_true)

    def describe_error(self, y_true: FloatArray, predictions: Predictions, row: int, output: int) -> ErrorDescription:
        true_label, predicted_label = (
            np.format_float_positional(array[row, output], precision, fractional=False, trim="-")
            for array, precision in [(y_true, None), (predictions.hard_predictions, 5)]
        )
        return ErrorDescription(self.targets[output], true_label, predicted_label)

    def to_discrete_labels(self, y_true: FloatArray, hard_predictions: FloatArray, target: int) -> DiscreteLabels:
        labeled_mask = ~np.isnan(y_true[:, target])
        labels = [y_true[labeled_mask, target], hard_predictions[labeled_mask, target]]
        levels, indices = np.unique(labels, return_inverse=True)
        return DiscreteLabels([f"{level:g}" for level in levels], *indices.reshape(2, -1))
