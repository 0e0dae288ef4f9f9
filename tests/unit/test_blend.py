"""The blend's weight search."""

from dataclasses import replace

import numpy as np

from foldwise.config.schema import BlendConfig
from foldwise.ensemble.blend import fit_blend
from foldwise.tasks.metrics import METRICS
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.scoring import Evaluator
from tests.support.ensemble import fit_ensemble, simulate_oof


def fit_weights(metric, oof, members, **options):
    return fit_blend(
        Evaluator(RegressionTask(["y"]), metric), replace(oof, members=members), BlendConfig(**options)
    ).weights


def test_fit_blend_cancels_a_shared_error_only_with_negative_weights():
    rng = np.random.default_rng(0)
    _, oof = simulate_oof(rng, 0)
    error = rng.normal(size=oof.y_true.shape)
    members = {"a": oof.y_true + error, "b": oof.y_true + 3 * error}
    assert fit_weights("rmse", oof, members) == {"a": 1.0}
    assert fit_weights("rmse", oof, members, negative=True) == {"a": 1.5, "b": -0.5}


def test_fit_blend_with_negative_weights_gives_probabilities():
    task, oof = simulate_oof(np.random.default_rng(0), 3)
    members = {"a": 0.2 + 0.4 * oof.y_true, "b": 0.3 + 0.1 * oof.y_true}
    blend = fit_blend(Evaluator(task, "log_loss"), replace(oof, members=members), BlendConfig(negative=True))
    values = blend.combine({"a": np.eye(3), "b": np.eye(3)[::-1]}, oof.features[:3])
    assert blend.weights["b"] < 0 < values.min()
    np.testing.assert_allclose(values.sum(1), 1)


def test_fit_blend_per_target_fits_separate_weights():
    y_true, error = np.random.default_rng(0).normal(size=(2, 240, 2))
    members = {"a": y_true + error * [0, 1], "b": y_true + error * [1, 0]}
    oof = replace(simulate_oof(np.random.default_rng(0), 0)[1], y_true=y_true, members=members)
    blend = fit_blend(Evaluator(RegressionTask(["y", "z"]), "rmse"), oof, BlendConfig(per_target=True))
    assert blend.target_weights == {"a": [1, 0], "b": [0, 1]}
    np.testing.assert_allclose(blend.combine(members, oof.features), y_true)


def test_match_priors_removes_a_bias_toward_one_class():
    task, oof = simulate_oof(np.random.default_rng(0), 3, row_count=3000)
    biased = oof.members["finetune/m0"] * [5, 1, 1]
    oof = replace(oof, members={"a": biased / biased.sum(1, keepdims=True)})
    default, matched = (
        fit_ensemble(Evaluator(task, "log_loss"), oof, 0, match_priors=enabled)[2]["final"] for enabled in (False, True)
    )
    np.testing.assert_allclose(matched.values.mean(0), oof.y_true.mean(0), atol=0.01)
    assert (
        METRICS["log_loss"].score_function(oof.y_true, matched.values)
        < METRICS["log_loss"].score_function(oof.y_true, default.values) - 0.1
    )


def test_fit_blend_weights_are_inversely_proportional_to_variance():
    rng = np.random.default_rng(0)
    _, oof = simulate_oof(rng, 0, row_count=20_000)
    members = {
        name: oof.y_true + rng.normal(0, std, oof.y_true.shape) for name, std in {"a": 1, "b": 2, "c": 30}.items()
    }
    assert fit_weights("rmse", oof, members) == {"a": 0.8, "b": 0.2}


def test_fit_blend_optimizes_the_configured_metric():
    rng = np.random.default_rng(0)
    _, oof = simulate_oof(rng, 0, row_count=2000)
    members = {
        "rare outliers": oof.y_true + 20 * (rng.random((2000, 1)) < 0.02),
        "gaussian": oof.members["finetune/m0"],
    }
    rmse, mae = (fit_weights(name, oof, members) for name in ("rmse", "mae"))
    assert rmse["gaussian"] > 0.8
    assert mae["rare outliers"] > 0.8
