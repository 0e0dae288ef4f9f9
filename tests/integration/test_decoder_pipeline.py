"""Decoders, adapters and unlisted backbones through training, export and prediction."""

import shutil

import numpy as np
import pytest

from foldwise.backbones.adapters import list_base_models
from foldwise.backbones.families import DECODER_TYPES
from foldwise.config.data import InputConfig
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.ensemble.combiner import Combiner
from foldwise.ensemble.features import FeatureExtractor
from foldwise.exporting.single_model import SingleModel
from foldwise.exporting.transformers_format import export_transformers
from foldwise.inference.exported_model import ExportedModel
from foldwise.inference.predictor import Predictor
from foldwise.members.base import load_member
from foldwise.tasks.scoring import Evaluator
from tests.support.decoders import UNLISTED_CONFIGS, save_tiny_model
from tests.support.outputs import collect_fold_artifacts
from tests.support.single_models import save_single_model
from tests.support.stages import TASK_CASES, create_task_project, run_stages, write_training_table
from tests.support.tiny_models import make_reviews
from tests.support.training import REGRESSION_TASK, TRAIN_DATA, cross_fit_network, make_training_config

TRAINING_STAGES = ["plan", "prepare", "generate", "corpus", "baseline", "mlm a", "finetune a"]
ROUND_STAGES = ["pseudo_label student1", "student student1 a"]
DECODER = {"backbone": "decoder", "lora": {"r": 2}, "lr": 0.01, "template": "ba {text} be"}


def create_decoder_project(root, case, changes):
    save_tiny_model(root / "data/raw/decoder")
    return create_task_project(root, case, {"members.a": dict(DECODER), "data.external": ["other.jsonl"]} | changes)


@pytest.mark.parametrize(
    ("model_type", "lora"),
    [*((name, {"r": 4}) for name in [*DECODER_TYPES, "t5"]), *((name, None) for name in [*UNLISTED_CONFIGS, "gemma"])],
)
def test_backbone_learns_and_its_exported_copy_predicts_the_same(tmp_path, model_type, lora):
    backbone = save_tiny_model(tmp_path / "backbone", model_type)
    config = make_training_config(lora=lora, epochs=4, batch_size=8, paragraph_token=True)
    oof = cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, config, tmp_path / "members/a")
    if model_type != "qwen2":  # Its character tokens would need many more steps.
        assert np.corrcoef(oof.values[:, 0], TRAIN_DATA.values[:, 0])[0, 1] > 0.5
    frame = make_reviews(4, seed=1).assign(text=["", "good\n\nba", "bad bad", "good " * 50])
    expected = load_member(tmp_path / "members/a", REGRESSION_TASK).predict(frame[["text"]]).values.mean(0)
    assert expected.std() > 0

    evaluator = Evaluator(REGRESSION_TASK, "rmse")
    model = ExportedModel(evaluator, Combiner({"a": 1.0}), InputConfig(text="text"), FeatureExtractor())
    model.save(tmp_path / "model", tmp_path / "members")
    shutil.rmtree(backbone)
    shutil.rmtree(tmp_path / "members")
    predictor = Predictor.load((tmp_path / "model").rename(tmp_path / "copy"))
    np.testing.assert_allclose(predictor.predict(frame)[["score"]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        *((case, {}) for case in TASK_CASES),
        ("spans", {"members.a.span_encoding": "markers", "members.a.mlm": {"lr": 0.001}, "mlm.epochs": 1}),
        ("spans", {"members.a.span_encoding": "types"}),
        ("preference", {"members.a.pair_encoding": "bi", "pseudo_label.meta": {}}),
    ],
)
def test_lora_teacher_and_student_are_independent_of_their_validation_labels(tmp_path, case, changes):
    project = create_decoder_project(tmp_path, case, changes)
    artifacts = []
    for redrawn_fold in (None, 1):
        write_training_table(project, case, redrawn_fold)
        run_stages(project, *TRAINING_STAGES, *ROUND_STAGES)
        artifacts.append([collect_fold_artifacts(project, fold) for fold in (0, 1)])
    before, after = artifacts
    assert after[1] == before[1]
    assert after[0]["models/members/student1/a/fold0"] != before[0]["models/members/student1/a/fold0"]


def test_export_has_one_base_model_for_all_members_and_averages_adapters(tmp_path):
    probes = {"tuned": {"model": "ridge", "member": "a"}}
    project = create_decoder_project(tmp_path, "regression", {"probes": probes, "average": ["a"], "refit": ["a"]})
    run_stages(project, *TRAINING_STAGES, *ROUND_STAGES, "probe tuned", "refit a", "blend", "stack", "export")
    paths = ProjectPaths(tmp_path)
    frame = Dataset.load(paths.train).frame
    for directory in (paths.averaged / "a", paths.refit / "a"):
        assert Predictor.load(directory).predict(frame)["score"].std() > 0
    final = Predictor.load(paths.final).model
    keys = ["finetune/a", "student1/a", "probe/tuned"]
    model = ExportedModel(final.evaluator, Combiner(dict.fromkeys(keys, 1 / 3)), final.inputs, FeatureExtractor())
    model.save(tmp_path / "all", paths.members)
    (base_directory,) = list_base_models(tmp_path / "all/members")
    assert list((tmp_path / "all").rglob("model.safetensors")) == [base_directory / "model.safetensors"]
    assert Predictor.load(tmp_path / "all").predict(frame)["score"].std() > 0


def test_transformers_export_merges_an_encoders_adapter(tmp_path):
    model = SingleModel.load(save_single_model(tmp_path, lora={}, pooling="last"), trust_code=False)
    (tmp_path / "export").mkdir()
    export_transformers(model, tmp_path / "export", {})  # It compares the export with the member.
    assert b"lora" not in (tmp_path / "export/model.safetensors").read_bytes()


def test_single_model_formats_reject_a_decoder(tmp_path):
    directory = save_single_model(tmp_path, backbone=save_tiny_model(tmp_path / "decoder"), lora={})
    with pytest.raises(UserError, match=r"is a decoder.* --format kaggle"):
        SingleModel.load(directory, trust_code=False)
