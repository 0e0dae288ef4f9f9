"""Metrics and threshold tuning."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from foldwise.core.custom_code import CustomCode
from foldwise.data.labels import LABEL_READERS
from foldwise.data.tables import Table
from foldwise.tasks.base import Thresholds
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.metrics import METRICS, Metric, get_metric, list_metrics
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.scoring import Evaluator
from tests.support.ensemble import simulate_oof

F_BETA_SOURCE = """
from foldwise import Metric

def f2(y_true, y_pred):
    return 5 * (y_true * y_pred)[:, 1].sum() / (4 * y_true[:, 1].sum() + y_pred[:, 1].sum())

tuned = Metric(f2, on_decisions=True)
tuned_loss = Metric(lambda y_true, y_pred: 1 - f2(y_true, y_pred), higher_is_better=False, on_decisions=True)
untuned = Metric(f2, on_decisions=True, tunes_thresholds=False)
"""
ORDINAL_SOURCE = """
from foldwise import Metric

level_error = Metric(lambda y_true, y_pred: abs(y_true - y_pred).squeeze(1).mean(), False, is_ordinal=True)
weighted_error = Metric(lambda y_true, y_pred: abs(y_true - y_pred).mean(0) @ [1, 3], False, True, is_ordinal=True)
"""


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("rmse", reference.root_mean_squared_error),
        ("mae", reference.mean_absolute_error),
        ("pearson", lambda y, p: stats.pearsonr(y, p).statistic),
        ("spearman", lambda y, p: stats.spearmanr(y, p).statistic),
    ],
)
def test_regression_metrics_are_the_mean_over_targets(metric, expected):
    y_true, values = (np.random.default_rng(0).normal(size=(2, 50, 2)) * [1, 100]).round(1)
    score = Evaluator(RegressionTask(["a", "b"]), metric).score(y_true, values, values)
    assert score == pytest.approx(np.mean([expected(y_true[:, i], values[:, i]) for i in range(2)]))


@pytest.mark.parametrize(
    ("metric", "class_count", "expected"),
    [
        ("log_loss", 3, reference.log_loss),
        ("accuracy", 3, lambda y, p: reference.accuracy_score(y, p.argmax(1))),
        ("f1", 2, lambda y, p: reference.f1_score(y, p.argmax(1))),
        ("macro_f1", 3, lambda y, p: reference.f1_score(y, p.argmax(1), average="macro")),
        ("auc", 2, lambda y, p: reference.roc_auc_score(y, p[:, 1])),
        ("auc", 3, lambda y, p: reference.roc_auc_score(y, p, multi_class="ovr")),
        ("qwk", 3, lambda y, p: reference.cohen_kappa_score(y, p.argmax(1), weights="quadratic")),
    ],
)
def test_classification_metrics_agree_with_scikit_learn(metric, class_count, expected):
    task, oof = simulate_oof(np.random.default_rng(0), class_count)
    evaluator = Evaluator(task, metric)
    values = oof.members["finetune/m0"]
    score = evaluator.score(oof.y_true, values, evaluator.apply_thresholds(values, Thresholds()))
    assert score == pytest.approx(expected(oof.y_true.argmax(1), values))


def test_qwk_keeps_the_distance_across_an_absent_level():
    y_true = np.array([0, 0, 1, 2, 2, 1])
    y_pred = np.array([0, 1, 2, 2, 1, 1])
    evaluator = Evaluator(ClassificationTask(["y"], ["1", "2", "5"]), "qwk")
    levels = np.array([1, 2, 5])
    expected = reference.cohen_kappa_score(levels[y_true], levels[y_pred], labels=range(1, 6), weights="quadratic")
    assert evaluator.score(np.eye(3)[y_true], np.eye(3)[y_pred], np.eye(3)[y_pred]) == pytest.approx(expected)


def score_default_and_tuned(metric, priors):
    """Return the scores of argmax and of tuned thresholds, on rows that the tuning did not use."""
    rng = np.random.default_rng(0)
    y_true = np.eye(len(priors))[rng.choice(len(priors), 8000, p=priors)]
    odds = np.exp(y_true + rng.normal(size=y_true.shape)) * priors
    values = odds / odds.sum(1, keepdims=True)
    evaluator = Evaluator.from_metric(ClassificationTask(["y"], list("abc"[: len(priors)])), metric)
    return tuple(
        evaluator.score(y_true[4000:], values[4000:], evaluator.apply_thresholds(values[4000:], thresholds))
        for thresholds in (Thresholds(), evaluator.tune_thresholds(y_true[:4000], values[:4000]))
    )


@pytest.mark.parametrize(
    ("metric", "priors"),
    [
        ("f1", [0.95, 0.05]),
        ("macro_f1", [0.9, 0.05, 0.05]),
        (CustomCode("tuned", F_BETA_SOURCE), [0.95, 0.05]),
        (CustomCode("tuned_loss", F_BETA_SOURCE), [0.95, 0.05]),
    ],
    ids=str,
)
def test_tune_thresholds_improves_the_score_of_rare_classes(metric, priors):
    default_loss, tuned_loss = map(get_metric(metric).to_loss, score_default_and_tuned(metric, priors))
    assert tuned_loss < default_loss - 0.05


def test_tune_thresholds_keeps_argmax_if_the_metric_disables_tuning():
    default_score, tuned_score = score_default_and_tuned(CustomCode("untuned", F_BETA_SOURCE), [0.95, 0.05])
    assert tuned_score == default_score


@pytest.mark.parametrize("name", list_metrics("regression"))
def test_builtin_metric_declares_what_detection_finds(name):
    y_true, y_pred = np.random.default_rng(0).integers(1, 6, (2, 30, 2)).astype(float)
    y_true[::3, 0] = np.nan
    metric = METRICS[name]
    assert metric.is_mean_over_targets
    assert metric.evaluate(y_true, y_pred) == replace(metric, is_mean_over_targets=None).evaluate(y_true, y_pred)


@pytest.mark.parametrize(("is_mean", "expected"), [(None, 3.0), (True, 3.0), (False, 1.5)])
def test_metric_declaration_overrides_detection(is_mean, expected):
    metric = Metric(METRICS["mae"].score_function, is_mean_over_targets=is_mean)
    assert metric.evaluate(np.array([[np.nan, 8], [1, 2]]), np.zeros((2, 2))) == expected


def test_qwk_cut_points_recover_labels_from_low_variance_predictions():
    y_true = np.tile([1.0, 1.5, 2.0, 2.5, 3.0], 20)[:, None]
    evaluator = Evaluator(RegressionTask(["y"]), "qwk")
    values = 2.2 + 0.1 * y_true
    np.testing.assert_array_equal(evaluator.apply_thresholds(values, evaluator.tune_thresholds(y_true, values)), y_true)


def test_surrogate_loss_passes_levels_to_an_ordinal_metric():
    task = ClassificationTask(["y"], ["1", "2", "5"])
    evaluator = Evaluator.from_metric(task, CustomCode("level_error", ORDINAL_SOURCE))
    assert evaluator.compute_surrogate_loss(np.eye(3)[[0]], np.array([[0, 0.5, 0.5]])) == 2.5


def test_validate_labels_passes_levels_to_an_ordinal_metric():
    table = Table(Path("train.csv"), ["y"], lambda _: ["1", "2", "5"] * 2, range(6))
    reader = LABEL_READERS["classification"](table, ClassificationTask(["y"], ["1", "2", "5"]))
    reader.validate_labels(reader.read_labels(), CustomCode("level_error", ORDINAL_SOURCE))


def test_tune_thresholds_accepts_an_ordinal_metric_that_couples_targets():
    y_true = np.tile([[1.0, 3.0], [2.0, 1.0], [3.0, 2.0]], (20, 1))
    evaluator = Evaluator.from_metric(RegressionTask(["a", "b"]), CustomCode("weighted_error", ORDINAL_SOURCE))
    values = 2.2 + 0.1 * y_true
    np.testing.assert_array_equal(evaluator.apply_thresholds(values, evaluator.tune_thresholds(y_true, values)), y_true)
