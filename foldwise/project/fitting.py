"""`foldwise.fit`: building a project as `init` does, and running its stages in this process."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.planning.plan_builder import build_plans
from foldwise.project import scaffold
from foldwise.project.fit_directory import FitDirectory
from foldwise.project.fit_result import FitResult, load_fit_result
from foldwise.project.frame_files import save_table
from foldwise.project.host_process import isolate_training_state
from foldwise.project.init import open_temporary_project
from foldwise.project.init_messages import convert_options_to_arguments, translate_messages
from foldwise.project.init_options import InitOptions, InputFiles
from foldwise.project.project_builder import ProjectBuilder
from foldwise.project.runner import run_pipeline

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputTables:
    train: pd.DataFrame | Path
    test: pd.DataFrame | Path | None
    external: list[pd.DataFrame | Path]


def fit_project(
    directory: Path, tables: InputTables, options: InitOptions, custom_code: str | Path | None, start_time: float
) -> FitResult:
    """Validate everything in a staging directory, and only then write to `directory` and train.

    `start_time` is the value of `time.perf_counter` from which a time limit counts.
    """
    output = FitDirectory(directory)
    output.check_replaceable()
    with isolate_training_state(), open_temporary_project(output.paths.root) as staging_directory:
        staging_paths = ProjectPaths(staging_directory)
        scaffold.write_files(staging_directory, output.library_files)
        if custom_code:
            shutil.copyfile(custom_code, staging_paths.custom_code)
        _build_project(staging_paths, tables, options, start_time)
        with output.install_project(staging_directory):
            shutil.rmtree(staging_directory)
            run_pipeline(output.paths)
            return load_fit_result(output.paths, tables.train, tables.test)


def _build_project(paths: ProjectPaths, tables: InputTables, options: InitOptions, start_time: float) -> None:
    files = InputFiles(
        save_table(tables.train, paths.root, "train"),
        None if tables.test is None else save_table(tables.test, paths.root, "test"),
        [save_table(table, paths.root, f"external{number}") for number, table in enumerate(tables.external, 1)],
    )
    data = _convert_setting(options.data, paths.root, "data")
    params = _convert_setting(options.params, paths.root)
    metric = _convert_setting(options.metric, paths.root, "metric")
    builder = ProjectBuilder(paths, replace(options, files=files, data=data, metric=metric, params=params), start_time)
    try:
        builder.build_project()
        with translate_messages(paths.root, builder.copier.original_paths):
            build_plans(paths)
    except UserError as error:
        raise UserError(convert_options_to_arguments(str(error))) from None
    logger.info(convert_options_to_arguments(builder.summary.format_choices()))
    for note in builder.summary.notes:
        logger.warning(convert_options_to_arguments(note))


def _convert_setting(value: Any, directory: Path, key: str = "") -> Any:
    """Return `value` with only YAML's types and paths. Frames are saved in `directory`."""
    match value:
        case dict():
            return {
                str(name): _convert_setting(entry, directory, f"{key}.{name}".lstrip("."))
                for name, entry in value.items()
            }
        case list() | tuple() | range() | np.ndarray() | pd.Index():
            return [_convert_setting(entry, directory, f"{key}.{index}") for index, entry in enumerate(value)]
        case pd.DataFrame():
            return save_table(value, Path(mkdtemp(dir=directory)), "table")
        case np.generic():
            return value.item()
        case str() if key.endswith(".backbone") and value and Path(value).is_dir():
            return Path(value)
        case None | str() | int() | float() | Path():
            return value
    raise UserError(
        f"{key} must be a value that params.yaml can hold, a Path or a DataFrame, got {type(value).__name__}. "
        "Define a custom metric, loss or head in a file, pass that as custom_code, and name it as 'custom.NAME'."
    )
