"""Randomization of fold effects in the out-of-fold predictions that the level-2 model is fitted on.

A fold's model has learned the label mean of the other folds, so its mean prediction falls as that fold's label mean
rises, and its standard deviation follows theirs. A level-2 model could use this to decode a held-out fold's labels.

Each row is therefore standardized within its fold, and then given the moments of a random fold. Removing the fold
effects entirely would hide a member's bias on unseen groups, and the stacker would overweight that member.
Rows that are scored or predicted stay unchanged, because new rows have no fold.
"""

import numpy as np

from foldwise.core.arrays import FloatArray, IntArray

# A standard deviation below this fraction of the mean's magnitude is rounding error.
MIN_RELATIVE_STD = 1e-9


def transfer_fold_effects(logits: FloatArray, fold_ids: IntArray, donor_fold_ids: IntArray) -> FloatArray:
    """Rescale each row of `logits` (rows x outputs) from its fold's mean and standard deviation to its donor's."""
    means = np.zeros((fold_ids.max() + 1, logits.shape[1]))
    stds = np.zeros_like(means)
    for fold in np.unique(fold_ids):
        means[fold] = logits[fold_ids == fold].mean(0)
        stds[fold] = logits[fold_ids == fold].std(0)
    divisors = np.where(stds > MIN_RELATIVE_STD * np.abs(means), stds, np.inf)
    standardized = (logits - means[fold_ids]) / divisors[fold_ids]
    return means[donor_fold_ids] + standardized * stds[donor_fold_ids]
