"""The ranking of likely label errors, for every task kind."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from foldwise.data.tables import write_table
from foldwise.data.word_rows import split_into_word_rows
from foldwise.report.error_analysis import MAX_QUOTE_LENGTH
from foldwise.report.label_issues import build_label_issue_table
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.multilabel import MultilabelTask
from foldwise.tasks.preference import PreferenceTask
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.token_classification import TokenClassificationTask
from tests.support.report import build_cv_split

BINARY_TASK = ClassificationTask(["y"], ["no", "yes"])


@pytest.fixture
def build_split(tmp_path):
    return partial(build_cv_split, tmp_path)


def list_issues(split):
    return build_label_issue_table(split).to_numpy().tolist()


def test_label_issues_rank_flipped_labels_first_and_suggest_the_original(build_split):
    rng = np.random.default_rng(0)
    true_classes = rng.integers(5, size=400)
    probabilities = softmax(4 * np.eye(5)[true_classes] + rng.normal(size=(400, 5)), axis=1)
    labels = (true_classes + (np.arange(400) < 20)) % 5
    task = ClassificationTask(["y"], list("01234"))
    top = build_label_issue_table(build_split(task, "accuracy", np.eye(5)[labels], probabilities)).head(20)
    flipped = top[top["id"].astype(int) < 20]
    assert len(flipped) >= 18
    assert (flipped["suggested_label"].astype(int) == true_classes[flipped["id"].astype(int)]).mean() >= 0.9


def test_label_issues_harden_soft_labels_and_omit_rows_that_agree(build_split):
    task = ClassificationTask(["y"], ["no", "yes"], has_soft_labels=True)
    split = build_split(task, "log_loss", [[0.7, 0.3]] * 3, [[0.4, 0.6], [0.9, 0.1], [0.2, 0.8]])
    assert list_issues(split) == [["2", 0.8, "y", "no", "yes", "2"], ["0", 0.6, "y", "no", "yes", "0"]]


def test_label_issues_give_exact_regression_labels_and_skip_blank_cells(build_split):
    y_true = [[0, np.nan], [2, 1234567], [np.nan, 1234565]]
    split = build_split(RegressionTask(["a", "b"]), "rmse", y_true, [[1, 0], [2, 1234570], [50, 1234565]])
    assert list_issues(split) == [["1", 3.0, "b", "1234567", "1234600", "1"], ["0", 1.0, "a", "0", "1", "0"]]


def test_label_issues_rank_a_confidently_predicted_label_above_an_unlearned_one(build_split):
    task = MultilabelTask(["tags"], ["x", "y", "z"])
    split = build_split(task, "auc", [[1, 0, 0], [np.nan, 0, 1]], [[0.3, 0.9, 0.01], [0.99, 0.1, 0.01]])
    assert list_issues(split) == [["0", 0.8, "y", "x", "y", "0"], ["1", 0, "z", "z", "(no label)", "1"]]


def test_label_issues_quote_both_texts_of_a_pair(build_split):
    split = build_split(PreferenceTask(["winner"], ["a", "b"]), "accuracy", [[1, 0]], [[0.1, 0.9]], text_pair=["other"])
    assert list_issues(split) == [["0", 0.9, "winner", "a", "b", "0", "other"]]


def test_label_issues_locate_words_by_text_id_and_offsets(build_split):
    words = split_into_word_rows(pd.DataFrame({"id": ["a:1"], "text": ["Visit Oslo"]}))
    task = TokenClassificationTask(["tags"], ["O", "B-city", "I-city"])
    split = build_split(task, "entity_f1", np.eye(3)[[0, 0]], [[1, 0, 0], [0.1, 0.9, 0]], **words)
    assert list_issues(split) == [["a:1", 6, 10, 0.9, "tags", "O", "B-city", "Oslo", "Visit Oslo"]]


def test_label_issues_keep_their_columns_if_every_row_agrees(build_split):
    table = build_label_issue_table(build_split(BINARY_TASK, "accuracy", np.eye(2), np.eye(2)))
    assert table.empty
    assert list(table) == ["id", "score", "target", "label", "suggested_label", "text"]


def test_label_issue_file_has_no_cell_that_a_spreadsheet_parses_as_a_formula(build_split, tmp_path):
    texts = ["=SUM(1)", "@ann hello", " - a list", "+1", 'a "b",\n=c', "x" * 40_000]
    task = ClassificationTask(["y"], ["=no()", "-1"])
    split = build_split(task, "accuracy", [[1, 0]] * 6, [[0, 1]] * 6, text=texts, id=[f"={i}" for i in range(6)])
    write_table(build_label_issue_table(split), tmp_path / "issues.csv")
    table = pd.read_csv(tmp_path / "issues.csv", dtype=str)
    assert table["text"].tolist() == [*(f"'{text}" for text in texts[:4]), texts[4], "x" * MAX_QUOTE_LENGTH + "…"]
    assert table.loc[0, ["id", "label", "suggested_label"]].tolist() == ["'=0", "'=no()", "-1"]
