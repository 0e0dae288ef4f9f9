"""What `foldwise export` rejects, and its model card."""

import shutil
from pathlib import Path

import pytest
import yaml

from foldwise.core.custom_code import CustomCode
from foldwise.core.files import read_json, write_json
from foldwise.exporting import transformers_format
from foldwise.project.model_scores import read_model_scores
from foldwise.tasks.classification import ClassificationTask
from tests.support.cli import read_directory_state, run_cli
from tests.support.single_models import save_single_model
from tests.support.tiny_models import save_backbone

FIXTURES = Path(__file__).parents[1] / "fixtures/format1"
REFIT_MODEL = FIXTURES / "regression/refit"


def run_export(model, output_directory, succeeds=True):
    return run_cli("export", model, "--format", "transformers", "-o", output_directory, succeeds=succeeds)


def test_export_rejects_an_ensemble_and_names_the_single_models(tmp_path):
    output = run_export(FIXTURES / "regression/stack", tmp_path / "export", succeeds=False)
    assert all(word in output for word in ("is an ensemble", "`refit`", "`average`", "`distill`"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 2}, "seeds: 1"),
        ({"context": ["title"]}, "--format onnx"),
        ({"spans": {"document": "essay"}}, "scores spans"),
    ],
)
def test_export_rejects_a_model_that_the_format_cannot_represent(tmp_path, options, message):
    assert message in run_export(save_single_model(tmp_path, **options), tmp_path / "export", succeeds=False)
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("used", "not an empty directory"),
        ("used/notes.txt", "not an empty directory"),
        ("model/export", "inside the model"),
        ("empty", "working directory"),
    ],
)
def test_export_rejects_an_unusable_output_directory(tmp_path, monkeypatch, name, message):
    model = shutil.copytree(REFIT_MODEL, tmp_path / "model")
    write_json(tmp_path / "used/notes.txt", "mine")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    state = read_directory_state(tmp_path)
    assert message in run_export(model, tmp_path / name, succeeds=False)
    assert read_directory_state(tmp_path) == state


def test_export_rejects_a_recurrent_network(tmp_path):
    member_directory = FIXTURES / "regression/stack/members/finetune/lstm"
    checkpoint = shutil.copytree(member_directory / "fold0", tmp_path / "checkpoint")
    shutil.copy(member_directory / "tokenizer.json", checkpoint)
    model = save_single_model(tmp_path, backbone=checkpoint)
    assert "recurrent network" in run_export(model, tmp_path / "export", succeeds=False)


def test_export_of_a_custom_head_needs_trust_code_and_onnx(tmp_path):
    pooling = CustomCode("AttentionPooling", (FIXTURES / "custom/custom.py.txt").read_text())
    arguments = ["export", save_single_model(tmp_path, pooling=pooling), "-o", tmp_path / "export", "--format"]
    assert "--trust-code" in run_cli(*arguments, "onnx", succeeds=False)
    assert "--format onnx" in run_cli(*arguments, "transformers", "--trust-code", succeeds=False)
    assert "differs from foldwise's predictions by at most" in run_cli(*arguments, "onnx", "--trust-code")


def test_export_is_discarded_if_it_differs_from_predictor(tmp_path, monkeypatch):
    build_classifier = transformers_format._build_classifier

    def build_corrupt_classifier(model):
        classifier = build_classifier(model)
        classifier.classifier.bias.data += 0.1
        return classifier

    monkeypatch.setattr(transformers_format, "_build_classifier", build_corrupt_classifier)
    assert "discarded" in run_export(REFIT_MODEL, tmp_path / "export", succeeds=False)
    assert not list(tmp_path.iterdir())


def test_export_omits_the_remote_code_keys_of_the_backbone(tmp_path):
    remote_code = {
        "auto_map": {"AutoModelForSequenceClassification": "modeling_other.Classifier"},
        "custom_pipelines": {"text-classification": {"impl": "pipeline_other.Pipeline"}},
    }
    backbone = save_backbone(tmp_path / "backbone", "distilbert", layers=1)
    write_json(backbone / "config.json", read_json(backbone / "config.json") | remote_code)
    run_export(save_single_model(tmp_path, backbone=backbone, pooling="first", long_texts="start"), tmp_path / "export")
    assert not remote_code.keys() & read_json(tmp_path / "export/config.json").keys()


def test_model_card_has_the_holdout_score_of_a_model_in_a_project(extended_project, tmp_path):
    run_export(extended_project.root / "models/refit/a", tmp_path)
    score = extended_project.scores["holdout"]["refit"]["a"]
    assert f"| holdout | {score:.4f} |" in (tmp_path / "README.md").read_text()


def test_model_card_quotes_class_names_and_omits_scores_outside_a_project(tmp_path):
    task = ClassificationTask(["label"], ["a\n```\n<script>", "{{ b }}"])
    run_export(save_single_model(tmp_path, task=task), tmp_path / "export")
    card = (tmp_path / "export/README.md").read_text()
    assert '```json\n["a\\n```\\n<script>", "{{ b }}"]\n```' in card
    assert "Scores" not in card
    assert all(str(tmp_path).encode() not in path.read_bytes() for path in (tmp_path / "export").iterdir())


@pytest.mark.parametrize(("evaluated_hash", "expected"), [("new", {"holdout": 0.5}), ("old", {})])
def test_model_scores_are_omitted_if_the_model_is_newer(tmp_path, evaluated_hash, expected):
    write_json(tmp_path / "metrics/scores.json", {"cv": {"final": 0.9}, "holdout": {"average": {"s": {"a": 0.5}}}})
    stages = {
        "export": {"outs": [{"path": "models/averaged", "md5": "new"}]},
        "evaluate": {"deps": [{"path": "models/averaged", "md5": evaluated_hash}]},
    }
    (tmp_path / "dvc.lock").write_text(yaml.safe_dump({"stages": stages}))
    assert read_model_scores(tmp_path / "models/averaged/s/a") == expected
