"""Stages on several processes that communicate over loopback."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch.distributed.run
from accelerate import Accelerator

from foldwise.config.training import TrainingConfig
from foldwise.core.dataset import Dataset
from foldwise.core.files import read_json
from foldwise.neural.launch import relaunch_distributed
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.training import step
from foldwise.neural.training.parameter_groups import build_parameter_groups
from foldwise.tasks.regression import RegressionTask
from tests.support.project import REMOVE
from tests.support.tiny_models import make_essays

TWO_PROCESSES = "python -m torch.distributed.run --nnodes 1 --nproc_per_node 2 --master_addr 127.0.0.1"
# As in the documented SLURM line, every node runs the same command.
TWO_NODES = "python -m torch.distributed.run --nnodes 2 --local_addr 127.0.0.1 --rdzv_backend c10d --rdzv_id test"
# Folds of 45 rows in batches of 2 end in a batch of one row, which leaves a process idle.
UNEVEN_BATCH_PARAMS = {
    "members.b": REMOVE,
    "folds": 2,
    "epochs": 1,
    "batch_size": 2,
    "lr": 1e-3,
    "student.batch_size": 7,
}


@pytest.fixture
def start_repro(project, unused_port):
    launcher = f"{TWO_PROCESSES} --master_port {unused_port}"
    environment = project.environment() | {"FOLDWISE_LAUNCHER": launcher, "CUDA_VISIBLE_DEVICES": ""}

    def start_process(*targets):
        command = ["dvc", "repro", *targets]
        return subprocess.Popen(command, cwd=project.root, env=environment, stderr=subprocess.PIPE, text=True)

    return start_process


def list_workers(process):
    return [child for child in psutil.Process(process.pid).children(recursive=True) if "RANK" in child.environ()]


def test_distributed_stages_match_a_single_process(project, start_repro, tmp_path):
    """With spans, windows, MLM and AWP, over at least 20 steps of uneven shards."""
    project.write("train.csv", make_essays(60))
    project.write("external.csv", make_essays(9, seed=2))
    spans = {"data.spans": {"document": "essay", "column": "whole", "type": "kind"}, "data.test": None}
    project.set_params(
        UNEVEN_BATCH_PARAMS | spans | {"token_budget": 50, "max_length": 40, "awp": 0.01, "span_encoding": "markers"}
    )
    reference_project = project.copy(tmp_path / "reference")
    reference_project.repro("student@student1-a")
    process = start_repro("student@student1-a")
    next(line for line in process.stderr if "finetune/a fold 1/2" in line)
    assert [worker.environ()["WORLD_SIZE"] for worker in list_workers(process)] == ["2", "2"]
    stderr = process.communicate()[1]
    assert process.returncode == 0, stderr
    assert len(read_json(project.root / "models/members/finetune/a/fold0/losses.json")) >= 20
    for name in ("oof/members/finetune/a", "pseudo_labels/student1", "oof/members/student1/a"):
        actual = Dataset.load(project.root / f"data/{name}.parquet")
        expected = Dataset.load(reference_project.root / f"data/{name}.parquet")
        np.testing.assert_allclose(actual.values, expected.values, atol=1e-4)


@pytest.mark.parametrize(("processes_per_node", "tolerance"), [(1, 0), (2, 1e-4)], ids=["one_each", "data_parallel"])
def test_folds_on_two_nodes_match_a_single_process(project, unused_port, processes_per_node, tolerance):
    """One process per fold is bit-identical, even with dropout. Two per fold sum their gradients."""
    project.set_params(UNEVEN_BATCH_PARAMS | {"mlm.epochs": 0, "awp": 0.01, "dropout": 0.0 if tolerance else 0.1})
    project.repro("finetune@a")
    oof_path = project.root / "data/oof/members/finetune/a.parquet"
    expected = Dataset.load(oof_path).values
    oof_path.unlink()
    launcher = f"{TWO_NODES} --nproc_per_node {processes_per_node} --rdzv_endpoint 127.0.0.1:{unused_port}"
    environment = project.environment() | {"FOLDWISE_LAUNCHER": launcher, "CUDA_VISIBLE_DEVICES": ""}
    command = ["python", "-m", "stages.finetune", "a"]
    nodes = [subprocess.Popen(command, cwd=project.root, env=environment) for _ in range(2)]
    assert [node.wait(timeout=300) for node in nodes] == [0, 0]
    np.testing.assert_allclose(Dataset.load(oof_path).values, expected, rtol=0, atol=tolerance)
    member_directory = project.root / "models/members/finetune/a"
    assert sorted(path.name for path in member_directory.glob("fold*")) == ["fold0", "fold1"]


def test_default_launcher_ignores_a_saved_accelerate_config(monkeypatch):
    commands = []
    monkeypatch.setattr("foldwise.core.command._is_command", True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(subprocess, "call", lambda command, env: commands.append(command))
    monkeypatch.setattr(sys, "argv", ["stages/finetune.py", "a"])
    with pytest.raises(SystemExit):
        relaunch_distributed()
    options = torch.distributed.run.parse_args(commands[0][3:])
    assert commands[0][2] == "torch.distributed.run"
    assert (options.nproc_per_node, options.training_script, options.module) == ("3", "stages.finetune", True)


def test_fp16_update_succeeds_in_a_process_with_no_rows(backbone, monkeypatch):
    def create_accelerator(**_):
        accelerator = Accelerator(cpu=True)
        accelerator.scaler = torch.amp.GradScaler("cpu")
        accelerator.native_amp = True
        return accelerator

    monkeypatch.setattr(step, "Accelerator", create_accelerator)
    model = SpanModel(backbone, RegressionTask(["y"]), TrainingConfig())
    backend = step.EagerStep(model, build_parameter_groups(model, TrainingConfig()), "fp16")
    backend.compute_gradients([], 1.0, 100)
    for gradient in backend.get_gradients():
        gradient += 1  # The other processes' sum.
    initial_weight = model.head.linear.weight.detach().clone()
    backend.update(1.0, 1.0)
    assert (model.head.linear.weight < initial_weight).all()


def test_stage_fails_and_resumes_after_a_worker_is_killed(project, start_repro):
    project.set_params(UNEVEN_BATCH_PARAMS | {"epochs": 10, "folds": 4})
    process = start_repro("finetune@a")
    next(line for line in process.stderr if "fold 1/4: accuracy" in line)
    os.kill(list_workers(process)[-1].pid, signal.SIGKILL)
    assert "a process of this stage failed" in process.communicate(timeout=120)[1]
    assert not (project.root / "data/oof/members/finetune/a.parquet").exists()
    assert "fold 1/4: reused from an earlier run" in project.run_command("dvc repro finetune@a")


def test_stage_starts_no_subprocess_and_exits_without_output(project):
    code = (
        "import stages, psutil, foldwise.members.kinds.network, foldwise.core.progress as progress;"
        "progress.create_progress_bar('work', 1, 'step').close(); print(psutil.Process().children())"
    )
    assert project.run_command(f'python -c "{code}"') == "[]\n"
