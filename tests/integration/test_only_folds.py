"""`only_folds: [2]` reproduces the second fold of the full run, and runs every stage on it."""

import numpy as np
import pytest

from foldwise import Predictor
from foldwise.core.dataset import Dataset
from foldwise.core.files import has_skip_marker
from foldwise.members.base import load_member
from tests.support.outputs import assert_outputs_are_valid, collect_fold_artifacts
from tests.support.tiny_models import make_reviews

FOLD_INDEX = 1
MEMBER_KEYS = ["baseline", "finetune/a", "finetune/b", "probe/frozen", "probe/tuned", "student1/a"]


@pytest.fixture(scope="module")
def partial_project(extended_project, tmp_path_factory):
    project = extended_project.copy(tmp_path_factory.mktemp("partial") / "project")
    project.set_params({"only_folds": [FOLD_INDEX + 1]})
    project.repro()
    return project


def test_only_folds_reproduces_the_models_oof_rows_and_pseudo_labels(partial_project, extended_project):
    artifacts = collect_fold_artifacts(partial_project, FOLD_INDEX)
    assert artifacts.keys() >= {f"data/oof/members/{key}.parquet" for key in MEMBER_KEYS}
    assert artifacts["data/pseudo_labels/student1.parquet"][0]
    assert artifacts == collect_fold_artifacts(extended_project, FOLD_INDEX)


@pytest.mark.parametrize("options", [{}, {"meta": {}, "share_per_fold": True}], ids=["whole_corpus", "meta"])
def test_only_folds_reproduces_the_student_with_other_teacher_options(
    partial_project, extended_project, tmp_path, options
):
    artifacts = []
    for name, source_project in {"partial": partial_project, "full": extended_project}.items():
        project = source_project.copy(tmp_path / name)
        project.set_params({"pseudo_label": options})
        assert project.repro("student@student1-a") == {"plan", "pseudo_label@student1", "student@student1-a"}
        artifacts.append(collect_fold_artifacts(project, FOLD_INDEX))
    assert artifacts[0] == artifacts[1]


def test_only_folds_trains_no_other_fold(partial_project):
    root = partial_project.root
    other_models = [path.relative_to(root).as_posix() for path in root.glob("models/members/**/fold[02]*")]
    assert other_models == ["models/members/probe/frozen/fold0"]  # The frozen encoder, which all folds share.
    for path in [*root.glob("data/oof/members/**/*.parquet"), root / "data/pseudo_labels/student1.parquet"]:
        assert set(Dataset.load(path).fold_ids) == {FOLD_INDEX}
    assert has_skip_marker(root / "models/refit")


def test_only_folds_members_predict_as_that_fold_of_the_full_run(partial_project, extended_project):
    task = Predictor.load(partial_project.root / "models/final").model.evaluator.task
    frame = make_reviews(5, seed=3)[["text"]]
    for key in MEMBER_KEYS:
        partial_member = load_member(partial_project.root / "models/members" / key, task)
        full_member = load_member(extended_project.root / "models/members" / key, task)
        np.testing.assert_array_equal(
            partial_member.predict(frame).values, full_member.predict(frame, [FOLD_INDEX]).values
        )


def test_only_folds_produces_a_final_model_predictions_and_a_report(partial_project):
    for scores in (partial_project.scores["cv"], partial_project.scores["holdout"]):
        assert scores.keys() == {"final", "baseline", "blend", "stack", "finetune", "probe", "student1"}
        assert scores["final"] > 0.8
    assert len(Dataset.load(partial_project.root / "data/oof/final.parquet")) == 30
    predictions = Predictor.load(partial_project.root / "models/final").predict(make_reviews(40, seed=1))
    assert predictions["liked"].tolist() == partial_project.predictions["liked"].tolist()
    assert "student1/a" in (partial_project.root / "metrics/report.html").read_text()
    assert_outputs_are_valid(partial_project)
