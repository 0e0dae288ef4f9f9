"""Saving the tables that `foldwise.fit` receives in memory as Parquet files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api.types import is_list_like

from foldwise.core.errors import UserError
from foldwise.data.frames import build_frame
from foldwise.data.tables.table import convert_to_text


def convert_table(rows: Any, argument: str, text_columns: list[str]) -> pd.DataFrame | Path:
    """Return the value of the argument `argument` as a path or a frame. Unnamed texts get `text_columns`."""
    if isinstance(rows, str | Path):
        return Path(rows)
    try:
        return build_frame(rows, text_columns)
    except UserError:
        raise UserError(
            f"{argument} must be a path, or a table that pandas.DataFrame accepts, got {type(rows).__name__}."
        ) from None


def save_table(table: pd.DataFrame | Path, directory: Path, stem: str) -> Path:
    """Return the file that holds `table`. A frame is written to `directory`, with its index if that is named."""
    if isinstance(table, Path):
        return table
    index_names = [name for name in table.index.names if name is not None and name not in table.columns]
    table = table.reset_index(index_names) if index_names else table
    arrays = [_convert_column(column) for _, column in table.items()]
    path = directory / f"{stem}.parquet"
    pq.write_table(pa.table(arrays, list(map(str, table.columns))), path)
    return path


def _convert_column(column: pd.Series) -> pa.Array:
    """Python objects may differ in type, so they become the text that a CSV file would contain."""
    if column.dtype != object:
        return pa.array(column)
    return pa.array(list(map(_convert_cell, column)), pa.string())


def _convert_cell(cell: Any) -> str:
    if is_list_like(cell):
        cell = json.dumps(cell, ensure_ascii=False, default=_convert_nested_value)
    elif isinstance(cell, np.generic):
        cell = cell.item()
    return "" if cell is pd.NA else convert_to_text(cell)


def _convert_nested_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)
