"""The overrides that the report can suggest are accepted by a shell, by DVC and by the `plan` stage."""

import shlex

import pytest
from dvc.utils.cli_parse import to_path_overrides
from dvc.utils.hydra import apply_overrides, get_hydra_sweeps

from foldwise.report.next_steps import NextStep
from tests.support.planning import build_project_plans, create_planning_project
from tests.support.project import REMOVE

TINY = {"backbone": "tiny"}
PROBES = {"tuned": {"model": "logistic", "member": "a"}, "frozen": {"model": "logistic", "backbone": "tiny"}}
SETTINGS = {
    "one_member": {"members.b": REMOVE, "max_length": None, "mlm.lr": 1e-3, "student.epochs": 1},
    "no_rounds": {"rounds": {}, "students": ["a", "b"], "pseudo_label.teachers": {"a": 1}, "max_length": 40},
    "stacker_columns": {"data.numbers": ["stars"]},
    "two_rounds": {
        "members.c-2": TINY,
        "rounds.student2": "student1",
        "pseudo_label": {"teachers": {"a": 1, "b": 1}, "keep_agreed": 0.5},
        "probes": PROBES,
    },
    "pairs": {"data.text": ["text", "other"], "data.external": [], "epochs": 1, "refit": ["b"]},
    "excluded_teacher": {"pseudo_label.teachers": {"b": 1}, "blend.exclude": ["b"]},
}


@pytest.fixture
def project(tmp_path_factory):
    return create_planning_project(tmp_path_factory)


def plan_experiment(project, overrides):
    """Return the plans after the report's command for `overrides`, and restore params.yaml."""
    path = project.root / "params.yaml"
    original = path.read_bytes()
    arguments = shlex.split(NextStep("", "", overrides).command)
    (sweep,) = get_hydra_sweeps(to_path_overrides(arguments[4::2]))
    apply_overrides(path, sweep["params.yaml"])
    plans = build_project_plans(project)
    path.write_bytes(original)
    return plans


def get_adjusted_values(plans, key):
    round_name, name = key.split("/")
    training = plans[key if round_name == "finetune" else f"student/{key}"].config.training
    return {
        "more_epochs": training.epochs,
        "fewer_epochs": -training.epochs,
        "lower_lr": -training.lr,
        "longer_texts": (training.max_length, training.long_texts == "windows"),
        "lower_mlm_lr": -plans[f"mlm/{name}"].pretraining.lr,
    }


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_suggested_overrides_are_accepted_and_have_their_effect(project, settings):
    project.set_params(settings)
    plans = build_project_plans(project)
    assert plans["report"].adjustments["finetune/a"].keys() >= {"more_epochs", "lower_lr", "lower_mlm_lr"}
    for key, adjustments in plans["report"].adjustments.items():
        for name, overrides in adjustments.items():
            new_plans = plan_experiment(project, overrides)
            assert get_adjusted_values(new_plans, key)[name] > get_adjusted_values(plans, key)[name]
    assert plan_experiment(project, plans["report"].stack_removal)["stack"].stack.trees == 0
    for removal in plans["report"].removals:
        remaining_keys = plan_experiment(project, removal.overrides)["blend"].members
        assert remaining_keys == [key for key in plans["blend"].members if key not in removal.member_keys]


@pytest.mark.parametrize(
    ("name", "expected_keys"),
    [
        ("one_member", [["student1/a"]]),
        ("no_rounds", [["finetune/a"], ["finetune/b"]]),
        ("two_rounds", [["finetune/c-2"], ["probe/frozen"], ["probe/tuned"], ["student2/a"]]),
        ("pairs", [["finetune/a"]]),
    ],
)
def test_removals_spare_the_members_that_other_models_need(project, name, expected_keys):
    project.set_params(SETTINGS[name])
    assert sorted(removal.member_keys for removal in build_project_plans(project)["report"].removals) == expected_keys


def test_adjustment_changes_a_default_that_no_other_member_inherits(project):
    adjustments = build_project_plans(project)["report"].adjustments
    assert adjustments["finetune/a"]["lower_lr"] == ["lr=0.003"]
    assert adjustments["finetune/a"]["more_epochs"] == ["++members.a.epochs=6"]
    assert adjustments["finetune/b"]["lower_lr"] == ["members.b.lr=0.007"]
