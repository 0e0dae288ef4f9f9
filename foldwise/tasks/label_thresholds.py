"""Per-label decision thresholds from two shared parameters. A free threshold would overfit a label with few rows.

A label's *matching threshold* predicts it as often as it occurs. It is a quantile of the probabilities, so it corrects
a rare label's low probabilities without depending on which of its few rows are positive. The candidates interpolate in
logit space between one threshold for all labels and the matching thresholds.
"""

__lazy_modules__ = ["scipy.special"]

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit

from foldwise.core.arrays import FloatArray

DEFAULT_THRESHOLD = 0.5
SHARED_THRESHOLDS = (0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05, 0.6, 0.7)
MATCHING_WEIGHTS = (0.0, 0.25, 0.5, 0.75)
# At weight 1 the shared threshold has no effect, and the ratio of predicted to positive rows is searched instead.
COUNT_RATIOS = (1.0, 1.1, 0.9, 1.2, 0.8, 1.35, 1.5, 1.75, 2.0)
MIN_THRESHOLD = 1e-9


def list_label_thresholds(y_true: FloatArray, probabilities: FloatArray) -> Iterator[FloatArray]:
    """Yield each candidate as one threshold per label, starting with 0.5. `y_true` holds 0, 1 and NaN."""
    matching_thresholds = _compute_matching_thresholds(y_true, probabilities)
    for weight in MATCHING_WEIGHTS:
        for threshold in SHARED_THRESHOLDS:
            yield expit((1 - weight) * logit(threshold) + weight * logit(matching_thresholds[0]))
    yield from matching_thresholds


def _compute_matching_thresholds(y_true: FloatArray, probabilities: FloatArray) -> FloatArray:
    """Return `COUNT_RATIOS` x labels. A label without a positive row gets the default threshold."""
    thresholds = np.full((len(COUNT_RATIOS), y_true.shape[1]), DEFAULT_THRESHOLD)
    for label in np.flatnonzero((y_true == 1).any(0)):
        labeled_mask = ~np.isnan(y_true[:, label])
        fractions = (y_true[labeled_mask, label].mean() * np.array(COUNT_RATIOS)).clip(0, 1)
        thresholds[:, label] = np.quantile(probabilities[labeled_mask, label], 1 - fractions)
    return thresholds.clip(MIN_THRESHOLD, 1 - MIN_THRESHOLD)
