"""Input parsing: the columns that models read from a table, in training and prediction alike. See `core.columns`."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from foldwise.config.data import InputConfig, validate_format_options
from foldwise.core.columns import CATEGORICAL_PREFIX, CONTEXT_PREFIX, NUMERIC_PREFIX, PAIR_COLUMN
from foldwise.core.errors import UserError, format_names
from foldwise.core.normalization import normalize_label
from foldwise.core.strings import create_string_array
from foldwise.data.frames import assemble_frame
from foldwise.data.spans import get_document_directory, read_spans
from foldwise.data.tables import ReadOptions, Table, read_chunks, read_table
from foldwise.data.tables.reader import check_options_apply
from foldwise.data.token_lists import read_texts
from foldwise.data.word_rows import split_into_word_rows
from foldwise.tasks.base import RowUnit


@dataclass(frozen=True)
class InputReader:
    row_expansion: ClassVar[int] = 1
    """The typical number of member rows per input row. Chunks of input rows are smaller by this factor."""

    inputs: InputConfig
    document_directories: list[Path] = field(default_factory=list)
    lookup_paths: list[Path] = field(default_factory=list)
    """The paths of the lookup tables."""
    span_types: Sequence[str] = ()
    """The types that the model was trained on. Empty when reading the training rows."""
    options: ReadOptions = field(default_factory=ReadOptions)
    """The table's format. Its `encoding` also applies to the documents and the lookup tables."""
    _lookup_cache: dict[tuple[str, bool], dict[str, object]] = field(default_factory=dict, init=False)

    @classmethod
    def from_table_path(cls, path: Path, inputs: InputConfig, root: Path, span_types: Sequence[str] = ()) -> Self:
        """Return a reader with the document directories and lookup tables of `inputs` that exist in `root`.

        For new rows, which `span_types` indicates, the directory named after the table at `path` is also searched.
        """
        directories = [root / name for name in inputs.spans.folder] if inputs.spans else []
        if directories and span_types:
            directories.insert(0, get_document_directory(path))
        lookups = [root / name for name in inputs.lookup.tables] if inputs.lookup else []
        existing_directories = list(filter(Path.is_dir, dict.fromkeys(directories)))
        return cls(inputs, existing_directories, list(filter(Path.is_file, lookups)), span_types)

    def with_path_overrides(self, documents: str | Path | None, lookup: str | Path | None) -> Self:
        """Return a reader for prediction, which keeps blank rows and uses `documents` and `lookup` if they are set."""
        spans = self.inputs.spans
        if documents and not (spans and spans.folder):
            raise UserError("this model reads no directory of documents. Omit that option.")
        if documents and not Path(documents).is_dir():
            raise UserError(f"{documents} is not a directory. Name the one that contains the documents.")
        if lookup and not self.inputs.lookup:
            raise UserError("this model was trained without a lookup table. Omit that option.")
        options = replace(
            self.options,
            keep_blank_rows=not (spans and self.inputs.id),  # A blank row is not a span.
            key_column=spans.document if spans else self.inputs.id,
        )
        return replace(
            self,
            document_directories=[Path(documents)] if documents else self.document_directories,
            lookup_paths=[Path(lookup)] if lookup else self.lookup_paths,
            options=options,
        )

    def with_format(self, path: Path, encoding: str | None, columns: Sequence[str]) -> Self:
        """Return a reader that uses `encoding` and `columns` for the table at `path`."""
        validate_format_options(encoding, columns)
        self.check_format([path], encoding, columns)
        return replace(self, options=replace(self.options, encoding=encoding, columns=columns))

    def check_format(self, table_paths: Sequence[Path], encoding: str | None, columns: Sequence[str]) -> None:
        """Raise if `encoding` or `columns` would have no effect on the files that are read for `table_paths`."""
        check_options_apply([*table_paths, *self.document_directories, *self.lookup_paths], encoding, ())
        check_options_apply(table_paths, None, columns)

    def read_chunks(self, path: Path, chunk_size: int) -> Iterator[Table]:
        """Yield tables of at most `chunk_size` rows. Spans are read whole, since a document's rows can be anywhere."""
        return read_chunks(
            path, self.inputs.required_columns, sys.maxsize if self.inputs.spans else chunk_size, self.options
        )

    def read_inputs(self, table: Table, id_column: str | None, first_row: int = 0) -> pd.DataFrame:
        """Return the input columns of `core.columns`. Without `id_column`, rows are numbered from `first_row`."""
        inputs = self.inputs
        texts = self._read_texts(table, inputs.text_columns[0]) if inputs.text else None
        row_numbers = map(str, range(first_row, first_row + len(table)))
        ids = table.get_text_column(id_column, "data.id") if id_column else row_numbers
        columns: dict[str, object] = {"id": create_string_array(ids)}
        if inputs.spans:
            encoding = self.options.encoding
            columns |= dict(
                read_spans(table, inputs.spans, texts, self.document_directories, self.span_types, encoding)
            )
        else:
            columns["text"] = create_string_array(texts or [])
        if inputs.has_pairs:
            columns[PAIR_COLUMN] = create_string_array(table.get_text_column(inputs.text_columns[1], "data.text"))
        for index, name in enumerate(inputs.context):
            columns[f"{CONTEXT_PREFIX}{index}"] = create_string_array(self.read_column(table, name, "data.context"))
        for index, name in enumerate(inputs.numbers):
            numbers = self.read_column(table, name, "data.numbers", is_numeric=True)
            columns[f"{NUMERIC_PREFIX}{index}"] = numbers.astype(float)
        for index, name in enumerate(inputs.categories):
            categories = self.read_column(table, name, "data.categories")
            columns[f"{CATEGORICAL_PREFIX}{index}"] = create_string_array(map(normalize_label, categories))
        frame = assemble_frame(columns.keys(), columns.values())
        if inputs.spans:
            _validate_document_contexts(table, frame, inputs.context)
        return frame

    @staticmethod
    def build_member_rows(frame: pd.DataFrame, first_row: int = 0) -> pd.DataFrame:
        """Return the rows that members predict for `frame`, whose rows are those of a table from `first_row` on."""
        return frame

    @staticmethod
    def count_omitted_rows(table: Table, member_rows: pd.DataFrame) -> int:
        """Return the number of blank rows of `table` for which `member_rows` has no row."""
        return 0

    def _read_texts(self, table: Table, column: str) -> list[str]:
        return table.get_text_column(column, "data.text")

    def read_column(self, table: Table, name: str, setting: str, is_numeric: bool = False) -> np.ndarray:
        """Return a column of `table`, or else join it from the lookup tables. `setting` is the key that names it."""
        lookup = self.inputs.lookup
        if table.has_column(name) or not lookup:
            return _read_cells(table, name, setting, is_numeric)
        if not self.lookup_paths:
            raise UserError(
                f"{table.path} has no column {name!r}. Add it, or name a table with it and {lookup.key!r} "
                "through --lookup or lookup=."
            )
        if (name, is_numeric) not in self._lookup_cache:
            self._lookup_cache[name, is_numeric] = self._index_lookup_column(lookup.key, name, setting, is_numeric)
        cells_by_key = self._lookup_cache[name, is_numeric]
        keys = [key.strip() for key in table.get_text_column(lookup.key, "data.lookup")]
        for row, key in enumerate(keys):
            if key not in cells_by_key and row not in table.blank_rows:
                paths = format_names(map(str, self.lookup_paths))
                raise UserError(
                    f"{table.format_location(row)}: {lookup.key} {key!r} is not in {paths}. Add a row for it there."
                )
        blank_cell = np.nan if is_numeric else ""
        return np.array([cells_by_key.get(key, blank_cell) for key in keys], object)

    def _index_lookup_column(self, key_column: str, name: str, setting: str, is_numeric: bool) -> dict[str, object]:
        cells_by_key: dict[str, object] = {}
        for table in self._lookup_tables:
            keys = table.get_text_column(key_column, "data.lookup")
            for row, (key, cell) in enumerate(zip(keys, _read_cells(table, name, setting, is_numeric), strict=True)):
                if str(cells_by_key.setdefault(key.strip(), cell)) != str(cell):  # As text, so that NaN equals NaN.
                    raise UserError(
                        f"{table.format_location(row)}: {key!r} is listed again with another {name}. Keep one row."
                    )
        return cells_by_key

    @cached_property
    def _lookup_tables(self) -> list[Table]:
        assert self.inputs.lookup
        return [
            read_table(path, [self.inputs.lookup.key], ReadOptions(self.options.encoding)) for path in self.lookup_paths
        ]


