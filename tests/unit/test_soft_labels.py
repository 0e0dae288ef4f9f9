"""Soft class labels, `map_at_3`, and free cut points."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import top_k_accuracy_score

from foldwise.data.submission import build_submission, map_submission_columns
from foldwise.ensemble.links import LINKS
from foldwise.members.linear import fit_logistic
from foldwise.tasks import ordinal
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.metrics import map_at_3
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.scoring import Evaluator

TASK = ClassificationTask(["label"], list("ABCDE"), has_soft_labels=True)


def test_soft_labels_are_rounded_for_every_metric_but_log_loss():
    y_true, values = np.random.default_rng(0).dirichlet(np.ones(5), (2, 50))
    decisions = TASK.encode_labels(values.argmax(1))
    cross_entropy = entropy(y_true, axis=1) + entropy(y_true, values, axis=1)
    assert Evaluator(TASK, "log_loss").score(y_true, values, decisions) == pytest.approx(cross_entropy.mean())
    assert Evaluator(TASK, "accuracy").score(y_true, values, decisions) == (y_true.argmax(1) == values.argmax(1)).mean()


def test_linear_model_and_stacker_fit_soft_labels():
    labels = np.tile([0.7, 0.2, 0.1], (20, 1))
    bias = fit_logistic(np.zeros((20, 1)), labels, np.ones(20), 1.0)["bias"]
    assert TASK.apply_activation(bias[None]) == pytest.approx(labels[:1], abs=1e-3)
    assert LINKS["softmax"].get_objective(labels) == "cross_entropy"


def test_map_at_3_equals_weighted_top_k_accuracies():
    rng = np.random.default_rng(0)
    classes = rng.integers(5, size=100)
    values = rng.dirichlet(np.ones(5), 100)
    accuracies = [top_k_accuracy_score(classes, values, k=k) for k in (1, 2, 3)]
    assert map_at_3(np.eye(5)[classes], values) == pytest.approx(np.diff([0, *accuracies]) @ [1, 1 / 2, 1 / 3])
    assert map_at_3(np.eye(5), np.full((5, 5), 0.2)) == pytest.approx((1 + 1 / 2 + 1 / 3) / 5)


def test_map_at_3_submission_lists_three_classes(tmp_path):
    (tmp_path / "sample.csv").write_text("id,prediction\n")
    table = pd.DataFrame([["r", "D", 0.1, 0.2, 0.05, 0.5, 0.15]], columns=["id", "label", *TASK.output_names])
    submission = build_submission(table, map_submission_columns(tmp_path / "sample.csv", TASK, "map_at_3", "id"))
    assert submission.to_dict("list") == {"id": ["r"], "prediction": ["D B E"]}


@pytest.mark.parametrize(("row_count", "is_free"), [(100, False), (1000, True)])
def test_qwk_cut_points_are_free_with_enough_rows(row_count, is_free, monkeypatch):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(row_count + 5000, 1))
    y_true = (3 + latent).round().clip(1, 6)
    values = np.exp(0.6 * (latent + 0.6 * rng.normal(size=latent.shape)))
    evaluator = Evaluator(RegressionTask(["y"]), "qwk")

    def score_new_rows():
        thresholds = evaluator.tune_thresholds(y_true[:row_count], values[:row_count])
        new_values = values[row_count:]
        return evaluator.score(y_true[row_count:], new_values, evaluator.apply_thresholds(new_values, thresholds))

    score = score_new_rows()
    monkeypatch.setattr(ordinal, "MIN_FREE_CUT_ROWS", np.inf)
    assert score > score_new_rows() + 0.02 if is_free else score == score_new_rows()


def test_qwk_cut_points_of_constant_predictions_are_finite():
    y_true = np.arange(300.0)[:, None] % 4
    thresholds = Evaluator(RegressionTask(["y"]), "qwk").tune_thresholds(y_true, np.ones_like(y_true))
    assert np.isfinite(thresholds.cut_points).all()
