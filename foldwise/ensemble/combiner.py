"""A fitted level-2 model. A single member, a blend and a stack are all a `Combiner`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from foldwise.core.arrays import FloatArray
from foldwise.ensemble.lightgbm_stacker import LightGbmStacker
from foldwise.ensemble.oof import OofPredictions
from foldwise.tasks.base import Predictions, Thresholds
from foldwise.tasks.scoring import Evaluator

MIN_BLENDED_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Combiner:
    """A weighted sum of the members' predictions, optionally followed by a stacker, and then by thresholds."""

    weights: dict[str, float]
    trees: LightGbmStacker | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)
    target_weights: dict[str, list[float]] = field(default_factory=dict)
    """By member key, one weight per target, if the targets are blended separately. `weights` are then their means."""
    multipliers: list[float] = field(default_factory=list)
    """One per class, if the weighted sum must be renormalized to probabilities."""

    @property
    def members(self) -> list[str]:
        """The keys of the members whose predictions it needs."""
        return list(dict.fromkeys([*self.weights, *(self.trees.members if self.trees else [])]))

    def combine(self, members: Mapping[str, FloatArray], features: pd.DataFrame) -> FloatArray:
        """Return rows x outputs before thresholding, from each member's rows x outputs."""
        blend = np.sum([members[key] * weight for key, weight in (self.target_weights or self.weights).items()], axis=0)
        if self.multipliers:
            blend = normalize_probabilities(blend, self.multipliers)
        return self.trees.predict(blend, members, features) if self.trees else blend

    def fit_thresholds(self, evaluator: Evaluator, oof: OofPredictions) -> Self:
        values = self.combine(oof.members, oof.features)
        return replace(self, thresholds=evaluator.tune_thresholds(oof.y_true, values, oof.features))

    def predict(self, evaluator: Evaluator, members: Mapping[str, FloatArray], features: pd.DataFrame) -> Predictions:
        """Predict new rows from each member's folds x rows x outputs.

        Folds are averaged last, because the stacker was fitted on single models, whose variance exceeds their mean's.
        """
        folds = range(len(members[self.members[0]]))
        fold_values = [self.combine({key: members[key][fold] for key in self.members}, features) for fold in folds]
        values = np.mean(fold_values, axis=0)
        return Predictions(values, evaluator.apply_thresholds(values, self.thresholds, features))


def normalize_probabilities(blend: FloatArray, multipliers: Sequence[float] = (1.0,)) -> FloatArray:
    """Scale each class and make each row sum to 1. Values are clipped first, because weights can be negative."""
    scaled = blend.clip(MIN_BLENDED_PROBABILITY) * multipliers
    return scaled / scaled.sum(1, keepdims=True)


def predict_held_out(
    evaluator: Evaluator, oof: OofPredictions, fits: Iterable[tuple[tuple[int, ...], Combiner]]
) -> Predictions:
    """Predict the rows of each set of partitions in `fits` with its combiner. Other rows are NaN."""
    values, hard_predictions = np.full((2, *oof.y_true.shape), np.nan)
    for partitions, combiner in fits:
        mask = np.isin(oof.partition_ids, partitions)
        rows = oof[mask]
        values[mask] = combiner.combine(rows.members, rows.features)
        hard_predictions[mask] = evaluator.apply_thresholds(values[mask], combiner.thresholds, rows.features)
    return Predictions(values, hard_predictions)
