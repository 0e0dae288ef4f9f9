"""Label leakage in the multi-label task, through `cross_fit` and the level-2 model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from foldwise.backbones.resolver import BackboneReference
from foldwise.config.members import NetworkConfig, ResolvedProbeConfig, TfidfConfig
from foldwise.core.dataset import Dataset
from foldwise.ensemble.oof import OofPredictions
from foldwise.tasks.scoring import Evaluator
from tests.support.ensemble import fit_ensemble
from tests.support.multilabel import LABELS, MULTILABEL_TASK, make_labeled_reviews, simulate_labels
from tests.support.training import cross_fit_member, make_training_config

TRAINING_CONFIG = make_training_config(epochs=1)
BACKBONE = BackboneReference(name="backbone", local=True, version="")
CONFIGS = {
    "tfidf": TfidfConfig(),
    "network": NetworkConfig(training=TRAINING_CONFIG),
    "probe": ResolvedProbeConfig(model="logistic", c=1, backbone=BACKBONE, training=TRAINING_CONFIG),
}


def make_dataset(row_count):
    """Every fourth row has a blank cell."""
    table = make_labeled_reviews(row_count).assign(fold=np.arange(row_count) % 3, group=np.arange(row_count))
    labels = table[LABELS].to_numpy(float)
    labels[::4, 1] = np.nan
    return Dataset(table[["id", "text", "fold", "group"]], labels)


def redraw_first_fold(labels, fold_ids):
    return np.where((fold_ids == 0)[:, None], np.random.default_rng(0).permutation(labels), labels)


@pytest.mark.parametrize("kind", CONFIGS)
def test_multilabel_member_fold_is_independent_of_its_validation_labels(kind, backbone, tmp_path):
    original = make_dataset(36)
    redrawn = replace(original, values=redraw_first_fold(original.values, original.fold_ids))
    first, second = (
        cross_fit_member(CONFIGS[kind], MULTILABEL_TASK, data, tmp_path / name, backbone).values
        for name, data in {"original": original, "redrawn": redrawn}.items()
    )
    assert ((first == second).all(1) == (original.fold_ids == 0)).all()


@pytest.mark.parametrize("metric", ["macro_f1", "log_loss"])
def test_multilabel_level2_fold_is_independent_of_its_labels(metric):
    rng = np.random.default_rng(0)
    y_true, values = simulate_labels(rng, 240, [0.4, 0.2, 0.1])
    y_true[::4, 1] = np.nan
    members = {"finetune/a": values, "finetune/b": (values + rng.random(values.shape)) / 2}
    oof = OofPredictions.from_dataset(Dataset(make_dataset(240).frame, y_true), members)
    redrawn = replace(oof, y_true=redraw_first_fold(y_true, oof.fold_ids))
    evaluator = Evaluator(MULTILABEL_TASK, metric)
    first, second = (fit_ensemble(evaluator, table, trees=10, per_target=True)[2] for table in (oof, redrawn))
    fold_mask = oof.fold_ids == 0
    for key in first:
        np.testing.assert_array_equal(np.array(first[key])[:, fold_mask], np.array(second[key])[:, fold_mask])
    assert (first["stack"].values != second["stack"].values).any()


@pytest.mark.parametrize("metric", ["auc", "micro_f1"])
def test_multilabel_noise_labels_score_at_chance(metric, backbone, tmp_path):
    rng = np.random.default_rng(0)
    data = Dataset(make_dataset(300).frame, (rng.random((300, 3)) < 0.3) * 1.0)
    members = {
        f"finetune/{kind}": cross_fit_member(CONFIGS[kind], MULTILABEL_TASK, data, tmp_path / kind, backbone).values
        for kind in ("tfidf", "network")
    }
    oof = OofPredictions.from_dataset(data, members, pd.DataFrame(rng.normal(size=(300, 5))).add_prefix("feature "))
    evaluator = Evaluator(MULTILABEL_TASK, metric)
    blend_result, stack_result, _ = fit_ensemble(evaluator, oof)
    # Predicting every label is the best F1 without information.
    chance_score = evaluator.score(data.values, np.ones((300, 3)), np.ones((300, 3)))
    assert max((blend_result.scores | stack_result.scores).values()) < chance_score + 0.05
