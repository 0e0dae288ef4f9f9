"""Scoring predictions, and tuning decision thresholds for the metric."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field

from foldwise.core.arrays import FloatArray
from foldwise.core.custom_code import CustomCode
from foldwise.tasks.base import Task, Thresholds
from foldwise.tasks.kinds import AnyTask
from foldwise.tasks.metrics import METRICS, Metric, get_metric
from foldwise.tasks.ordinal import tune_cut_points


@dataclass(frozen=True)
class Evaluator:
    """A task with its metric. All arrays are rows x outputs."""

    task: AnyTask
    metric_name: str
    custom_metric: Annotated[CustomCode | None, Field(alias="custom")] = None

    @classmethod
    def from_metric(cls, task: Task, metric: str | CustomCode) -> Self:
        return cls(task, str(metric), metric if isinstance(metric, CustomCode) else None)

    @property
    def metric(self) -> Metric:
        return get_metric(self.custom_metric or self.metric_name, self.task.kind)

    def score(self, y_true: FloatArray, values: FloatArray, hard_predictions: FloatArray) -> float:
        metric = self.metric
        y_pred = self.task.balance_ties(values, hard_predictions) if metric.on_decisions else values
        if not metric.accepts_soft_labels:
            y_true = self.task.harden_labels(y_true)
        if metric.is_ordinal:
            return metric.evaluate(self.task.to_ordinal_values(y_true), self.task.to_ordinal_values(y_pred))
        return metric.evaluate(y_true, y_pred)

    def score_sample(self, y_true: FloatArray, values: FloatArray, thresholds: Thresholds, rows: pd.DataFrame) -> float:
        """Threshold and score a few rows, which may lack a class. The result is NaN if it is undefined."""
        if not np.isfinite(values).all():
            return np.nan
        with warnings.catch_warnings(action="ignore"):
            return self.score(y_true, values, self.apply_thresholds(values, thresholds, rows))

    def compute_surrogate_loss(self, y_true: FloatArray, values: FloatArray) -> float:
        """Return the loss that weight searches minimize. RMSE replaces a piecewise constant `on_decisions` metric."""
        if self.metric.on_decisions:
            return METRICS["rmse"].evaluate(y_true, values)
        return self.metric.to_loss(self.score(y_true, values, values))

    def apply_thresholds(
        self, values: FloatArray, thresholds: Thresholds, rows: pd.DataFrame | None = None
    ) -> FloatArray:
        """Return the hard predictions. If the rows are words, `rows` must have their `word_index`."""
        return self.task.decode(values, thresholds, rows)

    def tune_thresholds(self, y_true: FloatArray, values: FloatArray, rows: pd.DataFrame | None = None) -> Thresholds:
        """Return the thresholds that are tuned on these rows, or empty ones if there is nothing to tune."""
        metric = self.metric
        if not (metric.on_decisions and metric.tunes_thresholds and len(y_true)):
            return Thresholds()
        y_true = self.task.harden_labels(y_true)
        if metric.is_ordinal:
            return self._tune_ordinal_thresholds(y_true, values)
        candidates = list(self.task.list_threshold_candidates(y_true, values))
        scores = [
            self.score(y_true, values, self.apply_thresholds(values, candidate, rows)) for candidate in candidates
        ]
        return self.task.select_thresholds(y_true, candidates, np.array(list(map(metric.to_loss, scores))))

    def _tune_ordinal_thresholds(self, y_true: FloatArray, values: FloatArray) -> Thresholds:
        """Tune each target separately. A metric that couples the targets cannot score one, so QWK replaces it."""
        target_count = len(self.task.targets)
        metric = self.metric if target_count == 1 or self.metric.averages_targets(target_count) else METRICS["qwk"]

        def compute_loss(target: FloatArray, levels: FloatArray) -> float:
            return metric.to_loss(metric.score_function(target, levels))

        columns = zip(self.task.to_ordinal_values(y_true).T, self.task.to_ordinal_values(values).T, strict=True)
        levels, cut_points = zip(*(tune_cut_points(*pair, compute_loss) for pair in columns), strict=True)
        return Thresholds(levels=list(levels), cut_points=list(cut_points))
