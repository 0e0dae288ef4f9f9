"""Smoke tests that keep benchmarks/ in step with the package. They assert nothing about speed."""

import pkgutil
from importlib import import_module
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import benchmarks
from benchmarks import train
from benchmarks.support import train_epoch
from benchmarks.support.task_workloads import TASK_WORKLOADS
from foldwise.config.plans import PreparePlan
from foldwise.data.prepare import prepare_data

MODULE_NAMES = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_benchmark_module_imports(module_name):
    import_module(module_name)


@pytest.mark.parametrize(
    ("name", "output_count"), [("binary", 2), ("multilabel", 4), ("pairs", 2), ("preference", 3), ("entities", 7)]
)
def test_task_workload_tables_are_valid_training_data(name, output_count, tmp_path):
    workload = TASK_WORKLOADS[name]
    rng = np.random.default_rng(0)
    texts = pd.Series([" ".join(f"w{index}" for index in row) for row in rng.integers(100, size=(60, 8))])
    workload.build_table(texts, rng, 4).to_parquet(tmp_path / "train.parquet")
    data = {"train": "train.parquet", "text": "text", "target": "y"} | workload.data

    prepared = prepare_data(PreparePlan(data=data, folds=3, seed=0, metric=workload.metric), tmp_path)

    assert prepared.train.values.shape[1] == output_count


@pytest.mark.parametrize("is_mlm", [False, True], ids=["finetune", "mlm"])
def test_training_epochs_run_and_only_foldwise_configures_its_process(is_mlm, tmp_path, monkeypatch):
    configure_command = Mock()  # The real function would change this process for all later tests.
    monkeypatch.setattr(train_epoch, "configure_command", configure_command)
    monkeypatch.setattr(train, "DATASET_SIZE", 16)
    workload = train.Workload("tiny", "short", batch_size=4, dropout=0.1, step_count=2, is_mlm=is_mlm)
    job, lengths = train.create_job(workload, tmp_path, [])
    assert len(job.row_indices) == len(lengths) == 8

    assert train_epoch.create_trainer_epoch(job, is_tuned=True)() > 0
    configure_command.assert_not_called()
    assert train_epoch.create_foldwise_epoch(job)() > 0
    configure_command.assert_called_once()
