"""Running the `foldwise` command in this process."""

import os
from pathlib import Path

from typer.testing import CliRunner

from foldwise.cli import app
from foldwise.core.paths import ProjectPaths
from foldwise.planning.params_loader import read_params

PROJECT_PATHS = ProjectPaths(Path("project"))


def run_cli(*arguments, succeeds=True):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code == 0) == succeeds, result.output
    return result.output


def run_init(frame, *options, succeeds=True, directory=PROJECT_PATHS.root):
    """Save `frame` as mine.csv in the working directory, and create a project from it."""
    frame.to_csv("mine.csv", index=False)
    return run_cli("init", directory, "--train", "mine.csv", *options, succeeds=succeeds)


def read_project_params():
    return read_params(PROJECT_PATHS)[0]


def isolate_init(monkeypatch, working_directory, commits):
    """Enter `working_directory` with no git configuration. Without `commits`, init skips the slow git and DVC."""
    monkeypatch.chdir(working_directory)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    if not commits:
        monkeypatch.setattr("foldwise.project.git_setup.commit_initial_files", lambda *_: [])


def read_directory_state(directory):
    """Return the content and mode of each file under `directory`, and False for each subdirectory."""
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in Path(directory).rglob("*")}
