"""The stacker, and model selection."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as reference

from foldwise.config.plans import StackPlan
from foldwise.ensemble.blend import BlendResult
from foldwise.ensemble.features import FeatureExtractor
from foldwise.ensemble.stack import StackResult, cross_fit_stack
from foldwise.tasks.scoring import Evaluator
from tests.support.ensemble import fit_ensemble, simulate_oof


def test_stack_excludes_uninformative_members():
    task, oof = simulate_oof(np.random.default_rng(0), 2, noise_member_count=10)
    stack = fit_ensemble(Evaluator(task, "log_loss"), oof)[1].candidates["stack"]
    assert set(stack.members) == {"finetune/m0", "finetune/m1", "finetune/m2"}


def test_model_selection_ranks_members_by_the_metric():
    task, oof = simulate_oof(np.random.default_rng(0), 2)
    confident = oof.y_true.copy()
    confident[::10] = 1 - confident[::10]
    members = {"confident": confident, "correct": 0.45 + 0.1 * oof.y_true}
    stack_result = fit_ensemble(Evaluator(task, "accuracy"), replace(oof, members=members))[1]
    assert (stack_result.final.members, stack_result.scores["final"]) == (["correct"], 1)


def test_model_selection_keeps_the_simplest_model_on_a_tie():
    task, oof = simulate_oof(np.random.default_rng(0), 0)
    stack_result = fit_ensemble(Evaluator(task, "rmse"), replace(oof, members={"a": oof.y_true, "b": oof.y_true}))[1]
    assert (stack_result.selected_name, stack_result.final.members) == ("best member", ["a"])


def test_model_selection_keeps_the_blend_if_features_are_noise():
    task, oof = simulate_oof(np.random.default_rng(0), 0, row_count=600)
    shrunk_members = {
        key: oof.y_true.mean() + (values - oof.y_true.mean()) * 6 / 7 for key, values in oof.members.items()
    }
    assert (
        fit_ensemble(Evaluator(task, "rmse"), replace(oof, members=shrunk_members), trees=200)[1].selected_name
        == "blend"
    )


@pytest.mark.parametrize(("metric", "class_count"), [("rmse", 0), ("log_loss", 2), ("log_loss", 3)])
def test_stack_with_an_informative_feature_is_selected_and_round_trips(tmp_path, metric, class_count):
    task, oof = simulate_oof(np.random.default_rng(0), class_count, row_count=600)
    oof.features["feature 0"] = oof.y_true @ np.arange(1, oof.y_true.shape[1] + 1)
    blend_result, stack_result, _ = fit_ensemble(Evaluator(task, metric), oof)
    assert stack_result.selected_name == "stack"
    assert stack_result.scores["final"] < 0.75 * blend_result.scores["blend"]
    assert max(oof.features, key=lambda name: stack_result.final.trees.gains.get(name, 0)) == "feature 0"

    blend_result.save(tmp_path / "blend.json")
    stack_result.save(tmp_path / "stack.json")
    assert BlendResult.load(tmp_path / "blend.json") == blend_result
    required_members = {key: oof.members[key] for key in stack_result.final.members}
    reloaded = StackResult.load(tmp_path / "stack.json").final.combine(required_members, oof.features)
    np.testing.assert_array_equal(reloaded, stack_result.final.combine(oof.members, oof.features))


@pytest.mark.parametrize(("metric", "class_count"), [("rmse", 0), ("log_loss", 2), ("log_loss", 3)])
def test_stack_corrects_members_with_a_bias_per_fold(metric, class_count):
    rng = np.random.default_rng(0)
    task, oof = simulate_oof(rng, class_count, row_count=600)
    oof.features["feature 0"] = oof.y_true @ np.arange(1, oof.y_true.shape[1] + 1)
    logits = oof.y_true + rng.normal(0, 4, (3, oof.y_true.shape[1]))[oof.fold_ids]
    oof = replace(oof, members={"a": task.apply_activation(logits)})
    evaluator = Evaluator(task, metric)
    blend_result = fit_ensemble(evaluator, oof, trees=0)[0]
    plans = [StackPlan(stack={"start": start, "trees": 30, "lr": 0.1}, seed=0) for start in ("blend", "mean", "auto")]
    from_blend, from_mean, selected = (
        cross_fit_stack(oof, FeatureExtractor(), blend_result, plan)[0].scores["stack"] for plan in plans
    )
    assert from_blend < blend_result.scores["blend"]
    assert max(from_mean, selected) < 0.6 * blend_result.scores["blend"]


def test_stack_from_the_blend_calibrates_an_overconfident_member():
    task, oof = simulate_oof(np.random.default_rng(0), 2, row_count=600)
    calibrated = oof.members["finetune/m0"]
    oof = replace(oof, members={"a": softmax(5 * np.log(calibrated), axis=1)})
    blend_result = fit_ensemble(Evaluator(task, "log_loss"), oof, trees=0)[0]
    stack_result = cross_fit_stack(
        oof, FeatureExtractor(), blend_result, StackPlan(stack={"start": "blend", "trees": 10}, seed=0)
    )[0]
    assert (
        stack_result.scores["stack"]
        < 1.05 * reference.log_loss(oof.y_true, calibrated)
        < 0.6 * blend_result.scores["blend"]
    )


def test_stack_is_invariant_to_target_scale():
    task, oof = simulate_oof(np.random.default_rng(0), 0)
    scaled_oof = replace(
        oof, y_true=oof.y_true / 2**30, members={key: values / 2**30 for key, values in oof.members.items()}
    )
    scores = [fit_ensemble(Evaluator(task, "rmse"), rows)[1].scores["stack"] for rows in (oof, scaled_oof)]
    assert scores[1] * 2**30 == pytest.approx(scores[0])
