"""Copying the user's tables, corpora, documents and backbones into a new project's data/raw/."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise.backbones.weight_files import find_model_directory
from foldwise.config.data import DataConfig
from foldwise.core.errors import UserError
from foldwise.data.documents import list_text_files
from foldwise.data.spans import get_document_directory
from foldwise.data.tables import ReadOptions, read_table, write_table
from foldwise.project.column_inference import ColumnProfile, find_text_column
from foldwise.project.headers import is_example_row
from foldwise.project.init_messages import InitSummary
from foldwise.project.init_options import InputFiles
from foldwise.project.scaffold import RAW_DIRECTORY

UNSAFE_NAME_PATTERN = re.compile(r"[^\w.-]")


class RawFileCopier:
    """Copies contents only: through a link, DVC would make the original read-only."""

    def __init__(self, raw_directory: Path, summary: InitSummary) -> None:
        self.raw_directory = raw_directory
        self.summary = summary
        self.original_paths: dict[Path, Path] = {}
        """Maps each copy to the user's file or directory."""

    def copy_table(self, path: Path, stem: str) -> str:
        """Copy a table under a new stem, and return its name in data/raw/."""
        suffix_count = 2 if path.suffix.lower() == ".gz" else 1
        name = stem + "".join(path.suffixes[-suffix_count:])
        _copy_file(path, self._register_copy(name, path))
        return name

    def copy_corpus(self, path: Path, corpus_number: int, text_columns: list[str]) -> tuple[str, int]:
        """Copy a table or a directory of text files, and return its name in data/raw/ and its character count."""
        stem = _get_corpus_stem(corpus_number)
        if path.is_dir():
            text_files = list_text_files(path)
            if not text_files:
                raise UserError(f"--external: {path} contains no .txt file. Pass each table in it separately.")
            output_directory = self._register_copy(stem, path)
            for file in text_files:
                _copy_file(file, output_directory / file.relative_to(path))
            return stem, sum(file.stat().st_size for file in text_files)
        table = read_table(path, text_columns)
        text_column = text_columns[0]
        if table.has_column(text_column) or len(text_columns) > 1:  # A pair's columns are never guessed.
            character_count = sum(len(text) for name in text_columns for text in table.get_text_column(name))
            return self.copy_table(path, stem), character_count
        if is_example_row(table):
            column_names = [f"column{index + 1}" for index in range(len(table.header))]
            table = read_table(path, [], ReadOptions(columns=column_names))
            self.summary.notes.append(f"{path} has no header row, so its first row is kept as an example.")
        try:
            column = find_text_column(table, [ColumnProfile.from_table(table, name) for name in table.columns])
        except UserError:
            raise UserError(f"{path} has no column {text_column!r}. Give its text column that name.") from None
        name = f"{stem}.parquet"
        write_table(pd.DataFrame({text_column: table.get_text_column(column.name)}), self._register_copy(name, path))
        note = f"Column {column.name!r} of {path} is kept as {text_column!r} in {RAW_DIRECTORY / name}."
        self.summary.notes.append(note)
        return name, sum(map(len, column.cells))

    def copy_recipe_files(self, files: InputFiles, data: DataConfig, vector_files: Iterable[str]) -> None:
        """Copy the files that a recipe names and that are beside the training table, as in a competition's download."""
        assert files.train
        names = [*(data.lookup.tables if data.lookup else []), *(data.spans.folder if data.spans else [])]
        paths = {name: files.train.parent / name for name in [*names, *vector_files]}
        if data.spans:  # A table's document directory is renamed along with the table.
            corpora = {_get_corpus_stem(number): path for number, path in enumerate(files.external, 1)}
            tables = {"test": files.test} | corpora
            directories = {
                stem: get_document_directory(path) for stem, path in tables.items() if path and path.is_file()
            }
            paths |= {stem: directory for stem, directory in directories.items() if directory not in paths.values()}
        for name, path in paths.items():
            if self.raw_directory / name not in self.original_paths:
                self._copy_path(path, name)

    def copy_setting_paths(self, value: Any, key: str = "") -> Any:
        """Copy each `Path` in the setting `key`, and return `value` with the names of the copies instead."""
        match value:
            case dict():
                return {
                    name: self.copy_setting_paths(entry, f"{key}.{name}".lstrip(".")) for name, entry in value.items()
                }
            case list():
                return [self.copy_setting_paths(entry, f"{key}.{index}") for index, entry in enumerate(value)]
            case Path():
                if not value.exists():
                    raise UserError(f"{key}: {value} does not exist. Correct the path.")
                name = f"{UNSAFE_NAME_PATTERN.sub('_', key)}/{value.resolve().name}"
                if key.endswith(".backbone"):
                    self.copy_backbone(value, name)
                else:
                    self._copy_path(value, name)
                return name
        return value

    def copy_backbone(self, directory: Path, name: str) -> None:
        """Copy a saved model without its subdirectories, which hold exports and checkpoints that are never read."""
        model_directory = find_model_directory(directory)
        if not (model_directory / "config.json").is_file():
            raise UserError(
                f"--backbone: {directory} has no config.json. Pass the directory that save_pretrained wrote."
            )
        output_directory = self._register_copy(name, directory)
        for file in filter(Path.is_file, model_directory.glob("[!.]*")):
            _copy_file(file, output_directory / file.name)

    def _copy_path(self, path: Path, name: str) -> None:
        output_path = self._register_copy(name, path)
        if path.is_dir():
            if self.raw_directory.is_relative_to(path.resolve()):
                raise UserError(f"{path} contains the new project, so it cannot be copied into it. Move one of them.")
            shutil.copytree(path, output_path, copy_function=shutil.copyfile)
        elif path.is_file():
            _copy_file(path, output_path)

    def _register_copy(self, name: str, original_path: Path) -> Path:
        self.original_paths[self.raw_directory / name] = original_path
        return self.raw_directory / name


def _copy_file(source_path: Path, output_path: Path) -> None:
    output_path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source_path, output_path)


def _get_corpus_stem(corpus_number: int) -> str:
    return f"external{corpus_number}"
