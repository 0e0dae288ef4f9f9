"""The multi-label task: metrics, thresholds, folds, the head, filters and submissions."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

from foldwise.config.schema import PseudoLabelFilterConfig
from foldwise.data.folds import assign_folds
from foldwise.data.submission import build_submission, map_submission_columns
from foldwise.members.pseudo_label_filter import filter_pseudo_labels
from foldwise.neural.modeling.head import create_head
from foldwise.tasks.base import Predictions, Thresholds
from foldwise.tasks.multilabel import MultilabelTask
from foldwise.tasks.scoring import Evaluator
from tests.support.multilabel import LABELS, MULTILABEL_TASK, simulate_labels
from tests.support.training import make_training_config

PRIORS = [0.4, 0.2, 0.1]


@pytest.mark.parametrize("blank_fraction", [0, 0.3])
def test_multilabel_metrics_equal_scikit_learn_on_labeled_cells(blank_fraction):
    rng = np.random.default_rng(0)
    y_true, values = simulate_labels(rng, 200, PRIORS)
    values = values.round(2).clip(0.01, 0.99)  # Ties.
    y_true[rng.random(y_true.shape) < blank_fraction] = np.nan
    decisions = (values > 0.2) * 1.0
    mask = ~np.isnan(y_true)

    def average_labels(function, y_pred):
        return np.mean([function(y_true[rows, label], y_pred[rows, label]) for label, rows in enumerate(mask.T)])

    expected = {
        "auc": average_labels(metrics.roc_auc_score, values),
        "log_loss": average_labels(metrics.log_loss, values),
        "macro_f1": average_labels(metrics.f1_score, decisions),
        "micro_f1": metrics.f1_score(y_true[mask], decisions[mask]),
    }
    actual = {name: Evaluator(MULTILABEL_TASK, name).score(y_true, values, decisions) for name in expected}
    assert actual == pytest.approx(expected)


def test_multilabel_metrics_round_soft_labels_except_log_loss():
    y_true = np.array([[0.9, 0.2, 0.0], [0.4, 0.5, 0.0]])
    decisions = np.array([[1.0, 0, 0], [0, 1, 0]])
    for name in ("auc", "macro_f1", "micro_f1"):
        assert Evaluator(MULTILABEL_TASK, name).score(y_true, y_true, decisions) == 1
    log_loss = Evaluator(MULTILABEL_TASK, "log_loss")
    assert log_loss.score(y_true, y_true, decisions) < log_loss.score(y_true, decisions.clip(0.01, 0.99), decisions)


def test_label_thresholds_beat_every_shared_threshold_on_new_rows():
    rng = np.random.default_rng(0)
    priors = np.geomspace(0.4, 0.01, 12)
    evaluator = Evaluator(MultilabelTask(["y"], list("abcdefghijkl")), "macro_f1")
    thresholds = evaluator.tune_thresholds(*simulate_labels(rng, 600, priors))
    y_true, values = simulate_labels(rng, 3000, priors)
    shared_score = max(evaluator.score(y_true, values, (values >= cut) * 1.0) for cut in np.geomspace(0.01, 0.5, 10))
    assert evaluator.score(y_true, values, evaluator.apply_thresholds(values, thresholds)) > shared_score + 0.1


@pytest.mark.parametrize("max_group_size", [1, 4])
def test_iterative_stratification_balances_labels_in_any_row_order(max_group_size):
    rng = np.random.default_rng(max_group_size)
    indicators = simulate_labels(rng, 600, np.geomspace(0.5, 0.01, 8))[0].astype(int)
    groups = np.arange(600).repeat(rng.integers(1, max_group_size + 1, 600))[:600]
    keys = groups.astype(str)
    fold_ids = assign_folds(indicators, groups, 4, 0, keys)
    assert (pd.Series(fold_ids).groupby(groups).nunique() == 1).all()
    assert np.ptp(pd.DataFrame(indicators).groupby(fold_ids).sum(), axis=0).max() <= 1 + max_group_size
    assert np.ptp(np.bincount(fold_ids)) <= 20
    order = rng.permutation(600)
    shuffled_ids = assign_folds(indicators[order], pd.factorize(groups[order])[0], 4, 0, keys[order])
    assert (shuffled_ids == fold_ids[order]).all()


@pytest.mark.parametrize("groups", [[0, 1, 2, 3], [0, 0, 1, 1, 2, 2, 3, 3], [0, 0, 0, 1, 2, 3]])
def test_iterative_stratification_leaves_no_fold_empty(groups):
    indicators = np.eye(len(groups), 3, dtype=int)
    assert set(assign_folds(indicators, np.array(groups), 4, 0)) == {0, 1, 2, 3}


@pytest.mark.parametrize("loss", ["auto", "focal"])
def test_sigmoid_head_starts_at_prior_and_ignores_blank_cells(loss):
    head = create_head(4, MULTILABEL_TASK, make_training_config(loss=loss))
    head.initialize_from_targets(np.tile([[1, 0.1, np.nan], [0, 0.1, 1], [0, 0.1, 0]], (500, 1)), np.ones(1500))
    assert head.apply_activation(head.linear(torch.ones(1, 4)))[0].tolist() == pytest.approx([1 / 3, 0.1, 0.5], 0.01)
    logits = torch.zeros(1, 3, requires_grad=True)
    total_loss = head.compute_loss(logits, torch.tensor([[1, 0, torch.nan]]), torch.ones(1))
    total_loss.backward()
    assert total_loss.item() == pytest.approx(2 * np.log(2) * (0.25 if loss == "focal" else 1))
    assert logits.grad.sign().tolist() == [[-1, 1, 0]]


def test_confidence_filter_keeps_rows_of_rare_label():
    values = np.array([[0.99, 0.01, 0.01]] * 10 + [[0.6, 0.01, 0.01]] * 10 + [[0.7, 0.01, 0.4]] * 2)
    config = PseudoLabelFilterConfig(keep_confident=0.5)
    keep_mask = filter_pseudo_labels(MULTILABEL_TASK, values[None], values, np.ones(22, bool), config)
    assert (keep_mask.sum(), keep_mask[-2:].tolist()) == (11, [True, False])


@pytest.mark.parametrize(
    ("header", "metric", "expected"),
    [
        ("id,top,Liked", "auc", ["r", 0.6, 0.9]),
        ("id,top,Liked,prob_extreme", "macro_f1", ["r", 1, 1, 0.2]),
        ("id,tags", "micro_f1", ["r", "liked|top"]),
        ("id,Predicted", "auc", ["r", "liked|top"]),
    ],
)
def test_multilabel_submission_follows_sample_and_metric(tmp_path, header, metric, expected):
    task = MultilabelTask(["tags"], LABELS, separator="|")
    values = np.array([[0.9, 0.2, 0.6]])
    columns = task.build_output_columns(Predictions(values, task.apply_thresholds(values, Thresholds())))
    (tmp_path / "sample.csv").write_text(f"{header}\n")
    sources = map_submission_columns(tmp_path / "sample.csv", task, metric, "id")
    submission = build_submission(pd.DataFrame({"id": ["r"], **columns}), sources)
    assert (",".join(submission.columns), submission.iloc[0].tolist()) == (header, expected)
