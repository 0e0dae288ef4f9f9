"""The level-2 model that predicts a row has not been fitted on the labels of that row's fold or group."""

from dataclasses import replace

import numpy as np
import pytest

from foldwise.ensemble.features import DOCUMENT, SPAN_INDEX, TOPIC_FEATURE
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.scoring import Evaluator
from tests.support.ensemble import fit_ensemble, simulate_oof

ROW_COUNT = 240
METRIC_CASES = [
    ("rmse", 0), ("mae", 0), ("pearson", 0), ("spearman", 0), ("qwk", 0),
    ("log_loss", 3), ("accuracy", 2), ("f1", 2), ("macro_f1", 3), ("auc", 2), ("qwk", 3),
]  # fmt: skip


def permute_labels(rng, oof, mask):
    return replace(oof, y_true=np.where(mask[:, None], rng.permutation(oof.y_true), oof.y_true))


def assert_equal_predictions(actual, expected, mask):
    for key, predictions in expected.items():
        np.testing.assert_array_equal(np.array(actual[key])[:, mask], np.array(predictions)[:, mask], key)


def assert_no_fold_leakage(metric, class_count, folds, group_count=None):
    rng = np.random.default_rng(0)
    task, oof = simulate_oof(rng, class_count, ROW_COUNT, folds, group_count=group_count)
    rows = np.arange(ROW_COUNT)
    oof.features[DOCUMENT] = rows % len(folds) + rows // 12 * len(folds)
    oof.features[SPAN_INDEX] = rows
    oof.features[TOPIC_FEATURE] = rows % 5
    held_out_mask = oof.fold_ids == 1
    options = {"negative": True, "match_priors": bool(class_count)} if max(folds) > 1 else {}
    before = fit_ensemble(Evaluator(task, metric), oof, **options)[2]
    after = fit_ensemble(Evaluator(task, metric), permute_labels(rng, oof, held_out_mask), **options)[2]
    assert_equal_predictions(after, before, held_out_mask)
    assert not np.array_equal(after["stack"].values[~held_out_mask], before["stack"].values[~held_out_mask])


@pytest.mark.parametrize("folds", [[0, 1], [0, 1, 2]], ids=str)
@pytest.mark.parametrize(("metric", "class_count"), METRIC_CASES)
def test_level2_model_ignores_the_labels_of_the_predicted_fold(metric, class_count, folds):
    assert_no_fold_leakage(metric, class_count, folds)


@pytest.mark.parametrize("group_count", [2, None])
@pytest.mark.parametrize(("metric", "class_count"), [("rmse", 0), ("qwk", 0), ("f1", 2), ("qwk", 3)])
def test_level2_model_on_two_selected_folds_ignores_the_labels_of_the_predicted_fold(metric, class_count, group_count):
    assert_no_fold_leakage(metric, class_count, [1, 3], group_count)


@pytest.mark.parametrize("group_count", [1, 2, 3, 40])
@pytest.mark.parametrize(("metric", "class_count"), [("rmse", 0), ("qwk", 0), ("f1", 2), ("qwk", 3)])
def test_level2_model_on_one_selected_fold_ignores_the_labels_of_the_predicted_group(metric, class_count, group_count):
    rng = np.random.default_rng(0)
    task, oof = simulate_oof(rng, class_count, ROW_COUNT, [2], group_count=group_count)
    group_mask = np.arange(ROW_COUNT) % group_count == 0
    blend_result, stack_result, before = fit_ensemble(Evaluator(task, metric), oof, negative=True)
    after = fit_ensemble(Evaluator(task, metric), permute_labels(rng, oof, group_mask), negative=True)[2]
    assert_equal_predictions(after, before, group_mask)
    assert np.isfinite(list(before.values())).all()
    assert blend_result.folds == [2]
    assert stack_result.fold_scores["final"] == [stack_result.scores["final"]]
    assert ("stack" in stack_result.scores) == (group_count > 1)


def test_level2_model_on_a_single_group_is_the_unweighted_mean_with_exported_thresholds(capsys):
    task, oof = simulate_oof(np.random.default_rng(0), 0, folds=[2], group_count=1)
    _, stack_result, predictions = fit_ensemble(Evaluator(task, "qwk"), oof)
    np.testing.assert_allclose(predictions["final"].values, np.mean(list(oof.members.values()), axis=0))
    assert stack_result.final.weights == dict.fromkeys(oof.members, 1 / 3)
    assert stack_result.final.thresholds.levels == [[1, 2, 3, 4, 5]]
    assert "is a single group" in capsys.readouterr().err


def test_per_target_blend_and_stack_from_the_mean_ignore_the_labels_of_the_predicted_fold():
    rng = np.random.default_rng(0)
    y_true = rng.normal(size=(ROW_COUNT, 2))
    members = {f"finetune/m{index}": y_true + rng.normal(size=y_true.shape) for index in range(3)}
    oof = replace(simulate_oof(rng, 0)[1], members=members)
    held_out_mask = oof.fold_ids == 1
    evaluator = Evaluator(RegressionTask(["y", "z"]), "rmse")
    stack_options = {"start": "mean", "feature_share": 0.5, "lr": None}
    before, after = (
        fit_ensemble(evaluator, replace(oof, y_true=labels), stack_options=stack_options, per_target=True)[2]
        for labels in (y_true, np.where(held_out_mask[:, None], y_true[::-1] + 1, y_true))
    )
    assert_equal_predictions(after, before, held_out_mask)
    assert not np.array_equal(after["stack"].values[~held_out_mask], before["stack"].values[~held_out_mask])


@pytest.mark.parametrize(("metric", "class_count"), [("rmse", 0), ("f1", 2)])
def test_level2_model_gains_less_than_a_standard_error_from_30_noise_members(metric, class_count):
    losses_by_count = {0: [], 30: []}
    for seed in range(20):
        for noise_member_count, losses in losses_by_count.items():
            task, oof = simulate_oof(np.random.default_rng(seed), class_count, noise_member_count=noise_member_count)
            evaluator = Evaluator(task, metric)
            losses.append(evaluator.metric.to_loss(fit_ensemble(evaluator, oof)[1].scores["final"]))
    standard_error = np.std(losses_by_count[0], ddof=1) / np.sqrt(20)
    assert np.mean(losses_by_count[0]) - np.mean(losses_by_count[30]) < standard_error
