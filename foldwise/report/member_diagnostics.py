"""Training diagnostics of each member: loss curves, word vector weights and collapsed folds."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core.dataset import Dataset
from foldwise.core.files import read_json
from foldwise.ensemble.oof import OofPredictions
from foldwise.neural.checkpoints import LOSSES_FILE, RECURRENT_CONFIG_FILE, get_checkpoint_directories
from foldwise.tasks.base import Task

CURVE_POINT_COUNT = 25
# A fold has collapsed if its squared error exceeds this fraction of the error of a constant prediction.
MAX_ERROR_RATIO = 0.99


def load_loss_curve(member_directory: Path, folds: list[int]) -> pd.DataFrame:
    """Return a network's training loss by progress, averaged over the folds and over consecutive steps."""
    directories = [get_checkpoint_directories(member_directory, fold)[0] for fold in folds]
    losses_by_fold = [np.array(read_json(directory / LOSSES_FILE)) for directory in directories]
    point_count = min(CURVE_POINT_COUNT, *map(len, losses_by_fold))
    curves = [[window.mean() for window in np.array_split(losses, point_count)] for losses in losses_by_fold]
    return pd.DataFrame({"progress": np.arange(1, point_count + 1) / point_count, "loss": np.mean(curves, axis=0)})


def load_vector_weights(member_directory: Path, folds: list[int]) -> dict[str, dict[str, float]]:
    """Return each vector file's weight, by fold and as `mean`. Empty unless the member is a recurrent network."""
    paths = {fold: get_checkpoint_directories(member_directory, fold)[0] / RECURRENT_CONFIG_FILE for fold in folds}
    weights = {f"fold {fold + 1}": read_json(path)["vector_weights"] for fold, path in paths.items() if path.exists()}
    if weights:
        weights["mean"] = pd.DataFrame(weights).mean(axis=1).to_dict()
    return weights


def find_collapsed_folds(task: Task, train_data: Dataset, oof: OofPredictions) -> dict[str, list[int]]:
    """Return, by member, the numbers (from 1) of the folds that predict no better than their training rows' mean."""
    scales = task.get_output_scales(train_data.values)
    collapsed_folds: dict[str, list[int]] = {}
    for fold in np.unique(oof.fold_ids).tolist():
        validation_mask = oof.fold_ids == fold
        y_true = np.ma.masked_invalid(oof.y_true[validation_mask])
        constant = np.ma.masked_invalid(train_data.values[train_data.fold_ids != fold]).mean(0)
        constant_error = np.square((y_true - constant) / scales).mean()
        for key, values in oof.members.items():
            if np.square((y_true - values[validation_mask]) / scales).mean() > MAX_ERROR_RATIO * constant_error:
                collapsed_folds.setdefault(key, []).append(fold + 1)
    return collapsed_folds
