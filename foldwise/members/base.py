"""The two interfaces that a member kind implements: `MemberTrainer` fits one fold, and `Member` predicts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foldwise.config.members import MemberKindConfig, MemberRole
from foldwise.core.arrays import BoolArray, FloatArray
from foldwise.core.columns import get_shard_mask, get_whole_document_mask
from foldwise.core.errors import UserError
from foldwise.core.model_cache import ModelCache
from foldwise.core.pairs import find_equal_pairs, sort_pairs
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.tasks.base import Task


class FoldPredictions(NamedTuple):
    values: FloatArray
    """Folds x rows x outputs. The slice of fold k comes from the model that was not trained on fold k."""
    truncated: BoolArray
    """Per row, whether the member read only a part of its text."""


class Member(ABC):
    """A trained member: one model per fold, saved in `directory`. `cache` holds the loaded models."""

    def __init__(self, directory: Path, task: Task, manifest: MemberManifest, cache: ModelCache | None = None) -> None:
        self.directory = directory
        self.task = task
        self.manifest = manifest
        self.cache = cache or ModelCache()

    @abstractmethod
    def predict_folds(self, frame: pd.DataFrame, folds: Sequence[int]) -> FoldPredictions:
        """Predict the rows of `frame` with the model of each fold in `folds`. Neither is empty."""

    def predict(self, frame: pd.DataFrame, folds: Sequence[int] = ()) -> FoldPredictions:
        """Predict `frame`, which has the columns of `core.columns`, with the models of `folds` or else with all."""
        folds = folds or self.manifest.trained_folds
        if frame.empty:
            return FoldPredictions(np.empty((len(folds), 0, len(self.task.output_names))), np.empty(0, bool))
        predict = self._predict_symmetric_pairs if self.task.symmetric else self.predict_folds
        predictions = predict(frame, folds)
        # Thresholding would silently turn NaN into the first class or the highest level.
        if not np.isfinite(predictions.values).all():
            raise UserError(f"{self.directory} predicts values that are not finite. Train it with precision: fp32.")
        return predictions

    def _predict_symmetric_pairs(self, frame: pd.DataFrame, folds: Sequence[int]) -> FoldPredictions:
        """Give the models each pair in sorted order, so that not even rounding depends on the order of its texts."""
        sorted_frame, swapped_mask = sort_pairs(frame)
        values, truncated = self.predict_folds(sorted_frame, folds)
        values = np.where(swapped_mask[:, None], values[..., self.task.swap_indices], values)
        values = np.where(find_equal_pairs(frame)[:, None], self.task.symmetrize_outputs(values), values)
        return FoldPredictions(values, truncated)

    def predict_fold_shards(self, frame: pd.DataFrame) -> FloatArray:
        """Return rows x outputs, with each row predicted by one fold's model. An untrained fold's rows are NaN."""
        values = np.full((len(frame), len(self.task.output_names)), np.nan)
        for fold in self.manifest.trained_folds:
            shard_mask = get_shard_mask(frame, fold, self.manifest.folds)
            values[shard_mask] = self.predict(frame[shard_mask], [fold]).values[0]
        return values


@dataclass(frozen=True)
class TrainingContext:
    """What a trainer knows in every fold. It contains no training labels."""

    role: MemberRole = field(compare=False)
    """For messages only. Members that differ in nothing else share their stored models."""
    task: Task
    frame: pd.DataFrame
    """The inputs of all training rows."""
    initial_checkpoint: Path | None = None
    """The directory of the weights to start from, if the kind needs any."""
    external_frame: pd.DataFrame | None = None
    """The inputs of the unlabeled corpus, if the member uses it."""
    auxiliary_member: Path | None = None
    """The directory of a member that was trained on the auxiliary rows, if every fold continues from its model."""


@dataclass(frozen=True)
class FoldData:
    """All the labels that the model of one fold may use."""

    fold: int
    """The fold's index in the full split, which also seeds its model."""
    labels: FloatArray
    """Rows x outputs. The validation rows and blank target cells are NaN."""
    sample_weights: FloatArray
    validation_mask: BoolArray
    pseudo_labels: FloatArray | None
    """External rows x outputs, from this fold's teachers. Rows that were filtered out are NaN."""
    description: str = field(compare=False)
    teacher_labels: FloatArray | None = None
    """Training rows x outputs, from this fold's teachers, if they labeled those rows. The validation rows are NaN."""


class MemberTrainer[Config: MemberKindConfig](ABC):
    """Trains one member. `cross_fit` calls `save_shared_files` once, and then the other methods for each fold."""

    def __init__(self, config: Config, context: TrainingContext) -> None:
        self.config = config
        self.context = context

    @abstractmethod
    def fit_fold(self, fold_data: FoldData, directory: Path) -> None:
        """Train the fold's model, and save it in `directory` under a name that includes the fold.

        `directory` belongs to this fold, and lacks the shared files. Its content is then copied to the member's.
        """

    def list_inputs(self, fold: int) -> list[object]:
        """Return what determines the fold's model, besides `config`, `context` and `FoldData`, for `hash_content`."""
        return []

    def save_shared_files(self, directory: Path) -> dict[str, Any]:
        """Save the files that all folds share, and return any further fields of the manifest."""
        return {}

    def predict_validation_rows(self, fold_data: FoldData, directory: Path) -> FloatArray:
        """Return validation rows x outputs from the saved model. Override this only to reuse computed features."""
        frame = self.context.frame
        input_mask = get_whole_document_mask(frame, fold_data.validation_mask)
        values = load_member(directory, self.context.task).predict(frame[input_mask], [fold_data.fold]).values[0]
        return values[fold_data.validation_mask[input_mask]]


def load_member(directory: Path, task: Task, cache: ModelCache | None = None) -> Member:
    manifest = MemberManifest.load(directory / MEMBER_MANIFEST_FILE)
    return _import_kind(manifest.kind).MEMBER(directory, task, manifest, cache)


def create_trainer(config: MemberKindConfig, context: TrainingContext) -> MemberTrainer:
    return _import_kind(config.kind).TRAINER(config, context)


def _import_kind(kind: str) -> ModuleType:
    """Kinds are imported on use, so that a model without a neural network never imports torch."""
    module_name = f"foldwise.members.kinds.{kind}"
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name != module_name:
            raise
        raise UserError(f"this foldwise has no member kind {kind!r}. Upgrade foldwise.") from None
