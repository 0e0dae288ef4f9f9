"""Simulated out-of-fold predictions, and the level-2 model fitted on them."""

import numpy as np
import pandas as pd

from foldwise.config.plans import StackPlan
from foldwise.config.schema import BlendConfig, StackConfig
from foldwise.core.dataset import Dataset
from foldwise.ensemble.blend import cross_fit_blend
from foldwise.ensemble.features import FeatureExtractor
from foldwise.ensemble.oof import OofPredictions
from foldwise.ensemble.stack import cross_fit_stack
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.regression import RegressionTask


def simulate_oof(rng, class_count, row_count=240, folds=(0, 1, 2), noise_member_count=0, group_count=None):
    """Return a task and a table with three members that are the labels plus noise, and others that are pure noise.

    A `class_count` of 0 gives a regression task. Rows are assigned in turn to `folds` and to the groups.
    """
    if class_count:
        task = ClassificationTask(["y"], list("abc"[:class_count]))
        y_true = np.eye(class_count)[rng.integers(class_count, size=row_count)]
    else:
        task = RegressionTask(["y"])
        y_true = rng.integers(1, 6, (row_count, 1)) * 1.0
    features = pd.DataFrame(rng.normal(size=(row_count, 14))).add_prefix("feature ")
    members = {}
    for index in range(3 + noise_member_count):
        logits = (y_true if index < 3 else rng.permutation(y_true)) + rng.normal(size=y_true.shape)
        members[f"finetune/m{index}"] = task.apply_activation(logits)
    group_ids = np.arange(row_count) % (group_count or row_count)
    frame = pd.DataFrame({"fold": np.resize(folds, row_count), "group": group_ids})
    return task, OofPredictions.from_dataset(Dataset(frame, y_true), members, features)


def fit_ensemble(evaluator, oof, trees=30, stack_options=None, **blend_options):
    """Return the blend's result, the stack's result, and all cross-fitted predictions by key."""
    blend_result, blend_predictions = cross_fit_blend(evaluator, oof, BlendConfig(**blend_options))
    plan = StackPlan(stack=StackConfig(**{"trees": trees, "lr": 0.1} | (stack_options or {})), seed=0)
    stack_result, stack_predictions = cross_fit_stack(oof, FeatureExtractor(), blend_result, plan)
    return blend_result, stack_result, stack_predictions | blend_predictions
