"""Dispatch of an entry of `imports` to its reader."""

from pathlib import Path

from foldwise.config.plans import ImportPlan
from foldwise.core.dataset import Dataset
from foldwise.importing.base import ImportedMember
from foldwise.importing.member_archive import MemberArchive
from foldwise.importing.prediction_tables import load_prediction_tables
from foldwise.tasks.base import Task


def load_import(
    plan: ImportPlan, raw_directory: Path, task: Task, train_data: Dataset, test_data: Dataset
) -> ImportedMember:
    """Read the member, or raise `UserError` if it does not fit the prepared rows. Nothing is written."""
    if plan.config.model:
        archive = MemberArchive(raw_directory / plan.config.model)
        return archive.load_member(plan, task, train_data, archive.directory)
    return load_prediction_tables(plan, raw_directory, task, train_data, test_data)
