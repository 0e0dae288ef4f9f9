"""The JSON Schema of params.yaml, and the reference that is generated from it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from foldwise.config.json_schema import build_json_schema
from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.planning.params_loader import read_params

ROOT = Path(__file__).parents[2]
PARAMS_FILES = [
    ROOT / "params.yaml",
    *sorted(ROOT.glob("recipes/*.yaml")),
    *sorted(ROOT.glob("tests/fixtures/format1/*/params.yaml")),
]
DATA = {"task": "classification", "train": "train.csv", "text": "text", "target": "label"}
MINIMAL_PARAMS = {"data": DATA, "members": {"a": {"backbone": "tiny"}}, "rounds": {}, "students": []}


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(build_json_schema())


def test_json_schema_is_valid_draft_7(validator):
    Draft7Validator.check_schema(validator.schema)


def test_json_schema_describes_every_section_and_key(validator):
    reference = (ROOT / "docs/settings.md").read_text("utf-8")
    for section in [validator.schema, *validator.schema["$defs"].values()]:
        assert section.get("description"), section["title"]
        for key, field in section["properties"].items():
            assert field["description"], f"{section['title']}.{key}"
            assert f"| `{key}` |" in reference or f"| [`{key}`]" in reference


def test_json_schema_omits_defaults_that_do_not_apply(validator):
    properties = validator.schema["properties"]
    definitions = validator.schema["$defs"]
    assert properties["epochs"]["default"] == 3
    assert definitions["MlmConfig"]["properties"]["epochs"]["default"] == 1
    assert "default" not in properties["lr"]
    assert "default" not in definitions["MemberConfig"]["properties"]["epochs"]


def test_generated_files_are_up_to_date():
    # A new process has none of the member kinds that other tests define.
    subprocess.run([sys.executable, "-m", "docs.generate_settings", "--check"], cwd=ROOT, check=True)


@pytest.mark.parametrize("path", PARAMS_FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_json_schema_accepts_shipped_params_file(validator, path):
    validator.validate(YAML(typ="safe").load(path))


@pytest.mark.parametrize(
    ("changes", "is_valid"),
    [
        ({"only_folds": 2, "context_tokens": 5, "metric": None}, True),
        ({"data": DATA | {"target": ["a", "b"], "context": "title", "numbers": None}}, True),
        ({"data": DATA | {"text": 3, "classes": [0, 1]}}, True),
        ({"data": DATA | {"external": "corpus.csv"}}, True),
        ({"data": DATA | {"external": {"path": "corpus.csv", "weight": 2}}}, True),
        ({"data": DATA | {"external": ["a.csv", {"path": "b.csv", "columns": "text"}]}}, True),
        ({"metric": "custom.f2", "pooling": "custom.Pooling", "loss": "custom.huber"}, True),
        ({"members": {"a": {"vectors": "glove.txt"}, "b": {"kind": "tfidf", "c": 2}}}, True),
        ({"class_weights": {"spam": 3}, "mlm": {"mask_run": [3, 15]}, "corpus": {"cut": "no"}}, True),
        ({"epoch": 2}, False),
        ({"folds": 1}, False),
        ({"lr": 0}, False),
        ({"pooling": "max"}, False),
        ({"class_weights": "even"}, False),
        ({"mlm": {"mask_run": [1, 2, 3]}}, False),
        ({"data": DATA | {"task": "ranking"}}, False),
        ({"data": DATA | {"text": ["a", "b", "c"]}}, False),
        ({"data": DATA | {"target": []}}, False),
        ({"data": DATA | {"external": [{"pth": "corpus.csv"}]}}, False),
        ({"members": {}}, False),
        ({"members": {"a": {"c": 2}}}, False),
        ({"members": {"a": {"kind": "network"}}}, False),
        ({"members": {"a": {"kind": "tfidf", "lr": 0.1}}}, False),
    ],
    ids=str,
)
def test_json_schema_agrees_with_loader(validator, tmp_path, changes, is_valid):
    params = MINIMAL_PARAMS | changes
    assert validator.is_valid(params) == is_valid
    paths = ProjectPaths(tmp_path)
    paths.params.write_text(json.dumps(params))
    paths.custom_code.parent.mkdir()
    paths.custom_code.touch()
    if is_valid:
        read_params(paths)
    else:
        with pytest.raises(UserError):
            read_params(paths)
