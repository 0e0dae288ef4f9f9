"""The `blend` and `stack` stages, which fit the level-2 model on the members' out-of-fold predictions."""

from collections.abc import Iterable

import pandas as pd

from foldwise.config.plans import BlendPlan, StackPlan
from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths
from foldwise.ensemble.blend import BlendResult, cross_fit_blend
from foldwise.ensemble.features import FeatureExtractor
from foldwise.ensemble.oof import OofPredictions
from foldwise.ensemble.prediction_files import save_predictions
from foldwise.ensemble.stack import cross_fit_stack
from foldwise.tasks.kinds import load_task
from foldwise.tasks.scoring import Evaluator


def blend_members(paths: ProjectPaths, plan: BlendPlan) -> None:
    train_data = Dataset.load(paths.train)
    scored_data = train_data[train_data.get_fold_mask(plan.only_folds)]
    task = load_task(paths.task)
    oof = load_oof(paths, scored_data, plan.members)
    result, predictions_by_key = cross_fit_blend(Evaluator.from_metric(task, plan.metric), oof, plan.blend)
    result.save(paths.blend)
    for key, predictions in predictions_by_key.items():
        save_predictions(paths.get_cv_prediction_path(key, key in plan.members), task, scored_data, predictions)


def stack_members(paths: ProjectPaths, plan: StackPlan) -> None:
    train_data = Dataset.load(paths.train)
    blend_result = BlendResult.load(paths.blend)
    scored_mask = train_data.get_fold_mask(blend_result.folds)
    scored_data = train_data[scored_mask]
    frame = pd.concat([train_data.frame, pd.read_parquet(paths.train_features).drop(columns="id")], axis=1)
    extractor = FeatureExtractor.fit(frame, plan)
    features = extractor.transform_out_of_fold(frame, plan.seed)[scored_mask] if plan.stack.trees else None
    oof = load_oof(paths, scored_data, blend_result.candidates, features)
    result, predictions_by_key = cross_fit_stack(oof, extractor, blend_result, plan)
    result.save(paths.stack)
    for key, predictions in predictions_by_key.items():
        save_predictions(paths.get_cv_prediction_path(key), blend_result.evaluator.task, scored_data, predictions)


def load_oof(
    paths: ProjectPaths, scored_data: Dataset, member_keys: Iterable[str], features: pd.DataFrame | None = None
) -> OofPredictions:
    """Read each member's out-of-fold predictions of the rows in `scored_data`."""
    ids = scored_data.frame["id"]
    members = {key: Dataset.load(paths.get_oof_path(key)).get_values_by_id(ids) for key in member_keys}
    return OofPredictions.from_dataset(scored_data, members, features)
