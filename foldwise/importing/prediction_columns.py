"""Conversion of the columns of a foreign prediction table to the task's outputs."""

import numpy as np

from foldwise.config.plans import ImportPlan
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.errors import Setting, UserError, format_names
from foldwise.core.normalization import find_class_index
from foldwise.data.labels.probabilities import SUM_TOLERANCE
from foldwise.data.tables import Table
from foldwise.tasks.base import Task


def build_import_setting(plan: ImportPlan, key: str, value: str | None = None) -> Setting:
    return Setting(f"imports.{plan.role.name}.{key}", value)


def read_outputs(table: Table, rows: IntArray, plan: ImportPlan, task: Task, candidates: list[str]) -> FloatArray:
    """Return `rows` x outputs. `candidates` are the table's columns except its id and fold."""
    columns = _select_columns(table, plan, task, candidates)
    setting = build_import_setting(plan, "columns").key
    values = np.column_stack([table.get_numeric_column(name, setting)[rows] for name in columns])
    for index, output in np.argwhere(np.isnan(values))[:1].tolist():
        raise UserError(f"{table.format_location(rows[index])}: column {columns[output]!r} is blank. Predict this row.")
    if not task.has_probabilities:
        return values
    if plan.config.logits:
        _validate_logits(table, values, plan)
    else:
        _validate_probabilities(table, rows, values, columns, plan, task)
    if len(columns) < len(task.output_names):
        values = np.column_stack([np.zeros_like(values) if plan.config.logits else 1 - values, values])
        values = values[:, ::-1] if _find_binary_class(table, columns[0], task) == 0 else values
    if plan.config.logits:
        return task.apply_activation(values)
    return task.normalize_outputs(values)


def _select_columns(table: Table, plan: ImportPlan, task: Task, candidates: list[str]) -> list[str]:
    """Return one column per output, or a single one for two classes."""
    output_count = len(task.output_names)
    outputs = format_names(task.classes or task.targets)
    setting = build_import_setting(plan, "columns")
    if any(map(table.has_column, plan.config.columns)):
        columns = plan.config.columns
        if len(columns) != output_count and not (task.is_binary and len(columns) == 1):
            raise UserError(setting, f" must name one column for each of {outputs}, got {format_names(columns)}.")
        return columns
    # `prob_LABEL` comes first, because foldwise's multi-label output also has a 0/1 column per label.
    for names in filter(None, [task.output_names, task.classes]):
        matches = [(find_class_index(column, names), column) for column in candidates]
        columns_by_output = sorted((index, column) for index, column in matches if index is not None)
        indices = [index for index, _ in columns_by_output]
        if indices == list(range(output_count)) or (task.is_binary and len(indices) == 1):
            return [column for _, column in columns_by_output]
    if len(candidates) == 1 and (task.is_binary or output_count == 1):
        return candidates
    raise UserError(
        f"{table.path} must have one prediction column for each of {outputs}, "
        f"got {format_names(candidates) or 'none'}. Rename the columns, or list them in that order in ",
        setting,
        ".",
    )


def _find_binary_class(table: Table, column: str, task: Task) -> int:
    """Return the index of the class that a single column refers to."""
    for names in (task.output_names, task.classes):
        if (index := find_class_index(column, names)) is not None:
            return index
    if not task.ordered:
        raise UserError(
            f"{table.path}: column {column!r} could refer to either class. "
            f"Rename it to one of {format_names(task.output_names)}."
        )
    return 1


def _validate_logits(table: Table, values: FloatArray, plan: ImportPlan) -> None:
    if ((values >= 0) & (values <= 1)).all():
        raise UserError(
            f"{table.path} has only values from 0 to 1, so it holds probabilities. "
            "Save both tables as probabilities, and remove ",
            build_import_setting(plan, "logits"),
            ".",
        )


def _validate_probabilities(
    table: Table, rows: IntArray, values: FloatArray, columns: list[str], plan: ImportPlan, task: Task
) -> None:
    logits_hint = ("If both tables hold logits, set ", build_import_setting(plan, "logits", "true"), ".")
    for index, output in np.argwhere((values < 0) | (values > 1))[:1].tolist():
        raise UserError(
            f"{table.format_location(rows[index])}: column {columns[output]!r} must hold a probability from 0 to 1, "
            f"got {values[index, output]:g}. ",
            *logits_hint,
        )
    if np.isin(values, (0, 1)).all():
        raise UserError(
            f"{table.path} has only 0 and 1 in {format_names(columns)}, so it holds labels. Save probabilities, or "
            "name their columns in ",
            build_import_setting(plan, "columns"),
            ".",
        )
    if len(columns) > 1:
        totals = values.sum(1)
        with np.errstate(invalid="ignore"):  # A row of zeros normalizes to NaN.
            is_valid = np.abs(totals - task.normalize_outputs(values).sum(1)) <= SUM_TOLERANCE
        for index in np.flatnonzero(~is_valid)[:1].tolist():
            raise UserError(
                f"{table.format_location(rows[index])}: the probabilities in {format_names(columns)} must sum to 1, "
                f"got {totals[index]:g}. Normalize each row. ",
                *logits_hint,
            )
