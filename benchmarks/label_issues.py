"""How well data/label_issues.csv finds randomly flipped labels, against cleanlab on the same probabilities.

The table needs the columns `text` and TARGET. cleanlab is not a dependency of foldwise, so install it first.
"""

import shutil
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

from benchmarks.support.project import run_stages
from benchmarks.support.timing import print_header, print_row
from foldwise.config.plans import MemberPlan
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths
from foldwise.ensemble.prediction_files import save_predictions
from foldwise.members.cross_fit import cross_fit
from foldwise.pipeline.training.members import create_member_trainer
from foldwise.report.label_issues import build_label_issue_table
from foldwise.report.splits import EvaluationSplit
from foldwise.tasks.base import Predictions, Task, Thresholds
from foldwise.tasks.kinds import load_task
from foldwise.tasks.scoring import Evaluator

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
FLIPPED_FRACTION = 0.05
MEMBER_KEYS = ["baseline", "probe/frozen"]


def prepare_project(paths: ProjectPaths, table_path: Path, target: str) -> None:
    params = {
        "folds": 3,
        "data": {"task": "classification", "train": table_path.name, "text": "text", "target": target},
        "members": {"untrained": {"backbone": BACKBONE}},
        "probes": {"frozen": {"backbone": BACKBONE, "model": "logistic"}},
        "rounds": {},
        "students": [],
    }
    paths.raw.mkdir(parents=True)
    shutil.copy(table_path, paths.raw)
    paths.params.write_text(yaml.safe_dump(params))
    run_stages(paths.root, "plan", "prepare")


def flip_labels(train_data: Dataset, seed: int) -> Dataset:
    """Change random rows to a uniformly drawn other class."""
    rng = np.random.default_rng(seed)
    row_count, class_count = train_data.values.shape
    rows = rng.choice(row_count, round(FLIPPED_FRACTION * row_count), replace=False)
    labels = train_data.values.argmax(1)
    labels[rows] = (labels[rows] + rng.integers(1, class_count, len(rows))) % class_count
    return Dataset(train_data.frame, np.eye(class_count)[labels])


def rank_rows(task: Task, data: Dataset, probabilities: FloatArray, directory: Path) -> dict[str, IntArray]:
    """Return the row indices in each method's order."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    predictions = Predictions(probabilities, task.apply_thresholds(probabilities, Thresholds()))
    save_predictions(directory / "final", task, data, predictions)
    table = build_label_issue_table(EvaluationSplit("cv", Evaluator(task, "accuracy"), data, directory.joinpath))
    rankings = {"label_issues.csv": data.frame.index.get_indexer(table.index)}
    labels = data.values.argmax(1)
    for method in ("self_confidence", "normalized_margin"):
        rankings[f"issues, {method}"] = find_label_issues(
            labels, probabilities, return_indices_ranked_by=method, n_jobs=1
        )
    for method in ("self_confidence", "confidence_weighted_entropy"):
        rankings[f"quality, {method}"] = get_label_quality_scores(labels, probabilities, method=method).argsort()
    return rankings


def compare_rankings(paths: ProjectPaths, seed_count: int) -> None:
    """Print the mean fraction of the flipped rows that are among as many rows at the top of each ranking."""
    task = load_task(paths.task)
    train_data = Dataset.load(paths.train)
    trainers = {
        key: create_member_trainer(paths, MemberPlan.load(paths.get_plan_path(key)), train_data.frame)
        for key in MEMBER_KEYS
    }
    recalls = defaultdict(lambda: defaultdict(list))
    for seed in range(seed_count):
        noisy_data = flip_labels(train_data, seed)
        is_flipped = (noisy_data.values != train_data.values).any(1)
        probabilities = {}
        for key, trainer in trainers.items():
            with TemporaryDirectory() as member_directory:
                oof = cross_fit(trainer, noisy_data, Path(member_directory))
            probabilities[key] = oof.get_values_by_id(train_data.frame["id"])
        probabilities["their mean"] = np.mean(list(probabilities.values()), 0)
        for key, values in probabilities.items():
            for method, rows in rank_rows(task, noisy_data, values, paths.root).items():
                recalls[key][method].append(is_flipped[rows[: is_flipped.sum()]].sum() / is_flipped.sum())
    print_header("", *recalls["their mean"])
    for key, recalls_by_method in recalls.items():
        print_row(key, *(f"{np.mean(values):.3f}" for values in recalls_by_method.values()))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("target")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    with TemporaryDirectory() as project_directory:
        paths = ProjectPaths(Path(project_directory))
        prepare_project(paths, arguments.table, arguments.target)
        compare_rankings(paths, arguments.seeds)


if __name__ == "__main__":
    main()
