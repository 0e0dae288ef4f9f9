"""No command deletes or corrupts the user's files."""

import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from threading import Barrier, Thread

import pandas as pd
import pytest
from dvc.repo import Repo

from foldwise.core.errors import UserError
from foldwise.core.files import write_json
from foldwise.core.paths import ProjectPaths
from foldwise.data.tables import write_chunks
from foldwise.project import scaffold
from foldwise.project.init import create_project
from foldwise.project.init_options import InitOptions
from foldwise.project.upgrade import upgrade_project
from tests.support.project import ROOT, Project

RECIPE_OPTIONS = InitOptions(recipe="readability")
FIRST_RELEASE_DVC_CONFIG = '[core]\n    analytics = false\n[cache]\n    type = "hardlink,copy"\n'


@pytest.mark.parametrize(
    "name", ["data/test/a.csv", "data/corpus/a.txt", "data/prepared/a", "data/generated/a", "models/mlm/a/b", "models"]
)
def test_init_rejects_file_that_stage_would_delete(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="/".join(Path(name).parts[:2])):
        create_project(tmp_path, RECIPE_OPTIONS)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]


def test_list_output_paths_covers_every_dvc_output(project):
    output_paths = scaffold.list_output_paths(scaffold.get_pipeline_files()[scaffold.PIPELINE_FILE])
    with chdir(project.root), Repo() as repo:
        outputs = [Path(output.def_path) for output in repo.index.outs]
    assert len(outputs) > 30
    assert [output for output in outputs if not any(map(output.is_relative_to, output_paths))] == []


def run_dvc(command, **arguments):
    with Repo() as repo:
        getattr(repo, command)(**arguments)


def overwrite_as_root(path, text):
    """Write in place whatever the file's mode, and leave the mode as it was."""
    mode = path.stat().st_mode
    path.chmod(0o644)
    path.write_text(text)
    path.chmod(mode)


@pytest.fixture
def raw_file(tmp_path, monkeypatch):
    """The path of a table in a new project, which is the working directory."""
    create_project(tmp_path / "project", RECIPE_OPTIONS)
    monkeypatch.chdir(tmp_path / "project")
    path = Path("data/raw/train.csv")
    path.write_text("version 1")
    return path


def link_as_first_release(raw_file):
    Path(".dvc/config").write_text(FIRST_RELEASE_DVC_CONFIG)
    run_dvc("add", targets="data/raw")
    assert raw_file.stat().st_nlink == 2


@pytest.mark.parametrize("origin", ["new", "pinned", "pinned, then old commit", "pulled"])
def test_dvc_cache_survives_overwritten_raw_file(raw_file, origin):
    if origin != "new":
        link_as_first_release(raw_file)
    if origin == "pulled":
        shutil.copyfile(ROOT / ".dvc/config", ".dvc/config")
        Project(Path()).run_command(f"PYTHONPATH={ROOT} python -c 'import stages'")
    elif origin != "new":
        upgrade_project(ProjectPaths(Path()), replace_stages=False)
        assert "hardlink" not in Path(".dvc/config").read_text()
    if origin == "pinned, then old commit":
        Path(".dvc/config").write_text(FIRST_RELEASE_DVC_CONFIG)
    if origin in ("new", "pinned, then old commit"):
        run_dvc("add", targets="data/raw")

    overwrite_as_root(raw_file, "version two")
    run_dvc("checkout", targets=["data/raw.dvc"], force=True)

    assert raw_file.read_text() == "version 1"


def test_pin_reports_corrupt_cache_object_and_checkout_fails(raw_file, capsys):
    link_as_first_release(raw_file)
    overwrite_as_root(raw_file, "version two")
    upgrade_project(ProjectPaths(Path()), replace_stages=False)
    assert "had been overwritten" in capsys.readouterr().out
    assert raw_file.read_text() == "version two"
    raw_file.unlink()
    with pytest.raises(Exception, match="Checkout failed"):
        run_dvc("checkout", targets=["data/raw.dvc"], force=True)


def test_write_chunks_isolates_concurrent_writers_of_one_path(tmp_path):
    path = tmp_path / "out.csv"
    has_started = Barrier(2, timeout=20)
    may_finish = Barrier(2, timeout=20)

    def generate_slowly():
        yield pd.DataFrame({"writer": ["second"]})
        has_started.wait()
        may_finish.wait()

    second_writer = Thread(target=write_chunks, args=(generate_slowly(), path))

    def generate_during_second_writer():
        yield pd.DataFrame({"writer": ["first"]})
        second_writer.start()
        has_started.wait()

    write_chunks(generate_during_second_writer(), path)
    first_content = path.read_text()
    may_finish.wait()
    second_writer.join()
    assert (first_content, path.read_text()) == ('"writer"\n"first"\n', '"writer"\n"second"\n')
    assert list(tmp_path.iterdir()) == [path]


def test_write_atomically_removes_temporary_file_of_killed_writer(tmp_path):
    script = (
        "import os, pathlib, sys; from foldwise.core.files import write_atomically\n"
        "with write_atomically(pathlib.Path(sys.argv[1])) as path: path.write_text('half'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.json"], cwd=ROOT, check=True)
    assert len(list(tmp_path.rglob("a.json"))) == 1
    write_json(tmp_path / "a.json", 1)
    assert list(tmp_path.iterdir()) == [tmp_path / "a.json"]
