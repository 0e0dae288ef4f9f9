"""The Python API for training."""

# Imported on first use, so that an invalid argument is reported at once, and a time limit counts the imports.
__lazy_modules__ = ["foldwise.project.fit_result", "foldwise.project.fitting"]

import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise.config.fields import as_list
from foldwise.core.errors import UserError
from foldwise.project.fit_result import FitResult
from foldwise.project.fitting import InputTables, fit_project
from foldwise.project.frame_files import convert_table
from foldwise.project.host_process import defer_garbage_collection, show_progress
from foldwise.project.init_options import InitOptions

__all__ = ["FitResult", "fit"]


def fit(
    train: Any,
    target: str | Sequence[str] | None = None,
    *,
    test: Any = None,
    external: Any = None,
    text: str | Sequence[str] | None = None,
    id: str | None = None,
    group: str | None = None,
    task: str | None = None,
    classes: Sequence[Any] | None = None,
    symmetric: bool | None = None,
    metric: str | None = None,
    backbone: str | Path | Sequence[str | Path] | None = None,
    recipe: str | None = None,
    preset: str | None = None,
    time_limit: str | float | timedelta | None = None,
    custom_code: str | Path | None = None,
    output_directory: str | Path = "foldwise-run",
    verbose: bool = True,
    **params: Any,
) -> FitResult:
    """Train the whole pipeline in this process, and leave a project that `dvc repro` reproduces.

    The arguments from `text` to `recipe`, and `target`, are the options of `foldwise init`, and are inferred alike.

        result = foldwise.fit(train_frame, target="label", test=test_frame, epochs=2)
        result.predictor.predict(["A fine film."])

    Args:
        train: The labeled rows, as a DataFrame, anything that `pandas.DataFrame` accepts, or the path of a table.
        test: Rows to predict, in the same forms. Those with labels are scored as a holdout.
        external: Unlabeled text: a table, a sequence of texts, or a list of DataFrames and `Path` objects.
        preset: "fast", "balanced" or "best". With `time_limit`, it is the most that is trained.
        time_limit: The duration of this call, such as "10m", or in seconds. The best plan that fits is chosen.
        custom_code: A Python file that defines the metrics, losses and heads that settings name as `custom.NAME`.
        output_directory: The project. A later call replaces what an earlier one wrote, and reuses its trained models.
        verbose: Whether to print progress. A level that is set on the `foldwise` logger takes precedence.
        params: Any other key of params.yaml. A `Path` or a DataFrame in a value is copied into the project.

    Raises:
        UserError: The data or a setting is invalid, or a file in `output_directory` would be overwritten.
    """
    start_time = time.perf_counter()
    arguments = {
        "target": target,
        "text": text,
        "id": id,
        "group": group,
        "task": task,
        "classes": None if classes is None else list(map(str, classes)),
        "symmetric": symmetric,
    }
    data = _merge_data_section(arguments, params.pop("data", {}))
    if backbone and "members" in params:
        raise UserError("backbone and members both define the members. Pass only one of them.")
    text_columns = _convert_to_list(data.get("text", "text"))
    tables = InputTables(
        convert_table(train, "train", text_columns),
        None if test is None else convert_table(test, "test", text_columns),
        [convert_table(corpus, "external", text_columns) for corpus in _list_corpora(external)],
    )
    backbones = list(map(str, _convert_to_list(backbone)))
    options = InitOptions(
        data=data,
        metric=metric,
        backbones=backbones,
        recipe=recipe,
        preset=preset,
        time_limit=time_limit,
        params=params,
    )
    with show_progress(verbose), defer_garbage_collection():
        return fit_project(Path(output_directory), tables, options, custom_code, start_time)


def _merge_data_section(arguments: dict[str, Any], data: Any) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise UserError(
            f"data must be a dict of the keys in that section, got {type(data).__name__}. Pass rows as train."
        )
    for key in ("train", "test", "external"):
        if key in data:
            raise UserError(f"data.{key} is an argument of fit. Pass it as {key}=.")
    given = {key: value for key, value in arguments.items() if value is not None}
    for key in given.keys() & data.keys():
        raise UserError(f"{key} is given twice, as an argument and in data. Remove one.")
    return {key: value for key, value in (data | given).items() if value is not None}


def _list_corpora(external: Any) -> list[Any]:
    if external is None:
        return []
    if isinstance(external, list | tuple) and all(isinstance(entry, pd.DataFrame | Path) for entry in external):
        return list(external)
    return [external]


def _convert_to_list(value: Any) -> list[Any]:
    return list(value) if pd.api.types.is_list_like(value) else as_list(value)
