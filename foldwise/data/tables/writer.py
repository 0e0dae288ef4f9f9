"""Atomic table writing, with escaping against spreadsheet formula injection."""

import csv
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldwise.core.errors import UserError, format_suggestion
from foldwise.core.files import write_atomically
from foldwise.data.tables.excel import write_workbook

logger = logging.getLogger(__name__)

# After +, - or @, a spreadsheet executes code only through a function call, a DDE link or a sheet reference.
FORMULA = re.compile(r"\s*(?:=|[-+@][^(|!]*[(|!])")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` without its index, in the format that the suffix names."""
    write_chunks([frame], path)


def write_chunks(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Write frames that have the same columns as one table, in the format that the suffix names."""
    suffix = path.suffix.lower()
    if suffix not in WRITERS:
        raise UserError(
            f"{path}: cannot write a table with the suffix {suffix!r}. {format_suggestion(suffix, WRITERS)}"
        )
    if path.is_dir():
        raise UserError(f"{path} is a directory. Name a file to write.")
    with write_atomically(path) as temporary_path:
        frame_iterator = iter(frames)
        first_frame = next(frame_iterator, pd.DataFrame())
        WRITERS[suffix](first_frame, chain([first_frame], frame_iterator), temporary_path)


def _iter_rows(frames: Iterable[pd.DataFrame]) -> Iterator[tuple[Any, ...]]:
    for frame in frames:
        yield from zip(*(_get_cells(column) for _, column in frame.items()), strict=True)


def _get_cells(column: pd.Series) -> list[Any]:
    if column.dtype == "float32":  # Otherwise 0.1 becomes 0.10000000149011612.
        column = column.astype(str).astype("float64")
    return [
        None if is_missing else cell for cell, is_missing in zip(column.tolist(), column.isna().tolist(), strict=True)
    ]


def _write_delimited(first_frame: pd.DataFrame, frames: Iterable[pd.DataFrame], path: Path, delimiter: str) -> None:
    escaped_count = 0

    def escape_formula(cell: Any) -> Any:
        nonlocal escaped_count
        if isinstance(cell, str) and FORMULA.match(cell):
            escaped_count += 1
            return "'" + cell
        return cell

    with path.open("w", encoding="utf-8", newline="") as file:
        # Quoting every text keeps a lone carriage return, or a blank text in a single column, in its row.
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(map(escape_formula, row) for row in chain([tuple(first_frame.columns)], _iter_rows(frames)))
    if escaped_count:
        logger.warning(
            f"{path.name}: {escaped_count:,} cells were prefixed with ' because a spreadsheet could run them as "
            "formulas. Write .parquet, .jsonl or .xlsx to keep them exact."
        )


def _write_json_lines(first_frame: pd.DataFrame, frames: Iterable[pd.DataFrame], path: Path) -> None:
    names = list(first_frame.columns)
    encoder = json.JSONEncoder(ensure_ascii=False, default=str)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(encoder.encode(dict(zip(names, row, strict=True))) + "\n" for row in _iter_rows(frames))


def _write_parquet(first_frame: pd.DataFrame, frames: Iterable[pd.DataFrame], path: Path) -> None:
    schema = pa.Schema.from_pandas(first_frame, preserve_index=False)
    for index, field in enumerate(schema):
        if pa.types.is_null(field.type):  # The first frame has no value from which to infer the type.
            schema = schema.set(index, field.with_type(pa.string()))
    with pq.ParquetWriter(path, schema) as writer:
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))


def _write_xlsx(first_frame: pd.DataFrame, frames: Iterable[pd.DataFrame], path: Path) -> None:
    write_workbook(chain([list(first_frame.columns)], _iter_rows(frames)), path)


WRITERS: dict[str, Callable[[pd.DataFrame, Iterable[pd.DataFrame], Path], None]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
