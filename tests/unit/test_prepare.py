"""Data preparation: groups, folds, labels and the errors for invalid tables."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.custom_code import CustomCode
from foldwise.core.errors import Setting, UserError
from tests.support.tiny_models import make_reviews


def make_reviews_with_cell(column, value, row=5):
    frame = make_reviews(30).astype({column: object})
    frame.loc[row, column] = value
    return frame


def test_prepare_assigns_duplicate_texts_to_one_fold(prepare_frames):
    train = pd.concat(
        [make_reviews(30), make_reviews(30).assign(id=range(30), text=make_reviews(30)["text"].str.upper())]
    )
    folds = prepare_frames(train).train.fold_ids
    assert folds[:30].tolist() == folds[30:].tolist()


def test_prepare_stratifies_regression_folds(prepare_frames):
    train = prepare_frames(make_reviews(300), task="regression", target="score", metric="rmse").train
    deciles = pd.qcut(train.values[:, 0], 10, labels=False)
    assert (pd.crosstab(train.fold_ids, deciles) == 10).all(axis=None)


def test_prepare_prefers_fold_column_to_groups(prepare_frames):
    folds = prepare_frames(
        make_reviews(30).assign(part=["10", "2", "10.0", "2"] * 7 + ["10", "2"], author=1), fold="part", group="author"
    ).train.fold_ids
    assert folds.tolist() == [1, 0] * 15


@pytest.mark.parametrize(
    ("cells", "classes", "class_indices"),
    [
        (["yes", "no", " Yes", "NO\u00a0", "yes", "no"], ["no", "yes"], [1, 0, 1, 0, 1, 0]),
        (["10", "2", "2.0", "-1", "NA", "2"], ["-1", "2", "10"], [2, 1, 1, 0, 1]),
        (["0", "1", "#N/A", "#N/A", "1", "0"], ["0", "1"], [0, 1, 1, 0]),
        (["TRUE", "FALSE", "NA", "NA", "TRUE", "FALSE"], ["FALSE", "TRUE"], [1, 0, 1, 0]),
        (["NA", "EU", "None", "", "NA", "EU"], ["EU", "NA", "None"], [1, 0, 2, 1, 0]),
        (["1.1", "1.10", "1.1", "1.10", "1.1", "1.1"], ["1.1", "1.10"], [0, 1, 0, 1, 0, 0]),
        (["1", "2", "3+", "3+", "1", "2"], ["1", "2", "3+"], [0, 1, 2, 2, 0, 1]),
        (["caf\u00e9", "cafe\u0301", "tea", "tea", "caf\u00e9", "tea"], ["caf\u00e9", "tea"], [0, 0, 1, 1, 0, 1]),
    ],
)
def test_prepare_normalizes_label_spellings(prepare_frames, cells, classes, class_indices):
    prepared = prepare_frames(make_reviews(6).assign(liked=cells), folds=2)
    assert (prepared.task.classes, prepared.train.values.argmax(1).tolist()) == (classes, class_indices)


def test_prepare_counts_and_drops_unlabeled_rows(prepare_frames, capsys):
    assert (
        len(
            prepare_frames(
                make_reviews_with_cell("score", None), task="regression", target="score", metric="rmse"
            ).train
        )
        == 29
    )
    assert "line 7: no label. Left out of training: 1 such rows" in capsys.readouterr().err


def test_prepare_excludes_training_duplicates_from_holdout(prepare_frames):
    test = prepare_frames(make_reviews(30), pd.concat([make_reviews(2), make_reviews(3, seed=1)])).test
    assert test.labeled_mask.tolist() == [False, False, True, True, True]


REGRESSION = {"task": "regression", "target": "score", "metric": "rmse"}
TWO_TARGETS = REGRESSION | {"target": ["score", "length"]}


def test_prepare_keeps_rows_with_some_blank_targets(prepare_frames):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((500, 50)) < 0.03, np.nan, rng.normal(size=(500, 1)).round(3))
    values[7] = np.nan
    targets = pd.DataFrame(values).add_prefix("target")
    train = prepare_frames(make_reviews(500).join(targets), **REGRESSION | {"target": list(targets)}).train
    np.testing.assert_array_equal(train.values, np.delete(values, 7, axis=0))
    quartiles = pd.qcut(np.nanmean(train.values, 1), 4, labels=False)
    assert np.ptp(pd.crosstab(train.fold_ids, quartiles), axis=0).max() <= 8


@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        (make_reviews(30), {"text": "txt"}, "train.csv has no column 'txt'.*data.text.*Did you mean 'text'"),
        (make_reviews(30), {"group": "author"}, "train.csv has no column 'author'.*data.group"),
        (make_reviews(30)[:0], {}, "train.csv has no rows"),
        (
            make_reviews_with_cell("id", "r0-1"),
            {},
            "train.csv, line 7: duplicate id 'r0-1', first used at .*line 3. Give each row",
        ),
        (make_reviews_with_cell("id", " "), {}, "train.csv, line 7: the id .* is blank"),
        (make_reviews_with_cell("score", "high"), REGRESSION, "train.csv, line 7, column 'score'.*'high'"),
        (
            make_reviews_with_cell("stars", "fuor"),
            {"target": "stars"},
            "train.csv, line 7: 'fuor' in column 'stars' is not a known class",
        ),
        (
            make_reviews(30),
            {"test": make_reviews(4).assign(liked=[0, 1, 0, 1])},
            "test.csv, line 2: .*'0', '1'.*'no', 'yes'",
        ),
        (make_reviews(30), {"folds": 16}, "params.yaml: folds: 16 is impossible.*Set folds to 15 or less"),
        (make_reviews(30), {"group": "liked"}, "params.yaml: folds: 3 is impossible.*2 groups.*Set folds to 2 or less"),
        (
            make_reviews(30).assign(part=0),
            {"fold": "part"},
            "column 'part' must name two or more folds.*got 1 for 30 rows",
        ),
        (make_reviews_with_cell("stars", ""), {"fold": "stars"}, "line 7: column 'stars' is blank"),
        (make_reviews_with_cell("stars", -1), {"fold": "stars"}, "line 7: column 'stars' is blank or -1"),
        (
            make_reviews(30),
            {"metric": CustomCode("m", "from foldwise import Metric\nm = Metric(len)")},
            "custom.m fails on",
        ),
        (make_reviews(30).assign(score=2), REGRESSION, "every row has score = 2"),
        (make_reviews(30).assign(score=None), TWO_TARGETS, "column 'score' is blank. Fill it"),
        (
            make_reviews(30).assign(score=[1, 2] + [None] * 28, author=np.arange(30) // 2),
            TWO_TARGETS | {"group": "author"},
            "all 2 values of column 'score' are in one fold",
        ),
        (make_reviews(30).assign(liked="yes"), {}, "training needs at least two"),
        (make_reviews(30).assign(text=""), {}, "column 'text' is blank"),
        (make_reviews(1001).assign(liked=range(1001)), {}, "1001 classes, and the limit is 1000"),
        (
            make_reviews(200),
            REGRESSION | {"metric": "qwk"},
            "at most 101 distinct values, because qwk scores ordinal levels",
        ),
        (make_reviews(30), {"target": "mood", "metric": "f1"}, "f1 scores two"),
        (
            make_reviews(30),
            {"target": "mood", "metric": "qwk"},
            "Declare each with data.classes in params.yaml, from lowest to highest",
        ),
        (
            make_reviews(30).assign(liked=["insincere", "sincere"] * 15),
            {"metric": "f1"},
            "with the positive class last",
        ),
        (make_reviews(30), {"classes": ["no", "maybe", "yes"]}, "no row of class 'maybe'"),
        (
            make_reviews_with_cell("length", 0),
            {"weight": "length"},
            "line 7: column 'length' must hold a weight above 0, got 0",
        ),
        (make_reviews(30).assign(theme="a"), {"topic": "theme"}, "column 'theme' must name 2 to .* topics, got 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_prepare_rejects_invalid_data_with_location_and_fix(prepare_frames, train, options, message):
    with pytest.raises(UserError, match=message):
        prepare_frames(train, **options)


@pytest.mark.parametrize(
    ("train", "options", "expected_settings"),
    [
        (make_reviews(30), {"text": "txt"}, [Setting("data.text")]),
        (make_reviews(30)[:0], {}, [Setting("data.train")]),
        (make_reviews_with_cell("id", " "), {}, [Setting("data.id")]),
        (make_reviews(30), {"target": "mood", "metric": "f1"}, [Setting("metric", "macro_f1")]),
        (make_reviews(30), {"target": "mood", "metric": "qwk"}, [Setting("data.classes")]),
        (make_reviews(30), {"columns": ["id", "text", "liked"]}, [Setting("data.columns")]),
        (make_reviews(30).assign(text="é"), {"encoding": "ascii"}, [Setting("data.encoding")]),
    ],
)
def test_prepare_errors_pass_settings_as_parts(prepare_frames, train, options, expected_settings):
    with pytest.raises(UserError) as error_info:
        prepare_frames(train, **options)
    assert [part for part in error_info.value.args if isinstance(part, Setting)] == expected_settings
