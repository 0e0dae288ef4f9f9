"""`foldwise init`: multi-label and soft targets, unused columns, and the language of the text."""

import pandas as pd
import pytest

from tests.support.cli import isolate_init, read_project_params, run_cli, run_init
from tests.support.tiny_models import make_reviews

REVIEWS = make_reviews(60)
BINARY = {"a": REVIEWS.index % 2, "b": (REVIEWS.index % 3 == 0) * 1, "c": (REVIEWS.index % 5 == 0) * 1}
FRACTIONS = (REVIEWS.index % 7) / 8


@pytest.fixture(autouse=True)
def _isolate_init(tmp_path, monkeypatch):
    isolate_init(monkeypatch, tmp_path, commits=False)


@pytest.mark.parametrize(
    ("columns", "options", "task", "metric"),
    [
        (BINARY, [], "multilabel", "macro_f1"),
        (BINARY, ["--metric", "auc"], "multilabel", "auc"),
        (BINARY, ["--task", "regression"], "regression", "rmse"),
        ({"tags": ["x|y", "x", "y", "z", "x|z", "[]"] * 10}, [], "multilabel", "macro_f1"),
        ({"y": ['["x", "y"]', '["x"]', '["y"]'] * 20}, ["--metric", "log_loss"], "multilabel", "log_loss"),
        ({"p": FRACTIONS, "q": 1 - FRACTIONS}, ["--target", "p", "--target", "q"], "classification", "log_loss"),
        ({"p": FRACTIONS, "q": FRACTIONS / 2}, ["--target", "p", "--target", "q"], "regression", "rmse"),
        ({"score": ["7,3", "7", "3", "3,7"] * 15}, [], "regression", "rmse"),
        ({"price": [f"{250 * (row % 30 + 1):,.2f}" for row in range(60)]}, [], "regression", "rmse"),
        ({"y": BINARY["a"]}, ["--metric", "auc"], "classification", "auc"),
    ],
)
def test_init_infers_task_from_target_layout(columns, options, task, metric):
    run_init(REVIEWS[["id", "text"]].assign(**columns), *options)
    params = read_project_params()
    assert (params.data.target, params.data.task, params.metric) == (list(columns), task, metric)


def test_init_reads_label_indices_without_header():
    table = pd.DataFrame({"text": REVIEWS.text, "labels": ["2", "0,1", "1", "0", "1,2", "0,1,2"] * 10})
    table.to_csv("mine.tsv", sep="\t", header=False, index=False)
    run_cli("init", "project", "--train", "mine.tsv", "--columns", "text,emotion")
    assert read_project_params().data.task == "multilabel"


@pytest.mark.parametrize(("targets", "task"), [(["a", "b"], "multilabel"), (["score", "length"], "regression")])
def test_init_targets_are_columns_missing_from_test_file(targets, task):
    make_reviews(9, seed=1)[["id", "text", "mood"]].to_csv("unseen.csv", index=False)
    output = run_init(REVIEWS.assign(**BINARY)[["id", "text", "mood", *targets]], "--test", "unseen.csv")
    assert (read_project_params().data.target, read_project_params().data.task) == (targets, task)
    assert "unused    'mood'\n" in output


def test_init_rejects_two_binary_columns_without_test_file():
    table = REVIEWS[["text"]].assign(a=BINARY["a"], b=BINARY["b"])
    assert "could be any of 'a', 'b'" in run_init(table, succeeds=False)
