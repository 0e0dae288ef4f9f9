"""Text pairs in a frame: the column `text` holds the first text, and `text_pair` the second."""

import numpy as np
import pandas as pd

from foldwise.core.arrays import BoolArray
from foldwise.core.columns import PAIR_COLUMN


def sort_pairs(frame: pd.DataFrame) -> tuple[pd.DataFrame, BoolArray]:
    """Return `frame` with each row's two texts in code point order, and the mask of the rows that were swapped."""
    first = frame["text"]
    second = frame[PAIR_COLUMN]
    swapped_mask = np.asarray(first > second, bool)
    sorted_columns = {"text": first.mask(swapped_mask, second), PAIR_COLUMN: second.mask(swapped_mask, first)}
    return frame.assign(**sorted_columns), swapped_mask


def find_equal_pairs(frame: pd.DataFrame) -> BoolArray:
    """Return the mask of the rows whose two texts are equal."""
    return np.asarray(frame["text"] == frame[PAIR_COLUMN], bool)
