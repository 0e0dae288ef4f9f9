"""Out-of-fold and test predictions from any system, joined to the project's rows by id."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.plans import ImportPlan
from foldwise.core.arrays import BoolArray, FloatArray, IntArray
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError, format_names
from foldwise.core.normalization import normalize_label, normalize_name
from foldwise.data.project_tables import open_training_table
from foldwise.data.tables import Table, read_table
from foldwise.importing.base import ImportedMember, validate_same_folds
from foldwise.importing.prediction_columns import build_import_setting, read_outputs
from foldwise.members.kinds.predictions import save_lookup_table
from foldwise.members.manifest import LOOKUP_KIND, MemberManifest, MemberOrigin
from foldwise.tasks.base import Task
from foldwise.tasks.metrics import pearson

logger = logging.getLogger(__name__)

FOLD_COLUMNS = ("fold", "kfold")
FOLD_HINT = "Train it on this project's folds, or give this project its folds with data.fold."
# Predictions that are independent of the labels have a lower correlation in 1 of 30,000 outputs.
MIN_CORRELATION_Z_SCORE = -4.0
# Fewer rounded predictions can all be correct by chance.
MIN_COPIED_LABELS = 10


def load_prediction_tables(
    plan: ImportPlan, raw_directory: Path, task: Task, train_data: Dataset, test_data: Dataset
) -> ImportedMember:
    """Return a member that looks up its test predictions, or raise `UserError` if a table does not fit the rows."""
    config = plan.config
    assert config.oof
    assert config.test
    oof_table = _PredictionTable(raw_directory / config.oof, plan, task)
    test_table = _PredictionTable(raw_directory / config.test, plan, task)
    tables = (oof_table.table, test_table.table)
    if config.columns and not any(table.has_column(name) for table in tables for name in config.columns):
        oof_table.table.get_text_column(config.columns[0], build_import_setting(plan, "columns").key)  # Raises.

    scored_mask = train_data.get_fold_mask(plan.only_folds)
    scored_data = train_data[scored_mask]
    train_rows = oof_table.find_rows(train_data, scored_mask, plan.data.train)
    oof_table.validate_no_extra_ids(train_rows, plan.data.train, partial(_read_training_ids, plan, raw_directory))
    folds_verified = oof_table.compare_folds(train_rows, train_data.fold_ids)
    oof_values = oof_table.read_predictions(train_rows[scored_mask], scored_data.values)
    _validate_output_order(oof_table.table, plan, task, scored_data.values, oof_values)

    test_rows = test_table.find_rows(test_data, np.ones(len(test_data), bool), plan.data.test)
    test_table.validate_no_extra_ids(test_rows, plan.data.test, list)
    test_predictions = Dataset(test_data.frame, test_table.read_predictions(test_rows, test_data.values))
    manifest = MemberManifest(
        kind=LOOKUP_KIND,
        folds=train_data.fold_count,
        only_folds=plan.only_folds or None,
        role=plan.role,
        origin=MemberOrigin(source=config.oof, folds_verified=folds_verified),
    )
    oof = Dataset(scored_data.frame[["id", "fold"]], oof_values)
    return ImportedMember(manifest, oof, partial(save_lookup_table, test_predictions, task))


class _PredictionTable:
    def __init__(self, path: Path, plan: ImportPlan, task: Task) -> None:
        self.plan = plan
        self.task = task
        self.id_column = plan.config.id or plan.data.id or "row"
        self.table = read_table(path, [self.id_column, *plan.config.columns, *task.output_names])
        cells = self.table.get_text_column(self.id_column, build_import_setting(plan, "id").key)
        self.ids = _build_id_index(cells)
        default_columns = filter(self.table.has_column, filter(None, [plan.data.fold, *FOLD_COLUMNS]))
        self.fold_column = plan.config.fold or next(default_columns, None)
        for row in np.flatnonzero(self.ids.duplicated())[:1].tolist():
            first_location = self.table.format_location(int((self.ids == self.ids[row]).argmax()))
            raise UserError(
                f"{self.table.format_location(row)}: duplicate id {self.ids[row]!r}, first used at {first_location}. "
                "Keep one row per id. For test rows, average the folds' predictions."
            )

    def find_rows(self, data: Dataset, required_mask: BoolArray, data_name: str | None) -> IntArray:
        """Return the table's row for each row of `data`, or -1 for one that is missing and not required."""
        ids = _build_id_index(data.frame["id"].tolist())
        rows = self.ids.get_indexer(ids)
        missing_mask = required_mask & (rows < 0)
        if missing_mask.any():
            extra_ids = format_names(self.ids.difference(ids, sort=False), max_count=3)
            raise UserError(
                f"{self.table.path} lacks the ids {format_names(ids[missing_mask], max_count=3)} of {data_name}"
                f"{extra_ids and f', and has the other ids {extra_ids}'}. Predict each row under its id in that table."
            )
        return rows

    def validate_no_extra_ids(
        self, matched_rows: IntArray, data_name: str | None, read_ignored_ids: Callable[[], Iterable[str]]
    ) -> None:
        """Raise for an id that the project lacks. Such a training row could be in the holdout, or repeat a text."""
        extra_rows = np.setdiff1d(np.arange(len(self.ids)), matched_rows)
        if len(extra_rows):
            extra_rows = extra_rows[~self.ids[extra_rows].isin(_build_id_index(read_ignored_ids()))]
        if len(extra_rows):
            raise UserError(
                f"{self.table.format_location(extra_rows[0])}: {data_name} lacks the ids "
                f"{format_names(self.ids[extra_rows], max_count=3)}, so these predictions are for other data. "
                "Name the matching file, or delete those rows if they repeat no training or holdout text."
            )

    def compare_folds(self, rows: IntArray, fold_ids: IntArray) -> bool:
        """Return whether the table has folds. Raise if they differ from `fold_ids`, the folds of its `rows`."""
        if not self.fold_column:
            logger.warning(f"{self.table.path} has no fold column, so {self.plan.role.key} is marked as unverified.")
            return False
        cells = self.table.get_text_column(self.fold_column, build_import_setting(self.plan, "fold").key)
        folds = np.array([normalize_label(cells[row]) for row in rows[rows >= 0]])
        # With `only_folds`, the rows of the other folds may all have one placeholder.
        is_scored = np.isin(fold_ids[rows >= 0], self.plan.only_folds or fold_ids)
        compared_mask = np.isin(folds, folds[is_scored])
        location = f"{self.table.path}, column {self.fold_column!r}"
        validate_same_folds(fold_ids[rows >= 0][compared_mask], folds[compared_mask], location, FOLD_HINT)
        return True

    def read_predictions(self, rows: IntArray, labels: FloatArray) -> FloatArray:
        """Return `rows` x outputs. `labels` has the same shape, with NaN where a label is unknown."""
        key_names = set(map(normalize_name, filter(None, [self.id_column, self.fold_column])))
        candidates = [name for name in self.table.columns if normalize_name(name) not in key_names]
        values = read_outputs(self.table, rows, self.plan, self.task, candidates)
        labeled_mask = ~np.isnan(labels)
        if labeled_mask.sum() >= MIN_COPIED_LABELS and np.allclose(values[labeled_mask], labels[labeled_mask], atol=0):
            raise UserError(
                f"{self.table.path}: the predictions equal the labels. Use a model that was not trained on these "
                "rows, or name the prediction columns in ",
                build_import_setting(self.plan, "columns"),
                ".",
            )
        return values


