"""Backward compatibility: models and params.yaml files written by the first release."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from foldwise import Predictor
from foldwise.core.files import read_json
from foldwise.core.paths import ProjectPaths
from foldwise.core.serialization import dump_dataclass
from foldwise.inference import snapshot_member
from foldwise.planning.plan_builder import build_plans
from tests.support.tiny_models import save_backbone, save_vectors

FIXTURES = Path(__file__).parents[1] / "fixtures/format1"
MODEL_NAMES = ["regression/stack", "regression/refit", "spans/stack", "context/blend", "custom/final"]


def predict_fixture(model_name, tmp_path):
    """Return the current and the stored predictions of one fixture model."""
    model_directory = FIXTURES / model_name
    predictor = Predictor.load(model_directory, trust_code=True)
    predictor.predict_file(model_directory.parent / "input.csv", tmp_path / "output.csv")
    return pd.read_csv(tmp_path / "output.csv"), pd.read_csv(model_directory.with_suffix(".csv"))


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_format1_model_predicts_stored_values(model_name, tmp_path):
    actual, expected = predict_fixture(model_name, tmp_path)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_exported_model_serializes_to_the_stored_names(model_name):
    expected = read_json(FIXTURES / model_name / "model.json")["content"]
    del expected["files"]
    # Format 2 adds these fields.
    task = expected["scoring"]["task"]
    task |= {"symmetric": False} | ({"has_soft_labels": False} if task["classes"] else {})
    expected["combiner"]["thresholds"]["label_thresholds"] = []
    if expected["combiner"]["trees"]:
        expected["combiner"]["trees"] |= {"slopes": [], "swap_indices": []}
    assert dump_dataclass(Predictor.load(FIXTURES / model_name, trust_code=True).model) == expected


def test_format1_distilled_weights_predict_stored_values_without_openvino(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot_member, "find_spec", lambda _: None)
    actual, _ = predict_fixture("regression/distilled", tmp_path)
    expected = pd.read_csv(FIXTURES / "regression/distilled.torch.csv")
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-4)


def test_format1_int8_graph_predicts_stored_values(tmp_path):
    actual, expected = predict_fixture("regression/distilled", tmp_path)
    assert actual["id"].equals(expected["id"])
    # int8 rounding depends on the CPU's instruction set.
    for target in ("score", "length"):
        assert (actual[target] - expected[target]).abs().max() < 0.2 * expected[target].std()


@pytest.mark.parametrize("project_name", ["regression", "spans", "context", "custom"])
def test_format1_params_produce_a_plan_for_every_member(project_name, tmp_path):
    raw_directory = tmp_path / "data/raw"
    save_backbone(raw_directory / "tiny", layers=1)
    save_backbone(raw_directory / "deberta", "deberta-v2", layers=1)
    for name in ("signal.txt", "noise.txt"):
        save_vectors(raw_directory / name, informative=True)
    for name in ("train.csv", "test.csv", "external.csv"):
        shutil.copyfile(FIXTURES / project_name / "input.csv", raw_directory / name)
    (tmp_path / "stages").mkdir()
    shutil.copyfile(FIXTURES / "custom/custom.py.txt", tmp_path / "stages/custom.py")
    params_path = shutil.copyfile(FIXTURES / project_name / "params.yaml", tmp_path / "params.yaml")
    params = yaml.safe_load(params_path.read_text())

    plans = build_plans(ProjectPaths(tmp_path))

    assert plans["prepare"].metric == params["metric"]
    assert plans["stack"].stack.trees == params["stack"]["trees"]
    for name, member in params["members"].items():
        training_config = plans[f"finetune/{name}"].config.training
        assert training_config.epochs == params["epochs"]
        assert training_config.lr == member.get("lr", params["lr"])
