"""Mapping prediction columns to the columns of a competition's `sample_submission.csv`."""

from functools import singledispatch
from pathlib import Path

import pandas as pd

from foldwise.core.errors import UserError, format_names
from foldwise.core.normalization import find_class_index, normalize_name
from foldwise.data.tables import read_chunks
from foldwise.tasks.base import SubmissionSource, Task
from foldwise.tasks.metrics import METRICS
from foldwise.tasks.token_classification import ENTITY_COLUMNS, TokenClassificationTask

SourceByColumn = dict[str, SubmissionSource | None]


def map_submission_columns(sample_path: Path, task: Task, metric: str, id_column: str | None) -> SourceByColumn:
    """Return, for each column of the sample in order, the source that fills it, or None for the id.

    With two classes, the target column gets the positive class's probability if `metric` is built in and scores
    probabilities. Only the name of a custom metric is known here, so it gets the predicted class.
    """
    names = next(iter(read_chunks(sample_path, [], chunk_size=1))).columns
    return _map_columns(task, sample_path, names, metric, id_column)


@singledispatch
def _map_columns(task: Task, sample_path: Path, names: list[str], metric: str, id_column: str | None) -> SourceByColumn:
    needs_probability = len(task.classes) == 2 and metric in METRICS and not METRICS[metric].on_decisions
    task_sources = task.get_submission_sources(METRICS.get(metric))
    default_column = task_sources.get(task.targets[0], task.output_names[-1] if needs_probability else task.targets[0])

    sources: SourceByColumn = {}  # "" marks a column without a match.
    for name in names:
        if id_column and normalize_name(name) == normalize_name(id_column):
            sources[name] = None
        elif (index := find_class_index(name, list(task_sources))) is not None:
            sources[name] = list(task_sources.values())[index]
        elif find_class_index(name, task.targets) == 0:
            sources[name] = default_column
        else:
            sources[name] = _find_output_column(name, task)
    # Samples often rename columns. The id comes first, and a single other column is the prediction.
    if len(names) > 1 and None not in sources.values() and not sources[names[0]]:
        sources[names[0]] = None
    prediction_names = [name for name, column in sources.items() if column is not None]
    if len(prediction_names) == len(task.targets) == 1:
        (name,) = prediction_names
        if needs_probability and not task.ordered and not _find_output_column(name, task):
            raise UserError(
                f"{sample_path}: column {name!r} could hold the probability of either class. "
                f"Name it after one of {format_names(task.classes)}, or train with data.classes set."
            )
        sources[name] = sources[name] or default_column
    hint = f"Name its columns after {format_names(dict.fromkeys([*task.targets, *task.classes]))}."
    if not prediction_names:
        raise UserError(f"{sample_path} has no prediction column. {hint}")
    if unknown_names := [name for name in prediction_names if not sources[name]]:
        raise UserError(f"{sample_path}: the model predicts nothing called {format_names(unknown_names)}. {hint}")
    return sources


def build_submission(predictions: pd.DataFrame, sources: SourceByColumn) -> pd.DataFrame:
    """Apply the result of `map_submission_columns` to an output table, whose first column is the id."""
    columns = {
        name: source(predictions) if callable(source) else predictions[source or predictions.columns[0]]
        for name, source in sources.items()
    }
    return pd.DataFrame(columns, predictions.index)


@_map_columns.register
def _map_entity_columns(
    task: TokenClassificationTask, sample_path: Path, names: list[str], metric: str, id_column: str | None
) -> SourceByColumn:
    sources: SourceByColumn = {name: name for name in ENTITY_COLUMNS}
    sources |= dict.fromkeys([ENTITY_COLUMNS[0], normalize_name(id_column or ENTITY_COLUMNS[0])])
    if not names or (unknown_names := [name for name in names if normalize_name(name) not in sources]):
        raise UserError(
            f"{sample_path} must have one row per entity, with columns from {format_names(sources)}, got "
            f"{format_names(names and unknown_names) or 'none'}. Rename them, or convert the output without a sample."
        )
    return {name: sources[normalize_name(name)] for name in names}


def _find_output_column(name: str, task: Task) -> str:
    """Return the output column for a class or output name, or "". Only the spelling separates `Co` from `CO`."""
    for candidates in (task.classes, task.output_names):
        if (index := find_class_index(name, candidates)) is not None:
            return task.output_names[index]
    return ""
