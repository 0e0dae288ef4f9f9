"""Planning of decoders, adapters and backbones from unlisted families."""

import pytest

from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.project.defaults import DatasetSize, InitialConfig
from foldwise.project.training_settings import TrainingSettings
from tests.support.decoders import save_tiny_model
from tests.support.planning import build_project_plans, create_planning_project, update_backbone_config
from tests.support.project import REMOVE


@pytest.fixture
def project(tmp_path_factory):
    project = create_planning_project(tmp_path_factory)
    save_tiny_model(project.raw / "decoder")
    project.set_params({"members.a": {"backbone": "decoder", "lora": {}}, "lr": REMOVE, "head_lr": REMOVE})
    return project


def test_lora_decoder_gets_its_own_defaults_and_no_pretraining(project):
    project.set_params({"mlm.epochs": 1})  # As `foldwise init` writes it.
    plans = build_project_plans(project)
    training = plans["finetune/a"].config.training
    assert (training.pooling, training.layer_decay, training.lora.r) == ("last", 1, 16)
    assert (training.lr, training.head_lr) == pytest.approx((1e-3, 0.3 / 16))
    assert plans["mlm/a"].pretraining is None
    assert plans["mlm/b"].pretraining
    project.set_params({"members.a.mlm": {"epochs": 2}})
    assert build_project_plans(project)["mlm/a"].pretraining.lora == training.lora


def test_new_project_with_lora_gets_the_default_lr_of_lora(project):
    data = "{task: regression, train: train.csv, text: text, target: score}"
    template = f"folds: 2\nlr: 1.0e-4\nmembers: {{}}\nrounds: {{}}\ndata: {data}\n"
    backbones = InitialConfig("", {"a": "decoder"}, {"lr": 1e-4})
    settings = TrainingSettings(ProjectPaths(project.root), template, DatasetSize(), backbones, {"lora": {}}, False)
    settings.write_params(None)
    assert build_project_plans(project)["finetune/a"].config.training.lr == pytest.approx(1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"members.a.template": "Rate this."}, r"members.a.template: must contain \{text\} exactly once"),
        ({"members.b.template": "{text}"}, "members.b.template: only a decoder takes a template"),
        ({"members.a.pooling": "first"}, "members.a.pooling: decoder is a decoder"),
        ({"members.b.quantization": "nf4"}, "members.b.quantization: quantized weights cannot be trained"),
        ({"members.b.lora": {}, "members.b.reinit_layers": 1}, "members.b.reinit_layers: `lora` freezes the layers"),
        ({"members.a.lora.target_modules": ["q_proj", "value"]}, "has no linear layer 'value'. Choose from .*v_proj"),
        ({"members.a.mlm": {"mask_rate": 0.3}}, "members.a.mlm.mask_rate: a is a decoder"),
        ({"members.a.layer_groups": 2}, "members.a.layer_groups: layer_decay is 1"),
        ({"members.a.pool_context": True, "data.context": ["id"]}, "members.a.pool_context: pooling is last"),
        ({"distill": {"backbone": "decoder"}}, "distill: must be an encoder without `lora`"),
    ],
)
def test_plan_rejects_settings_that_conflict_with_the_backbone(project, changes, message):
    project.set_params(changes)
    with pytest.raises(UserError, match=message):
        build_project_plans(project)


@pytest.mark.parametrize(
    ("model_type", "pooling", "max_length"), [("gpt2", "last", 64), ("camembert", "mean", 62), ("t5", "mean", 64)]
)
def test_plan_detects_causality_and_length_limit_of_unlisted_backbone(project, model_type, pooling, max_length):
    save_tiny_model(project.raw / "other", model_type)
    project.set_params({"members.a.backbone": "other"})
    plans = build_project_plans(project)
    training = plans["finetune/a"].config.training
    assert (training.pooling, training.max_length, plans["mlm/a"].pretraining) == (pooling, max_length, None)


def test_plan_rejects_backbone_whose_outputs_depend_on_padding(project):
    save_tiny_model(project.raw / "other", "fnet")
    project.set_params({"members.a.backbone": "other"})
    with pytest.raises(UserError, match="padding changes the hidden states of other"):
        build_project_plans(project)


def test_plan_rejects_unknown_model_type(project):
    update_backbone_config(project, model_type="unreleased")
    with pytest.raises(UserError, match="tiny cannot encode a text with transformers' AutoModel"):
        build_project_plans(project)
