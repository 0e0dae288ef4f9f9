"""The checks and columns that every labeled table has, whether it holds training rows or auxiliary rows."""

import logging

import numpy as np
import pandas as pd

from foldwise.config.data import DataConfig
from foldwise.core.arrays import BoolArray, FloatArray
from foldwise.core.columns import get_separate_texts
from foldwise.core.dataset import Dataset
from foldwise.core.errors import Setting, UserError
from foldwise.data.tables import Table

logger = logging.getLogger(__name__)


def find_labeled_rows(table: Table, dataset: Dataset) -> BoolArray:
    """Return the mask of the rows that have a label, and report the blank labels."""
    labeled_mask = dataset.labeled_mask
    if not labeled_mask.any():
        raise UserError(f"{table.path} has no labeled row. Check ", Setting("data.target"), ".")
    if not labeled_mask.all():
        location = table.format_location(int(labeled_mask.argmin()))
        logger.warning(f"{location}: no label. Left out of training: {(~labeled_mask).sum()} such rows.")
    if blank_count := int(np.isnan(dataset.values[labeled_mask]).sum()):
        logger.warning(
            f"{table.path}: {blank_count:,} target cells are blank. Their rows train and score on the other targets."
        )
    return labeled_mask


def validate_texts(table: Table, frame: pd.DataFrame, data: DataConfig) -> None:
    """Raise if a text column is blank in every row."""
    for name, texts in zip(data.text_columns or ["text"], get_separate_texts(frame), strict=True):
        if not any(map(str.strip, texts)):
            raise UserError(f"{table.path}: column {name!r} is blank. Check ", Setting("data.text"), ".")


def read_group_names(table: Table, column: str) -> np.ndarray:
    return np.array([cell.strip() for cell in table.get_text_column(column, "data.group")], object)


def read_sample_weights(table: Table, column: str, labeled_mask: BoolArray) -> FloatArray:
    weights = table.get_numeric_column(column, "data.weight")
    invalid_mask = labeled_mask & ~(weights > 0)
    if invalid_mask.any():
        row = int(invalid_mask.argmax())
        raise UserError(
            f"{table.format_location(row)}: column {column!r} must hold a weight above 0, "
            f"got {weights[row]:g}. Correct the weight, or remove the label."
        )
    return weights
