"""Parsing of params.yaml, and the structure of its errors."""

import pytest
from dvc.utils.serialize import load_yaml

from foldwise.core.errors import Setting, UserError
from foldwise.core.paths import ProjectPaths
from foldwise.planning.params_loader import SettingLocation, read_params

MINIMAL_PARAMS = """\
rounds: {}
students: []
data:
  task: classification
  train: t.csv
  target: y
members: {a: {backbone: x}}
"""


@pytest.fixture
def paths(tmp_path):
    return ProjectPaths(tmp_path)


def test_read_params_parses_scalars_as_dvc_does(paths):
    paths.params.write_text(
        "lr: 5e-06\nepochs: 010\nrounds: {}\nstudents: []\n"
        "data: {task: classification, train: t.csv, text: on, target: y, classes: [no, yes], test: null}\n"
        "members: {a: &shared {backbone: x, epochs: 2}, b: {<<: *shared, seed: 1}}\n"
    )
    params, _ = read_params(paths)
    expected = load_yaml(paths.params)
    assert (params.lr, params.epochs) == (expected["lr"], expected["epochs"]) == (5e-6, 10)
    assert (params.data.text, params.data.classes, params.data.test) == ("on", ["no", "yes"], None)
    assert params.members["b"].epochs == expected["members"]["b"]["epochs"] == 2


def test_read_params_reports_each_invalid_key_with_its_location(paths):
    paths.params.write_text(MINIMAL_PARAMS + "lr: fast\nfolds: 1\n")
    with pytest.raises(UserError) as caught:
        read_params(paths)
    locations = [part for part in caught.value.args if isinstance(part, SettingLocation)]
    assert locations == [SettingLocation(paths.params, 8, "lr"), SettingLocation(paths.params, 9, "folds")]
    assert str(caught.value).splitlines() == [
        f"{paths.params}, line 8: lr: must be a valid number, got 'fast'.",
        f"{paths.params}, line 9: folds: must be greater than or equal to 2, got '1'.",
    ]


@pytest.mark.parametrize(
    ("content", "message"), [(None, "no such file"), ("data: [", "not valid YAML"), ("", "must be a mapping")]
)
def test_read_params_reports_file_errors_without_a_key(paths, content, message):
    if content is not None:
        paths.params.write_text(content)
    with pytest.raises(UserError, match=rf"params\.yaml: {message}") as caught:
        read_params(paths)
    assert caught.value.args[0] == SettingLocation(paths.params, None, "")


def test_locate_errors_keeps_message_parts_and_uses_the_line_of_the_nearest_parent(paths):
    paths.params.write_text(MINIMAL_PARAMS)
    _, source_map = read_params(paths)
    with pytest.raises(UserError) as caught, source_map.locate_errors(["data", "text"]):
        raise UserError("Set ", Setting("metric", "f1"))
    assert caught.value.args == (SettingLocation(paths.params, 3, "data.text"), "Set ", Setting("metric", "f1"))
