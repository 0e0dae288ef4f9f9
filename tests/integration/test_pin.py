"""`foldwise pin`, on a new project and on one that commit 744f1a7 created."""

from pathlib import Path

import pytest

from foldwise.project import scaffold, version_pin
from tests.support.cli import isolate_init, read_directory_state, run_cli
from tests.support.project import ROOT, Project
from tests.support.tiny_models import make_reviews, save_backbone

FORMAT1_DIRECTORY = ROOT / "tests/fixtures/format1/project"
BLEND_SCRIPT = Path("stages/blend.py")
CUSTOM_SCRIPT = Path("stages/custom.py")


@pytest.fixture
def new_project(tmp_path, monkeypatch):
    """A project of this version, which is the working directory."""
    isolate_init(monkeypatch, tmp_path, commits=False)
    run_cli("init", "project", "--recipe", "readability")
    monkeypatch.chdir("project")
    return Project(Path.cwd())


@pytest.fixture
def format1_project(tmp_path, monkeypatch):
    """The stored files of a project of commit 744f1a7, which is the working directory."""
    files = scaffold.get_repository_files() | {CUSTOM_SCRIPT: "# Mine\n"}
    for path in filter(Path.is_file, FORMAT1_DIRECTORY.rglob("*")):
        relative_path = path.relative_to(FORMAT1_DIRECTORY)
        files[relative_path.with_suffix("") if len(path.suffixes) > 1 else relative_path] = path.read_text()
    scaffold.write_files(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def release_new_version(monkeypatch):
    """Make every pipeline file of the installed foldwise differ from the project's, and return the new files."""
    files = {path: text + "# New version\n" for path, text in scaffold.get_pipeline_files().items()}
    monkeypatch.setattr(scaffold, "get_pipeline_files", lambda: files)
    return files


def assert_pipeline_is_current():
    expected_files = {path: text for path, text in scaffold.get_pipeline_files().items() if path != CUSTOM_SCRIPT}
    assert {path: path.read_text() for path in expected_files} == expected_files
    version_pin.check_pin(Path())


def test_stage_rejects_other_version_until_pin(new_project):
    version_pin.REQUIREMENTS_FILE.write_text("rich\nfoldwise==0.0.1  # foldwise 0.0.1, code 0\n")
    output = new_project.run_command("python -m stages.plan", succeeds=False)
    assert output.startswith("error: requirements.txt pins foldwise 0.0.1, code 0, but")
    assert "Run `foldwise pin`" in output

    run_cli("pin")
    version_pin.check_pin(Path())
    assert version_pin.REQUIREMENTS_FILE.read_text().splitlines()[:-1] == ["rich"]


@pytest.mark.usefixtures("new_project")
def test_pin_keeps_edited_file_that_new_version_does_not_change():
    edited_files = {CUSTOM_SCRIPT: "# Mine", BLEND_SCRIPT: "# Edited"}
    scaffold.write_files(Path(), edited_files)
    for _ in range(2):
        assert "Kept your edits to stages/blend.py." in run_cli("pin")
        assert {path: path.read_text() for path in edited_files} == edited_files
    run_cli("pin", "--stages")
    assert [path.read_text() for path in edited_files] == ["# Mine", (ROOT / BLEND_SCRIPT).read_text()]


@pytest.mark.usefixtures("new_project")
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pin_replaces_unedited_files(monkeypatch, newline):
    BLEND_SCRIPT.write_text(BLEND_SCRIPT.read_text(), newline=newline)
    custom_code = CUSTOM_SCRIPT.read_text()
    for _ in range(2):  # The second upgrade relies on the checksums that the first wrote.
        release_new_version(monkeypatch)
        run_cli("pin")
        assert_pipeline_is_current()
    assert CUSTOM_SCRIPT.read_text() == custom_code


@pytest.mark.parametrize("project_fixture", ["new_project", "format1_project"])
def test_pin_writes_nothing_if_new_version_changes_edited_file(request, monkeypatch, project_fixture):
    request.getfixturevalue(project_fixture)
    release_new_version(monkeypatch)
    scaffold.PIPELINE_FILE.write_text(scaffold.PIPELINE_FILE.read_text() + "# Edited\n")
    initial_state = read_directory_state(".")
    output = run_cli("pin", succeeds=False)
    assert output.startswith("error: 'dvc.yaml': edited in this project")
    assert "`foldwise pin --stages`" in output
    assert read_directory_state(".") == initial_state
    run_cli("pin", "--stages")
    assert_pipeline_is_current()


@pytest.mark.usefixtures("format1_project")
@pytest.mark.parametrize("options", [[], ["--stages"]])
def test_pin_upgrades_format1_project_and_keeps_user_files(options):
    run_cli("pin", *options)
    assert_pipeline_is_current()
    assert scaffold.SCHEMA_FILE.is_file()
    assert CUSTOM_SCRIPT.read_text() == "# Mine\n"
    assert scaffold.PARAMS_FILE.read_bytes() == (FORMAT1_DIRECTORY / "params.yaml").read_bytes()


def test_format1_project_runs_after_pin(format1_project):
    run_cli("pin", "--stages")
    save_backbone(format1_project.raw / "backbones/tiny")
    format1_project.write("train.csv", make_reviews(60))
    format1_project.write("test.csv", make_reviews(12, seed=1))
    format1_project.run_command("git init -q && python -m stages.plan")
    assert {"finetune@tiny", "probe@linear", "refit@tiny"} <= format1_project.repro()
    assert format1_project.scores["holdout"].keys() >= {"probe", "refit", "final"}
    assert scaffold.PARAMS_FILE.read_bytes() == (FORMAT1_DIRECTORY / "params.yaml").read_bytes()
