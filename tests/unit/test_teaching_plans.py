"""Planning of teachers, of students without a corpus, and of models that stay out of the final one."""

import pytest

from foldwise.core.errors import UserError
from foldwise.data.prepare import prepare_data
from tests.support.pairs import make_pairs
from tests.support.planning import REGRESSION, build_project_plans, create_planning_project

PROBES = {"probes": {"tuned": {"model": "logistic", "member": "a"}, "b": {"model": "logistic", "backbone": "tiny"}}}
NO_CORPUS = {"data.external": [], "student.gold_weight": 0.5}


@pytest.fixture
def project(tmp_path_factory):
    return create_planning_project(tmp_path_factory)


def test_teachers_may_be_the_baseline_probes_and_members_with_a_kind(project):
    teachers = {"baseline": 1, "probe/b": 2, "b": 4, "t": 1}
    project.set_params(PROBES | {"members.t": {"kind": "tfidf"}, "pseudo_label": {"teachers": teachers, "meta": {}}})
    project.set_params({"members.b.loss": "focal"})
    plan = build_project_plans(project)["pseudo_label/student1"]
    assert plan.teachers == {"baseline": 0.125, "finetune/b": 0.5, "finetune/t": 0.125, "probe/b": 0.25}
    assert list(plan.probes) == ["probe/b"]
    assert {key: config.training.loss for key, config in plan.meta_teachers.items()} == {"finetune/b": "focal"}


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["a"], ["finetune/a", "probe/tuned", "student1/a"]),
        (["b"], ["finetune/b"]),
        (["finetune/a", "probe/b"], ["finetune/a", "probe/b"]),
    ],
)
def test_blend_exclude_resolves_names_to_keys(project, entries, expected):
    project.set_params(PROBES | {"blend.exclude": entries})
    assert build_project_plans(project)["blend"].blend.exclude == expected


def test_student_loss_settings_change_no_pseudo_labels(project):
    project.set_params(NO_CORPUS)
    before = build_project_plans(project)
    project.set_params({"student": {"gold_weight": 0.2, "temperature": 3}})
    after = build_project_plans(project)
    assert [name for name, plan in after.items() if plan != before[name]] == ["student/student1/a"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (PROBES | {"pseudo_label.teachers": {"tuned": 1}}, "teachers: 'tuned' is not a member.*probe/tuned"),
        ({"blend.exclude": ["c"]}, "exclude: 'c' is not a trained model"),
        ({"blend.exclude": ["baseline"]}, "exclude: .*blend.baseline: false"),
        ({"blend.exclude": ["a", "b"]}, "exclude: leaves no member"),
        (REGRESSION | {"student.temperature": 2}, "temperature: regression has no logits"),
        ({"student.gold_lr_share": 0.5}, "gold_lr_share: gold_epochs is 0"),
        ({"student": {"schedule": "two_stage", "gold_epochs": 1}}, "gold_epochs: schedule: two_stage already ends"),
        (NO_CORPUS | {"student.noise": 0.1}, "noise: there is no unlabeled text"),
        (NO_CORPUS | {"pseudo_label.meta": {}}, "meta: there is no unlabeled text"),
        (NO_CORPUS | {"students": ["a", "b"], "members.b.student.gold_weight": 1}, "students: b gets no soft labels"),
    ],
)
def test_build_plans_rejects_invalid_teaching_settings(project, changes, message):
    project.set_params(changes)
    with pytest.raises(UserError, match=message):
        build_project_plans(project)


def test_balanced_class_weights_require_ties_in_preferences(project):
    data = {"task": "preference", "train": "train.csv", "text": ["response_a", "response_b"], "target": "winner"}
    project.set_params({"data": data, "class_weights": "balanced"})
    plan = build_project_plans(project)["prepare"]
    pairs = make_pairs(40)
    project.write("train.csv", pairs)
    assert len(prepare_data(plan, project.raw).task.classes) == 3
    project.write("train.csv", pairs[pairs["winner"] != "tie"])
    with pytest.raises(UserError, match=r"class_weights: the preferences have no ties.*Remove it"):
        prepare_data(plan, project.raw)
