"""The commands that users type, with each stage in a separate process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import venv

import pytest

from tests.support.project import REMOVE

SMALL_PARAMS = {"members.b": REMOVE, "rounds": {}, "data.test": REMOVE}


def parse_executed_stages(output):
    return {line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")}


@pytest.fixture
def committed_project(project):
    project.set_params(SMALL_PARAMS | {"metric": "log_loss"})
    project.repro()
    project.run_command("git add -A && git commit -qm baseline")
    return project


def test_dvc_exp_run_shows_in_metrics_table_and_plots(committed_project):
    old_score = committed_project.scores["cv"]["finetune"]["a"]
    output = committed_project.run_command("dvc exp run -S lr=5e-6")
    assert "finetune@a" in parse_executed_stages(output)
    assert "mlm@a" not in parse_executed_stages(output)
    assert "models/final/" in output

    new_score = committed_project.scores["cv"]["finetune"]["a"]
    change = json.loads(committed_project.run_command("dvc metrics diff --json"))["metrics/scores.json"][
        "cv.finetune.a"
    ]
    assert (change["old"], change["new"]) == (old_score, new_score)
    assert old_score != new_score
    experiments = committed_project.run_command("dvc exp show --only-changed --drop '.*/' --csv")
    assert "5e-06" in experiments
    assert "cv.finetune.a" in experiments
    assert "models/" not in experiments
    committed_project.run_command("cd stages && dvc plots diff --out ../dvc_plots")
    assert "dvc_plots" not in committed_project.run_command("git status --short")
    assert "Validation score after each epoch" in (committed_project.root / "dvc_plots/index.html").read_text()
    assert f"{new_score:.4f}".rstrip("0") in (committed_project.root / "dvc_plots/index.html").read_text()


@pytest.mark.parametrize("command", ["dvc exp run --temp {}", "dvc exp run --queue {} && dvc exp run --run-all"])
def test_dvc_exp_run_works_outside_workspace(committed_project, command):
    committed_project.run_command(command.format("-n bare -S stack.trees=0"))
    experiment = json.loads(
        committed_project.run_command(
            "git show $(git for-each-ref --format='%(refname)' 'refs/exps/**/bare'):metrics/scores.json"
        )
    )
    assert "stack" not in experiment["cv"]
    assert "stack" in committed_project.scores["cv"]
    assert experiment["cv"]["finetune"] == committed_project.scores["cv"]["finetune"]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_dvc_repro_resumes_after_signal_with_identical_outputs(project, tmp_path, signal_number):
    project.set_params(SMALL_PARAMS | {"epochs": 20, "batch_size": 8})
    uninterrupted = project.copy(tmp_path / "uninterrupted")
    uninterrupted.repro()
    project.repro("mlm@a", "baseline")

    process = subprocess.Popen(
        ["dvc", "repro"], cwd=project.root, env=project.environment(), start_new_session=True, stderr=subprocess.PIPE
    )
    for line in process.stderr:
        if b"fold 2/3: accuracy" in line:
            break
    time.sleep(0.1)
    os.killpg(process.pid, signal_number)
    assert b"Traceback" not in process.communicate()[1]
    completed_folds = {path.parent.name for path in project.root.glob(".scratch/store/**/fold?/losses.json")}
    assert completed_folds == {"fold0", "fold1"}

    assert project.run_command("dvc repro finetune@a").count("reused from an earlier run") == 2
    shutil.rmtree(project.root / ".scratch/seconds")  # The report shows these, and dvc.lock holds its hash.
    project.repro()
    assert project.lock == uninterrupted.lock
    assert not list(project.root.glob(".scratch/models/**/fold*"))


def test_dvc_repro_reports_bad_input_once_before_training(project):
    project.set_params({"data.target": "likd"})
    output = project.run_command("dvc repro", succeeds=False)
    assert parse_executed_stages(output) == {"plan", "prepare"}
    assert output.count("error: data/raw/train.csv has no column 'likd'") == 1
    assert "Traceback" not in output


def test_dvc_repro_reports_wrong_python_on_path(project, tmp_path):
    venv.create(tmp_path / "other")
    output = project.run_command(f"PATH={tmp_path}/other/bin:$PATH {sys.executable} -m dvc repro", succeeds=False)
    assert "source .venv/bin/activate" in output
    assert "Traceback" not in output


def test_dvc_config_disables_analytics(project):
    assert project.run_command("dvc config core.analytics").strip() == "false"
