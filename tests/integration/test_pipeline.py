"""End-to-end runs for each kind of task, and with optional inputs changed or omitted."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score, f1_score, log_loss

from foldwise.core.dataset import Dataset
from foldwise.core.files import read_json
from tests.support.project import REMOVE
from tests.support.tiny_models import FILLER, make_reviews

ONE_MEMBER = {"members.b": REMOVE, "mlm.epochs": 0, "rounds": {}}


def test_scores_cover_every_stage_in_cv_and_on_the_holdout(completed_project):
    for split in ("cv", "holdout"):
        scores = completed_project.scores[split]
        assert scores.keys() == {"final", "baseline", "blend", "stack", "finetune", "student1"}
        assert scores["finetune"].keys() == {"a", "b"}
        assert min(scores["final"], scores["finetune"]["a"], scores["student1"]["a"]) > 0.8


def test_predictions_follow_the_input_and_give_the_holdout_score(completed_project):
    test = make_reviews(40, seed=1)
    predictions = completed_project.predictions
    assert list(predictions) == ["id", "liked", "prob_no", "prob_yes"]
    assert predictions["id"].tolist() == test["id"].tolist()
    assert completed_project.scores["holdout"]["final"] == pytest.approx((predictions["liked"] == test["liked"]).mean())


def test_oof_tables_have_one_prediction_per_training_row(completed_project):
    files = list((completed_project.root / "data/oof").rglob("*.parquet"))
    assert {file.stem for file in files} == {"baseline", "a", "b", "blend", "stack", "final"}
    for file in files:
        assert Dataset.load(file).get_values_by_id(make_reviews(90)["id"]).sum(1) == pytest.approx(1, abs=1e-5)


def test_pipeline_is_deterministic(completed_project, project):
    project.repro()
    assert (project.lock, project.scores) == (completed_project.lock, completed_project.scores)


def test_regression_fits_targets_of_different_scales(project):
    project.set_params(
        {"data.task": "regression", "data.target": ["score", "length"], "metric": REMOVE, "members.b": REMOVE}
    )
    project.repro()
    y_true = make_reviews(40, seed=1)[["score", "length"]]
    y_pred = project.predictions[["score", "length"]]
    errors = np.sqrt(np.square(y_true - y_pred).mean())
    assert project.scores["holdout"]["final"] == pytest.approx(errors.mean(), rel=1e-5)
    assert (errors < 0.7 * y_true.std()).all()


def test_multiclass_labels_are_normalized(project):
    train = make_reviews(90)
    train.loc[::7, "mood"] = " " + train.loc[::7, "mood"].str.upper()
    project.write("train.csv", train)
    project.set_params({"data.target": "mood", "metric": "log_loss", **ONE_MEMBER})
    project.repro()
    probabilities = project.predictions[["prob_a:b", "prob_glad", "prob_sour"]]
    expected = log_loss(make_reviews(40, seed=1)["mood"], probabilities / probabilities.sum(axis=1).to_numpy()[:, None])
    assert project.scores["holdout"]["final"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_qwk_predicts_ordinal_levels_on_the_original_scale(project, task):
    project.set_params({"data.task": task, "data.target": "stars", "metric": "qwk", "folds": 2, **ONE_MEMBER})
    project.repro()
    stars = project.predictions["stars"]
    assert stars.dtype == int
    expected = cohen_kappa_score(make_reviews(40, seed=1)["stars"], stars, labels=[1, 2, 3, 4], weights="quadratic")
    assert project.scores["holdout"]["final"] == pytest.approx(expected, abs=1e-5)
    assert expected > 0.6


def test_f1_scores_the_class_listed_last(project):
    project.set_params({"metric": "f1", "data.classes": ["yes", "no"], **ONE_MEMBER})
    project.repro()
    expected = f1_score(make_reviews(40, seed=1)["liked"], project.predictions["liked"], pos_label="no")
    assert project.scores["holdout"]["final"] == pytest.approx(expected, abs=1e-5)


def test_member_without_mlm_starts_from_its_backbone(completed_project_copy):
    completed_project_copy.set_params({"members.b.mlm": {"epochs": 0}})
    assert "mlm@a" not in completed_project_copy.repro()
    assert [file.name for file in (completed_project_copy.root / "models/mlm/b").iterdir()] == ["checkpoint.json"]
    assert read_json(completed_project_copy.root / "metrics/details.json")["mlm_loss"].keys() == {"a"}


def test_unlabeled_test_file_is_predicted_but_not_scored(completed_project_copy):
    completed_project_copy.write("test.csv", pd.DataFrame({"id": ["007", "1e10"], "text": ["good great fine", ""]}))
    completed_project_copy.repro()
    assert completed_project_copy.scores.keys() == {"cv"}
    predictions = pd.read_csv(completed_project_copy.root / "data/predictions.csv", dtype=str)
    assert predictions["id"].tolist() == ["007", "1e10"]


def test_pipeline_accepts_thirty_rows_a_singleton_class_and_one_group_per_fold(project):
    train = make_reviews(30).assign(author=np.arange(30) % 3)
    train.loc[0, "liked"] = "maybe"
    project.write("train.csv", train)
    project.set_params({"data.group": "author", "metric": "macro_f1", "members.b": REMOVE})
    project.repro()
    assert (project.predictions["liked"] == make_reviews(40, seed=1)["liked"]).mean() > 0.7


def test_summary_names_a_collapsed_member(project, capsys):
    project.set_params(
        {"members.b.lr": 1e-9, "members.b.head_lr": 1e-9, "mlm.epochs": 0, "rounds": {}, "stack.trees": 0}
    )
    project.repro()
    assert "finetune/b predicts no better than a constant in fold 1, 2, 3" in capsys.readouterr().out
    assert "stack" not in project.scores["cv"]


def test_removing_the_corpus_and_test_file_removes_their_scores(completed_project_copy):
    completed_project_copy.set_params({"data.external": [], "data.test": REMOVE})
    completed_project_copy.repro()
    assert completed_project_copy.scores.keys() == {"cv"}
    assert completed_project_copy.scores["cv"].keys() == {"final", "baseline", "blend", "stack", "finetune"}
    assert completed_project_copy.predictions.empty


def test_probes_are_scored_like_any_member_and_retrain_none(extended_project, completed_project):
    assert min(score for split in extended_project.scores.values() for score in split["probe"].values()) > 0.85
    for stage in ("baseline", "mlm@a", "mlm@b", "finetune@a", "finetune@b"):
        assert extended_project.lock["stages"][stage] == completed_project.lock["stages"][stage]


def test_pipeline_scores_and_reports_rows_with_blank_cells(project):
    tables = {"train.csv": make_reviews(90), "test.csv": make_reviews(40, seed=1)}
    for name, table in tables.items():
        blank_mask = np.arange(len(table))[:, None] % 3 == [0, 1]
        table[["a", "b"]] = np.where(blank_mask, np.nan, table[["score"]].to_numpy() * [1, -1])
        project.write(name, table)
    project.set_params({"data.task": "regression", "data.target": ["a", "b"], "metric": "rmse", "members.b": REMOVE})
    project.set_params({"mlm.epochs": 0, "epochs": 2, "refit": ["a"]})
    project.repro()

    errors = project.predictions[["a", "b"]] - tables["test.csv"][["a", "b"]]
    assert project.scores["holdout"]["final"] == pytest.approx(((errors**2).mean() ** 0.5).mean(), rel=1e-4)
    assert len(Dataset.load(project.root / "data/oof/final.parquet")) == 90
    assert np.isfinite(pd.json_normalize(project.scores)).all(axis=None)
    page = (project.root / "metrics/report.html").read_text()
    assert "90 training rows" in page
    assert not re.search(r"\bnan\b", page)


def test_irrelevant_corpus_changes_the_final_score_by_less_than_a_standard_error(project):
    rng = np.random.default_rng(0)
    train = make_reviews(240)
    project.write("train.csv", train.assign(score=train["score"] + rng.normal(size=240)))
    project.write("external.csv", pd.DataFrame({"text": [" ".join(rng.choice([*FILLER, "#"], 9)) for _ in range(400)]}))
    project.set_params({"data.task": "regression", "data.target": "score", "metric": "rmse", "mlm.epochs": 0})
    project.repro("evaluate")
    score_with_corpus = project.scores["cv"]["final"]
    project.set_params({"data.external": []})
    project.repro("evaluate")
    reference_score = project.scores["cv"]["final"]
    assert score_with_corpus == pytest.approx(reference_score, abs=reference_score / np.sqrt(2 * 240))
