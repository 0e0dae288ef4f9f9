"""Single-model members and process settings for the prediction benchmarks."""

import gc
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.members import MemberRole, NetworkConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.arrays import FloatArray
from foldwise.core.command import configure_command
from foldwise.core.dataset import Dataset
from foldwise.members.base import TrainingContext, create_trainer
from foldwise.members.cross_fit import fit_all_rows
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.neural.training.targets import WeightedTargets
from foldwise.tasks.regression import RegressionTask

TASK = RegressionTask(["score"])


def configure_shared_process() -> None:
    """Configure a process that runs foldwise as the `predict` stage does, and the baselines too.

    The malloc tuning cannot be undone between calls, so it applies to every implementation. The garbage collection
    threshold is restored, so that the baselines do not get foldwise's.
    """
    default_thresholds = gc.get_threshold()
    configure_command()
    gc.set_threshold(*default_thresholds)


def train_member(
    backbone: Path, training_config: TrainingConfig, frame: pd.DataFrame, labels: FloatArray, member_directory: Path
) -> None:
    """Fine-tune one model on the `text` column of `frame` and `labels` (rows x 1), and save it as a member."""
    train_data = Dataset(frame.assign(id=np.arange(len(frame))), labels)
    context = TrainingContext(MemberRole(stage="distill", round="distill"), TASK, train_data.frame, backbone)
    fit_all_rows(create_trainer(NetworkConfig(training=training_config), context), train_data, member_directory)


def save_untrained_member(
    backbone: Path, training_config: TrainingConfig, member_directory: Path, fold_count: int = 1
) -> None:
    """Save `backbone` with a randomly initialized head as each fold's model of a member."""
    fine_tuner = FineTuner("bench", backbone, TASK, training_config)
    for fold in range(fold_count):
        fine_tuner.fit(member_directory, fold, [], WeightedTargets(np.empty((0, 1)), np.empty(0)), "bench")
    fine_tuner.save_shared_files(member_directory)
    MemberManifest(kind="network", folds=fold_count, training=fine_tuner.training_config).save(
        member_directory / MEMBER_MANIFEST_FILE
    )
