"""The stacker, its cost estimate and macro F1 with many or rare classes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from foldwise.config.plans import StackPlan
from foldwise.config.schema import BlendConfig, StackConfig
from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths
from foldwise.data.prepare import prepare_data
from foldwise.ensemble import cost
from foldwise.ensemble.blend import cross_fit_blend
from foldwise.ensemble.features import FeatureExtractor
from foldwise.ensemble.oof import OofPredictions
from foldwise.ensemble.stack import MAX_PARALLEL_SPLITS, StackResult, cross_fit_stack
from foldwise.planning.plan_builder import build_plans
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.scoring import Evaluator
from tests.support.tiny_models import make_reviews


def build_task(class_count):
    return ClassificationTask(["y"], [f"class {index}" for index in range(class_count)])


@pytest.mark.parametrize("common_class_count", [0, 3])
def test_stack_fits_boosters_only_for_classes_with_enough_rows(tmp_path, common_class_count):
    rng = np.random.default_rng(0)
    labels = np.concatenate([np.repeat(np.arange(100), 2), np.repeat(np.arange(common_class_count), 100)])
    y_true = np.eye(100)[labels]
    odds = np.exp(2 * y_true + rng.normal(size=y_true.shape))
    frame = pd.DataFrame({"fold": np.arange(len(labels)) % 3, "group": range(len(labels))})
    features = pd.DataFrame({"label": labels})
    oof = OofPredictions.from_dataset(Dataset(frame, y_true), {"a": odds / odds.sum(1, keepdims=True)}, features)
    blend_result, _ = cross_fit_blend(Evaluator(build_task(100), "log_loss"), oof, BlendConfig())
    stack_result, _ = cross_fit_stack(
        oof, FeatureExtractor(), blend_result, StackPlan(stack={"trees": 10, "lr": 0.3}, seed=0)
    )

    combiner = stack_result.candidates["stack"]
    assert sum(map(bool, combiner.trees.models)) == common_class_count
    assert (stack_result.selected_name == "stack") == bool(common_class_count)
    stack_result.save(tmp_path / "stack.json")
    values = StackResult.load(tmp_path / "stack.json").candidates["stack"].combine(oof.members, features)
    rare = slice(common_class_count, None)
    np.testing.assert_array_equal(values[:, rare].argsort(1), oof.members["a"][:, rare].argsort(1))


def test_stack_estimate_follows_the_booster_count(project, monkeypatch):
    monkeypatch.setattr(cost, "_time_booster", lambda *_: 1.0)

    def estimate_seconds(class_count, rows_per_class):
        table = make_reviews(class_count * rows_per_class)
        table["text"] = [f"item {row}" for row in table.index]
        project.write("train.csv", table.assign(liked=[f"class{row % class_count}" for row in table.index]))
        plans = build_plans(ProjectPaths(project.root))
        prepared = prepare_data(plans["prepare"], project.raw)
        return cost.estimate_stack_seconds(prepared.task, prepared.train, plans["stack"].stack) * MAX_PARALLEL_SPLITS

    project.set_params({"data.test": None})
    # Three folds make 7 splits, each with 2 starts.
    assert estimate_seconds(2, 30) == 14
    assert estimate_seconds(20, 45) == 14 * 20
    assert estimate_seconds(100, 3) == 0


def test_stack_estimate_grows_with_the_tree_count():
    train_data = Dataset(pd.DataFrame({"fold": np.arange(60) % 3, "group": range(60)}), np.eye(3)[np.arange(60) // 20])
    no_trees, few_trees, many_trees = (
        cost.estimate_stack_seconds(build_task(3), train_data, StackConfig(trees=trees)) for trees in (0, 50, 50_000)
    )
    assert no_trees == 0 < 10 * few_trees < many_trees


def test_macro_f1_divides_by_the_classes_in_y_true():
    y_true = np.array([0] * 12 + [1] * 13)
    y_pred = np.array([0] * 12 + [1] * 12 + [2])
    score = Evaluator(build_task(5), "macro_f1").score(np.eye(5)[y_true], np.eye(5)[y_pred], np.eye(5)[y_pred])
    assert score == pytest.approx(f1_score(y_true, y_pred, labels=[0, 1], average="macro"))
    assert score == pytest.approx(0.98)
