"""Stratified group k-fold assignment that is stable under small edits of the data. All members use this split.

A row's fold follows from a hash of its content, never from its position. Correcting a label or adding a row therefore
moves only the few rows that restore the balance, and a change in a score is not the noise of a new split.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.sparse import coo_array, csr_array, hstack
from scipy.sparse.csgraph import connected_components

from foldwise.core.arrays import FloatArray, IntArray
from foldwise.data.duplicates import compute_duplicate_keys, hash_texts

TARGET_BINS = 10
# Whole groups balance ten bins only after many moves, and one edit changes which groups those are.
GROUPED_TARGET_BINS = 3
# The local search considers this many groups at a time, which bounds the cost of one move.
SEARCH_BLOCK_SIZE = 2000


def find_connected_groups(*keys: list[str]) -> IntArray:
    """Number the groups of rows that share any key, directly or through other rows. Blanks link nothing."""
    row_count = len(keys[0])
    rows = np.arange(row_count)
    first_rows = []
    for column in keys:
        series = pd.Series(column, dtype=object)
        _, first_indices, codes = np.unique(series.factorize()[0], return_index=True, return_inverse=True)
        first_rows.append(np.where(series == "", rows, first_indices[codes]))
    links = (np.tile(rows, len(keys)), np.concatenate(first_rows))
    return connected_components(coo_array((np.ones(len(links[0])), links), (row_count, row_count)), directed=False)[1]


def build_fold_keys(frame: pd.DataFrame) -> list[str]:
    """Return the content that identifies each row to `assign_folds`: its `data.group` value, or else its text."""
    keys = compute_duplicate_keys(frame)
    if "group_name" not in frame:
        return keys
    return [name or key for name, key in zip(frame["group_name"].tolist(), keys, strict=True)]


def assign_folds(
    strata: IntArray, groups: IntArray, fold_count: int, seed: int, keys: Sequence[str] | None = None
) -> IntArray:
    """Return each row's fold, from 0 to `fold_count` - 1. With `fold_count` groups or more, no fold is empty.

    scikit-learn's StratifiedGroupKFold can leave a fold empty, and one edit reshuffles all of its folds.

    Args:
        strata: Each row's stratum, which is spread evenly over the folds. Or, for rows with any number of labels,
            their indicator matrix as rows x labels.
        groups: Each row's group, numbered from 0 without gaps. A group stays in one fold.
        fold_count: The number of folds.
        seed: Selects one of the possible splits.
        keys: Each row's identity across versions of the data. By default its group number.
    """
    row_hashes = hash_texts([f"{seed} {key}" for key in (groups.tolist() if keys is None else keys)])
    group_hashes = pd.Series(row_hashes).groupby(groups).min().to_numpy()
    if strata.ndim == 2:
        return _stratify_iteratively(strata, groups, group_hashes, fold_count)[groups]
    counts = coo_array((np.ones(len(groups), int), (groups, strata))).tocsr()
    is_single = counts.sum(1) == 1
    fold_ids = np.empty(len(group_hashes), int)
    fold_ids[~is_single], loads = _assign_groups(
        counts[~is_single], group_hashes[~is_single], counts.sum(0), fold_count
    )
    fold_ids[is_single] = _assign_by_hash(counts[is_single].indices, group_hashes[is_single], loads)
    return fold_ids[groups]


def _stratify_iteratively(indicators: IntArray, groups: IntArray, hashes: np.ndarray, fold_count: int) -> IntArray:
    """Return each group's fold by iterative stratification (Sechidis et al., 2011).

    The groups of several rows are assigned first. Then the label with the fewest unassigned rows is levelled over the
    folds, repeatedly, because a frequent label has enough rows left to correct an imbalance.
    """
    # The last label marks the rows that have no other.
    rows, labels = np.nonzero(np.column_stack([indicators, ~indicators.any(1)]))
    counts = coo_array((np.ones(len(rows), int), (groups[rows], labels))).tocsr()
    group_sizes = np.bincount(groups)
    is_pending = group_sizes == 1
    fold_ids = np.empty(len(hashes), int)
    fold_ids[~is_pending], loads = _assign_groups(counts[~is_pending], hashes[~is_pending], counts.sum(0), fold_count)
    fold_sizes = np.bincount(fold_ids[~is_pending], group_sizes[~is_pending], fold_count).astype(int)
    pending_counts = counts[is_pending].sum(0)
    groups_by_label = counts.T.tocsr()
    while pending_counts.any():
        label = int(np.where(pending_counts > 0, pending_counts, np.inf).argmin())
        selected = groups_by_label[[label]].indices
        selected = selected[is_pending[selected]]
        # The second stratum holds all other rows, so that a remainder goes to the smallest folds.
        label_loads = np.column_stack([loads[:, label], fold_sizes - loads[:, label]])
        fold_ids[selected] = _assign_by_hash(np.zeros(len(selected), int), hashes[selected], label_loads)
        cells = counts[selected].tocoo()
        np.add.at(loads, (fold_ids[selected][cells.row], cells.col), 1)
        np.add.at(fold_sizes, fold_ids[selected], 1)
        np.subtract.at(pending_counts, cells.col, 1)
        is_pending[selected] = False
    return fold_ids


def _assign_groups(
    counts: csr_array, hashes: np.ndarray, totals: IntArray, fold_count: int
) -> tuple[IntArray, IntArray]:
    """Return the folds of the groups of several rows, and their row counts as folds x strata.

    Each fold starts with equally many groups, whatever their labels. Steepest descent on the chi-squared imbalance then
    moves one group at a time, until no move helps or the single rows can fill every fold up to its quota.
    `counts` is groups x strata. `totals` counts each stratum's rows, the single ones included.
    """
    fold_ids = _assign_by_hash(np.zeros(len(hashes), int), hashes, np.zeros((fold_count, 1), int))
    # A fold's size is balanced as one more stratum.
    counts = hstack([counts, csr_array(counts.sum(1)[:, None])], "csr")
    totals = np.append(totals, totals.sum())
    loads = np.stack([counts[fold_ids == fold].sum(0) for fold in range(fold_count)])
    # Rehashed, so that every block holds groups of every fold.
    order = np.argsort(pd.util.hash_array(hashes), kind="stable")
    for start in range(0, len(order), SEARCH_BLOCK_SIZE):
        block = order[start : start + SEARCH_BLOCK_SIZE]
        block_counts = counts[block]
        # A group's overlap with a fold is the dot product of their stratum counts, each divided by its total.
        fractions = block_counts.multiply(1 / totals.clip(1)).tocsr()
        self_overlaps = fractions.multiply(block_counts).sum(1)
        tie_breakers = 1 + 1e-6 * _compute_random_costs(hashes[block], fold_count)
        while (loads * fold_count > totals).any():
            overlaps = fractions @ loads.T
            # The margin keeps rounding errors from moving a group back and forth.
            current_overlaps = overlaps[np.arange(len(block)), fold_ids[block]] - (1 + 1e-6) * self_overlaps
            gains = (current_overlaps[:, None] - overlaps) * tie_breakers
            index, target = divmod(int(gains.argmax()), fold_count)
            if gains[index, target] <= 0:
                break
            moved_counts = block_counts[[index]].toarray()[0]
            loads[fold_ids[block[index]]] -= moved_counts
            loads[target] += moved_counts
            fold_ids[block[index]] = target
    return fold_ids, loads[:, :-1]


def _assign_by_hash(strata: IntArray, hashes: np.ndarray, loads: IntArray) -> IntArray:
    """Sort each stratum's rows by hash and split them into one contiguous range per fold.

    Adding or removing a row shifts each boundary by one row at most. `loads` counts the rows already
    assigned, as folds x strata.
    """
    fold_ids = np.empty(len(strata), int)
    if not len(strata):
        return fold_ids
    order = np.lexsort((hashes, strata))
    present_strata, starts, row_counts = np.unique(strata[order], return_index=True, return_counts=True)
    costs = _compute_random_costs(hashes[order[starts]], len(loads))
    quotas = _compute_quotas(row_counts, loads[:, present_strata].T, loads.sum(1), costs)
    fold_ids[order] = np.repeat(np.tile(np.arange(len(loads)), len(present_strata)), quotas.ravel())
    return fold_ids


def _compute_quotas(row_counts: IntArray, loads: IntArray, fold_sizes: IntArray, costs: FloatArray) -> IntArray:
    """Split each stratum's `row_counts` among the folds, to level first each stratum and then the fold sizes.

    `loads`, `costs` and the result are strata x folds. Water-filling levels a stratum, and leaves a remainder of fewer
    rows than folds. A min-cost flow distributes the remainders. With random `costs` its optimum is unique, and one more
    row changes it along a single path, where a greedy pass would shift every later stratum.
    """
    stratum_count, fold_count = loads.shape
    cumulative_loads = np.sort(loads, 1).cumsum(1) + row_counts[:, None]
    levels = (cumulative_loads // np.arange(1, fold_count + 1)).min(1, keepdims=True)
    quotas = (levels - loads).clip(0)
    strata, fold_ids = np.nonzero(loads <= levels)

    # One variable per extra row that a stratum may send to a fold, and one per extra row that a fold may receive.
    # The latter costs more the larger the fold already is, by more than any path's random costs.
    ranks = pd.Series(fold_ids).groupby(fold_ids).cumcount().to_numpy()
    size_costs = fold_count * ((fold_sizes + quotas.sum(0))[fold_ids] + ranks)
    edge_indices = np.arange(len(fold_ids))
    constraints = np.concatenate([strata, stratum_count + fold_ids, stratum_count + fold_ids])
    variables = np.concatenate([edge_indices, edge_indices, edge_indices + len(fold_ids)])
    signs = np.repeat([1, 1, -1], len(fold_ids))
    flow = linprog(
        np.concatenate([costs[strata, fold_ids], size_costs - size_costs.min()]),
        A_eq=coo_array((signs, (constraints, variables)), (stratum_count + fold_count, 2 * len(fold_ids))),
        b_eq=np.concatenate([row_counts - quotas.sum(1), np.zeros(fold_count)]),
        bounds=(0, 1),
        method="highs-ds",
    )
    quotas[strata, fold_ids] += flow.x[edge_indices].round().astype(int)
    return quotas


def _compute_random_costs(hashes: np.ndarray, fold_count: int) -> FloatArray:
    """Return a pseudo-random cost in [0, 1] for each hash and fold, which depends on nothing else."""
    combined_hashes = hashes[:, None] ^ pd.util.hash_array(np.arange(1, fold_count + 1))
    return pd.util.hash_array(combined_hashes.ravel()).reshape(combined_hashes.shape) / 2**64
