"""Recognition of targets with several labels per row: one column of lists, or one column per label."""

import re
from collections.abc import Sequence

import numpy as np

from foldwise.core.errors import UserError
from foldwise.data.label_lists import find_label_list, infer_separator, split_label_list
from foldwise.data.labels.probabilities import are_distributions, read_probability_columns
from foldwise.data.tables import Table

NUMBER = re.compile(r"[+-]?(\d+|\d{1,3}([,. ]\d{3})+)([.,]\d+)?")
PLURAL_LABEL_NAME = re.compile(r".*(labels|classes|categories|topics|intents|emotions|tags|genres)", re.IGNORECASE)
MAX_WORDS_PER_LABEL = 4


def holds_label_lists(name: str, cells: list[str]) -> bool:
    """Return whether a column's cells, none of which is blank, are lists of labels."""
    distinct_cells = list(dict.fromkeys(cells))
    if all(map(NUMBER.fullmatch, distinct_cells)) and not PLURAL_LABEL_NAME.fullmatch(name):
        return False  # 8,2 could be a decimal, and 1,200,000 has thousands separators.
    if find_label_list(distinct_cells):
        return True
    # Labels that never occur alone are still far fewer than their combinations.
    separator = infer_separator(distinct_cells)
    try:
        lists = [split_label_list(cell, separator) for cell in distinct_cells]
    except ValueError:
        return False
    labels = {label for labels in lists for label in labels}
    has_short_labels = all(len(label.split()) <= MAX_WORDS_PER_LABEL for label in labels)
    return has_short_labels and len(set(map(len, lists))) > 1 and 2 * len(labels) < len(lists)


def are_binary_columns(table: Table, names: Sequence[str]) -> bool:
    values = _read_probabilities(table, names)
    return values is not None and not (values % 1 > 0).any()


def infer_multicolumn_task(table: Table, names: Sequence[str], task_kinds: Sequence[str]) -> tuple[str, str]:
    """Return the kind of task for several target columns, and the reason. `task_kinds` are those of the metric."""
    values = _read_probabilities(table, names)
    if values is not None and "classification" in task_kinds and are_distributions(values):
        return "classification", "each row's targets sum to 1"
    if values is not None and "multilabel" in task_kinds and not (values % 1 > 0).any():
        return "multilabel", "the targets hold 0 and 1"
    if "regression" in task_kinds:
        return "regression", "there are several targets"
    return "multilabel", "there are several targets"


def _read_probabilities(table: Table, names: Sequence[str]) -> np.ndarray | None:
    try:
        return read_probability_columns(table, names)
    except UserError:
        return None
