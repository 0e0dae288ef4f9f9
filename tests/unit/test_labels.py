"""Class spellings, label lists, and test labels that cannot be scored."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from foldwise.config.plans import PreparePlan
from foldwise.core.custom_code import CustomCode
from foldwise.core.errors import UserError
from foldwise.data.labels import LABEL_READERS
from foldwise.data.prepare import prepare_data
from foldwise.data.submission import map_submission_columns
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.kinds import TASK_CLASSES
from tests.support.tiny_models import make_reviews

RAW_DIRECTORY = Path("data/raw")


@pytest.fixture(autouse=True)
def _enter_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RAW_DIRECTORY.mkdir(parents=True)


def prepare_labels(train_labels, test_labels=(), metric="accuracy", **settings):
    data = {"task": "classification", "text": "text", "target": "label"} | settings
    for seed, (name, labels) in enumerate({"train": train_labels, "test": test_labels}.items()):
        if labels:
            make_reviews(len(labels), seed).assign(label=labels).to_csv(RAW_DIRECTORY / f"{name}.csv", index=False)
            data[name] = f"{name}.csv"
    return prepare_data(PreparePlan(data=data, folds=2, seed=0, metric=metric), RAW_DIRECTORY)


AMBIGUOUS_SPELLINGS = [
    ("1", "1,000"),
    ("2", "2.000"),
    ("Co", "CO"),
    ("a", "A"),
    ("Polish", "polish"),
    ("x2", "x²"),
    ("Masse", "Maße"),
]


@pytest.mark.parametrize(("first", "second"), AMBIGUOUS_SPELLINGS)
@pytest.mark.parametrize("others", [[], ["7"]])
def test_ambiguous_spellings_raise_with_both_names(first, second, others):
    with pytest.raises(UserError, match=f"line 3: '{second}' and '{first}' in column 'label' could be one class"):
        prepare_labels([first, second, *others] * 4)


@pytest.mark.parametrize(("first", "second"), AMBIGUOUS_SPELLINGS)
def test_declared_classes_separate_or_merge_spellings(first, second):
    labels = [first, second, "7"] * 4
    separated = prepare_labels(labels, classes=[first, second, "7"])
    assert separated.train.values.argmax(1).tolist() == [0, 1, 2] * 4
    merged = prepare_labels(labels, classes=[first, "7"])
    assert merged.train.values.argmax(1).tolist() == [0, 0, 1] * 4


@pytest.mark.parametrize(
    "other_labels",
    [["Spanish"] * 3 + ["SPANISH"], ["Turkey", "turkey", "France", "Spain", "Italy"] * 4],
    ids=["one typo", "second ambiguous pair"],
)
def test_ambiguous_spellings_raise_although_another_class_varies(other_labels):
    with pytest.raises(UserError, match="'polish' and 'Polish'"):
        prepare_labels(["Polish", "polish"] * 4 + other_labels)


@pytest.mark.parametrize(
    ("classes", "test_spellings"),
    [(["Billing", "Other", "Tech"], ["Billing", "other", "Tech"]), (["A", "B", "C"], ["a", "b", "c"])],
)
def test_holdout_with_another_consistent_spelling_is_scored(capsys, classes, test_spellings):
    test = prepare_labels(classes * 4, test_spellings * 2).test
    np.testing.assert_array_equal(test.values, np.tile(np.eye(3), (2, 1)))
    assert f"{test_spellings[1]!r} as {classes[1]!r}" in capsys.readouterr().err


def test_spelling_of_two_declared_classes_raises():
    with pytest.raises(UserError, match=r"'co' .* any of the classes 'Co', 'CO'"):
        prepare_labels(["Co", "CO", "co"] * 4, classes=["Co", "CO"])


def test_ambiguous_spelling_in_test_table_raises():
    with pytest.raises(UserError, match=r"test\.csv, line 3: 'CO' and 'Co'"):
        prepare_labels(["Co", "Fe"] * 4, ["Fe", "CO"])


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        (["ham", "spam"] * 5 + ["Spam"], ["ham", "spam"], "'Spam' as 'spam'"),
        (["ham", "Ham", "spam", "SPAM"] * 3, ["ham", "spam"], "'Ham' as 'ham', 'SPAM' as 'spam'"),
        (["y", "Y", "n"] * 3, ["n", "y"], "'Y' as 'y'"),
        (["1", "1.000", "0", "0.000"] * 3, ["0", "1"], "'1.000' as '1'"),
    ],
)
def test_inconsistent_spellings_merge_with_message(capsys, labels, classes, message):
    assert prepare_labels(labels).task.classes == classes
    assert message in capsys.readouterr().err


def test_classes_with_thousands_separators_need_declared_order():
    with pytest.raises(UserError, match="qwk depends on their order"):
        prepare_labels(["500", "1,500", "2,000"] * 3, metric="qwk")


@pytest.mark.parametrize(
    ("field", "message"), [("is_binary", "custom.m scores two"), ("is_ordinal", "custom.m depends on their order")]
)
def test_custom_metric_fields_are_checked_against_classes(field, message):
    metric = CustomCode("m", f"from foldwise import Metric\nm = Metric(lambda y_true, y_pred: 0.0, {field}=True)")
    with pytest.raises(UserError, match=message):
        prepare_labels(["red", "green", "blue"] * 3, metric=metric)


def test_label_readers_cover_every_task_kind():
    assert LABEL_READERS.keys() == TASK_CLASSES.keys()


@pytest.mark.parametrize(
    ("header", "metric", "expected_column"),
    [
        ("id,label", "auc", "prob_1"),
        ("id,label", "f1", "label"),
        ("id,label", "custom.not_loadable", "label"),
        ("id,0.0", "auc", "prob_0"),
    ],
)
def test_submission_columns_depend_on_metric_and_class_name(header, metric, expected_column):
    Path("sample.csv").write_text(header + "\n")
    task = ClassificationTask(["label"], ["0", "1"])
    assert list(map_submission_columns(Path("sample.csv"), task, metric, "id").values()) == [None, expected_column]


def test_submission_columns_distinguish_classes_by_case():
    Path("sample.csv").write_text("id,CO,Co,fe\n")
    task = ClassificationTask(["label"], ["Co", "CO", "Fe"])
    expected = {"id": None, "CO": "prob_CO", "Co": "prob_Co", "fe": "prob_Fe"}
    assert map_submission_columns(Path("sample.csv"), task, "log_loss", "id") == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["[0, 1]", "[1, 1]", "NA"],
        ["[0 1]", "[1 1]"],
        ['["a"]', '["a", "b"]', "[]"],
        ["('a',)", "('a', 'b')"],
        ["a", "b", "c", "a|b", "b|c"],
        ["1", "2", "17", "1,2", "2,17"],
    ],
)
def test_label_lists_raise(labels):
    with pytest.raises(UserError, match=r"'label' holds lists.*data\.task: multilabel"):
        prepare_labels(labels * 4)


@pytest.mark.parametrize(
    "labels",
    [
        ["['food, drink']", "['travel']"],
        ["Food, drink", "Arts, crafts", "Food"],
        ["1", "1,5", "2", "2,5", "5"],
        ["agree", "strongly agree", "disagree", "strongly disagree"],
    ],
)
def test_class_names_with_separators_are_accepted(labels):
    assert sorted(prepare_labels(labels * 4).task.classes) == sorted(labels)


def test_unseen_test_class_is_predicted_but_not_scored(capsys):
    test = prepare_labels(["bad", "good"] * 6, ["bad", "mixed", "good"]).test
    assert test.labeled_mask.tolist() == [True, False, True]
    assert "test.csv, line 3: no training row has the class 'mixed'" in capsys.readouterr().err


REGRESSION = {"task": "regression", "metric": "rmse"}


@pytest.mark.parametrize(
    ("train_labels", "placeholder", "settings"),
    [
        ([0, 1], -1, {}),
        (["bad", "good"], "?", {}),
        ([-1, 1], -1, {}),
        ([0.0, 2.5, 4.5], -1.0, REGRESSION),
        ([-2.5, 0.5, 1.5], -1.0, REGRESSION),
        ([0.0, 2.5, 4.5], 0.0, REGRESSION),
    ],
)
def test_placeholder_test_labels_are_not_scored(capsys, train_labels, placeholder, settings):
    test = prepare_labels(train_labels * 6, [placeholder] * 12, **settings).test
    assert (len(test), test.labeled_mask.sum()) == (12, 0)
    assert "not scored" in capsys.readouterr().err


@pytest.mark.parametrize(("train_labels", "expected"), [([0, 2.5], [1, np.nan, 3]), ([-2, 2.5], [1, -1, 3])])
def test_minus_one_target_is_scored_only_on_signed_scale(train_labels, expected):
    test = prepare_labels(train_labels * 6, [1, -1, 3], **REGRESSION).test
    np.testing.assert_array_equal(test.values[:, 0], expected)


def test_small_test_table_of_one_class_is_scored():
    assert prepare_labels(["bad", "good"] * 6, ["good"] * 3).test.labeled_mask.all()


def test_blank_rows_keep_row_numbers_in_training_and_test_tables():
    for seed, name in enumerate(["train", "test"]):
        frame = make_reviews(12, seed)[["text", "liked"]]
        frame.loc[3] = pd.NA
        frame.to_csv(RAW_DIRECTORY / f"{name}.csv", index=False)
    data = {"task": "classification", "text": "text", "target": "liked", "train": "train.csv", "test": "test.csv"}
    prepared = prepare_data(PreparePlan(data=data, folds=2, seed=0, metric="accuracy"), RAW_DIRECTORY)
    assert prepared.train.frame["id"].tolist() == [str(row) for row in range(12) if row != 3]
    assert prepared.test.frame["text"].tolist() == frame["text"].fillna("").tolist()
