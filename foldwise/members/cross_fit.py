"""The only cross-validation loop. It masks each fold's labels, so no trainer can leak them into that fold's model."""

import logging
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.fields import MetricChoice
from foldwise.core import distributed, tracking
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.content_hash import hash_content
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.core.files import write_atomically
from foldwise.core.store import Store, StoreEntry, compute_store_key, copy_stored_files
from foldwise.members.base import FoldData, MemberTrainer
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.tasks.base import Thresholds
from foldwise.tasks.scoring import Evaluator

logger = logging.getLogger(__name__)

PRIVATE_STORE_DIRECTORY = ".store"
# The content of a fold's entry in the store.
MODEL_DIRECTORY = "model"
PREDICTIONS_FILE = "predictions.npy"
# The fold id of a row that is in no validation set.
NO_FOLD = -1

# In a table of pseudo-labels, it distinguishes the id of a training row from that of an external row.
TRAINING_ID_PREFIX = "train:"

# Maps a fold index to that fold's `FoldData.pseudo_labels` or `FoldData.teacher_labels`.
PseudoLabelSource = Callable[[int], FloatArray]


def cross_fit(
    trainer: MemberTrainer,
    train_data: Dataset,
    directory: Path,
    only_folds: Sequence[int] = (),
    get_pseudo_labels: PseudoLabelSource | None = None,
    get_teacher_labels: PseudoLabelSource | None = None,
    *,
    store: Store | None = None,
    live_metric: MetricChoice | None = None,
) -> Dataset:
    """Train one model per fold, with the folds distributed over the devices.

    Args:
        trainer: Its context has the frame of `train_data`.
        train_data: The labeled rows, with a `fold` column.
        directory: Receives the member.
        only_folds: The indices of the folds to train, or empty for all. Each gives the same model as in a full run.
        get_pseudo_labels: Returns the pseudo-labels of one fold, which must come from that fold's teachers.
        get_teacher_labels: Returns the same teachers' soft labels for the training rows.
        store: Keeps each fold's model under a hash of its inputs, so that no fold is trained twice.
            By default, a store inside `directory` that is deleted when all folds are complete.
        live_metric: The metric that TensorBoard shows. It affects no output.

    Returns:
        The id, fold and out-of-fold prediction of each row in the trained folds.
    """
    role = trainer.context.role
    fold_count = max(1, train_data.fold_count)
    shared_fields = trainer.save_shared_files(directory)
    manifest = MemberManifest(
        kind=trainer.config.kind, folds=fold_count, only_folds=list(only_folds) or None, role=role, **shared_fields
    )
    manifest.save(directory / MEMBER_MANIFEST_FILE)
    distributed.wait_for_all_ranks()
    folds = manifest.trained_folds

    def build_fold_data(fold: int) -> FoldData:
        masked_labels = mask_fold_labels(train_data, fold)
        validation_mask = train_data.fold_ids == fold
        pseudo_labels = get_pseudo_labels(fold) if get_pseudo_labels else None
        teacher_labels = get_teacher_labels(fold) if get_teacher_labels else None
        description = f"{role.key} fold {fold + 1}/{fold_count}" if fold_count > 1 else role.key
        return FoldData(
            fold,
            masked_labels,
            train_data.sample_weights,
            validation_mask,
            pseudo_labels,
            description,
            teacher_labels=teacher_labels,
        )

    data_by_fold = {fold: build_fold_data(fold) for fold in folds}
    member_digest = hash_content(type(trainer).__name__, trainer.config, trainer.context, shared_fields)
    keys = {fold: compute_store_key(member_digest, data_by_fold[fold], trainer.list_inputs(fold)) for fold in folds}
    private_store_directory = directory / PRIVATE_STORE_DIRECTORY
    store = store or Store(private_store_directory)

    task = trainer.context.task
    progress_evaluator = Evaluator(task, task.progress_metric)
    score_live_rows = partial(_score_rows, Evaluator.from_metric(task, live_metric or task.progress_metric), train_data)

    def run_fold(fold: int) -> FloatArray:
        fold_data = data_by_fold[fold]
        with (
            store.open_entry(keys[fold], fold_data.description) as entry,
            tracking.track_run(fold_data.description, keys[fold], score_live_rows),
        ):
            predictions = _materialize_fold(trainer, fold_data, entry, directory)
        if fold_data.validation_mask.any():
            scores = _score_rows(progress_evaluator, train_data, np.flatnonzero(fold_data.validation_mask), predictions)
            logger.info(f"{fold_data.description}: {task.progress_metric} {scores[task.progress_metric]:.4f}")
        return predictions

    oof = np.full_like(train_data.values, np.nan)
    with store.limit_size(keys.values()):
        for fold, predictions in zip(folds, distributed.map_over_devices(run_fold, folds), strict=True):
            oof[train_data.fold_ids == fold] = predictions
    if distributed.get_rank() == 0:
        shutil.rmtree(private_store_directory, ignore_errors=True)
    return Dataset(train_data.frame[["id", "fold"]], oof)[train_data.get_fold_mask(folds)]


