"""One run per task, seed and variant. Each is saved when it ends, and is not repeated."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

import foldwise
from benchmarks.quality import run_baseline
from benchmarks.suite.datasets import TASKS
from foldwise.core.files import read_json, write_json
from foldwise.core.paths import ProjectPaths
from foldwise.tasks.kinds import load_task
from foldwise.tasks.metrics import get_metric
from foldwise.tasks.scoring import Evaluator

# `settings`, `seconds`, and `errors` by a dotted key of metrics/scores.json, such as `cv.finetune.minilm`.
RunResult = dict[str, Any]


@dataclass(frozen=True)
class Replicate:
    """One sample of one task, on which all variants get the same rows and folds."""

    task_name: str
    seed: int
    data_directory: Path
    output_directory: Path
    has_holdout: bool

    def run_variant(self, name: str, settings: dict[str, Any]) -> RunResult:
        """`settings` are arguments of `foldwise.fit`. `external: null` withholds the unlabeled rows."""
        return self._run_once(name, settings, lambda: self._fit(name, settings))

    def run_baseline(self, name: str, interpreter: Path, lr: float, variant_name: str) -> RunResult:
        """Train a baseline on the prepared rows of the run `variant_name`, with its backbone and hyperparameters."""

        def train() -> tuple[dict[str, Any], float]:
            paths = ProjectPaths(self._get_directory(variant_name))
            evaluator = Evaluator(load_task(paths.task), TASKS[self.task_name].metric)
            score, seconds = run_baseline(name, interpreter, paths, evaluator, lr)
            return {"holdout": {"final": score}}, seconds

        variant_settings = read_json(self._get_result_path(variant_name))["settings"]
        return self._run_once(f"{name}-{lr:g}", variant_settings, train)

    def _fit(self, name: str, settings: dict[str, Any]) -> tuple[dict[str, Any], float]:
        task = TASKS[self.task_name]
        sample = task.draw_sample(self.data_directory, self.seed)
        arguments = {"external": sample.external, "metric": task.metric, "seed": self.seed} | task.options | settings
        directory = self._get_directory(name)
        start_time = time.perf_counter()
        test = sample.holdout if self.has_holdout else None
        result = foldwise.fit(sample.train, "label", test=test, output_directory=directory, **arguments)
        seconds = time.perf_counter() - start_time
        shutil.rmtree(directory / "models")
        return result.scores, seconds

    def _run_once(
        self, name: str, settings: dict[str, Any], train: Callable[[], tuple[dict[str, Any], float]]
    ) -> RunResult:
        path = self._get_result_path(name)
        settings = settings | {"holdout": self.has_holdout}
        if not path.exists() or read_json(path)["settings"] != settings:
            scores, seconds = train()
            errors = pd.json_normalize(scores).iloc[0]
            if get_metric(TASKS[self.task_name].metric).higher_is_better:
                errors = 1 - errors
            write_json(path, {"settings": settings, "seconds": seconds, "errors": errors.to_dict()})
        return read_json(path)

    def _get_directory(self, name: str) -> Path:
        return self.output_directory / self.task_name / f"seed{self.seed}" / name

    def _get_result_path(self, name: str) -> Path:
        return self._get_directory(name).with_name(f"{name}.json")
