"""Time and peak memory of every stage that trains no neural network, on many short rows.

The member is a tiny model that is trained on 200 rows. Its out-of-fold predictions for the large table are simulated.
"""

import shutil
from collections.abc import Callable
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import typer
import yaml

from benchmarks.support.forking import measure_forked_stage, run_stage_in_process
from benchmarks.support.project import ResourceUsage, run_module
from benchmarks.support.task_workloads import TASK_WORKLOADS, TaskWorkload
from benchmarks.support.timing import print_header, print_row
from benchmarks.support.workloads import generate_texts, prepare_backbone
from foldwise.config.schema import StackConfig
from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths
from foldwise.tasks.kinds import load_task

DATA = {"train": "train.parquet", "test": "test.parquet", "external": "external.parquet", "text": "text", "target": "y"}
PARAMS = {
    "folds": 3,
    "epochs": 1,
    "members": {"m": {"backbone": "tiny"}},
    "rounds": {"student1": "finetune"},
    "students": ["m"],
    "mlm": {"epochs": 0},
}
SETUP_STAGES = [
    "plan",
    "prepare",
    "corpus",
    "mlm m",
    "auxiliary m",
    "finetune m",
    "pseudo_label student1",
    "student student1 m",
    "refit m",
    "distill",
]
TIMED_STAGES = [
    "prepare",
    "corpus",
    "baseline",
    "pseudo_label student1",
    "blend",
    "stack",
    "export",
    "predict",
    "evaluate",
    "report",
]
SETUP_ROW_COUNT = 200


def write_tables(raw_directory: Path, workload: TaskWorkload, train_row_count: int, label_count: int) -> None:
    """Write the training table, and a test table and an external corpus with a tenth as many rows each."""
    backbone = prepare_backbone(raw_directory, "tiny")
    text_count = train_row_count // workload.rows_per_text
    text_counts = {"train": text_count, "test": text_count // 10, "external": text_count // 10}
    for seed, (name, count) in enumerate(text_counts.items()):
        texts = pd.Series(generate_texts(backbone, "short", count, seed))
        table = workload.build_table(texts, np.random.default_rng(seed), label_count)
        table.to_parquet(raw_directory / f"{name}.parquet")


def simulate_oof(paths: ProjectPaths) -> None:
    train_data = Dataset.load(paths.train)
    task = load_task(paths.task)
    rng = np.random.default_rng(0)
    prior_logits = task.invert_activation(train_data.values.mean(0, keepdims=True))
    for member_key in ("finetune/m", "student1/m"):
        logits = prior_logits + 2 * train_data.values + rng.normal(size=train_data.values.shape)
        Dataset(train_data.frame[["id", "fold"]], task.apply_activation(logits)).save(paths.get_oof_path(member_key))


def run_timed_stages[T](paths: ProjectPaths, run_stage: Callable[[Path, str], T]) -> list[T]:
    usages = []
    for stage in TIMED_STAGES:
        if stage == "blend":
            simulate_oof(paths)
        if stage == "export":
            shutil.rmtree(paths.final, ignore_errors=True)
        usages.append(run_stage(paths.root, stage))
    return usages


def run_stage_process(project_directory: Path, stage: str) -> ResourceUsage:
    return run_module(project_directory, f"stages.{stage}")


def main(
    tasks: Annotated[str, typer.Option(help=f"Comma-separated, from {', '.join(TASK_WORKLOADS)}.")] = "binary",
    rows: Annotated[str, typer.Option(help="Comma-separated training row counts, or word counts.")] = "100000,1000000",
    labels: Annotated[str, typer.Option(help="Comma-separated label counts of the multilabel task.")] = "5",
    trees: Annotated[int, typer.Option(help="The value of stack.trees.")] = StackConfig().trees,
    fork: Annotated[bool, typer.Option(help="Measure CPU time and added memory, without imports.")] = False,
) -> None:
    row_counts = list(map(int, rows.split(",")))
    for name, label_count in product(tasks.split(","), map(int, labels.split(","))):
        workload = TASK_WORKLOADS[name]
        params = PARAMS | {"metric": workload.metric, "data": DATA | workload.data, "stack": {"trees": trees}}
        usages = []
        with TemporaryDirectory() as project_directory:
            paths = ProjectPaths(Path(project_directory))
            paths.params.write_text(yaml.safe_dump(params))
            write_tables(paths.raw, workload, SETUP_ROW_COUNT * workload.rows_per_text, label_count)
            for stage in SETUP_STAGES:
                run_stage_in_process(paths.root, stage)
            output_count = len(load_task(paths.task).output_names)
            if fork:  # The forked processes inherit the modules that this pass imports.
                run_timed_stages(paths, run_stage_in_process)
            for row_count in row_counts:
                write_tables(paths.raw, workload, row_count, label_count)
                usages.append(run_timed_stages(paths, measure_forked_stage if fork else run_stage_process))
        print_header(
            f"{name}, {output_count} outputs",
            *(f"{count:,} rows, {unit}" for count in row_counts for unit in ("s", "GB")),
        )
        for stage, *stage_usages in zip(TIMED_STAGES, *usages, strict=True):
            print_row(stage.split()[0], *(f"{seconds:.2f} | {gigabytes:.3f}" for seconds, gigabytes in stage_usages))


if __name__ == "__main__":
    typer.run(main)
