"""JSON, JSON Lines and Parquet: the formats that store their column names."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from foldwise.core.errors import UserError
from foldwise.core.normalization import normalize_name
from foldwise.data.tables.json_documents import LAYOUT_HINT, Record, extract_records
from foldwise.data.tables.options import ReadOptions
from foldwise.data.tables.streams import LineReader
from foldwise.data.tables.table import Table

DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)  # Numbers stay text: 1e10 may be an id.


def read_json(
    path: Path, file: IO[bytes], expected_columns: Sequence[str], chunk_size: int, options: ReadOptions
) -> Iterator[Table]:
    """Read JSON Lines or a single JSON value, whatever the suffix, as tables of at most `chunk_size` rows."""
    lines = LineReader(path, file, options.encoding)
    if _is_json_lines(lines):
        return _create_tables(path, _read_lines(lines), chunk_size, "line")
    with lines.rewind() as text:
        document = _decode_json(path, text.read())
    return _create_tables(path, enumerate(extract_records(path, document, expected_columns), 1), chunk_size, "record")


def _is_json_lines(lines: LineReader) -> bool:
    """Return whether the file is empty, or its first line is a whole JSON value and another line follows."""
    with lines.rewind() as text:
        first_lines = list(islice(filter(str.strip, text), 2))
    if len(first_lines) < 2:
        return not first_lines
    try:
        DECODER.decode(first_lines[0])
    except (json.JSONDecodeError, RecursionError):
        return False
    return True


def _create_tables(path: Path, records: Iterator[tuple[int, Record]], chunk_size: int, unit: str) -> Iterator[Table]:
    spellings: dict[str, dict[str, None]] = {}
    chunk = list(islice(records, chunk_size))
    while True:
        for key in dict.fromkeys(key for _, record in chunk for key in record):
            spellings.setdefault(normalize_name(key), {})[key] = None
        columns: dict[str, list[Any]] = {}
        for keys in spellings.values():
            columns |= _extract_columns(list(keys), [record for _, record in chunk])
        yield Table(path, list(columns), list(columns.values()).__getitem__, [position for position, _ in chunk], unit)
        chunk = list(islice(records, chunk_size))
        if not chunk:
            return


def _extract_columns(keys: list[str], records: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Return the cells of `keys`. Keys such as "text" and "Text" are one column, unless a record has both."""
    if len(keys) == 1 or any(len(record.keys() & keys) > 1 for record in records):
        return {key: [record.get(key) for record in records] for key in keys}
    return {keys[0]: [next((record[key] for key in keys if key in record), None) for record in records]}


def _read_lines(lines: LineReader) -> Iterator[tuple[int, Record]]:
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        record = _decode_json(lines.path, line, line_number)
        if not isinstance(record, dict):
            raise UserError(f"{lines.path}, line {line_number} is not a JSON object. {LAYOUT_HINT}")
        yield line_number, record


def _decode_json(path: Path, text: str, line_number: int | None = None) -> Any:
    """Decode line `line_number` of the file or, without that argument, the whole file."""
    try:
        return DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        line_number = line_number or getattr(error, "lineno", 1)
        raise UserError(f"{path}, line {line_number} is not valid JSON ({cause}). {LAYOUT_HINT}") from None


def read_parquet(
    path: Path, file: IO[bytes], expected_columns: Sequence[str], chunk_size: int, options: ReadOptions
) -> Iterator[Table]:
    """Yield tables of at most `chunk_size` rows. An unnamed pandas index gets a blank column name."""
    parquet = pq.ParquetFile(file)
    header = ["" if name.startswith("__index_level_") else name for name in parquet.schema_arrow.names]
    batches = [parquet.read()] if chunk_size >= parquet.metadata.num_rows else parquet.iter_batches(chunk_size)
    first_row = 1
    for batch in batches:
        yield Table(path, header, partial(_get_batch_cells, batch), range(first_row, first_row + len(batch)), "row")
        first_row += len(batch)


def _get_batch_cells(batch: pa.Table | pa.RecordBatch, index: int) -> list[Any]:
    column = batch.column(index)
    if pa.types.is_float32(column.type):  # Otherwise 0.1 becomes 0.10000000149011612.
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()
