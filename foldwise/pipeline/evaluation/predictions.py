"""The `predict` and `evaluate` stages."""

import logging

import numpy as np
import pandas as pd

from foldwise.config.plans import EvaluationPlan
from foldwise.core.columns import get_row_unit, get_whole_document_mask
from foldwise.core.dataset import Dataset, save_frame
from foldwise.core.files import write_json
from foldwise.core.paths import ProjectPaths
from foldwise.data.tables import write_table
from foldwise.ensemble.blend import BlendResult
from foldwise.ensemble.evaluation import nest_scores, predict_holdout
from foldwise.ensemble.prediction_files import save_predictions
from foldwise.ensemble.stack import StackResult
from foldwise.inference.predictor import Predictor, format_prediction_summary
from foldwise.members.base import load_member
from foldwise.tasks.base import Predictions

logger = logging.getLogger(__name__)


def predict_test_rows(paths: ProjectPaths) -> None:
    predictor = Predictor.load(paths.final, trust_code=True)
    frame = Dataset.load(paths.test).frame
    predictions_by_member = predictor.predict_members(frame)
    table = predictor.build_output_table(frame, predictor.model.inputs.id, predictions_by_member)
    write_table(predictor.model.evaluator.task.aggregate_output(table, frame), paths.predictions)
    logger.info(format_prediction_summary(len(table), table.attrs, get_row_unit(frame)))
    # Saved for `evaluate`, which then runs only the members that are not in the final model.
    save_frame(table, paths.predictions_parquet)
    arrays = {key: predictions.values for key, predictions in predictions_by_member.items()}
    np.savez(paths.test_predictions_by_member, allow_pickle=False, **arrays)


def evaluate_models(paths: ProjectPaths, plan: EvaluationPlan) -> None:
    """Write every model's CV score and, if test rows have labels, its holdout score and predictions."""
    blend_result = BlendResult.load(paths.blend)
    stack_result = StackResult.load(paths.stack)
    evaluator = stack_result.evaluator
    test_data = Dataset.load(paths.test)
    holdout = test_data[test_data.labeled_mask]
    scores = {"cv": nest_scores(blend_result.scores | stack_result.scores)}
    # Saved even without rows, because DVC requires the output.
    final_table = pd.read_parquet(paths.predictions_parquet)[test_data.labeled_mask]
    predictions_by_key = {"final": evaluator.task.parse_output_table(final_table)}
    if len(holdout):
        predictions_by_key |= _predict_labeled_rows(paths, plan, blend_result, stack_result, test_data)
        holdout_scores = {key: evaluator.score(holdout.values, *arrays) for key, arrays in predictions_by_key.items()}
        scores["holdout"] = nest_scores(holdout_scores)
    for key, predictions in predictions_by_key.items():
        save_predictions(paths.get_holdout_prediction_path(key), evaluator.task, holdout, predictions)
    write_json(paths.scores, scores)


def _predict_labeled_rows(
    paths: ProjectPaths, plan: EvaluationPlan, blend_result: BlendResult, stack_result: StackResult, test_data: Dataset
) -> dict[str, Predictions]:
    """Return the holdout predictions of every model but the final one."""
    input_mask = get_whole_document_mask(test_data.frame, test_data.labeled_mask)
    frame = test_data.frame[input_mask]
    with np.load(paths.test_predictions_by_member) as arrays:
        values_by_member = {key: values[:, input_mask] for key, values in arrays.items()}
    for key in sorted(blend_result.members.keys() - values_by_member.keys()):
        values_by_member[key] = load_member(paths.members / key, stack_result.evaluator.task).predict(frame).values
    predictions_by_key = predict_holdout(blend_result, stack_result, frame, values_by_member)
    directory_by_stage = {"refit": paths.refit, "average": paths.averaged, "distill": paths.distilled}
    for role in plan.single_models:
        directory = directory_by_stage[role.stage] / role.name
        predictions_by_key[role.key] = Predictor.load(directory, trust_code=True).predict_arrays(frame)
    labeled_mask = test_data.labeled_mask[input_mask]
    return {key: Predictions(*(array[labeled_mask] for array in arrays)) for key, arrays in predictions_by_key.items()}
