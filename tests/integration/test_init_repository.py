"""`foldwise init`: the git and DVC repository, rollback, and an installation from a wheel."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest
from dvc.repo import Repo

from foldwise.project import scaffold
from tests.support.cli import isolate_init, read_directory_state, run_cli, run_init
from tests.support.project import ROOT
from tests.support.tiny_models import make_reviews

TABLE = make_reviews(60)


@pytest.fixture(autouse=True)
def _isolate_init(tmp_path, monkeypatch):
    isolate_init(monkeypatch, tmp_path, commits=True)


def run_git(*arguments, directory="project"):
    return subprocess.run(["git", *arguments], cwd=directory, check=True, capture_output=True, text=True).stdout


def list_source_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*.py")}


@pytest.mark.parametrize(
    "existing_path", ["params.yaml", "data/raw/x.csv", "stages/mine.py", "models/final/model.json"]
)
def test_init_rejects_existing_project_path(existing_path):
    scaffold.write_files(Path(), {Path("project", existing_path): "mine"})
    initial_state = read_directory_state("project")
    assert "overwrites nothing" in run_init(TABLE[["text", "liked"]], succeeds=False)
    assert read_directory_state("project") == initial_state


def test_init_rolls_back_after_failed_commit():
    run_git("init", "-q", "project", directory=".")
    hook = Path("project/.git/hooks/pre-commit")
    scaffold.write_files(Path(), {hook: "#!/bin/sh\necho not today >&2; exit 1"})
    hook.chmod(0o755)
    assert "not today" in run_init(TABLE[["text", "liked"]], succeeds=False)
    assert (list(Path("project").iterdir()), run_git("status", "--porcelain")) == ([Path("project/.git")], "")


def test_init_in_repository_ignores_data_and_preserves_originals():
    run_git("init", "-q", directory=".")
    original = Path("project/my [1] table.csv")
    scaffold.write_files(Path(), {original: TABLE[["text", "liked"]].to_csv(index=False)})
    initial_state = read_directory_state("project")[original]
    run_cli("init", "project", "--train", original)
    assert (read_directory_state("project")[original], original.stat().st_nlink) == (initial_state, 1)

    Path("project/data/raw/later.csv").write_text("text\nsecret\n")
    run_git("add", "--all")
    assert run_git("status", "--porcelain") == run_git("ls-files", directory=".") == run_git("ls-files", "*.csv") == ""
    assert "data/raw.dvc" in run_git("ls-files")
    with Repo("project") as repo:
        outputs = {Path(output.fs_path).name for output in repo.index.outs}
    assert outputs & {"example", "plan", "raw"} == {"plan", "raw"}


def test_installed_wheel_runs_from_init_to_export(tmp_path, backbone):
    """The new environment shares this one's dependencies, but not its foldwise."""
    venv_directory = tmp_path / "env"
    venv.create(venv_directory, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": venv_directory}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    TABLE[["id", "text", "liked"]].to_csv("mine.csv", index=False)
    test_frame = make_reviews(5, seed=1)
    test_frame[["id", "text"]].to_csv("unseen.csv", index=False)

    def run_shell(command):
        path = os.pathsep.join([str(venv_directory / "bin"), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "PYTHONPATH": ""}
        process = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    run_shell(f"python -m pip wheel -q --no-index --no-deps --no-build-isolation '{ROOT}'")
    run_shell("python -m pip install -q --no-index --no-deps --no-compile --ignore-installed foldwise-*.whl")
    assert run_shell("python -c 'import foldwise; print(foldwise.__file__)'").startswith(str(packages))
    run_shell(f"foldwise init project --train mine.csv --backbone '{backbone}'")
    assert ".whl#sha256=" in Path("project/requirements.txt").read_text()
    run_shell("cd project && python -m dvc repro")
    run_shell("foldwise predict project/models/final unseen.csv -o predictions.csv")
    predictions = pd.read_csv("predictions.csv")
    assert list(predictions["id"]) == list(test_frame["id"])
    assert list(predictions["liked"]) == list(test_frame["liked"])
    # The command itself, except that it downloads no wheel.
    script = "from foldwise.exporting.kaggle import bundle; from foldwise.cli import app; "
    script += "bundle.download_wheels = lambda *_: None; app()"
    run_shell(f"python -c '{script}' export project/models/final --format kaggle -o bundle")
    assert list_source_files(Path("bundle/code/foldwise")) >= list_source_files(ROOT / "foldwise")
    assert Path("bundle/model/model.json").read_bytes() == Path("project/models/final/model.json").read_bytes()
    # With --temp, git and DVC must track every input. The user has no git identity.
    assert "Ran experiment" in run_shell("cd project && python -m dvc exp run --temp -S lr=5e-6 plan")
