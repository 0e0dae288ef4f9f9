"""The rows that stages are scored on: the training rows in cross-validation (CV), and the holdout."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from foldwise.core.arrays import IntArray
from foldwise.core.dataset import Dataset
from foldwise.ensemble.prediction_files import load_predictions
from foldwise.report.bootstrap import BootstrapScores, compute_bootstrap_scores
from foldwise.tasks.base import Predictions
from foldwise.tasks.scoring import Evaluator

SPLIT_TITLES = {"cv": "CV", "holdout": "holdout"}


@dataclass(frozen=True)
class EvaluationSplit:
    name: str
    evaluator: Evaluator
    data: Dataset
    get_prediction_path: Callable[[str], Path]
    """Maps a stage's key to the file with its predictions of `data`."""

    @property
    def title(self) -> str:
        return SPLIT_TITLES[self.name]

    @property
    def is_one_group(self) -> bool:
        return "group" in self.data.frame and self.data.frame["group"].nunique() == 1

    @cached_property
    def group_ids(self) -> IntArray:
        """Each row's bootstrap unit, numbered without gaps.

        All resamples of a single group would be equal, and any gain would look certain. Its documents or rows are
        resampled instead.
        """
        frame = self.data.frame
        for column in ("group", "document"):
            if column in frame and frame[column].nunique() > 1:
                return np.unique(frame[column], return_inverse=True)[1]
        return np.arange(len(frame))

    @cached_property
    def final_predictions(self) -> Predictions:
        return self.load_predictions("final")

    def load_predictions(self, stage: str) -> Predictions:
        return load_predictions(self.get_prediction_path(stage), self.evaluator.task)

    def resample_scores(self, predictions: Predictions, seed: int) -> BootstrapScores:
        score_rows = partial(self.score_rows, predictions)
        resampled_scores = compute_bootstrap_scores(score_rows, self.group_ids, self.data.values.shape[1], seed)
        return BootstrapScores(score_rows(np.arange(len(self.data))), resampled_scores)

    def score_rows(self, predictions: Predictions, row_indices: IntArray) -> float:
        """Return the score on `row_indices`, which may repeat."""
        if (
            self.evaluator.task.row_unit == "word"
        ):  # Each copy of a resampled document must be consecutive words in order.
            row_indices = np.sort(row_indices)
            copy_numbers = np.arange(len(row_indices)) - np.searchsorted(row_indices, row_indices)
            row_indices = row_indices[np.argsort(copy_numbers, kind="stable")]
        # A metric reads either the values or the hard predictions, so only one array is copied.
        y_pred = predictions.hard_predictions if self.evaluator.metric.on_decisions else predictions.values
        y_pred = y_pred.take(row_indices, 0)
        return self.evaluator.score(self.data.values.take(row_indices, 0), y_pred, y_pred)
