"""The dvc.yaml and requirements.txt of a new project."""

import shutil
from textwrap import dedent

import pytest
from ruamel.yaml import YAML

from foldwise.project import scaffold, version_pin
from tests.support.project import ROOT


@pytest.mark.parametrize(
    ("origin", "line"),
    [
        (
            {"url": "https://me:secret@example.org/f.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "foldwise @ git+https://example.org/f.git@abc",
        ),
        (
            {"url": "ssh://git@example.org/f", "vcs_info": {"vcs": "git", "commit_id": "abc"}, "subdirectory": "py"},
            "foldwise @ git+ssh://git@example.org/f@abc#subdirectory=py",
        ),
        (
            {"url": "https://secret@example.org/f.whl?token=secret", "archive_info": {"hashes": {"sha256": "12"}}},
            "foldwise @ https://example.org/f.whl#sha256=12",
        ),
        (
            {"url": "file:///code", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "foldwise @ git+file:///code@abc",
        ),
        ({"url": "file:///my%20code", "dir_info": {}}, "foldwise @ file:///my%20code"),
        ({"url": "file:///code", "dir_info": {"editable": True}}, "-e file:///code"),
    ],
)
def test_format_requirement_names_origin_without_credentials(origin, line):
    assert version_pin.format_requirement(origin) == line


def test_rewrite_pipeline_dependencies_replaces_library_and_keeps_style():
    pipeline = """\
        # Kept
        stages:
          example:
            cmd: x
          a:
            do:
              cmd: y  # Kept too
              deps: [foldwise/a.py, "x/${key}",
                     foldwise_notes.txt, foldwise/b,
                     foldwise/c]
          b:
            deps:
              - y
              - "foldwise/b"
              - foldwise/c
    """
    expected = """\
        # Kept
        stages:
          a:
            do:
              cmd: y  # Kept too
              deps: ["x/${key}", foldwise_notes.txt, stages/pins/a.json]
          b:
            deps:
              - y
              - stages/pins/b.json
    """
    assert scaffold.rewrite_pipeline_dependencies(dedent(pipeline)) == dedent(expected)


def test_project_pipeline_differs_from_source_only_in_example_and_library():
    source_text = (ROOT / "dvc.yaml").read_text()
    expected = YAML(typ="safe", pure=True).load(source_text)
    del expected["stages"]["example"]
    for name, stage in expected["stages"].items():
        definition = stage.get("do", stage)
        definition["deps"] = [path for path in definition["deps"] if not path.startswith("foldwise/")]
        definition["deps"].append(f"stages/pins/{name}.json")
    text = scaffold.get_pipeline_files()[scaffold.PIPELINE_FILE]
    assert YAML(typ="safe", pure=True).load(text) == expected
    assert text.count("#") == source_text.count("#")
    assert len(text.splitlines()) < len(source_text.splitlines())
    assert max(map(len, text.splitlines())) <= 120


@pytest.mark.parametrize(
    ("edited_file", "expected_stages"),
    [("report/charts.py", {"report"}), ("generation/cache.py", {"generate"}), ("project/init.py", set())],
)
def test_stage_pins_change_only_for_stages_that_import_the_edited_package(
    tmp_path, monkeypatch, edited_file, expected_stages
):
    pipeline_files = scaffold.get_pipeline_files()
    initial_files = scaffold.build_generated_files(pipeline_files)
    library = shutil.copytree(ROOT / "foldwise", tmp_path / "foldwise", ignore=shutil.ignore_patterns("__pycache__"))
    (library / edited_file).write_text((library / edited_file).read_text() + "# A comment\n")
    monkeypatch.setattr(scaffold, "PACKAGE_DIRECTORY", library)
    files = scaffold.build_generated_files(pipeline_files)
    assert {path.stem for path in files if files[path] != initial_files[path]} == expected_stages
    assert pipeline_files[scaffold.PIPELINE_FILE].count("stages/pins/") == sum(
        path.parent.name == "pins" for path in files
    )


def test_code_fingerprint_covers_the_report_templates(tmp_path, monkeypatch):
    monkeypatch.setattr(version_pin, "PACKAGE_DIRECTORY", tmp_path)
    initial_fingerprint = version_pin.get_code_fingerprint()
    (tmp_path / ".DS_Store").write_text("ignored")
    assert version_pin.get_code_fingerprint() == initial_fingerprint
    (tmp_path / "report.html.jinja").write_text("<p>")
    assert version_pin.get_code_fingerprint() != initial_fingerprint
