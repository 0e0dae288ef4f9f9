"""Training whole neural members: every backbone family, and the options that change what a member learns."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from foldwise.backbones.families import FAMILIES
from foldwise.config.plans import ResolvedMlmConfig
from foldwise.config.training import StudentScheduleConfig
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.neural.training import mlm
from foldwise.neural.training.fine_tuning import FineTuner, TrainingPhase
from foldwise.neural.training.targets import WeightedTargets
from tests.support.tiny_models import make_reviews, save_backbone
from tests.support.training import (
    CLASSIFICATION_TASK,
    REGRESSION_TASK,
    REVIEWS,
    TRAIN_DATA,
    build_examples,
    cross_fit_network,
    make_training_config,
    predict_member,
)


def compute_correlation(predictions, labels):
    return np.corrcoef(predictions[:, 0], labels[:, 0])[0, 1]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_family_pretrains_learns_and_reloads_from_half_precision_checkpoint(tmp_path, family, precision):
    checkpoint = save_backbone(tmp_path / "backbone", family, dtype=torch.float16)
    if FAMILIES[family].mlm_head:
        mlm_config = make_training_config(ResolvedMlmConfig, lr=1e-4, precision=precision)
        losses = mlm.pretrain_encoder("m", checkpoint, make_reviews(400), mlm_config, tmp_path / "mlm")
        assert losses["after"] < losses["before"]
        checkpoint = tmp_path / "mlm"

    config = make_training_config(epochs=6, precision=precision)
    oof = cross_fit_network(checkpoint, REGRESSION_TASK, TRAIN_DATA, config, tmp_path / "m").values
    assert compute_correlation(oof, TRAIN_DATA.values) > 0.7
    assert {weight.dtype for weight in load_file(tmp_path / "m/fold0/model.safetensors").values()} == {torch.float32}
    assert (torch.tensor(oof).bfloat16().double().numpy() != oof).all()

    shortest_row = REVIEWS["text"].str.len().idxmin()
    batched = predict_member(tmp_path / "m", REGRESSION_TASK, REVIEWS)
    single = predict_member(tmp_path / "m", REGRESSION_TASK, REVIEWS.loc[[shortest_row]])
    tolerance = 1e-5 if precision == "fp32" else 0.05
    np.testing.assert_allclose(batched[REVIEWS["fold"], np.arange(48)], oof, atol=tolerance)
    np.testing.assert_allclose(batched[:, shortest_row], single[:, 0], atol=tolerance)


@pytest.mark.parametrize("family", FAMILIES)
def test_frozen_layers_are_unchanged_and_reinit_layers_are_reset(tmp_path, family):
    backbone = save_backbone(tmp_path / "backbone", family, layers=3)
    config = make_training_config(frozen_layers=1, reinit_layers=1, lr=1e-4)
    phases = [TrainingPhase("gold", build_examples(backbone), 1)]
    targets = WeightedTargets.from_labels(REGRESSION_TASK, config, TRAIN_DATA.values)
    FineTuner("m", backbone, REGRESSION_TASK, config).fit(tmp_path / "m", 0, phases, targets, "test")
    initial = load_file(backbone / "model.safetensors")
    max_changes = {}
    for name, weight in load_file(tmp_path / "m/fold0/model.safetensors").items():
        layer = next((part for part in name.split(".") if part.isdigit()), "embeddings")
        max_changes[layer] = max(max_changes.get(layer, 0), (weight - initial[name]).abs().max().item())
    assert max_changes["embeddings"] == max_changes["0"] == 0 < max_changes["1"] < 0.001 < 0.1 < max_changes["2"]


def test_non_finite_loss_fails_stage_without_writing_predictions(project):
    project.set_params({"lr": 1e30, "mlm.epochs": 0})
    with pytest.raises(UserError, match=r"finetune/a fold 1/3.*not finite.*Lower lr"):
        project.repro()
    assert not (project.root / "data/oof/members/finetune/a.parquet").exists()


def test_predictions_scale_with_target(backbone, tmp_path):
    config = make_training_config(lr=1e-3)
    expected = cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, config, tmp_path / "unscaled")
    scaled = cross_fit_network(
        backbone, REGRESSION_TASK, Dataset(TRAIN_DATA.frame, TRAIN_DATA.values * 1e4 + 1e5), config, tmp_path / "scaled"
    )
    np.testing.assert_allclose((scaled.values - 1e5) / 1e4, expected.values, atol=1e-3)


@pytest.mark.parametrize("schedule", ["two_stage", "concat"])
def test_student_learns_from_pseudo_labels_of_same_fold(backbone, tmp_path, schedule):
    external = make_reviews(200, seed=3)
    # The two folds' teachers predict opposite signs.
    index = pd.concat([external[["id"]].assign(fold=fold) for fold in (0, 1)], ignore_index=True)
    pseudo_labels = Dataset(index, np.concatenate([external[["score"]], -external[["score"]]]))
    noise_data = Dataset(TRAIN_DATA.frame, np.random.default_rng(0).normal(size=(48, 1)))
    inputs = {
        "schedule": StudentScheduleConfig(schedule=schedule),
        "external_frame": external,
        "pseudo_labels": pseudo_labels,
    }
    oof = cross_fit_network(
        backbone, REGRESSION_TASK, noise_data, make_training_config(epochs=1), tmp_path / "m", **inputs
    ).values
    is_first_fold = TRAIN_DATA.fold_ids == 0
    assert compute_correlation(oof[is_first_fold], TRAIN_DATA.values[is_first_fold]) > 0.7
    assert compute_correlation(oof[~is_first_fold], TRAIN_DATA.values[~is_first_fold]) < -0.7


@pytest.mark.parametrize(
    ("changes", "sample_weights", "expected"),
    [
        ({}, 1, 0.25),
        ({"class_weights": "balanced"}, 1, 0.5),
        ({"class_weights": {"yes": 9}}, 1, 0.75),
        ({}, [9, 1, 1, 1] * 12, 0.75),
        ({"loss": "focal"}, 1, 0.41),
    ],
)
def test_weights_and_focal_loss_shift_prediction_for_constant_text(
    backbone, tmp_path, changes, sample_weights, expected
):
    frame = REVIEWS[["id"]].assign(text="ba", fold=np.arange(48) // 24, weight=sample_weights)
    config = make_training_config(epochs=30, batch_size=24, lr=1e-5, **changes)
    oof = cross_fit_network(
        backbone, CLASSIFICATION_TASK, Dataset(frame, np.eye(2)[[1, 0, 0, 0] * 12]), config, tmp_path / "m"
    )
    assert oof.values[:, 1].mean() == pytest.approx(expected, abs=0.03)


def test_member_with_several_seeds_predicts_their_mean(backbone, tmp_path):
    def train_and_predict(name, **changes):
        oof = cross_fit_network(
            backbone, REGRESSION_TASK, TRAIN_DATA, make_training_config(epochs=1, **changes), tmp_path / name
        ).values
        return np.concatenate([oof[None], predict_member(tmp_path / name, REGRESSION_TASK, REVIEWS)])

    first = train_and_predict("first")
    second = train_and_predict("second", seed=1)
    assert np.abs(first - second).max() > 0.01
    np.testing.assert_allclose(train_and_predict("both", seeds=2), (first + second) / 2, atol=1e-6)


def test_long_texts_ends_and_windows_learn_from_end_of_text(backbone, tmp_path, capsys):
    train_data = Dataset(TRAIN_DATA.frame.assign(text="ba " * 20 + TRAIN_DATA.frame["text"]), TRAIN_DATA.values)
    correlations = {}
    for long_texts in ("start", "ends", "windows"):
        config = make_training_config(max_length=20, long_texts=long_texts, epochs=6)
        oof = cross_fit_network(backbone, REGRESSION_TASK, train_data, config, tmp_path / long_texts)
        correlations[long_texts] = compute_correlation(oof.values, train_data.values)
    assert correlations["start"] < 0.1 < 0.5 < min(correlations["ends"], correlations["windows"])
    assert "48 training texts (100.0%) are truncated at max_length 20" in capsys.readouterr().err
