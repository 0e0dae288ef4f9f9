"""Fold assignment is stable under small edits, and stays stratified and balanced."""

import numpy as np
import pandas as pd
import pytest

from foldwise.config.plans import PreparePlan
from foldwise.data import folds as folds_module
from foldwise.data.folds import TARGET_BINS, assign_folds, find_connected_groups
from foldwise.data.prepare import prepare_data
from foldwise.tasks.regression import RegressionTask
from tests.support.tiny_models import make_reviews

ROW_COUNT = 400
DATA_SETTINGS = {
    "classification": {"task": "classification", "target": "liked"},
    "regression": {"task": "regression", "target": "score"},
    "grouped": {"task": "classification", "target": "liked", "group": "author"},
    "grouped regression": {"task": "regression", "target": "score", "group": "author"},
}


@pytest.fixture
def compute_folds(tmp_path):
    """A function from a training table to its fold ids, indexed like the table."""

    def compute(frame, kind, seed):
        frame.to_csv(tmp_path / "train.csv", index=False)
        data = {"train": "train.csv", "text": "text"} | DATA_SETTINGS[kind]
        metric = "rmse" if data["task"] == "regression" else "accuracy"
        prepared = prepare_data(PreparePlan(data=data, folds=4, seed=seed, metric=metric), tmp_path)
        return pd.Series(prepared.train.fold_ids, frame.index)

    return compute


def edit_table(frame, edit, row):
    if edit == "label":
        changed = frame.copy()
        changed.loc[row, "liked"] = "no" if frame.loc[row, "liked"] == "yes" else "yes"
        changed.loc[row, "score"] *= -1
        return changed
    new_row = frame.loc[[row]].assign(text="An entirely new sentence.").set_axis([ROW_COUNT])
    if edit == "text":
        return pd.concat([frame.drop(row), new_row.set_axis([row])]).sort_index()
    edited = {"append": [frame, new_row], "prepend": [new_row, frame], "delete": [frame.drop(row)]}
    return pd.concat(edited[edit])


@pytest.mark.parametrize("kind", DATA_SETTINGS)
def test_folds_move_few_rows_after_one_edit(compute_folds, kind):
    moved_counts = []
    for seed in range(2):
        frame = make_reviews(ROW_COUNT, seed).assign(author=np.arange(ROW_COUNT) // 4)
        before = compute_folds(frame, kind, seed)
        for edit in ("label", "text", "append", "prepend", "delete"):
            after = compute_folds(edit_table(frame, edit, row=17 * seed), kind, seed)
            moved_counts.append(((after - before).dropna() != 0).sum())
    assert np.mean(moved_counts) <= (4 if kind == "classification" else 12)
    assert max(moved_counts) <= 30


@pytest.mark.parametrize("kind", DATA_SETTINGS)
def test_folds_ignore_row_order(compute_folds, kind):
    frame = make_reviews(ROW_COUNT).assign(author=np.arange(ROW_COUNT) // 4)
    shuffled = compute_folds(frame.sample(frac=1, random_state=0), kind, 0)
    pd.testing.assert_series_equal(shuffled.sort_index(), compute_folds(frame, kind, 0))


def test_assign_folds_with_many_small_classes_is_balanced_and_stable():
    strata = np.random.default_rng(0).integers(0, 300, 1000)
    folds = assign_folds(strata, np.arange(1000), 5, seed=0)
    assert np.ptp(np.bincount(folds)) == 0
    assert np.ptp(pd.crosstab(folds, strata), axis=0).max() == 1
    # A new first class renumbers all the others.
    edited = assign_folds(np.append(strata + 1, 0), np.arange(1001), 5, seed=0)
    assert (edited[:-1] != folds).sum() <= 10


def test_assign_folds_balances_groups_across_search_blocks(monkeypatch):
    monkeypatch.setattr(folds_module, "SEARCH_BLOCK_SIZE", 300)
    strata = np.random.default_rng(0).integers(0, 10, 9000)
    folds = assign_folds(strata, np.arange(9000) // 3, 5, seed=0)
    assert np.ptp(pd.crosstab(folds, strata), axis=0).max() <= 4
    assert np.ptp(np.bincount(folds)) <= 9


def test_compute_strata_ignores_blank_targets():
    labels = np.arange(100.0)[:, None] * [1, 5] + [0, 1000]
    labels[10::20, 1] = np.nan
    strata = RegressionTask(["a", "b"]).compute_strata(labels, TARGET_BINS)
    assert np.abs(strata - np.arange(100) // 10).max() <= 1


@pytest.mark.parametrize("seed", range(30))
def test_assign_folds_fills_every_fold_and_splits_no_group(seed):
    rng = np.random.default_rng(seed)
    groups = np.unique(rng.zipf(1.5, rng.integers(20, 200)), return_inverse=True)[1]
    fold_count = min(groups.max() + 1, rng.integers(2, 8))
    folds = assign_folds(rng.integers(0, 4, len(groups)), groups, fold_count, seed)
    assert set(folds) == set(range(fold_count))
    assert pd.Series(folds).groupby(groups).nunique().max() == 1


@pytest.mark.parametrize(("group_size", "tolerance"), [(1, 1), (4, 4)])
def test_assign_folds_is_stratified_and_depends_on_seed(group_size, tolerance):
    strata = np.random.default_rng(0).choice(3, 1000, p=[0.9, 0.09, 0.01])
    groups = np.arange(1000) // group_size
    folds = assign_folds(strata, groups, 5, seed=0)
    assert np.ptp(pd.crosstab(folds, strata), axis=0).max() <= tolerance
    assert np.ptp(np.bincount(folds)) <= tolerance
    assert (folds != assign_folds(strata, groups, 5, seed=1)).mean() > 0.5


def test_find_connected_groups_links_shared_keys_but_not_blanks():
    assert find_connected_groups(["x", "y", "y", "", ""], ["1", "1", "2", "", "3"]).tolist() == [0, 0, 0, 1, 2]
