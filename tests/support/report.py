"""Evaluation splits from arrays, without a project."""

import numpy as np
import pandas as pd

from foldwise.core.dataset import Dataset
from foldwise.ensemble.prediction_files import save_predictions
from foldwise.report.splits import EvaluationSplit
from foldwise.tasks.base import Predictions, Thresholds
from foldwise.tasks.scoring import Evaluator


def build_cv_split(directory, task, metric, y_true, values, **columns):
    """Return a split in which `final` predicts `values`, and `baseline` predicts the labels."""
    evaluator = Evaluator(task, metric)
    names = list(map(str, range(len(y_true))))
    train_data = Dataset(pd.DataFrame({"id": names, "text": names} | columns), np.array(y_true, float))
    for stage, predicted in {"final": np.array(values, float), "baseline": train_data.values}.items():
        hard_predictions = evaluator.apply_thresholds(predicted, Thresholds(), train_data.frame)
        save_predictions(directory / stage, task, train_data, Predictions(predicted, hard_predictions))
    return EvaluationSplit("cv", evaluator, train_data, directory.joinpath)
