"""A fold that resumes from a checkpoint is bit-identical to an uninterrupted one."""

import errno
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from foldwise.config.training import StudentScheduleConfig
from foldwise.core.dataset import Dataset
from foldwise.core.files import hash_paths
from foldwise.neural import worker_pool
from foldwise.neural.training import resumption
from foldwise.neural.training.trainer import Trainer
from tests.support.steps import count_steps
from tests.support.tiny_models import make_reviews
from tests.support.training import REGRESSION_TASK, TRAIN_DATA, cross_fit_network, make_training_config

EXTERNAL = make_reviews(24, seed=5)[["id", "text"]]
PSEUDO_LABELS = Dataset(pd.concat([EXTERNAL[["id"]].assign(fold=fold) for fold in (0, 1)]), np.ones((48, 1)))
STEPS_PER_EPOCH = 3


@pytest.fixture(autouse=True)
def _checkpoint_every_step(monkeypatch):
    monkeypatch.setattr(resumption, "CHECKPOINT_INTERVAL_SECONDS", 0)


def train_student(backbone, directory, max_step_count=None, **changes):
    """Train two folds, each with two phases of two epochs per seed. Return the number of steps."""
    config = make_training_config(epochs=2, batch_size=8, dropout=0.2, **changes)
    schedule = StudentScheduleConfig(schedule="two_stage", pseudo_epochs=2, noise=0.2)
    inputs = {"external_frame": EXTERNAL, "pseudo_labels": PSEUDO_LABELS}
    with count_steps(max_step_count) as counter:
        cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, config, directory, schedule, **inputs)
    return counter.count


@pytest.mark.parametrize(("core_count", "seeds", "max_step_count"), [(1, 2, 16), (2, 1, 9)], ids=["seeds", "threads"])
def test_resumed_student_is_bit_identical(backbone, tmp_path, monkeypatch, core_count, seeds, max_step_count):
    monkeypatch.setattr(worker_pool, "MIN_TOKENS_PER_WORKER", 1)
    monkeypatch.setattr(worker_pool, "MIN_TOKENS_PER_ADAPTER_WORKER", 1)
    monkeypatch.setattr(worker_pool, "MAX_LOAD_IMBALANCE", 2)
    changes = {"ema": 0.9, "awp": 0.01, "awp_start": 0.3, "seeds": seeds}
    torch.set_num_threads(core_count)
    try:
        step_count = train_student(backbone, tmp_path / "expected/a", **changes)
        with pytest.raises(InterruptedError):
            train_student(backbone, tmp_path / "resumed/a", max_step_count, **changes)
        resumed_step_count = train_student(backbone, tmp_path / "resumed/a", **changes)
    finally:
        torch.set_num_threads(1)
    assert step_count == 2 * seeds * 4 * STEPS_PER_EPOCH
    # A finished first phase repeats the step after its last checkpoint.
    assert resumed_step_count == step_count - max_step_count + (seeds == 1)
    assert hash_paths([tmp_path / "resumed"]) == hash_paths([tmp_path / "expected"])


def test_checkpoint_of_another_setup_is_ignored(backbone, tmp_path, monkeypatch):
    with pytest.raises(InterruptedError):
        train_student(backbone, tmp_path / "a", 4)
    monkeypatch.setattr(Trainer, "describe_setup", lambda _: "another device")
    assert train_student(backbone, tmp_path / "a") == 2 * 4 * STEPS_PER_EPOCH


def test_lora_checkpoint_omits_the_base_model_and_resumes_bit_identically(backbone, tmp_path):
    lora = {"r": 1, "dropout": 0.1}
    train_student(backbone, tmp_path / "expected/a", lora=lora)
    with pytest.raises(InterruptedError):
        train_student(backbone, tmp_path / "resumed/a", 4, lora=lora)
    (path,) = tmp_path.rglob("*.pt")
    saved_bytes = sum(tensor.nbytes for tensor in torch.load(path)["components"][0]["tensors"])
    assert saved_bytes < (backbone / "model.safetensors").stat().st_size / 4
    train_student(backbone, tmp_path / "resumed/a", lora=lora)
    assert hash_paths([tmp_path / "resumed"]) == hash_paths([tmp_path / "expected"])


def test_checkpoint_is_not_written_before_the_interval(tmp_path, monkeypatch):
    monkeypatch.setattr(resumption, "CHECKPOINT_INTERVAL_SECONDS", 60)
    assert list(resumption.iter_resumable_steps(3, tmp_path / "a.pt", "", np.random.default_rng(), [])) == [0, 1, 2]
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_checkpoint_on_a_full_disk_raises_the_system_error(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "open", lambda _, mode: open("/dev/full", mode, buffering=0))  # noqa: PTH123, SIM115
    with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        list(resumption.iter_resumable_steps(2, tmp_path / "a.pt", "", np.random.default_rng(), []))
