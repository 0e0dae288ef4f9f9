"""Data validation and the fold split: raw tables to datasets. Data errors are raised here, before training."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.data import DataConfig
from foldwise.config.plans import PreparePlan
from foldwise.config.schema import MAX_TOPICS
from foldwise.core.arrays import BoolArray, IntArray
from foldwise.core.columns import select_member_inputs
from foldwise.core.dataset import Dataset
from foldwise.core.errors import Setting, UserError, format_suggestion
from foldwise.core.normalization import find_class_index, normalize_label
from foldwise.data.auxiliary import read_auxiliary_data
from foldwise.data.duplicates import compute_duplicate_keys
from foldwise.data.folds import GROUPED_TARGET_BINS, TARGET_BINS, assign_folds, build_fold_keys, find_connected_groups
from foldwise.data.inputs import InputReader
from foldwise.data.labeled_rows import find_labeled_rows, read_group_names, read_sample_weights, validate_texts
from foldwise.data.labels import LabelReader, select_label_reader
from foldwise.data.near_duplicates import group_near_duplicates, mark_duplicates
from foldwise.data.project_tables import open_test_table, open_training_table
from foldwise.data.shared_texts import group_shared_texts, list_pair_texts, report_fold_overlap, report_test_overlap
from foldwise.data.tables import Table
from foldwise.data.tables.numbers import NA_VALUES
from foldwise.tasks.base import Task

logger = logging.getLogger(__name__)

MIN_ROWS_PER_FOLD = 2
# The level-2 model is cross-fitted within the selected folds.
MIN_SELECTED_ROWS = 6
# Rows with the same value in one of these columns belong to one group.
GROUP_COLUMNS = ("document", "group_name")


@dataclass(frozen=True)
class PreparedData:
    task: Task
    train: Dataset
    """Each row has at least one target value. A blank target cell is NaN."""
    test: Dataset
    """Its values are NaN in the rows that do not count as holdout."""
    texts: pd.DataFrame
    """The inputs of all training rows. Labels and folds are left out, so a change to those reruns no pretraining."""
    auxiliary: Dataset
    """The rows of `data.auxiliary`."""


def prepare_data(plan: PreparePlan, raw_directory: Path) -> PreparedData:
    """Read and validate the training, test and auxiliary tables in `raw_directory`, and assign groups and folds."""
    data = plan.data
    table, input_reader = open_training_table(data, raw_directory)
    frame = _read_inputs_with_unique_ids(table, input_reader)
    if frame.empty:
        raise UserError(f"{table.path} has no rows below its header. Check ", Setting("data.train"), ".")
    label_reader = select_label_reader(data).from_training_table(table, data, plan.metric)
    task = replace(label_reader.task, span_types=sorted(set(frame.get("type", []))))
    task = replace(task, symmetric=task.symmetric or data.symmetric)
    all_labels = label_reader.read_labels()
    labeled_mask = find_labeled_rows(table, Dataset(frame, all_labels))
    labels = all_labels[labeled_mask]
    label_reader.validate_labels(labels, plan.metric)
    _validate_class_weights(task, plan)

    duplicate_keys = np.array(compute_duplicate_keys(frame), object)
    validate_texts(table, frame, data)
    frame = frame.assign(**_read_training_columns(table, data, input_reader, labeled_mask))
    labeled_frame = frame[labeled_mask]
    groups = find_connected_groups(duplicate_keys[labeled_mask].tolist(), *_get_group_keys(labeled_frame))
    groups = group_near_duplicates(labeled_frame, groups, plan.folds)
    pair_texts = list_pair_texts(labeled_frame) if data.has_pairs else None
    if data.fold:
        fold_ids = _read_fold_column(table, data.fold, labeled_mask, groups, plan.folds)
    else:
        if pair_texts is not None:
            groups = group_shared_texts(pair_texts, groups, plan.folds)
        fold_ids = _generate_folds(table, task, Dataset(labeled_frame, labels), groups, plan)
    if pair_texts is not None:
        report_fold_overlap(pair_texts, fold_ids)
    _validate_fold_sizes(fold_ids, plan)
    label_reader.validate_folds(labels, fold_ids)
    train_data = Dataset(labeled_frame.assign(fold=fold_ids, group=groups), labels)
    member_data = label_reader.expand_rows(train_data)
    test_data = Dataset(member_data.frame.iloc[:0].drop(columns=["fold", "group"]), member_data.values[:0])
    test_frame = frame.iloc[:0]
    if data.test:
        test_table, test_reader = open_test_table(data, raw_directory, task.span_types)
        test_frame = _read_inputs_with_unique_ids(test_table, test_reader)
        if pair_texts is not None and any(map(test_table.has_column, data.target)):
            report_test_overlap(test_frame, pair_texts, str(test_table.path))
        label_reader = type(label_reader).from_test_table(test_table, task, data)
        test_data = label_reader.expand_rows(_read_test_data(data, label_reader, test_frame, frame, train_data))
    auxiliary_data = read_auxiliary_data(data, raw_directory, task, frame, test_frame)
    return PreparedData(task, member_data, test_data, select_member_inputs(frame), auxiliary_data)


def _validate_class_weights(task: Task, plan: PreparePlan) -> None:
    for name in plan.weighted_classes:
        if find_class_index(name, task.classes) is None:
            raise UserError(
                f"params.yaml: class_weights: {name!r} is not a class. {format_suggestion(name, task.classes)}"
            )
    if plan.balances_classes:
        task.validate_class_balancing()


def _get_group_keys(frame: pd.DataFrame) -> list[list[str]]:
    return [frame[name].tolist() for name in GROUP_COLUMNS if name in frame]


def _read_training_columns(
    table: Table, data: DataConfig, reader: InputReader, labeled_mask: BoolArray
) -> dict[str, np.ndarray]:
    """Return the group, topic and weight columns that `data` names."""
    columns = {}
    if data.group:
        columns["group_name"] = read_group_names(table, data.group)
    if data.topic:
        topics = reader.read_column(table, data.topic, "data.topic")
        columns["topic"] = np.array(list(map(normalize_label, topics)), object)
        topic_count = len(set(columns["topic"][labeled_mask]) - {""})
        if not 2 <= topic_count <= MAX_TOPICS:
            raise UserError(
                f"{table.path}: column {data.topic!r} must name 2 to {MAX_TOPICS} topics, got {topic_count}. "
                "Check data.topic in params.yaml."
            )
    if data.weight:
        columns["weight"] = read_sample_weights(table, data.weight, labeled_mask)
    return columns


def _validate_fold_sizes(fold_ids: IntArray, plan: PreparePlan) -> None:
    sizes = np.bincount(fold_ids)
    training_row_count = len(fold_ids) - sizes.min()
    if plan.max_training_rows and training_row_count > plan.max_training_rows:
        raise UserError(
            f"params.yaml: probes: an SVR takes at most {plan.max_training_rows:,} rows, and a fold trains on "
            f"{training_row_count:,}. Set model: ridge."
        )
    if not plan.only_folds:
        return
    if max(plan.only_folds) >= len(sizes) or len(plan.only_folds) == len(sizes):
        raise UserError(f"params.yaml: only_folds: choose some, but not all, of the folds 1 to {len(sizes)}.")
    selected_row_count = sizes[plan.only_folds].sum()
    if selected_row_count < MIN_SELECTED_ROWS:
        raise UserError(
            f"params.yaml: only_folds must select at least {MIN_SELECTED_ROWS} rows, got {selected_row_count}. "
            "Select more folds, or remove this key."
        )


def _read_inputs_with_unique_ids(table: Table, reader: InputReader) -> pd.DataFrame:
    frame = reader.read_inputs(table, reader.inputs.id)
    ids = frame["id"].str.strip()
    hint = ("Give each row a unique id, or omit ", Setting("data.id"), " to number the rows.")
    blank_mask = ids == ""
    if blank_mask.any():
        location = table.format_location(int(blank_mask.argmax()))
        raise UserError(f"{location}: the id in column {reader.inputs.id!r} is blank. ", *hint)
    duplicate_mask = ids.duplicated()
    if duplicate_mask.any():
        row = int(duplicate_mask.argmax())
        first_location = table.format_location(int((ids == ids[row]).argmax()))
        raise UserError(
            f"{table.format_location(row)}: duplicate id {ids[row]!r}, first used at {first_location}. ", *hint
        )
    return frame


def _generate_folds(table: Table, task: Task, train_data: Dataset, groups: IntArray, plan: PreparePlan) -> IntArray:
    data = plan.data
    group_count = int(groups.max()) + 1
    max_fold_count = min(group_count, len(groups) // MIN_ROWS_PER_FOLD)
    if plan.folds > max_fold_count:
        unit = "distinct documents" if data.spans else "distinct texts"
        if data.group:
            unit = f"groups by {data.group!r} and shared text"
        hint = f"Set folds to {max_fold_count} or less." if max_fold_count > 1 else "Add more data."
        raise UserError(
            f"params.yaml: folds: {plan.folds} is impossible. {table.path} has {len(groups)} labeled rows and "
            f"{group_count} {unit}. {hint}"
        )
    bin_count = GROUPED_TARGET_BINS if data.group or data.spans else TARGET_BINS
    strata = task.compute_strata(train_data.values, bin_count)
    return assign_folds(strata, groups, plan.folds, plan.seed, build_fold_keys(train_data.frame))


def _read_fold_column(
    table: Table, column: str, labeled_mask: BoolArray, groups: IntArray, requested_count: int
) -> IntArray:
    cells = np.array(list(map(normalize_label, table.get_text_column(column, "data.fold"))), object)
    blank_mask = labeled_mask & np.isin(cells, [*NA_VALUES, "-1"])
    if blank_mask.any():
        location = table.format_location(int(blank_mask.argmax()))
        raise UserError(f"{location}: column {column!r} is blank or -1. Assign the row to a fold.")
    names = sorted(set(cells[labeled_mask]), key=lambda name: (len(name), name))  # Sorts 2 before 10.
    if not 2 <= len(names) <= labeled_mask.sum() // MIN_ROWS_PER_FOLD:
        raise UserError(
            f"{table.path}: column {column!r} must name two or more folds of at least {MIN_ROWS_PER_FOLD} rows on "
            f"average, got {len(names)} for {labeled_mask.sum()} rows. Check data.fold in params.yaml."
        )
    fold_ids = pd.Index(names).get_indexer(pd.Index(cells[labeled_mask]))
    if len(names) != requested_count:
        logger.info(f"{table.path}: using the {len(names)} folds of column {column!r}.")
    if split_count := int((pd.Series(fold_ids).groupby(groups).nunique() > 1).sum()):
        logger.warning(
            f"{table.path}: column {column!r} splits {split_count} groups or duplicate texts, so CV is optimistic."
        )
    return fold_ids


def _read_test_data(
    data: DataConfig, label_reader: LabelReader, frame: pd.DataFrame, train_inputs: pd.DataFrame, train_data: Dataset
) -> Dataset:
    """Return the test rows. `train_inputs` also has the unlabeled training rows, which `train_data` lacks."""
    table = label_reader.table
    if not any(map(table.has_column, data.target)):
        return Dataset(frame, np.full((len(frame), len(label_reader.task.output_names)), np.nan))
    labels = label_reader.read_holdout_labels(train_data.values, data)
    if frame.empty:
        return Dataset(frame, labels)
    if data.group and table.has_column(data.group):
        frame["group_name"] = read_group_names(table, data.group)
        if overlap_count := frame["group_name"].isin(set(train_data.frame["group_name"]) - {""}).sum():
            logger.warning(
                f"{table.path}: {overlap_count} rows share a {data.group} with training rows, "
                "so they are easier than CV's."
            )
    if group_keys := _get_group_keys(frame):
        frame["group"] = find_connected_groups(*group_keys)
    duplicate_mask = mark_duplicates(frame, train_inputs)
    if duplicate_mask.any():
        logger.warning(
            f"{table.path}: {duplicate_mask.sum():,} rows repeat or nearly repeat a training text, "
            "so they are not scored."
        )
    labels[duplicate_mask] = np.nan
    return Dataset(frame, labels)
