"""An estimate of the stacker's running time, from its number of boosters and a timed fit on this machine."""

import timeit

import numpy as np
import pandas as pd

from foldwise.config.schema import StackConfig
from foldwise.core.dataset import Dataset
from foldwise.ensemble.lightgbm_stacker import LightGbmStacker
from foldwise.ensemble.links import LINKS
from foldwise.ensemble.oof import OofPredictions
from foldwise.ensemble.stack import MAX_PARALLEL_SPLITS, list_init_scores
from foldwise.tasks.base import Task
from foldwise.tasks.regression import RegressionTask

TIMED_ROW_COUNTS = (200, 4000)
TIMED_TREE_COUNT = 50
TIMED_FEATURE_COUNT = 25


def estimate_stack_seconds(task: Task, train_data: Dataset, config: StackConfig) -> float:
    """Return the seconds that fitting and applying the boosters of every cross-fitting split will take."""
    oof = OofPredictions.from_dataset(train_data, {})
    if not (config.trees and oof.is_splittable):
        return 0.0
    small_seconds, large_seconds = (_time_booster(row_count, config) for row_count in TIMED_ROW_COUNTS)
    seconds_per_row = max(0.0, large_seconds - small_seconds) / (TIMED_ROW_COUNTS[1] - TIMED_ROW_COUNTS[0])
    seconds = 0.0
    for split in oof.get_all_splits():
        y_true = oof.exclude_partitions(split).y_true
        seconds += len(LINKS[task.activation].select_outputs(y_true)) * (small_seconds + seconds_per_row * len(y_true))
    return seconds * len(list_init_scores(config)) / MAX_PARALLEL_SPLITS


def _time_booster(row_count: int, config: StackConfig) -> float:
    """Return the seconds that one booster takes on `row_count` random rows."""
    rng = np.random.default_rng(0)
    y_true, blend = rng.normal(size=(2, row_count, 1))
    features = pd.DataFrame(rng.normal(size=(row_count, TIMED_FEATURE_COUNT))).add_prefix("feature ")
    fold_ids = np.zeros(row_count, int)
    oof = OofPredictions(y_true, {"member": blend}, features, fold_ids, fold_ids)
    timed_config = config.model_copy(update={"trees": min(config.trees, TIMED_TREE_COUNT)})

    def fit_and_predict() -> None:
        stacker = LightGbmStacker.fit(RegressionTask(["target"]), oof, blend, "blend", timed_config, 0, "l2")
        stacker.predict(blend, oof.members, features)

    # The first call also imports LightGBM.
    return min(timeit.repeat(fit_and_predict, number=1, repeat=2)) * config.trees / timed_config.trees
