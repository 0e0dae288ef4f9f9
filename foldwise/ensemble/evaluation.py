"""Holdout predictions of the members and the level-2 models, and the layout of `scores.json`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from foldwise.core.arrays import FloatArray
from foldwise.ensemble.blend import BlendResult
from foldwise.ensemble.stack import StackResult
from foldwise.tasks.base import Predictions

SIGNIFICANT_DIGITS = 6


def predict_holdout(
    blend_result: BlendResult, stack_result: StackResult, frame: pd.DataFrame, members: Mapping[str, FloatArray]
) -> dict[str, Predictions]:
    """Predict `frame` as each member, the blend and the stack would, from the members' folds x rows x outputs."""
    level2_models = {name: combiner for name, combiner in stack_result.candidates.items() if name in ("blend", "stack")}
    combiners = blend_result.members | level2_models
    features = stack_result.feature_extractor.transform(frame)
    return {key: combiner.predict(blend_result.evaluator, members, features) for key, combiner in combiners.items()}


def nest_scores(scores: Mapping[str, float]) -> dict[str, Any]:
    """Round the scores, and nest `finetune/minilm` as `finetune: {minilm: ...}` for `dvc metrics`."""
    tree: dict[str, Any] = {}
    for key, score in scores.items():
        *prefixes, name = key.split("/")
        parent = tree
        for prefix in prefixes:
            parent = parent.setdefault(prefix, {})
        parent[name] = float(f"{score:.{SIGNIFICANT_DIGITS}g}")
    return tree
