"""A network's validation score by fold and epoch, and a paired bootstrap test of its last epoch's gain."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core.dataset import Dataset
from foldwise.members.curves import load_fold_curve, score_validation_curves
from foldwise.members.manifest import MemberManifest
from foldwise.report.bootstrap import ConfidenceInterval
from foldwise.report.splits import EvaluationSplit
from foldwise.tasks.base import Predictions, Thresholds


@dataclass(frozen=True)
class ValidationCurve:
    scores: pd.DataFrame
    """The result of `score_validation_curves`."""
    last_gain: ConfidenceInterval | None
    """Positive is better for every metric. None unless training is one phase of several epochs."""

    @property
    def trend(self) -> int:
        """1 if the last epoch clearly improved the score, -1 if it clearly worsened it, and otherwise 0."""
        return int(self.last_gain.low > 0) - int(self.last_gain.high < 0) if self.last_gain else 0


def load_validation_curve(
    member_directory: Path,
    manifest: MemberManifest,
    train_data: Dataset,
    oof: Dataset,
    cv_split: EvaluationSplit,
    thresholds: Thresholds,
    seed: int,
) -> ValidationCurve:
    """`train_data` has the rows of all folds. `oof` and `thresholds` are the member's."""
    evaluator = cv_split.evaluator
    scores = score_validation_curves(member_directory, train_data, oof, evaluator, thresholds)
    if scores["phase"].nunique() != 1 or scores["epoch"].max() < 2 or scores["score"].isna().any():
        return ValidationCurve(scores, None)
    previous_values = np.full(train_data.values.shape, np.nan)
    for fold in manifest.trained_folds:
        if curve := load_fold_curve(member_directory, manifest, fold):
            previous_values[curve.rows] = curve.values[-1]
    sample_mask = ~np.isnan(previous_values[:, 0])
    sample = train_data[sample_mask]
    last_values = oof[oof.frame["id"].isin(sample.frame["id"]).to_numpy()].get_values_by_id(sample.frame["id"])
    bootstrap_scores = []
    for values in (last_values, previous_values[sample_mask]):
        # Each epoch gets its own thresholds, because the member's would favor the last.
        epoch_thresholds = evaluator.tune_thresholds(sample.values, values, sample.frame)
        predictions = Predictions(values, evaluator.apply_thresholds(values, epoch_thresholds, sample.frame))
        bootstrap_scores.append(replace(cv_split, data=sample).resample_scores(predictions, seed))
    last, previous = bootstrap_scores
    return ValidationCurve(scores, last.compute_gain(previous, evaluator.metric.higher_is_better))
