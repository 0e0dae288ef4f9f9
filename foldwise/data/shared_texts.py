"""Grouping of the text pairs that share a text, by connected components, so that a fold's texts are new to its model.

If the components are too large for balanced folds, union-find with a size limit links rows through as many texts as
fit, the rarest first, and the remaining overlap is reported.
"""

import heapq
import logging

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from foldwise.core.arrays import IntArray
from foldwise.core.columns import PAIR_COLUMN
from foldwise.data.duplicates import normalize_texts

logger = logging.getLogger(__name__)

# Whole components are used if each fold can be within this fraction of the mean fold size.
MAX_FOLD_IMBALANCE = 0.5
# Otherwise, a merged group holds at most this fraction of a fold.
MAX_GROUP_FRACTION = 0.25


def list_pair_texts(frame: pd.DataFrame) -> pd.Series:
    """Return the normalized, non-blank texts of both columns. The index is the row number."""
    texts = pd.concat([pd.Series(normalize_texts(frame[name]), dtype=str) for name in ("text", PAIR_COLUMN)])
    return texts[texts != ""]


def group_shared_texts(texts: pd.Series, groups: IntArray, fold_count: int) -> IntArray:
    """Return `groups`, with those merged that share one of `texts`, as far as `fold_count` balanced folds allow."""
    occurrences = pd.DataFrame({"text": texts, "group": groups[texts.index]}).drop_duplicates()
    occurrences["count"] = occurrences.groupby("text")["text"].transform("size")
    shared = occurrences[occurrences["count"] > 1].sort_values(["count", "text"], kind="stable")
    first_groups = shared.groupby("text")["group"].transform("first")
    links = list(zip(first_groups.tolist(), shared["group"].tolist(), strict=True))
    fold_size = len(groups) / fold_count
    components = _merge_groups(groups, links, np.inf)
    fold_sizes = [0] * fold_count
    for size in sorted(np.bincount(components).tolist(), reverse=True):
        heapq.heapreplace(fold_sizes, fold_sizes[0] + size)
    if np.abs(np.array(fold_sizes) / fold_size - 1).max() <= MAX_FOLD_IMBALANCE:
        return components
    return _merge_groups(groups, links, MAX_GROUP_FRACTION * fold_size)


def report_fold_overlap(texts: pd.Series, fold_ids: IntArray) -> None:
    """Log the number of pairs with one of `texts` that also occurs in another fold."""
    occurrences = pd.DataFrame({"text": texts, "fold": fold_ids[texts.index]})
    is_shared = occurrences.groupby("text")["fold"].transform("nunique") > 1
    if count := occurrences.index[is_shared].nunique():
        logger.warning(
            f"{count:,} of {len(fold_ids):,} pairs ({count / len(fold_ids):.1%}) share a text with a pair in another "
            "fold, so CV is optimistic for pairs of new texts. For that case, remove the pairs that link the folds."
        )


def report_test_overlap(test_frame: pd.DataFrame, train_texts: pd.Series, test_name: str) -> None:
    """Log the number of test pairs with a text in `train_texts`."""
    test_texts = list_pair_texts(test_frame)
    if count := test_texts.index[test_texts.isin(train_texts)].nunique():
        logger.warning(f"{test_name}: {count:,} of {len(test_frame):,} pairs share a text with a training pair.")


def _merge_groups(groups: IntArray, links: list[tuple[int, int]], max_row_count: float) -> IntArray:
    """Merge each pair of groups in `links`, in order, unless the result would exceed `max_row_count`."""
    row_counts = np.bincount(groups).tolist()
    sets = DisjointSet(range(len(row_counts)))
    for first, second in links:
        row_count = row_counts[sets[first]] + row_counts[sets[second]]
        if row_count <= max_row_count and sets.merge(first, second):
            row_counts[sets[first]] = row_count
    return pd.factorize(np.array([sets[group] for group in groups.tolist()]))[0]
