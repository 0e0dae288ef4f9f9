"""Cluster bootstrap confidence intervals. Whole groups are resampled, never single rows of a group."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from foldwise.core.arrays import FloatArray, IntArray

MIN_RESAMPLES = 200
MAX_RESAMPLES = 1000
RESAMPLE_CELL_BUDGET = 4_000_000
# With more rows, precomputed block scores are resampled instead.
MAX_RESCORED_ROWS = 30_000
MAX_BLOCKS = 200
MIN_ROWS_PER_BLOCK = 1000


class ConfidenceInterval(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_resamples(cls, value: float, resampled_values: FloatArray) -> Self:
        # A custom metric may be NaN on a resample that lacks a rare class.
        return cls(value, *np.nanquantile(resampled_values, [0.025, 0.975]).tolist())


class BootstrapScores(NamedTuple):
    score: float
    resampled_scores: FloatArray

    def compute_gain(self, reference: Self, higher_is_better: bool) -> ConfidenceInterval:
        """Return the improvement over `reference`, which must be scored on the same resamples."""
        sign = 1 if higher_is_better else -1
        return ConfidenceInterval.from_resamples(
            sign * (self.score - reference.score), sign * (self.resampled_scores - reference.resampled_scores)
        )


def compute_bootstrap_scores(
    score_rows: Callable[[IntArray], float], group_ids: IntArray, output_count: int, seed: int
) -> FloatArray:
    """Return the score of each resample.

    `score_rows` takes row indices, and `group_ids` are numbered from 0 without gaps. The resamples do not depend on
    `score_rows`, so the scores of two models are paired.
    """
    rng = np.random.default_rng(seed)
    row_count = len(group_ids)
    if row_count > MAX_RESCORED_ROWS:
        return _resample_blocks(score_rows, group_ids, rng)
    group_count = int(group_ids.max()) + 1
    scores = np.empty(get_resample_count(row_count, output_count))
    for index in range(len(scores)):
        multiplicities = np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)
        scores[index] = score_rows(np.arange(row_count).repeat(multiplicities[group_ids]))
    return scores


def get_resample_count(row_count: int, output_count: int) -> int:
    return int(np.clip(RESAMPLE_CELL_BUDGET // (row_count * output_count), MIN_RESAMPLES, MAX_RESAMPLES))


def _resample_blocks(
    score_rows: Callable[[IntArray], float], group_ids: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Assign the groups to large random blocks, score each block once, and resample those scores.

    A score is close to the mean of its blocks' scores, and equal to it if the metric is a mean over rows.
    """
    max_block_count = min(MAX_BLOCKS, len(group_ids) // MIN_ROWS_PER_BLOCK)
    block_ids = (rng.permutation(group_ids.max() + 1) % max_block_count)[group_ids]
    sizes = np.bincount(block_ids)
    rows_by_block = np.split(np.argsort(block_ids, kind="stable"), sizes.cumsum()[:-1])
    scores = np.array([score_rows(rows) for rows in rows_by_block])
    resamples = rng.integers(len(sizes), size=(MAX_RESAMPLES, len(sizes)))
    shifts = np.average(scores[resamples], axis=1, weights=sizes[resamples]) - np.average(scores, weights=sizes)
    return score_rows(np.arange(len(group_ids))) + shifts