class WordInputReader(InputReader):
    """Reads plain texts or lists of tokens, and splits them into one row per word."""

    row_expansion = 10

    @staticmethod
    def build_member_rows(frame: pd.DataFrame, first_row: int = 0) -> pd.DataFrame:
        return split_into_word_rows(frame, first_row)

    @staticmethod
    def count_omitted_rows(table: Table, member_rows: pd.DataFrame) -> int:
        return len(table) - member_rows["document"].nunique()

    def _read_texts(self, table: Table, column: str) -> list[str]:
        return [text for text, _ in read_texts(table, column)]


INPUT_READERS: dict[RowUnit, type[InputReader]] = {"input": InputReader, "word": WordInputReader}


def _read_cells(table: Table, name: str, setting: str, is_numeric: bool) -> np.ndarray:
    if is_numeric:
        return table.get_numeric_column(name, setting)
    return np.array(table.get_text_column(name, setting), object)


def _validate_document_contexts(table: Table, frame: pd.DataFrame, context_names: Sequence[str]) -> None:
    for index, name in enumerate(context_names):
        context = frame[f"{CONTEXT_PREFIX}{index}"]
        mismatch_mask = context != context.groupby(frame["document"]).transform("first")
        if mismatch_mask.any():
            location = table.format_location(int(mismatch_mask.argmax()))
            raise UserError(
                f"{location}: column {name!r} differs between the spans of one document, which are encoded together. "
                "Remove it from data.context, or make each row a text with its context."
            )
