"""Multi-label targets and soft class labels through `dvc repro`, prediction and export."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from transformers import AutoTokenizer

from foldwise import Predictor
from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.exporting.standalone.modeling_foldwise import FoldwiseForSequenceClassification
from foldwise.exporting.standalone.pipeline_foldwise import FoldwisePipeline
from foldwise.project.check import check_project
from foldwise.tasks.base import Thresholds
from tests.support.cli import run_cli
from tests.support.multilabel import LABELS, MULTILABEL_TASK, make_labeled_reviews
from tests.support.planning import build_project_plans, create_planning_project
from tests.support.project import REMOVE, Project
from tests.support.single_models import TEXTS, save_single_model
from tests.support.tiny_models import make_reviews

MULTILABEL = {"data.task": "multilabel", "data.target": LABELS, "metric": "macro_f1"}
PROBABILITY_COLUMNS = [f"prob_{name}" for name in LABELS]
TEST_TABLE = make_labeled_reviews(40, seed=1)


@pytest.fixture(scope="module")
def multilabel_project(tmp_path_factory):
    """A completed project with blank cells and every optional stage."""
    project = Project.create(tmp_path_factory.mktemp("multilabel") / "project")
    table = make_labeled_reviews(120)
    project.write("train.csv", table.assign(extreme=table["extreme"].where(table.index % 5 > 0)))
    project.write("test.csv", TEST_TABLE)
    stages = {
        "folds": 2,
        "members.b": REMOVE,
        "pseudo_label": {"keep_confident": 0.8, "meta": {}},
        "probes.frozen": {"model": "logistic", "backbone": "tiny"},
        "refit": ["a"],
        "average": ["a"],
        "distill": {"backbone": "tiny", "int8_tolerance": 0},
    }
    project.set_params(MULTILABEL | stages)
    project.repro()
    return project


def test_multilabel_pipeline_learns_and_scores_like_scikit_learn(multilabel_project):
    predictions = multilabel_project.predictions
    assert list(predictions) == ["id", *LABELS, *PROBABILITY_COLUMNS]
    scores = multilabel_project.scores["holdout"]
    assert scores["final"] == pytest.approx(f1_score(TEST_TABLE[LABELS], predictions[LABELS], average="macro"), 1e-5)
    assert min(scores["final"], scores["finetune"]["a"]) > 0.7
    assert scores.keys() >= {"student1", "probe", "stack", "refit", "distill"}


def test_multilabel_predictor_equals_predict_stage(multilabel_project, tmp_path):
    predictor = Predictor.load(multilabel_project.root / "models/final")
    pd.testing.assert_frame_equal(predictor.predict(TEST_TABLE[["id", "text"]]), multilabel_project.predictions)
    (tmp_path / "sample.csv").write_text("id,top,liked,extreme\n")
    predictor.predict_file(multilabel_project.raw / "test.csv", tmp_path / "out.csv", like=tmp_path / "sample.csv")
    expected = multilabel_project.predictions[["id", "top", "liked", "extreme"]]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected)


def test_multilabel_report_has_table_of_labels(multilabel_project):
    page = ProjectPaths(multilabel_project.root).report.read_text()
    table = page.partition("Labels in holdout")[2].partition("</table>")[0]
    for name in LABELS:
        assert f">{name}</bdi></th><td>{TEST_TABLE[name].sum()}</td>" in table
    assert "Confusion matrix" not in page


def test_check_counts_rows_per_label(project, capsys):
    table = make_labeled_reviews(40)
    project.write("train.csv", table)
    project.set_params(MULTILABEL | {"data.target": "tags", "data.test": None, "members.b": REMOVE})
    check_project(ProjectPaths(project.root))
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert all([name, str(table[name].sum())] in rows for name in LABELS)


def test_multilabel_transformers_export_matches_predictor(tmp_path):
    thresholds = Thresholds(label_thresholds=[0.2, 0.5, 0.8])
    model = save_single_model(tmp_path, task=MULTILABEL_TASK, thresholds=thresholds, long_texts="windows")
    directory = tmp_path / "export"
    run_cli("export", model, "--format", "transformers", "-o", directory)
    classifier = FoldwisePipeline(
        model=FoldwiseForSequenceClassification.from_pretrained(directory),
        tokenizer=AutoTokenizer.from_pretrained(directory, trust_remote_code=False),
    )
    results = [pd.DataFrame(result) for result in classifier(TEXTS)]
    expected = Predictor.load(model).predict(TEXTS)
    assert np.array([table["score"] for table in results]) == pytest.approx(
        expected[PROBABILITY_COLUMNS].to_numpy(), abs=1e-5
    )
    assert [table["predicted"].tolist() for table in results] == expected[LABELS].to_numpy().tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"members.a.class_weights": "balanced"}, "class_weights: multilabel does not support.*macro_f1"),
        ({"blend.negative": True}, "negative: multilabel does not support"),
        ({"blend.match_priors": True}, "match_priors: multilabel does not support"),
        ({"metric": "accuracy"}, "accuracy does not score multilabel.*'micro_f1'"),
        ({"data.classes": ["x", "y", "z"]}, "data.classes: the target columns name the classes"),
    ],
)
def test_plan_rejects_unsupported_multilabel_setting(tmp_path_factory, changes, message):
    project = create_planning_project(tmp_path_factory)
    project.set_params(MULTILABEL | changes)
    with pytest.raises(UserError, match=message):
        build_project_plans(project)


def test_soft_label_pipeline_predicts_distributions(project):
    for seed, name in enumerate(["train.csv", "test.csv"]):
        reviews = make_reviews(90, seed)
        project.write(name, reviews.assign(good=reviews["stars"] / 5, bad=1 - reviews["stars"] / 5))
    project.set_params({"data.target": ["bad", "good"], "data.external": [], "members.b": REMOVE, "metric": "log_loss"})
    project.repro()
    assert list(project.predictions) == ["id", "label", "prob_bad", "prob_good"]
    assert (project.predictions["prob_good"] - reviews["stars"] / 5).abs().mean() < 0.08
    assert project.scores["cv"]["stack"] < np.log(2)
