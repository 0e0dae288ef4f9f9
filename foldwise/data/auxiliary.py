"""Auxiliary data: labeled rows from another source, without near duplicates of the training and test texts.

All folds start from one model of these rows, so nothing here may read the training labels.
"""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.data import DataConfig, TableConfig
from foldwise.core.columns import concat_member_inputs
from foldwise.core.dataset import Dataset
from foldwise.core.errors import Setting, UserError
from foldwise.data.known_texts import NearDuplicateIndex
from foldwise.data.labeled_rows import find_labeled_rows, read_group_names, read_sample_weights, validate_texts
from foldwise.data.labels import select_label_reader
from foldwise.data.near_duplicates import mark_duplicates
from foldwise.data.project_tables import open_auxiliary_table
from foldwise.data.tables import Table
from foldwise.tasks.base import Task

logger = logging.getLogger(__name__)


def read_auxiliary_data(
    data: DataConfig, raw_directory: Path, task: Task, train_frame: pd.DataFrame, test_frame: pd.DataFrame
) -> Dataset:
    """Return the rows of all tables in `data.auxiliary`, with their member inputs, sample weights and new ids.

    `train_frame` and `test_frame` have one row per row of their table, labeled or not.
    """
    if not data.auxiliary:
        return Dataset.create_empty()
    known_rows = concat_member_inputs(train_frame, test_frame)
    duplicate_index = NearDuplicateIndex.from_frames(known_rows)

    def read_new_rows(source: TableConfig) -> Dataset:
        table, input_reader = open_auxiliary_table(source, data, raw_directory, task.span_types)
        frame = input_reader.read_inputs(table, None)
        label_reader = select_label_reader(data).from_auxiliary_table(table, task, data)
        labels = label_reader.read_labels()
        labeled_mask = find_labeled_rows(table, Dataset(frame, labels))
        validate_texts(table, frame, data)
        if data.weight and table.has_column(data.weight):
            frame["weight"] = read_sample_weights(table, data.weight, labeled_mask)
        # The first rule is that of corpora, and the second that of folds. Each finds texts that the other misses.
        duplicate_mask = duplicate_index.find_duplicate_rows(frame) | mark_duplicates(frame, known_rows)
        keep_mask = labeled_mask & ~duplicate_mask
        if not keep_mask.any():
            raise UserError(
                f"{table.path}: every labeled row repeats or nearly repeats a training or test text. Remove it from ",
                Setting("data.auxiliary"),
                ".",
            )
        logger.info(
            f"{table.path}: kept {keep_mask.sum():,} auxiliary rows. "
            f"{(labeled_mask & duplicate_mask).sum():,} repeat or nearly repeat a training or test text."
        )
        if data.group and table.has_column(data.group):
            _report_shared_groups(table, read_group_names(table, data.group)[keep_mask], train_frame["group_name"])
        return label_reader.expand_rows(Dataset(frame, labels)[keep_mask])

    parts = list(map(read_new_rows, data.auxiliary))
    inputs = concat_member_inputs(*(part.frame for part in parts))
    weights = np.concatenate([part.sample_weights for part in parts])
    labels = np.concatenate([part.values for part in parts])
    return Dataset(inputs.assign(id=inputs.index.astype(str), weight=weights), labels)


def _report_shared_groups(table: Table, group_names: np.ndarray, train_group_names: pd.Series) -> None:
    """The rows stay, because two sources may use the same name for unrelated groups."""
    if shared_count := pd.Series(group_names).isin(set(train_group_names) - {""}).sum():
        logger.warning(
            f"{table.path}: {shared_count:,} rows share a data.group value with training rows. Every fold trains on "
            "them, so CV is optimistic if those are the same groups. In that case, remove the rows."
        )
