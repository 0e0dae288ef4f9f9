"""A model's scored predictions on disk: a `Dataset` of its values, with the hard predictions in further columns."""

from pathlib import Path

from foldwise.core.dataset import Dataset
from foldwise.tasks.base import Predictions, Task


def save_predictions(path: Path, task: Task, rows: Dataset, predictions: Predictions) -> None:
    key_columns = rows.frame.filter(["id", "fold"]).reset_index(drop=True)
    frame = key_columns.join(task.build_hard_prediction_table(predictions.hard_predictions))
    Dataset(frame, predictions.values).save(path)


def load_predictions(path: Path, task: Task) -> Predictions:
    """Return the predictions in the order of the rows that they were saved with."""
    rows = Dataset.load(path)
    return Predictions(rows.values, task.parse_hard_prediction_table(rows.frame))
