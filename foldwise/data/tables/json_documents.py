"""Record extraction from a file that is one JSON value: an array of objects, or a layout of `DataFrame.to_json`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from foldwise.core.errors import UserError
from foldwise.core.normalization import normalize_name

Record = dict[str, Any]
LAYOUT_HINT = 'Write an array of objects, such as [{"text": "Hello"}], or one object on each line.'


def extract_records(path: Path, document: Any, expected_columns: Sequence[str]) -> list[Record]:
    """Return one object per row. `expected_columns` distinguish rows from columns in a nested object."""
    records = document
    if isinstance(document, dict):
        records = _convert_object(path, document, set(map(normalize_name, expected_columns)))
    if not isinstance(records, list):
        raise UserError(f"{path} holds a single JSON value, not a table. {LAYOUT_HINT}")
    for record_number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise UserError(f"{path}, record {record_number} is not a JSON object. {LAYOUT_HINT}")
    return records


def _convert_object(path: Path, document: Record, expected_names: set[str]) -> list[Any]:
    values = list(document.values())
    has_expected_key = not expected_names.isdisjoint(map(normalize_name, document))
    names = document.get("columns")
    rows = document.get("data")
    if isinstance(names, list) and _is_list_of(rows, list):  # orient="split"
        return [
            _create_record(path, names, row, record_number) for record_number, row in enumerate(document["data"], 1)
        ]
    record_lists = [value for value in values if value and _is_list_of(value, dict)]
    if len(record_lists) == 1 and not has_expected_key:  # {"data": [...]}, and orient="table"
        return record_lists[0]
    if len(record_lists) > 1 and not has_expected_key:
        raise UserError(f"{path} holds {len(record_lists)} arrays of objects. Save each table in a separate file.")
    if values and _is_list_of(values, dict):
        inner_keys = dict.fromkeys(key for value in values for key in value)
        has_expected_inner_key = not expected_names.isdisjoint(map(normalize_name, inner_keys))
        are_outer_keys_rows = has_expected_inner_key or _rank_row_keys(document) > _rank_row_keys(inner_keys)
        if not has_expected_key and are_outer_keys_rows:  # orient="index"
            return values
        return [{name: column.get(key) for name, column in document.items()} for key in inner_keys]
    if values and _is_list_of(values, list):
        if len(set(map(len, values))) > 1:
            lengths = {name: len(column) for name, column in document.items()}
            raise UserError(f"{path}: the columns must have one length, got {lengths}. Write null for a blank cell.")
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _rank_row_keys(keys: Collection[str]) -> tuple[bool, int]:
    """Return a rank that is higher for a table's row keys than for its column names: numbered, or else more."""
    return all(map(str.isdigit, keys)), len(keys)


def _create_record(path: Path, names: list[Any], row: list[Any], record_number: int) -> Record:
    if len(row) != len(names):
        raise UserError(f"{path}, record {record_number} must have {len(names)} values, got {len(row)}. {LAYOUT_HINT}")
    return dict(zip(map(str, names), row, strict=True))


def _is_list_of(value: Any, element_type: type) -> bool:
    return isinstance(value, list) and all(isinstance(element, element_type) for element in value)
