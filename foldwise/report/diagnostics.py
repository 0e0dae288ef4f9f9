"""Diagnostics of the final model: confusion matrices, calibration curves and residual plots."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from foldwise.core.arrays import IntArray
from foldwise.report.charts import Chart, Series, compute_binned_means
from foldwise.report.splits import EvaluationSplit
from foldwise.tasks.base import DiscreteLabels
from foldwise.tasks.metrics import rmse

MAX_DISPLAYED_MATRIX_SIZE = 10
MAX_LISTED_ROWS = 10
MAX_SCATTER_POINTS = 300


@dataclass(frozen=True)
class ConfusionMatrix:
    """Stored sparsely, because scikit-learn's dense matrix grows with the square of the number of labels."""

    split: EvaluationSplit
    target: str
    names: list[str]
    cells: pd.DataFrame
    """The `row_count` of each pair of `true` and `predicted` indices into `names` that occurs, in descending order."""

    @classmethod
    def from_labels(cls, split: EvaluationSplit, target: str, labels: DiscreteLabels) -> Self:
        pairs = pd.DataFrame({"true": labels.true_indices, "predicted": labels.predicted_indices})
        return cls(split, target, labels.names, pairs.value_counts().reset_index(name="row_count"))

    @property
    def is_displayable(self) -> bool:
        return len(self.names) <= MAX_DISPLAYED_MATRIX_SIZE

    @property
    def dense_counts(self) -> IntArray:
        counts = np.zeros((len(self.names), len(self.names)), int)
        counts[self.cells["true"], self.cells["predicted"]] = self.cells["row_count"]
        return counts

    @property
    def most_frequent_errors(self) -> pd.DataFrame:
        return self.cells[self.cells["true"] != self.cells["predicted"]].head(MAX_LISTED_ROWS)

    @property
    def lowest_f1_classes(self) -> pd.DataFrame:
        """Only classes with rows are listed. Precision is NaN for a class that is never predicted."""
        is_correct = self.cells["true"] == self.cells["predicted"]
        cells = self.cells.assign(correct_count=self.cells["row_count"] * is_correct)
        table = cells.groupby("true")[["row_count", "correct_count"]].sum()
        predicted_counts = cells.groupby("predicted")["row_count"].sum().reindex(table.index, fill_value=0)
        table["recall"] = table["correct_count"] / table["row_count"]
        table["precision"] = table["correct_count"] / predicted_counts
        table["f1"] = 2 * table["correct_count"] / (table["row_count"] + predicted_counts)
        return table.sort_values(["f1", "row_count"], ascending=[True, False]).head(MAX_LISTED_ROWS)


def build_confusion_matrices(splits: list[EvaluationSplit]) -> list[ConfusionMatrix]:
    """Return a matrix for each target and each split that has labels of that target."""
    task = splits[0].evaluator.task
    matrices = []
    for target_index, target in enumerate(task.targets):
        for split in splits:
            labels = task.to_discrete_labels(split.data.values, split.final_predictions.hard_predictions, target_index)
            if len(labels.true_indices):
                matrices.append(ConfusionMatrix.from_labels(split, target, labels))
    return matrices


def build_calibration_chart(splits: list[EvaluationSplit]) -> Chart:
    """Plot the calibration of the positive class, or else of each row's highest probability."""
    task = splits[0].evaluator.task
    lines = []
    for color_index, split in enumerate(splits):
        probabilities = split.final_predictions.values
        rows = np.arange(len(probabilities))
        labeled_probabilities = np.where(np.isnan(split.data.values), -1, probabilities)
        cells = (rows, 1 if task.is_binary else labeled_probabilities.argmax(1))
        lines.append(compute_binned_means(split.title, probabilities[cells], split.data.values[cells], color_index))
    subject = task.classes[1] if task.is_binary else "the top label"
    diagonal = Series("calibrated", np.array([0.0, 1.0]), np.array([0.0, 1.0]))
    return Chart(f"predicted probability of {subject}", "observed frequency", lines, reference_line=diagonal)


def build_residual_charts(splits: list[EvaluationSplit]) -> dict[str, Chart]:
    """Return, by target, a plot of the residuals against the predictions."""
    charts = {}
    for target_index, target in enumerate(splits[0].evaluator.task.targets):
        lines = []
        scatter_series = []
        for color_index, split in enumerate(splits):
            labeled_mask = ~np.isnan(split.data.values[:, target_index])
            if not labeled_mask.any():
                continue
            y_true = split.data.values[labeled_mask, target_index]
            y_pred = split.final_predictions.values[labeled_mask, target_index]
            residuals = y_true - y_pred
            name = f"{split.title}, RMSE {rmse(y_true, y_pred):.4g}"
            lines.append(compute_binned_means(name, y_pred, residuals, color_index))
            sample = np.random.default_rng(0).choice(len(y_true), min(len(y_true), MAX_SCATTER_POINTS), replace=False)
            scatter_series.append(Series(split.title, y_pred[sample], residuals[sample], color_index))
        if lines:  # With `only_folds`, a sparse target may have no scored row.
            x = np.concatenate([series.x for series in scatter_series])
            zero_line = Series("unbiased", np.array([x.min(), x.max()]), np.zeros(2))
            charts[target] = Chart("predicted", "true minus predicted", lines, tuple(scatter_series), zero_line)
    return charts