def fit_all_rows(
    trainer: MemberTrainer,
    train_data: Dataset,
    directory: Path,
    pseudo_labels: FloatArray | None = None,
    *,
    store: Store | None = None,
) -> None:
    """Train a member of one model, as a single fold without validation rows."""
    unsplit_data = Dataset(train_data.frame.assign(fold=NO_FOLD), train_data.values)
    get_pseudo_labels = None if pseudo_labels is None else lambda _: pseudo_labels
    cross_fit(trainer, unsplit_data, directory, (), get_pseudo_labels, store=store)


def get_fold_pseudo_labels(pseudo_labels: Dataset, external_frame: pd.DataFrame, fold: int) -> FloatArray:
    """Return external rows x outputs for one fold, with NaN in the rows that were filtered out."""
    fold_labels = pseudo_labels[pseudo_labels.fold_ids == fold]
    return pd.DataFrame(fold_labels.values, fold_labels.frame["id"]).reindex(external_frame["id"]).to_numpy()


def get_fold_teacher_labels(pseudo_labels: Dataset, train_frame: pd.DataFrame, fold: int) -> FloatArray:
    """Return training rows x outputs for one fold, with NaN in the rows that its teachers did not label."""
    return get_fold_pseudo_labels(pseudo_labels, TRAINING_ID_PREFIX + train_frame[["id"]], fold)


def mask_fold_labels(train_data: Dataset, fold: int) -> FloatArray:
    """Return the labels as rows x outputs, with NaN in the rows of `fold`."""
    return np.where((train_data.fold_ids == fold)[:, None], np.nan, train_data.values)


def _materialize_fold(trainer: MemberTrainer, fold_data: FoldData, entry: StoreEntry, directory: Path) -> FloatArray:
    """Complete `entry`, copy its model to the member's `directory`, and return validation rows x outputs."""
    model_directory = entry.directory / MODEL_DIRECTORY
    if not entry.is_complete:
        model_directory.mkdir(exist_ok=True)
        trainer.fit_fold(fold_data, model_directory)
    copy_stored_files(model_directory, directory)
    if entry.is_complete:
        return np.load(entry.directory / PREDICTIONS_FILE)
    expected_shape = fold_data.labels[fold_data.validation_mask].shape
    predictions: FloatArray = np.empty(expected_shape)
    if fold_data.validation_mask.any():
        predictions = trainer.predict_validation_rows(fold_data, directory)
        _validate_predictions(predictions, expected_shape, fold_data.description)
    with write_atomically(entry.directory / PREDICTIONS_FILE) as temporary_path:
        np.save(temporary_path, predictions)
    return predictions


def _validate_predictions(predictions: FloatArray, expected_shape: tuple[int, ...], description: str) -> None:
    if predictions.shape != expected_shape:
        raise ValueError(f"{description}: predictions must have shape {expected_shape}, got {predictions.shape}")
    if not np.isfinite(predictions).all():
        raise UserError(f"{description}: predictions are not finite. Lower lr or set precision: fp32 in params.yaml.")


def _score_rows(evaluator: Evaluator, train_data: Dataset, rows: IntArray, values: FloatArray) -> dict[str, float]:
    frame = train_data.frame.iloc[rows]
    return {evaluator.metric_name: evaluator.score_sample(train_data.values[rows], values, Thresholds(), frame)}
