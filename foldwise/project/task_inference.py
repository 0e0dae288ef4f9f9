"""Inference of the task and the metric from the target columns."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from foldwise.config.data import DataConfig
from foldwise.core.errors import UserError
from foldwise.data.label_lists import reject_label_lists
from foldwise.data.labels import MAX_CLASSES, select_label_reader
from foldwise.data.tables import Table
from foldwise.project.column_inference import ColumnProfile
from foldwise.project.target_layouts import infer_multicolumn_task
from foldwise.tasks.kinds import TASK_CLASSES
from foldwise.tasks.metrics import list_metrics

SCALE_NAME_PATTERN = re.compile(r"(.* )?(rating|stars?|score|grade|level|count|price|age|year)s?( .*)?")
CLASS_NAME_PATTERN = re.compile(r"(.* )?(labels?|class|category|type|topic|intent|emotion|sentiment)( id)?")
# Above this ratio of majority to minority class, a model that ignores the minority still has a high accuracy.
MAX_BALANCED_CLASS_RATIO = 4

MetricSelection = tuple[str, str, dict[str, Any]]


def infer_task(table: Table, targets: Sequence[ColumnProfile], metric: str | None) -> tuple[str, str]:
    """Return the task's kind and the reason for it."""
    supported_kinds = [kind for kind in TASK_CLASSES if metric in list_metrics(kind)] or list(TASK_CLASSES)
    if len(supported_kinds) == 1:
        return supported_kinds[0], f"{metric} scores it"
    if len(targets) > 1:
        return infer_multicolumn_task(table, [target.name for target in targets], supported_kinds)
    (target,) = targets
    if "multilabel" in supported_kinds and target.has_label_lists:
        return "multilabel", "the target holds lists of labels"
    if "regression" not in supported_kinds:
        return "classification", f"{metric} scores it"
    if target.matches_name(CLASS_NAME_PATTERN):
        reject_label_lists(table, target.name)  # The class numbers 8,20 would otherwise be read as 8.2.
    values = target.distinct_numbers
    if values is None:
        return "classification", "the target holds names"
    if len(values) <= 2:
        return "classification", "the target has two values"
    if target.is_fractional:
        return "regression", "the target holds fractions"
    if target.matches_name(SCALE_NAME_PATTERN):
        return "regression", "the target is named like a scale"
    if len(values) > MAX_CLASSES or len(values) > len(target.cells) / 2:
        return "regression", "the target has too many values for classes"
    if target.matches_name(CLASS_NAME_PATTERN):
        return "classification", "the target is named like a class"
    if len(values) > 20 and np.ptp(values) > 2 * len(values):
        return "regression", "the target's values are too scattered for class numbers"
    raise UserError(
        f"{table.path}: column {target.name!r} holds {len(values)} whole numbers from {values[0]:g} to {values[-1]:g}, "
        "which could be a scale or classes. Pass --task regression or --task classification."
    )


def infer_metric(table: Table, data: DataConfig) -> MetricSelection:
    """Return the metric, the reason for it, and the keys of `data` that it requires."""
    choose_metric = METRIC_CHOOSERS.get(data.task, _choose_default_metric)
    return choose_metric(table, data)


def _choose_default_metric(table: Table, data: DataConfig) -> MetricSelection:
    return TASK_CLASSES[data.task].default_metric, f"the default for {data.task}", {}


def _choose_multilabel_metric(table: Table, data: DataConfig) -> MetricSelection:
    return "macro_f1", "it counts rare labels as much as frequent ones", {}


def _choose_classification_metric(table: Table, data: DataConfig) -> MetricSelection:
    if len(data.target) > 1:
        return _choose_default_metric(table, data)
    label_reader = select_label_reader(data).from_training_table(table, data, "accuracy")
    task = label_reader.task
    class_counts = np.nansum(label_reader.read_labels(), axis=0)
    if class_counts.max() <= MAX_BALANCED_CLASS_RATIO * class_counts.min():
        return "accuracy", "the classes are about balanced", {}
    reason = f"only {class_counts.min() / class_counts.sum():.1%} of rows are {task.classes[class_counts.argmin()]!r}"
    if len(class_counts) == 2 and class_counts.argmin() == 1:
        return "f1", reason, {"classes": task.classes}
    return "macro_f1", reason, {}


METRIC_CHOOSERS = {"classification": _choose_classification_metric, "multilabel": _choose_multilabel_metric}
