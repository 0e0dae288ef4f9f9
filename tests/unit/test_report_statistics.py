"""The report's bootstrap intervals, diagnostics and error analysis."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from foldwise.core.dataset import Dataset
from foldwise.ensemble.prediction_files import load_predictions, save_predictions
from foldwise.report.bootstrap import ConfidenceInterval, compute_bootstrap_scores
from foldwise.report.charts import Axis
from foldwise.report.diagnostics import build_calibration_chart, build_confusion_matrices, build_residual_charts
from foldwise.report.error_analysis import compute_group_scores, find_largest_errors
from foldwise.tasks.base import Predictions
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.regression import RegressionTask
from tests.support.report import build_cv_split


@pytest.fixture
def build_split(tmp_path):
    return partial(build_cv_split, tmp_path)


def build_classification_task(count):
    return ClassificationTask(["y"], [f"class {index}" for index in range(count)])


@pytest.mark.parametrize(("count", "group_size"), [(900, 1), (100, 9), (1_000_000, 1), (2000, 500), (40, 25_000)])
def test_bootstrap_interval_width_follows_the_group_count(count, group_size):
    rng = np.random.default_rng(0)
    group_values = rng.normal(size=count)
    groups = rng.permutation(np.arange(count).repeat(group_size))
    values = group_values[groups]
    scored_row_counts = []

    def compute_mean(rows):
        scored_row_counts.append(len(rows))
        return values[rows].mean()

    interval = ConfidenceInterval.from_resamples(
        values.mean(), compute_bootstrap_scores(compute_mean, groups, 1, seed=0)
    )
    half_width = 1.96 * group_values.std() / np.sqrt(count)
    assert (interval.value - interval.low, interval.high - interval.value) == pytest.approx(
        (half_width, half_width), rel=0.2
    )
    assert sum(scored_row_counts) <= 2_000_000


@pytest.mark.parametrize("count", [500, 50_000])
def test_bootstrap_resamples_are_paired_between_stages(count):
    values = np.random.default_rng(0).normal(size=count)
    groups = np.arange(count) // 3
    first = compute_bootstrap_scores(lambda rows: values[rows].mean(), groups, 1, seed=7)
    second = compute_bootstrap_scores(lambda rows: values[rows].mean() + 0.001, groups, 1, seed=7)
    assert second - first == pytest.approx(0.001)


@pytest.mark.parametrize(
    ("columns", "unit_count"),
    [
        ({}, 12),
        ({"group": [0, 5] * 6, "document": list("abcd") * 3}, 2),
        ({"group": 0, "document": list("abcd") * 3}, 4),
        ({"group": 0, "document": "a"}, 12),
        ({"group": 0}, 12),
    ],
)
def test_evaluation_split_resamples_a_single_group_by_documents_or_rows(build_split, columns, unit_count):
    split = build_split(RegressionTask(["y"]), "mae", np.zeros((12, 1)), np.arange(12)[:, None], **columns)
    interval = ConfidenceInterval.from_resamples(
        5.5,
        compute_bootstrap_scores(
            lambda rows: split.score_rows(split.final_predictions, rows), split.group_ids, 1, seed=0
        ),
    )
    assert (split.group_ids.max() + 1, split.is_one_group) == (unit_count, columns.get("group") == 0)
    assert interval.low < interval.value < interval.high


@pytest.mark.parametrize(
    ("task", "hard_predictions"),
    [
        (ClassificationTask(["y"], ["2", "10", "1"]), [[0, 0, 1], [1, 0, 0]]),
        (RegressionTask(["decision", "id", "output_0"]), [[1, 2, 3], [4, 5, 6]]),
    ],
)
def test_save_predictions_stores_hard_predictions_independently_of_values(tmp_path, task, hard_predictions):
    predictions = Predictions(np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]]), np.array(hard_predictions, float))
    save_predictions(
        tmp_path / "stage", task, Dataset(pd.DataFrame({"id": ["a", "b"]}, [5, 9]), predictions.values), predictions
    )
    np.testing.assert_array_equal(load_predictions(tmp_path / "stage", task), predictions)


def test_confusion_matrix_agrees_with_scikit_learn(build_split):
    rng = np.random.default_rng(0)
    y_true = rng.integers(100, size=3000)
    values = softmax(3 * np.eye(100)[y_true] + rng.normal(size=(3000, 100)), axis=1)
    (confusion,) = build_confusion_matrices(
        [build_split(build_classification_task(100), "accuracy", np.eye(100)[y_true], values)]
    )
    expected = confusion_matrix(y_true, values.argmax(1))
    precision, recall, f1, _ = precision_recall_fscore_support(y_true, values.argmax(1), average=None)
    lowest_f1 = confusion.lowest_f1_classes
    assert not confusion.is_displayable
    np.testing.assert_array_equal(confusion.dense_counts, expected)
    assert confusion.most_frequent_errors["row_count"].iloc[0] == (expected - np.diag(expected.diagonal())).max()
    np.testing.assert_allclose(lowest_f1["f1"], np.sort(f1)[:10])
    np.testing.assert_allclose(lowest_f1[["precision", "recall"]], np.c_[precision, recall][lowest_f1.index])


def test_calibration_chart_shows_overconfidence(build_split):
    positive = np.r_[np.arange(100) < 30, np.arange(100) < 60].astype(int)
    values = np.repeat([[0.9, 0.1], [0.05, 0.95]], 100, axis=0)
    (line,) = build_calibration_chart(
        [build_split(build_classification_task(2), "auc", np.eye(2)[positive], values)]
    ).lines
    np.testing.assert_allclose([line.x, line.y], [[0.1, 0.95], [0.3, 0.6]])


def test_residual_charts_show_the_bias_of_each_target(build_split):
    y_true = np.random.default_rng(0).normal(size=(200, 2))
    charts = build_residual_charts([build_split(RegressionTask(["a", "b"]), "rmse", y_true, np.add(y_true, [1, -2]))])
    assert charts["a"].lines[0].y == pytest.approx(-1)
    assert charts["b"].lines[0].y == pytest.approx(2)


def test_find_largest_errors_ranks_classes_by_true_class_probability(build_split):
    values = [[0.4, 0.6], [0.6, 0.4], [0.1, 0.9], [0.8, 0.2]]
    examples = find_largest_errors(
        build_split(build_classification_task(2), "accuracy", np.eye(2)[[0, 0, 0, 1]], values)
    )
    assert [(example.id, example.error.true_label, example.error.true_label_probability) for example in examples] == [
        ("2", "class 0", 0.1),
        ("3", "class 1", 0.2),
        ("0", "class 0", 0.4),
    ]


def test_find_largest_errors_standardizes_targets(build_split):
    split = build_split(RegressionTask(["small", "large"]), "rmse", [[0, 0], [1, 1000]], [[0, 50], [3, 1000]])
    assert [
        (example.id, example.error.target, example.error.predicted_label) for example in find_largest_errors(split)
    ] == [
        ("1", "small", "3"),
        ("0", "large", "50"),
    ]


def test_group_scores_are_sorted_worst_first_and_omit_small_groups(build_split):
    names = ["ann", "bob"] * 5 + ["ann", "cy"]
    errors = [[{"ann": 1, "bob": 2, "cy": 9}[name]] for name in names]
    table = compute_group_scores(build_split(RegressionTask(["y"]), "mae", np.zeros((12, 1)), errors, group_name=names))
    assert (table.group_count, table.scores) == (3, [("bob", 5, 2, 0), ("ann", 6, 1, 0)])


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0.71, 0.84], ["0.725", "0.75", "0.775", "0.8", "0.825"]),
        ([-0.3, 0.3], ["-0.2", "0", "0.2"]),
        ([0, 1.3e6], ["0", "250k", "500k", "750k", "1000k", "1250k"]),
        ([0, 0], ["-0.04", "-0.02", "0", "0.02", "0.04"]),
    ],
)
def test_axis_has_round_ticks_for_any_range(values, labels):
    assert list(Axis.from_values(values).ticks.values()) == labels
