"""The members that `average` accepts, and the errors for those that it rejects."""

import pytest

from foldwise.core.errors import UserError
from tests.support.planning import build_project_plans, create_planning_project
from tests.support.tiny_models import save_backbone, save_vectors

SPANS = {"data.spans": {"document": "essay", "type": "kind", "column": "whole"}}
NO_MLM = {"mlm.epochs": 0}
CUSTOM_POOLING = "class Pooling:\n    pass\n"


@pytest.fixture
def project(tmp_path_factory):
    project = create_planning_project(tmp_path_factory)
    project.set_params({"average": ["a"]})
    return project


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"average": ["c"]}, "must name a neural network member, or a student as ROUND/MEMBER, got 'c'"),
        ({"average": ["student1/b"]}, "got 'student1/b'.*'student1/a'"),
        ({"average": ["../a"]}, "must name a neural network member"),
        ({"average": ["t"], "members.t": {"kind": "tfidf"}}, "must name a neural network member"),
        ({"average": ["probe/a"], "probes.a": {"model": "logistic", "member": "a"}}, "must name a neural network"),
        ({"average": ["a", "a"]}, "must not contain duplicates"),
        ({"average": ["student1/a"], "data.external": []}, "is not trained.*Set data.external, or list 'a'"),
        ({"average": ["b", "b/a"], "rounds": {"b": "finetune"}}, "'b/a' would be saved inside 'b'. Rename"),
        ({"rounds": {"average": "finetune"}}, "round 'average'. Rename"),
        ({"members.a": {"vectors": "vectors.txt"}, "members.b": {"backbone": "tiny"}}, r"recurrent.*refit: \[a\]"),
        ({"reinit_layers": 1}, r"reinit_layers: 1 \(set it to 0\)"),
        ({"members.a.pooling": "attention"}, r"pooling: attention \(choose from 'mean'"),
        ({"members.a.pooling": "custom.Pooling"}, "pooling: custom.Pooling"),
        ({"average": ["student1/a"], "members.a.pooling": "attention"}, "'student1/a' cannot be averaged"),
        (NO_MLM | {"paragraph_token": True}, r"paragraph_token: true \(set it to false, or enable MLM"),
        (NO_MLM | SPANS | {"span_encoding": "markers"}, r"span_encoding: markers \(set it to joined, or enable MLM"),
        (NO_MLM | SPANS | {"span_encoding": "types"}, "span_encoding: types"),
        (NO_MLM | {"paragraph_token": True, "reinit_layers": 2}, "reinit_layers: 2.*; .*paragraph_token"),
    ],
)
def test_invalid_average_is_rejected_with_location_and_hint(project, changes, message):
    save_vectors(project.raw / "vectors.txt", informative=True)
    (project.root / "stages/custom.py").write_text(CUSTOM_POOLING)
    project.set_params(changes)
    with pytest.raises(UserError, match=rf"^params\.yaml, line \d+: average: .*{message}"):
        build_project_plans(project)


def test_average_error_does_not_suggest_mlm_for_a_family_without_it(project):
    save_backbone(project.raw / "xlnet", "xlnet")
    project.set_params({"members.a": {"backbone": "xlnet", "paragraph_token": True}})
    with pytest.raises(UserError, match=r"paragraph_token: true \(set it to false\)"):
        build_project_plans(project)


@pytest.mark.parametrize(
    "changes",
    [
        SPANS | {"span_encoding": "markers", "paragraph_token": True},
        {"members.a.pooling": "mean_max", "seeds": 2, "frozen_layers": 1},
        {"members.b.pooling": "attention"},
        {"only_folds": [2]},
    ],
    ids=["markers_from_mlm", "deterministic_initialization", "other_member", "only_folds"],
)
def test_average_accepts_members_with_shared_initial_weights(project, changes):
    project.set_params(changes | {"average": ["student1/a", "a"]})
    plans = build_project_plans(project)
    parents = {role.key: role.parent for role in plans["export"].average}
    assert parents == {"average/a": "finetune/a", "average/student1/a": "student1/a"}
    assert plans["evaluate"].single_models == plans["export"].average


def test_round_named_average_is_valid_without_averaging(project):
    project.set_params({"average": [], "rounds": {"average": "finetune"}})
    assert "average/a" in build_project_plans(project)["blend"].members
