"""Input conversion: the Python objects that `Predictor.predict` accepts, as a table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sized
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks
from pandas.api.types import is_list_like

from foldwise.core.errors import UserError
from foldwise.data.tables import Table

ACCEPTED_INPUTS = "predict takes a list of texts, or anything that pandas.DataFrame accepts"


def convert_rows(rows: Any, text_columns: list[str]) -> tuple[Table, pd.DataFrame | None]:
    """Return `rows` as a table, and as a DataFrame unless it is a list of texts, which has no index or ids to keep."""
    if len(text_columns) == 1 and isinstance(rows, list) and all(isinstance(row, str) for row in rows):
        return _create_table(text_columns, lambda _: rows, len(rows)), None
    frame = build_frame(rows, text_columns)
    return wrap_frame(frame), frame


def assemble_frame(names: Iterable[str], columns: Iterable[Any]) -> pd.DataFrame:
    """Return a frame with copies of `columns`, which are arrays or Series of one length and keep their dtypes.

    It skips the type inference and alignment of `pd.DataFrame`, which are much of the cost of predicting one row.
    Frames with equal names share a cached index.
    """
    arrays = [column.values if isinstance(column, pd.Series) else column for column in columns]
    blocks = []
    indices_by_dtype = defaultdict(list)
    for index, array in enumerate(arrays):
        if isinstance(array, np.ndarray):
            indices_by_dtype[array.dtype].append(index)
        else:
            blocks.append((array.copy(), np.array([index])))
    blocks += [
        (np.array([arrays[index] for index in indices]), np.array(indices)) for indices in indices_by_dtype.values()
    ]
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(arrays[0])), _build_column_index(tuple(names)).view())


@lru_cache(maxsize=64)
def _build_column_index(names: tuple[str, ...]) -> pd.Index:
    index = pd.Index(names)
    index.get_loc(names[0])  # Builds the hash table, which views share, before any other thread can read it.
    return index


def build_frame(rows: Any, text_columns: list[str]) -> pd.DataFrame:
    """Return `rows` as a DataFrame. A Series of texts, or columns without names, are `text_columns` if they fit."""
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, str | bytes):
        raise UserError(f"{ACCEPTED_INPUTS}. For one text, pass [text].")
    if hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "columns"):
        # The constructor would drop the column names of an Arrow or Polars table.
        return pd.DataFrame.from_arrow(rows)  # type: ignore[attr-defined]
    index = rows.index if isinstance(rows, pd.Series) else None
    data = list(rows) if isinstance(rows, Iterable) and not isinstance(rows, Mapping | np.ndarray) else rows
    if isinstance(data, list):
        _validate_row_lengths(data)
    try:
        # As objects, because Arrow-backed strings reject a lone surrogate.
        frame = pd.DataFrame(data, index, dtype=object)
    except (ValueError, TypeError, AttributeError) as error:
        hint = " For one row, pass [row]." if isinstance(rows, Mapping) else ""
        raise UserError(f"{ACCEPTED_INPUTS}, but this {type(rows).__name__} is not valid: {error}.{hint}") from None
    positions = list(range(len(text_columns)))
    if list(frame.columns) == positions or frame.shape == (0, 0):
        return frame.reindex(columns=positions).set_axis(text_columns, axis=1)
    if len(text_columns) == 2 and list(frame.columns) == [0]:
        raise UserError(f"this model reads the text pair {text_columns}, got one text per row. Pass [(first, second)].")
    return frame


def _validate_row_lengths(rows: list[Any]) -> None:
    """Raise if the rows are sequences of different lengths, which pandas would pad with blank cells."""
    if not (rows and isinstance(rows[0], list | tuple | np.ndarray)):
        return
    for index, row in enumerate(rows):
        is_sequence = is_list_like(row) and isinstance(row, Sized)
        if not is_sequence or len(row) != len(rows[0]):
            actual = f"length {len(row)}" if is_sequence else type(row).__name__
            raise UserError(
                f"the input, row {index}: must be a sequence of length {len(rows[0])}, like row 0, got {actual}. "
                "Give every row the same columns."
            )


def wrap_frame(frame: pd.DataFrame) -> Table:
    """Return `frame` as a table, which rejects a nested value in any column that is read."""

    def get_cells(column: int) -> list[object]:
        cells = [None if cell is pd.NA else cell for cell in frame.iloc[:, column]]
        for row, cell in enumerate(cells):
            if is_list_like(cell):
                raise UserError(
                    f"the input, row {row}: column {frame.columns[column]!r} must hold a text or a number, "
                    f"got {type(cell).__name__}. Pass one text, or one record, per row."
                )
        return cells

    return _create_table(list(map(str, frame.columns)), get_cells, len(frame))


def _create_table(header: list[str], get_cells: Callable[[int], list[Any]], row_count: int) -> Table:
    return Table(Path("the input"), header, get_cells, range(row_count), "row")
