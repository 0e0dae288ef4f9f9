"""Validation curves: a member's score after each epoch. Training stores predictions, so any metric can score them."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core import tracking
from foldwise.core.arrays import BoolArray, FloatArray
from foldwise.core.columns import get_document_indices
from foldwise.core.dataset import Dataset
from foldwise.members.base import FoldData, Member
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.neural.checkpoints import VALIDATION_FILE, EpochPredictions, get_checkpoint_directories
from foldwise.tasks.base import Thresholds
from foldwise.tasks.scoring import Evaluator

CURVE_COLUMNS = ["fold", "epoch", "phase", "score", "row_count"]
# Prediction costs about a third of training per row, so this fraction of the training documents adds 3% to an epoch.
SAMPLE_FRACTION = 0.1
MIN_SAMPLE_DOCUMENTS = 200
MAX_SAMPLE_DOCUMENTS = 1000


def sample_validation_rows(frame: pd.DataFrame, validation_mask: BoolArray) -> BoolArray:
    """Return the mask of the validation rows in a fixed random sample of their documents."""
    document_indices = get_document_indices(frame)
    training_count = len(np.unique(document_indices[~validation_mask]))
    sample_size = int(np.clip(SAMPLE_FRACTION * training_count, MIN_SAMPLE_DOCUMENTS, MAX_SAMPLE_DOCUMENTS))
    sample = np.random.default_rng(0).permutation(np.unique(document_indices[validation_mask]))[:sample_size]
    return validation_mask & np.isin(document_indices, sample)


def score_validation_curves(
    member_directory: Path, train_data: Dataset, oof: Dataset, evaluator: Evaluator, thresholds: Thresholds
) -> pd.DataFrame:
    """Return `CURVE_COLUMNS` for each fold and epoch, or no row if the member has no curves.

    Folds count from 0, and epochs from 1 through all phases. Seeds are averaged before scoring. The last epoch's
    predictions are those of the member's `oof`.
    """
    manifest = MemberManifest.load(member_directory / MEMBER_MANIFEST_FILE)
    oof_indices = pd.Index(oof.frame["id"]).get_indexer(pd.Index(train_data.frame["id"]))
    points = []
    for fold in manifest.trained_folds:
        if curve := load_fold_curve(member_directory, manifest, fold):
            sample = Dataset(train_data.frame.iloc[curve.rows], train_data.values[curve.rows])
            values_by_epoch = [*curve.values, oof.values[oof_indices[curve.rows]]]
            for epoch, (phase, values) in enumerate(zip(curve.phases.tolist(), values_by_epoch, strict=True), 1):
                score = evaluator.score_sample(sample.values, values, thresholds, sample.frame)
                points.append((fold, epoch, phase, score, len(sample)))
    return pd.DataFrame(points, columns=CURVE_COLUMNS)


def load_fold_curve(member_directory: Path, manifest: MemberManifest, fold: int) -> EpochPredictions | None:
    """Return the mean over the fold's seeds, or None if it has no curve."""
    directories = get_checkpoint_directories(
        member_directory, fold, manifest.training.seeds if manifest.training else 1
    )
    if not (directories[0] / VALIDATION_FILE).exists():
        return None
    curves = list(map(EpochPredictions.load, directories))
    return curves[0]._replace(values=np.mean([curve.values for curve in curves], 0, np.float64))


def log_last_epoch(member: Member, fold_data: FoldData, predictions: FloatArray) -> None:
    """Complete a live curve with the saved model's `predictions`, which are validation rows x outputs."""
    if curve := load_fold_curve(member.directory, member.manifest, fold_data.fold):
        sample_mask = np.isin(np.flatnonzero(fold_data.validation_mask), curve.rows)
        tracking.log_validation(curve.rows, predictions[sample_mask], len(curve.phases))
