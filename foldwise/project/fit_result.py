"""The result of `foldwise.fit`, read from the outputs of the stages."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise.config.plans import PreparePlan
from foldwise.core.columns import has_words
from foldwise.core.dataset import Dataset
from foldwise.core.files import read_json
from foldwise.core.paths import ProjectPaths
from foldwise.data.frames import assemble_frame
from foldwise.data.project_tables import open_test_table, open_training_table
from foldwise.data.tables import Table
from foldwise.ensemble.prediction_files import load_predictions
from foldwise.inference.predictor import Predictor
from foldwise.tasks.base import Task


@dataclass(frozen=True)
class FitResult:
    scores: dict[str, Any]
    """The content of metrics/scores.json: each model's score under `cv`, and under `holdout` if there is one."""
    directory: Path
    """The project's root."""
    oof: pd.DataFrame = field(repr=False)
    """The final model's out-of-fold predictions: the columns of `Predictor.predict`, and `fold`, counted from 1."""
    predictions: pd.DataFrame | None = field(repr=False)
    """The predictions of the test table, or None without one."""
    predictor: Predictor = field(repr=False)


def load_fit_result(paths: ProjectPaths, train: pd.DataFrame | Path, test: pd.DataFrame | Path | None) -> FitResult:
    """Read the outputs of a finished run. Predictions get the index of `train` or `test` where that is a frame."""
    predictor = Predictor.load(paths.final, trust_code=True)
    task = predictor.model.evaluator.task
    plan = PreparePlan.load(paths.get_plan_path("prepare"))
    train_table, _ = open_training_table(plan.data, paths.raw)
    oof = _align_rows(_load_oof(paths, plan, task), plan.data.id, train_table, train)
    predictions = None
    if test is not None:
        test_table, _ = open_test_table(plan.data, paths.raw, task.span_types)
        output = task.aggregate_output(pd.read_parquet(paths.predictions_parquet), Dataset.load(paths.test).frame)
        predictions = _align_rows(output, plan.data.id, test_table, test)
    return FitResult(read_json(paths.scores), paths.root, oof, predictions, predictor)


def _load_oof(paths: ProjectPaths, plan: PreparePlan, task: Task) -> pd.DataFrame:
    train_data = Dataset.load(paths.train)
    frame = train_data.frame[train_data.get_fold_mask(plan.only_folds)].reset_index(drop=True)
    columns = task.build_output_columns(load_predictions(paths.get_cv_prediction_path("final"), task))
    output = assemble_frame([plan.data.id or "row", *columns], [frame["id"].array, *columns.values()])
    output = task.aggregate_output(output, frame)
    folds = frame["fold"]
    if has_words(frame):  # Each row is then an entity, indexed by its document.
        folds = folds.groupby(frame["document"].astype(int)).first()
    output.insert(len(output.columns), "fold", folds.loc[output.index].to_numpy() + 1, allow_duplicates=True)
    return output


def _align_rows(output: pd.DataFrame, id_column: str | None, table: Table, source: pd.DataFrame | Path) -> pd.DataFrame:
    """Give `output`, whose first column has the ids as text, the index and the id type of the rows in `source`."""
    ids = output.iloc[:, 0]
    rows = pd.Index(table.get_text_column(id_column)).get_indexer(pd.Index(ids)) if id_column else ids.to_numpy(int)
    output = output.set_axis(rows if isinstance(source, Path) else source.index[rows])
    if not id_column:
        output[ids.name] = rows
    elif isinstance(source, pd.DataFrame) and id_column in source.columns:
        output[ids.name] = source[id_column].array[rows]
    return output
