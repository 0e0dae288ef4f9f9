"""Opening a project's training, test and auxiliary tables with the settings of the `data` section."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from foldwise.config.data import DataConfig, TableConfig
from foldwise.data.inputs import INPUT_READERS, InputReader
from foldwise.data.tables import ReadOptions, Table, read_table
from foldwise.tasks.kinds import TASK_CLASSES


def open_training_table(data: DataConfig, raw_directory: Path) -> tuple[Table, InputReader]:
    """Return the table `data.train`, and the reader for its input columns."""
    path = raw_directory / data.train
    # Blank rows at the end have no label, so keeping them would change no row number that is used.
    reader = _create_reader(path, data, raw_directory, (), key_column=data.target[0])
    table_paths = [raw_directory / name for name in (data.train, data.test) if name]
    reader.check_format(table_paths, data.encoding, data.columns)
    return read_table(path, [*data.required_columns, *data.target], reader.options), reader


def open_test_table(data: DataConfig, raw_directory: Path, span_types: Sequence[str]) -> tuple[Table, InputReader]:
    """Return the table `data.test`, and the reader for its input columns, which accepts only `span_types`."""
    assert data.test
    path = raw_directory / data.test
    reader = _create_reader(path, data, raw_directory, span_types, key_column=None)
    options = replace(reader.options, optional_columns=data.target)
    return read_table(path, data.required_columns, options), reader


def open_auxiliary_table(
    source: TableConfig, data: DataConfig, raw_directory: Path, span_types: Sequence[str]
) -> tuple[Table, InputReader]:
    """Return a table of `data.auxiliary`, and the reader for the members' inputs, which accepts only `span_types`."""
    path = raw_directory / source.path
    inputs = data.model_copy(update={"numbers": [], "categories": []})
    reader = _get_reader_class(data).from_table_path(path, inputs, raw_directory, span_types)
    reader = reader.with_format(path, source.encoding, source.columns)
    return read_table(path, [*data.required_columns, *data.target], reader.options), reader


def _get_reader_class(data: DataConfig) -> type[InputReader]:
    return INPUT_READERS[TASK_CLASSES[data.task].row_unit]


def _create_reader(
    path: Path, data: DataConfig, raw_directory: Path, span_types: Sequence[str], key_column: str | None
) -> InputReader:
    # Without `data.id`, rows are numbered, so a blank row must keep its number.
    keep_blank_rows = not (data.id or data.spans)
    options = ReadOptions(data.encoding, data.columns, keep_blank_rows=keep_blank_rows, key_column=key_column)
    return replace(_get_reader_class(data).from_table_path(path, data, raw_directory, span_types), options=options)
