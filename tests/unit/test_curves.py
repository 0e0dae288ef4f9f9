"""Validation curves: recorded without labels or side effects, and scored afterwards."""

import shutil

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from foldwise.core.dataset import Dataset
from foldwise.core.files import hash_paths
from foldwise.members import curves
from foldwise.members.curves import sample_validation_rows, score_validation_curves
from foldwise.members.kinds import network
from foldwise.neural.checkpoints import VALIDATION_FILE, EpochPredictions
from foldwise.neural.inference import InferenceModel
from foldwise.neural.training import trainer
from foldwise.tasks.base import Thresholds
from foldwise.tasks.scoring import Evaluator
from tests.support.tiny_models import save_backbone
from tests.support.training import REGRESSION_TASK, TRAIN_DATA, cross_fit_network, make_training_config

# Each fold's validation rows have a word that its training rows lack.
DATA = Dataset(TRAIN_DATA.frame.assign(text=np.where(TRAIN_DATA.fold_ids, "good", "bad")), TRAIN_DATA.values)


def train(backbone, directory, data=TRAIN_DATA, **changes):
    config = make_training_config(**{"epochs": 3, "batch_size": 12} | changes)
    return cross_fit_network(backbone, REGRESSION_TASK, data, config, directory)


def score_curves(directory, oof, metric):
    return score_validation_curves(directory, TRAIN_DATA, oof, Evaluator(REGRESSION_TASK, metric), Thresholds())


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bert", {"ema": 0.9, "awp": 0.01}),
        ("deberta-v2", {}),
        ("modernbert", {}),
        ("bert", {"lora": {"r": 2}, "quantization": "nf4"}),
    ],
)
def test_recording_does_not_change_training(tmp_path, monkeypatch, family, changes):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    backbone = save_backbone(tmp_path / "backbone", family, hidden_size=64, intermediate_size=64)
    changes = changes | {"dropout": 0.2, "epochs": 2}
    train(backbone, tmp_path / "observed/a", **changes)
    assert len([path.unlink() for path in tmp_path.rglob(VALIDATION_FILE)]) == 2
    monkeypatch.setattr(network, "sample_validation_rows", lambda _, mask: np.zeros_like(mask))
    train(backbone, tmp_path / "plain/a", **changes)
    assert hash_paths([tmp_path / "observed"]) == hash_paths([tmp_path / "plain"])


def test_recorded_epoch_equals_a_model_that_stops_there(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "compute_lr_multiplier", lambda *_: 1.0)
    oof = train(backbone, tmp_path / "short", DATA, epochs=1, ema=0.9)
    train(backbone, tmp_path / "long", DATA, epochs=2, ema=0.9)
    curve = EpochPredictions.load(tmp_path / "long/fold1")
    np.testing.assert_allclose(curve.values[0], oof.values[curve.rows], rtol=1e-5)


def test_curves_end_at_the_oof_score_in_any_metric_with_one_prediction_per_epoch(backbone, tmp_path, monkeypatch):
    models = []
    predict = InferenceModel.predict
    monkeypatch.setattr(InferenceModel, "predict", lambda model, rows: models.append(model) or predict(model, rows))
    oof = train(backbone, tmp_path / "a", seeds=2)
    assert len(models) == 2 * 2 * 3
    errors = np.abs(oof.values - TRAIN_DATA.values)[TRAIN_DATA.fold_ids == 1]
    for metric, expected in {"mae": errors.mean(), "rmse": np.sqrt((errors**2).mean())}.items():
        table = score_curves(tmp_path / "a", oof, metric)
        points = [[fold, epoch, "gold", 24] for fold in (0, 1) for epoch in (1, 2, 3)]
        assert table.drop(columns="score").to_numpy().tolist() == points
        assert table["score"].iloc[-1] == pytest.approx(expected)
    for path in (tmp_path / "a").glob("fold*"):
        shutil.rmtree(path)
    assert score_curves(tmp_path / "a", oof, "mae").empty


def test_sample_validation_rows_takes_a_bounded_number_of_whole_documents():
    for document_count, expected_count in [(400, 100), (2000, 200), (4000, 300), (40_000, 1000)]:
        documents = np.arange(document_count).repeat(2)
        frame = pd.DataFrame({"document": documents, "document_text": "", "start": 0})
        sample_mask = sample_validation_rows(frame, documents % 4 == 0)
        assert set(documents[sample_mask] % 4) == {0}
        assert sample_mask.sum() == 2 * len(set(documents[sample_mask])) == 2 * expected_count


def test_tensorboard_gets_each_loss_and_the_stored_curve(backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDWISE_TENSORBOARD", str(tmp_path / "runs"))
    monkeypatch.setattr(curves, "MIN_SAMPLE_DOCUMENTS", 10)
    oof = train(backbone, tmp_path / "a")
    events_by_fold = [EventAccumulator(str(path)).Reload() for path in sorted(tmp_path.glob("runs/**/events*"))]
    metric = REGRESSION_TASK.progress_metric
    scores = [event.value for events in events_by_fold for event in events.Scalars(f"validation/{metric}")]
    assert scores == pytest.approx(score_curves(tmp_path / "a", oof, metric)["score"].tolist(), rel=1e-5)
    assert [event.step for event in events_by_fold[0].Scalars("loss/gold")] == [1, 2, 3, 4, 5, 6]
