"""`dvc repro` on text pairs and on preferences, from the raw tables to the report and `Predictor`."""

from contextlib import chdir

import numpy as np
import pandas as pd
import pytest

from foldwise import Predictor
from foldwise.core.errors import UserError
from tests.support.cli import run_cli
from tests.support.pairs import WINNER_COLUMNS, make_pairs, swap_texts

TEXTS = ["response_a", "response_b"]
TEST = make_pairs(40, seed=1)
PARAMS = {
    "folds": 2,
    "max_length": 48,
    "data.text": TEXTS,
    "members.b": {"backbone": "tiny", "pair_encoding": "bi", "mlm": {"epochs": 0}},
    "students": ["b"],
    "stack": {"trees": 5, "start": "blend"},
}


def run_project(project, changes):
    project.write("train.csv", make_pairs(120))
    project.write("test.csv", TEST)
    project.write("external.csv", make_pairs(20, seed=2)[["prompt", *TEXTS]])
    project.set_params(PARAMS | changes)
    project.repro()
    return Predictor.load(project.root / "models/final")


def test_preference_pipeline_learns_and_swaps_probabilities_exactly(project, tmp_path):
    data = {"data.task": "preference", "data.target": WINNER_COLUMNS, "data.context": ["prompt"]}
    stages = {"refit": ["a"], "average": ["b"], "pseudo_label.meta": {}, "blend.match_priors": True}
    run_project(project, data | stages)
    assert min(project.scores["holdout"]["finetune"].values()) > 0.6
    columns = [f"prob_{name}" for name in WINNER_COLUMNS]
    for name in ("final", "refit/a", "averaged/b"):
        predictor = Predictor.load(project.root / "models" / name)
        values, swapped = (predictor.predict(rows)[columns].to_numpy() for rows in (TEST, swap_texts(TEST)))
        np.testing.assert_array_equal(swapped[:, [1, 0, 2]], values)

    TEST[["id", *WINNER_COLUMNS]].to_csv(tmp_path / "sample.csv", index=False)
    options = ["--like", tmp_path / "sample.csv", "-o", tmp_path / "submission.csv"]
    run_cli("predict", project.root / "models/final", project.raw / "test.csv", *options)
    submission = pd.read_csv(tmp_path / "submission.csv")
    assert submission.columns.tolist() == ["id", *WINNER_COLUMNS]
    assert submission[WINNER_COLUMNS].to_numpy() == pytest.approx(project.predictions[columns].to_numpy())


def test_symmetric_pair_pipeline_reports_both_texts_and_predicts_tuples(project):
    data = {"data.task": "regression", "data.target": "gap", "data.symmetric": True, "metric": "spearman"}
    stages = {"distill": {"backbone": "tiny", "pair_encoding": "bi"}, "probes.p": {"model": "svr", "backbone": "tiny"}}
    predictor = run_project(project, data | stages | {"rounds": {}, "members.a.mlm": {"epochs": 0}})
    assert project.scores["holdout"]["final"] > 0.5
    assert project.scores["holdout"]["distill"] > 0.5
    report = (project.root / "metrics/report.html").read_text()
    assert sum(first in report and second in report for first, second in make_pairs(120)[TEXTS].to_numpy()) == 15

    pairs = list(map(tuple, TEST[TEXTS].to_numpy()))
    values = predictor.predict(pairs)["gap"]
    assert values.tolist() == predictor.predict([pair[::-1] for pair in pairs])["gap"].tolist()
    assert values.to_numpy() == pytest.approx(project.predictions["gap"])
    assert predictor.predict([("good", ""), ("good", "bad")], flags=True)["text_blank"].tolist() == [True, False]
    assert predictor.predict([]).empty
    with pytest.raises(UserError, match=r"Pass \[\(first, second\)\]"):
        predictor.predict(["good", "bad"])
    with chdir(project.root):
        assert "Settings and data are valid" in run_cli("check")
