"""Probes: classical models on an encoder's embeddings."""

import numpy as np
import pytest

from foldwise.backbones.resolver import BackboneReference
from foldwise.config.members import ResolvedProbeConfig
from foldwise.core.dataset import Dataset
from foldwise.members.kinds.probe import ProbeMember
from foldwise.neural.inference import InferenceModel
from foldwise.tasks.regression import RegressionTask
from tests.support.tiny_models import make_reviews
from tests.support.training import (
    REGRESSION_TASK,
    REVIEWS,
    TRAIN_DATA,
    cross_fit_member,
    make_training_config,
    predict_member,
)


def make_frozen_config(model):
    backbone = BackboneReference(name="backbone", local=True, version="")
    return ResolvedProbeConfig(model=model, c=1, backbone=backbone, training=make_training_config())


@pytest.mark.parametrize("model", ["svr", "ridge"])
def test_frozen_probe_embeds_once_ignores_the_target_scale_and_reloads(backbone, tmp_path, monkeypatch, model):
    calls = []
    embed = InferenceModel.embed
    monkeypatch.setattr(InferenceModel, "embed", lambda *arguments: calls.append(1) or embed(*arguments))
    config = make_frozen_config(model)
    oof = cross_fit_member(config, REGRESSION_TASK, TRAIN_DATA, tmp_path / "unscaled", backbone).values
    assert len(calls) == 1
    assert np.corrcoef(oof[:, 0], TRAIN_DATA.values[:, 0])[0, 1] > 0.8
    scaled_data = Dataset(TRAIN_DATA.frame, TRAIN_DATA.values * 1000 + 5)
    scaled_oof = cross_fit_member(config, REGRESSION_TASK, scaled_data, tmp_path / "scaled", backbone).values
    np.testing.assert_allclose((scaled_oof - 5) / 1000, oof, atol=1e-2)
    reloaded = predict_member(tmp_path / "unscaled", REGRESSION_TASK, REVIEWS)
    np.testing.assert_allclose(reloaded[TRAIN_DATA.fold_ids, np.arange(48)], oof, atol=1e-5)


@pytest.mark.parametrize("model", ["ridge", "svr"])
def test_probe_learns_each_target_from_its_labeled_rows(backbone, tmp_path, monkeypatch, model):
    embeddings = np.random.default_rng(0).normal(size=(300, 2))
    monkeypatch.setattr(ProbeMember, "compute_embeddings", lambda *_: embeddings)
    complete_labels = 10 + embeddings
    # The first two targets are blank in a different third of the rows, and the last in all.
    labels = np.where(np.arange(300)[:, None] % 3 == [0, 1], np.nan, complete_labels)
    train_data = Dataset(
        make_reviews(300).assign(fold=np.arange(300) % 2), np.column_stack([labels, np.full(300, np.nan)])
    )
    task = RegressionTask(["a", "b", "c"])
    oof = cross_fit_member(make_frozen_config(model), task, train_data, tmp_path / "probe", backbone).values
    assert np.square(oof[:, :2] - complete_labels).mean() < 0.1
    assert np.isfinite(oof).all()
