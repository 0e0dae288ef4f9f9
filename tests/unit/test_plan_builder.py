"""The plans that valid settings produce."""

import pytest

from foldwise.config.members import TfidfConfig
from foldwise.config.plans import MemberPlan
from foldwise.core.errors import UserError
from tests.support.planning import REGRESSION, build_project_plans, create_planning_project, update_backbone_config
from tests.support.project import REMOVE
from tests.support.tiny_models import save_backbone


@pytest.fixture
def project(tmp_path_factory):
    return create_planning_project(tmp_path_factory)


def build_training_configs(project):
    """Return the training keys of each fine-tuned member and student, by member key."""
    plans = [plan for plan in build_project_plans(project).values() if isinstance(plan, MemberPlan)]
    return {plan.role.key: plan.config.training for plan in plans if plan.role.stage in ("finetune", "student")}


def test_most_specific_setting_takes_precedence(project):
    project.set_params({"students": ["a", "b"], "student.epochs": 7, "members.b.student": {"epochs": 9}, "mlm.lr": 0.5})
    actual = {key: (config.lr, config.epochs) for key, config in build_training_configs(project).items()}
    assert actual == {
        "finetune/a": (0.01, 3),
        "finetune/b": (0.02, 3),
        "student1/a": (0.01, 7),
        "student1/b": (0.02, 9),
    }
    pretraining = build_project_plans(project)["mlm/b"].pretraining
    assert (pretraining.lr, pretraining.max_length) == (0.5, 64)


@pytest.mark.parametrize(
    ("layer_count", "hidden_size", "lr"), [(12, 384, 1e-4), (6, 768, 5e-5), (12, 768, 2e-5), (24, 1024, 1e-5)]
)
def test_default_lr_depends_on_backbone_size(project, layer_count, hidden_size, lr):
    update_backbone_config(project, num_hidden_layers=layer_count, hidden_size=hidden_size)
    project.set_params({"lr": REMOVE})
    configs = build_training_configs(project)
    assert configs["finetune/a"].lr == configs["student1/a"].lr == lr


@pytest.mark.parametrize(
    ("changes", "hidden_size", "head_lr"),
    [
        ({}, 384, 1e-2),
        ({}, 768, 5e-3),
        ({"pooling": "mean_max"}, 384, 5e-3),
        ({"head_lr": 0.1}, 384, 0.1),
        ({"pooling": "attention"}, 384, 1e-3),
        (REGRESSION, 384, 1e-3),
    ],
)
def test_default_head_lr_depends_on_task_and_input_size(project, changes, hidden_size, head_lr):
    update_backbone_config(project, hidden_size=hidden_size)
    project.set_params({"head_lr": REMOVE})
    project.set_params(changes)
    configs = build_training_configs(project)
    assert configs["finetune/a"].head_lr == configs["student1/a"].head_lr == head_lr
    assert build_project_plans(project)["mlm/a"].pretraining.head_lr == 1e-3


def test_xlnet_skips_mlm_and_rejects_unsupported_settings(project, capsys):
    save_backbone(project.raw / "xlnet", "xlnet")
    project.set_params({"members.b.backbone": "xlnet"})
    capsys.readouterr()
    assert build_project_plans(project)["mlm/b"].pretraining is None
    assert capsys.readouterr().err.startswith("b skips MLM,")
    project.set_params({"members.b.mlm": {"epochs": 1}})
    with pytest.raises(UserError, match=r"members\.b\.mlm: .* does not support MLM"):
        build_project_plans(project)
    project.set_params({"gradient_checkpointing": True})
    with pytest.raises(UserError, match=r"gradient_checkpointing: xlnet's family does not support it.* for b"):
        build_project_plans(project)


def test_teacher_weights_are_fixed_and_normalized(project):
    project.set_params({"pseudo_label.teachers": {"a": 3, "b": 1}, "rounds.student2": "student1"})
    plans = build_project_plans(project)
    assert plans["pseudo_label/student1"].teachers == {"finetune/a": 0.75, "finetune/b": 0.25}
    assert plans["pseudo_label/student2"].teachers == {"student1/a": 1.0}


def test_kind_member_is_blended_but_not_pretrained_refitted_or_a_teacher(project):
    project.set_params({"members.t": {"kind": "tfidf", "c": 2}})
    plans = build_project_plans(project)
    assert plans["finetune/t"].config == TfidfConfig(c=2)
    assert "finetune/t" in plans["blend"].members
    assert plans["mlm/t"].backbone is None
    assert plans["refit/t"].config is None
    assert plans["pseudo_label/student1"].teachers == {"finetune/a": 0.5, "finetune/b": 0.5}


def test_frozen_probe_uses_top_level_max_length_that_every_member_overrides(project):
    project.set_params({"max_length": 32, "members.a.max_length": 16, "members.b.max_length": 16})
    with pytest.raises(UserError, match="max_length: every neural network overrides it"):
        build_project_plans(project)
    project.set_params({"probes.p": {"model": "logistic", "backbone": "tiny"}})
    assert build_project_plans(project)["probe/p"].config.training.max_length == 32
