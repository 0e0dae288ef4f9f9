"""Label leakage with soft class labels and with free QWK cut points."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from foldwise.config.members import NetworkConfig, TfidfConfig
from foldwise.core.dataset import Dataset
from foldwise.tasks import ordinal
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.scoring import Evaluator
from tests.support.ensemble import fit_ensemble, simulate_oof
from tests.support.tiny_models import make_reviews
from tests.support.training import cross_fit_member, make_training_config

SOFT_LABEL_TASK = ClassificationTask(["label"], list("abc"), has_soft_labels=True)
CONFIGS = {
    "tfidf": TfidfConfig(),
    "network": NetworkConfig(training=make_training_config(epochs=1, class_weights="balanced")),
}


def redraw_first_fold(labels, fold_ids):
    return np.where((fold_ids == 0)[:, None], np.random.default_rng(1).permutation(labels), labels)


def assert_level2_ignores_first_fold(evaluator, oof):
    redrawn = replace(oof, y_true=redraw_first_fold(oof.y_true, oof.fold_ids))
    expected, actual = (fit_ensemble(evaluator, table, trees=10)[2] for table in (oof, redrawn))
    fold_mask = oof.fold_ids == 0
    for key in expected:
        np.testing.assert_array_equal(np.array(actual[key])[:, fold_mask], np.array(expected[key])[:, fold_mask])
    assert (actual["stack"].values != expected["stack"].values).any()


@pytest.mark.parametrize("kind", CONFIGS)
def test_member_fold_is_independent_of_its_soft_labels(kind, backbone, tmp_path):
    frame = make_reviews(36)[["id", "text"]].assign(fold=np.arange(36) % 3)
    original = Dataset(frame, np.random.default_rng(0).dirichlet(np.ones(3), len(frame)))
    redrawn = replace(original, values=redraw_first_fold(original.values, original.fold_ids))
    expected, actual = (
        cross_fit_member(CONFIGS[kind], SOFT_LABEL_TASK, data, tmp_path / name, backbone).values
        for name, data in {"original": original, "redrawn": redrawn}.items()
    )
    assert ((actual == expected).all(1) == (original.fold_ids == 0)).all()


@pytest.mark.parametrize("metric", ["log_loss", "macro_f1", "map_at_3"])
def test_level2_fold_is_independent_of_its_soft_labels(metric):
    rng = np.random.default_rng(0)
    _, oof = simulate_oof(rng, 3)
    soft_labels = 0.7 * oof.y_true + 0.3 * rng.dirichlet(np.ones(3), len(oof.y_true))
    assert_level2_ignores_first_fold(Evaluator(SOFT_LABEL_TASK, metric), replace(oof, y_true=soft_labels))


def test_level2_fold_is_independent_of_its_labels_with_free_cut_points(monkeypatch):
    fit_free_cut_points = Mock(wraps=ordinal._fit_free_cut_points)
    monkeypatch.setattr(ordinal, "_fit_free_cut_points", fit_free_cut_points)
    task, oof = simulate_oof(np.random.default_rng(0), 0, row_count=3 * ordinal.MIN_FREE_CUT_ROWS)
    assert_level2_ignores_first_fold(Evaluator(task, "qwk"), oof)
    # A call on all rows of two folds shows that free cut points were selected in an outer split.
    assert 2 * ordinal.MIN_FREE_CUT_ROWS in {len(call.args[0]) for call in fit_free_cut_points.call_args_list}