def _build_id_index(ids: Iterable[str]) -> pd.Index:
    """Integer ids lose a trailing `.0`, which they get in a float array beside the predictions."""
    return pd.Index(list(ids), dtype=str).str.strip().str.replace(r"^(\d+)\.0+$", r"\1", regex=True)


def _read_training_ids(plan: ImportPlan, raw_directory: Path) -> list[str]:
    """Return the ids of the whole training table, including the unlabeled rows that `prepare` drops."""
    table, _ = open_training_table(plan.data, raw_directory)
    return table.get_text_column(plan.data.id) if plan.data.id else list(map(str, range(len(table))))


def _validate_output_order(table: Table, plan: ImportPlan, task: Task, labels: FloatArray, values: FloatArray) -> None:
    """Raise if an output has a significant negative correlation with its labels, as a swapped class has."""
    for output, name in enumerate(task.classes or task.targets):
        rows = np.flatnonzero(~np.isnan(labels[:, output]))
        correlation = pearson(labels[rows, output, None], values[rows, output, None]) if len(rows) else 0
        if correlation * np.sqrt(len(rows)) < MIN_CORRELATION_Z_SCORE:
            raise UserError(
                f"{table.path}: the predictions of {name!r} have a correlation of {correlation:.2f} with its labels, "
                "so they are another output's. Correct the column names, or their order in ",
                build_import_setting(plan, "columns"),
                f": {format_names(task.classes or task.targets)}.",
            )
