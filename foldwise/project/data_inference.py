"""Schema inference for `foldwise init`: the keys of the `data` section that the user did not pass."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.config.fields import as_list
from foldwise.core.errors import format_names
from foldwise.data.tables import ReadOptions, Table, read_table
from foldwise.project.column_inference import (
    ColumnProfile,
    find_group_candidates,
    find_id_column,
    find_target_candidates,
    find_target_columns,
    find_text_column,
    find_unused_columns,
    find_unused_text_columns,
)
from foldwise.project.headers import check_header
from foldwise.project.init_messages import InitSummary
from foldwise.project.task_inference import infer_task


def infer_data_section(
    train: Table,
    test_path: Path | None,
    read_options: ReadOptions,
    explicit_values: dict[str, Any],
    metric: str | None,
    summary: InitSummary,
) -> dict[str, Any]:
    """Return `explicit_values` with `text`, `id`, `target` and `task` inferred, and add the reasons to `summary`."""
    data = dict(explicit_values)
    user_columns = [(key, name) for key in ("text", "id", "group", "target") for name in as_list(data.get(key))]
    assigned = [ColumnProfile.from_table(train, name, f"data.{key}") for key, name in user_columns]
    columns = [ColumnProfile.from_table(train, name) for name in train.columns if train.columns.count(name) == 1]
    unassigned = [column for column in columns if not any(map(column.has_same_name, assigned))]

    if "text" not in data:
        check_header(train)
        text_column = find_text_column(train, unassigned)
        unassigned.remove(text_column)
        data["text"] = text_column.name
    test = None
    if test_path:
        # The test table may lack the target, which is not known yet.
        targets = data.get("target") or [column.name for column in find_target_candidates(unassigned, None)]
        test = read_table(test_path, as_list(data["text"]), replace(read_options, optional_columns=targets))
    if "id" not in data and (id_column := find_id_column(unassigned, test)):
        unassigned.remove(id_column)
        data["id"] = id_column.name
    if "target" not in data:
        data["target"] = [column.name for column in find_target_columns(train, unassigned, test)]
    summary.choices |= {
        "text": ", ".join(map(repr, as_list(data["text"]))),
        "target": ", ".join(map(repr, data["target"])),
        "id": repr(data["id"]) if "id" in data else "none, so rows are numbered",
    }
    if unused_columns := find_unused_columns(unassigned, data):
        summary.choices["unused"] = format_names((column.name for column in unused_columns), 30)
    if "task" in data:
        summary.choices["task"] = data["task"]
    elif "classes" in data:
        data["task"] = "classification"
        summary.choices["task"] = "classification (--class names its classes)"
    else:
        target_columns = [ColumnProfile.from_table(train, name) for name in data["target"]]
        data["task"], reason = infer_task(train, target_columns, metric)
        summary.choices["task"] = f"{data['task']} ({reason})"
    summary.notes += _describe_unassigned_columns(unassigned, data)
    return data


def _describe_unassigned_columns(columns: list[ColumnProfile], data: dict[str, Any]) -> list[str]:
    """Return notes on the columns that could be context or groups."""
    notes = []
    if unused_names := find_unused_text_columns(columns, data):
        notes.append(
            f"These columns also hold text, and the model does not read them: {format_names(unused_names, 30)}. "
            f"To put them before {data['text']!r}, list them in data.context in params.yaml."
        )
    if "group" not in data:
        # The spans of one document are always in one fold.
        excluded_names = [*data["target"], (data.get("spans") or {}).get("document")]
        notes += [
            f"Rows share values of {name!r}. If new data will have other values, set data.group to it "
            "in params.yaml, or the CV score will be optimistic."
            for name in find_group_candidates(columns)
            if name not in excluded_names
        ]
    return notes
