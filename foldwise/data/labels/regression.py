"""Regression labels: one numeric column per target, in which any cell may be blank."""

from typing import Self

import numpy as np

from foldwise.config.data import DataConfig
from foldwise.config.fields import MetricChoice
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.errors import Setting, UserError
from foldwise.data.labels.base import LabelReader, mask_placeholders
from foldwise.data.tables import Table
from foldwise.tasks.metrics import get_metric
from foldwise.tasks.regression import RegressionTask

MAX_ORDINAL_LEVELS = 101


class RegressionLabelReader(LabelReader[RegressionTask]):
    @classmethod
    def from_training_table(cls, table: Table, data: DataConfig, metric: MetricChoice) -> Self:
        return cls(table, RegressionTask(data.target))

    def read_labels(self) -> FloatArray:
        return np.column_stack([self.table.get_numeric_column(name, "data.target") for name in self.task.targets])

    def validate_folds(self, labels: FloatArray, fold_ids: IntArray) -> None:
        self._validate_target_folds(labels, fold_ids)

    def _validate_distribution(self, labels: FloatArray, metric: MetricChoice) -> None:
        path = self.table.path
        for name, column in zip(self.task.targets, labels.T, strict=True):
            levels = np.unique(column[np.isfinite(column)])
            if len(levels) == 0:
                raise UserError(
                    f"{path}: column {name!r} is blank. Fill it, or remove it from ", Setting("data.target"), "."
                )
            if len(levels) == 1:
                raise UserError(f"{path}: every row has {name} = {levels[0]:g}. Check ", Setting("data.target"), ".")
            if get_metric(metric).is_ordinal and len(levels) > MAX_ORDINAL_LEVELS:
                raise UserError(
                    f"{path}: column {name!r} must have at most {MAX_ORDINAL_LEVELS} distinct values, because "
                    f"{metric} scores ordinal levels, got {len(levels)}. Use ",
                    Setting("metric", "rmse"),
                    ".",
                )

    def _read_scorable_labels(self, train_labels: FloatArray, data: DataConfig) -> FloatArray:
        return mask_placeholders(self.table, self.read_labels(), np.nanmin(train_labels, 0))
