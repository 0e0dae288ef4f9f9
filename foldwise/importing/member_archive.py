"""The directory that `foldwise import` writes: a trained member, with the task and the rows that it was trained on.

Each run compares those rows with the project's, so a later change to the data cannot go unnoticed.
"""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.plans import ImportPlan
from foldwise.core.base_config import BaseConfig
from foldwise.core.columns import select_member_inputs
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError, format_names
from foldwise.core.files import hash_paths
from foldwise.importing.base import ImportedMember, validate_same_folds
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest, MemberOrigin
from foldwise.tasks.base import Task
from foldwise.tasks.kinds import load_task

RETRAIN_HINT = "Use the data and the split that it was trained with, or train it again as one of `members`."
# The attributes of a task that determine what a model reads, and what its outputs mean.
TASK_ATTRIBUTES = ("kind", "output_names", "span_types", "symmetric")


class ArchiveRecord(BaseConfig):
    source: str
    """The member's key and revision."""
    checksum: str
    """Of the archive's other files."""


class MemberArchive:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.record = directory / "import.json"
        self.member = directory / "member"
        self.oof = directory / "oof.parquet"
        self.task = directory / "task.json"
        self.train = directory / "train.parquet"

    def write_record(self, source: str) -> None:
        """Complete the archive, after its other files are written."""
        ArchiveRecord(source=source, checksum=self._compute_checksum()).save(self.record)

    def load_member(self, plan: ImportPlan, task: Task, train_data: Dataset, location: object) -> ImportedMember:
        """Return the member, or raise `UserError`, starting with `location`, unless it was trained on `train_data`."""
        record = self._load_record()
        manifest = MemberManifest.load(self.member / MEMBER_MANIFEST_FILE)
        if manifest.has_custom_code and not plan.config.trust_code:
            raise UserError(
                f"{location} has a custom head, whose Python code would run on this machine. If you trust its author, "
                f"set imports.{plan.role.name}.trust_code: true in params.yaml (in `foldwise import`, --trust-code)."
            )
        _validate_same_task(task, load_task(self.task), location)
        source_data = _align_rows(train_data, Dataset.load(self.train), location)
        _validate_same_content(train_data, source_data, location)
        validate_same_folds(train_data.fold_ids, source_data.fold_ids, location, RETRAIN_HINT)

        # The same partition can be numbered differently, and the model files keep the source's numbers.
        scored_mask = train_data.get_fold_mask(plan.only_folds)
        trained_mask = source_data.get_fold_mask(manifest.trained_folds)
        if (scored_mask & ~trained_mask).any():
            numbers = (np.unique(train_data.fold_ids[trained_mask]) + 1).tolist()
            raise UserError(
                f"{location} was trained on only {len(numbers)} of {train_data.fold_count} folds. "
                f"Set only_folds: {numbers} in params.yaml, or import a member that has all folds."
            )
        source_folds = np.unique(source_data.fold_ids[scored_mask]).tolist()
        rows = train_data.frame[["id", "fold"]][scored_mask]
        oof = Dataset.load(self.oof)
        oof_values = oof[oof.get_fold_mask(source_folds)].get_values_by_id(rows["id"])
        changes = {
            "role": plan.role,
            "only_folds": source_folds if plan.only_folds else None,
            "origin": MemberOrigin(source=record.source, folds_verified=True),
        }
        copy_files = partial(shutil.copytree, self.member, copy_function=shutil.copyfile)
        return ImportedMember(manifest.model_copy(update=changes), Dataset(rows, oof_values), copy_files)

    def _load_record(self) -> ArchiveRecord:
        if not self.record.is_file():
            raise UserError(
                f"{self.directory} has no {self.record.name}, so its training rows and folds are unknown. "
                "Name a directory that `foldwise import` wrote."
            )
        try:
            record = ArchiveRecord.load(self.record)
        except ValueError:
            record = None
        if not record or record.checksum != self._compute_checksum():
            raise UserError(f"{self.directory} was edited or is damaged. Copy or import it again.")
        return record

    def _compute_checksum(self) -> str:
        return hash_paths([self.member, self.oof, self.task, self.train])


def _validate_same_task(task: Task, source_task: Task, location: object) -> None:
    for name in TASK_ATTRIBUTES:
        expected = getattr(task, name)
        actual = getattr(source_task, name)
        if actual != expected:
            raise UserError(
                f"{location}: the task's {name.replace('_', ' ')} must be {expected}, got {actual}. {RETRAIN_HINT}"
            )


def _align_rows(train_data: Dataset, source_data: Dataset, location: object) -> Dataset:
    """Return `source_data` in the order of `train_data`. An extra row could be in today's holdout, so it is refused."""
    ids = pd.Index(train_data.frame["id"])
    source_ids = pd.Index(source_data.frame["id"])
    differences = {"without": ids.difference(source_ids), "with the extra": source_ids.difference(ids)}
    for description, different_ids in differences.items():
        if len(different_ids):
            raise UserError(
                f"{location} was trained {description} ids {format_names(different_ids, max_count=3)}. {RETRAIN_HINT}"
            )
    order = source_ids.get_indexer(ids)
    return Dataset(source_data.frame.iloc[order], source_data.values[order])


def _validate_same_content(train_data: Dataset, source_data: Dataset, location: object) -> None:
    # A document's name is no input, and in token classification it is the row number.
    inputs, source_inputs = (
        select_member_inputs(data.frame).drop(columns="document", errors="ignore") for data in (train_data, source_data)
    )
    if list(inputs) != list(source_inputs):
        raise UserError(
            f"{location}: its inputs must be {format_names(inputs.columns)}, "
            f"got {format_names(source_inputs.columns)}. {RETRAIN_HINT}"
        )
    changed_cells = {
        "texts": inputs.to_numpy(object) != source_inputs.to_numpy(object),
        "labels": ~np.isclose(train_data.values, source_data.values, rtol=1e-9, atol=0, equal_nan=True),
    }
    for content, cell_mask in changed_cells.items():
        if cell_mask.any():
            changed_ids = format_names(train_data.frame["id"][cell_mask.any(1)], max_count=3)
            raise UserError(f"{location} was trained with other {content} for the ids {changed_ids}. {RETRAIN_HINT}")
