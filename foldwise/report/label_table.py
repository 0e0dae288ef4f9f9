"""Precision, recall, F1 and ROC AUC of each label of a multi-label model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.report.splits import EvaluationSplit
from foldwise.tasks.base import Thresholds
from foldwise.tasks.label_thresholds import DEFAULT_THRESHOLD
from foldwise.tasks.metrics import auc, count_positives

MAX_LISTED_LABELS = 100


@dataclass(frozen=True)
class LabelTable:
    split: EvaluationSplit
    rows: pd.DataFrame
    """By label name, in ascending order of `f1`. A score that the split's rows do not define is NaN."""

    @property
    def listed_rows(self) -> pd.DataFrame:
        return self.rows.head(MAX_LISTED_LABELS)


def build_label_table(split: EvaluationSplit, thresholds: Thresholds) -> LabelTable:
    """`thresholds` are the final model's. Each CV fold is scored with thresholds from the other folds instead."""
    task = split.evaluator.task
    y_true = task.harden_labels(split.data.values)
    values, hard_predictions = split.final_predictions
    counts = pd.DataFrame(count_positives(y_true, hard_predictions).T, task.classes, ["correct", "true", "predicted"])
    aucs = [auc(y_true[:, [index]], values[:, [index]]) for index in range(len(task.classes))]
    columns = {
        "row_count": counts["true"].astype(int),
        "precision": counts["correct"] / counts["predicted"],
        "recall": counts["correct"] / counts["true"],
        "f1": (2 * counts["correct"] / (counts["true"] + counts["predicted"])).where(counts["true"] > 0),
        "auc": np.where((y_true == 0).any(0) & (y_true == 1).any(0), aucs, np.nan),
        "threshold": thresholds.label_thresholds or DEFAULT_THRESHOLD,
    }
    return LabelTable(split, pd.DataFrame(columns).sort_values(["f1", "row_count"], ascending=[True, False]))
