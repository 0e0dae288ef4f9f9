"""Format dispatch: selects a table's reader by the file's suffix."""

import gzip
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from foldwise.core.errors import UserError, format_suggestion
from foldwise.data.tables.conll import AMBIGUOUS_SUFFIXES, CONLL_SUFFIXES, is_conll, read_conll
from foldwise.data.tables.delimited import read_delimited
from foldwise.data.tables.excel import read_workbook
from foldwise.data.tables.jsonl_parquet import read_json, read_parquet
from foldwise.data.tables.options import DEFAULT_OPTIONS, ReadOptions
from foldwise.data.tables.streams import open_decompressed
from foldwise.data.tables.table import Table

READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
    **dict.fromkeys(CONLL_SUFFIXES, read_conll),
}


def read_table(path: Path, expected_columns: Sequence[str], options: ReadOptions = DEFAULT_OPTIONS) -> Table:
    """Read a whole file. `expected_columns` are used to detect its header, delimiter and sheet."""
    (table,) = read_chunks(path, expected_columns, sys.maxsize, options)
    return table


def read_chunks(
    path: Path, expected_columns: Sequence[str], chunk_size: int, options: ReadOptions = DEFAULT_OPTIONS
) -> Iterator[Table]:
    """Read a file as tables of at most `chunk_size` rows. At least one is yielded, which may be empty."""
    if path.is_dir():
        raise UserError(f"{path} is a directory. Name one table file in it.")
    if not path.exists():
        raise UserError(f"{path} does not exist. Put the table there, or correct the path.")
    try:
        with open_decompressed(path) as (file, suffix):
            if suffix not in READERS:
                raise UserError(
                    f"{path}: cannot read a table with the suffix {suffix!r}. {format_suggestion(suffix, READERS)}"
                )
            is_disguised_conll = suffix in AMBIGUOUS_SUFFIXES and not options.columns and is_conll(file)
            yield from (read_conll if is_disguised_conll else READERS[suffix])(
                path, file, expected_columns, chunk_size, options
            )
    except NotImplementedError as error:
        raise UserError(f"{path} cannot be opened ({error}). Unpack it first, or save it as CSV.") from None
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid) as error:
        raise UserError(
            f"{path} is damaged, or does not have the format of its suffix ({error}). Copy or export it again."
        ) from None


def check_options_apply(paths: Sequence[Path], encoding: str | None, columns: Sequence[str]) -> None:
    """Raise if `encoding` or `columns` would affect none of `paths`. A directory holds text files."""
    if not (encoding or columns):
        return
    readers = [None if path.is_dir() else _find_reader(path) for path in paths]
    names = ", ".join(map(str, paths))
    if encoding and all(reader in (read_parquet, read_workbook) for reader in readers):
        raise UserError(f"{names}: encoding applies only to text files, not to Parquet or Excel. Remove it.")
    if columns and all(reader in (None, read_parquet, read_json, read_conll) for reader in readers):
        raise UserError(f"{names}: columns applies only to delimited text and Excel without a header row. Remove it.")


def _find_reader(path: Path) -> Callable[..., Iterator[Table]]:
    """Return the reader for `path`. Reading reports a missing or damaged file and an unknown suffix."""
    with (
        suppress(OSError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error),
        open_decompressed(path) as (_, suffix),
    ):
        return READERS.get(suffix, read_delimited)
    return read_delimited
