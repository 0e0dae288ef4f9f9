"""Tiny projects of every task kind, whose stages run in this process without DVC."""

from importlib import import_module

import numpy as np
import yaml

from foldwise.core.paths import ProjectPaths
from foldwise.data.tables import write_table
from tests.support.entities import make_tagged_texts
from tests.support.multilabel import LABELS, make_labeled_reviews
from tests.support.pairs import make_pairs
from tests.support.project import Project
from tests.support.tiny_models import make_essays, make_reviews, save_backbone

ROW_COUNT = 24
SPANS = {"document": "essay", "column": "whole", "type": "kind"}
# Each case's table generator and `data` section.
TASK_CASES = {
    "regression": (make_reviews, {"task": "regression", "target": ["score", "length"]}),
    "spans": (make_essays, {"task": "classification", "target": ["liked"], "spans": SPANS}),
    "multilabel": (make_labeled_reviews, {"task": "multilabel", "target": LABELS}),
    "preference": (make_pairs, {"task": "preference", "target": ["winner"], "text": ["response_a", "response_b"]}),
    "tokens": (make_tagged_texts, {"task": "token_classification", "target": ["entities"]}),
}


def create_task_project(root, case, changes):
    """Return a project of two folds with the member `a`. Its `other.jsonl` has other labeled rows."""
    make_table, data = TASK_CASES[case]
    project = Project(root)
    save_backbone(project.raw / "tiny", layers=1)
    write_training_table(project, case)
    write_table(make_table(ROW_COUNT, seed=2)[:ROW_COUNT], project.raw / "other.jsonl")
    params = {
        "data": {"train": "train.jsonl", "text": "text", "fold": "fold"} | data,
        "members": {"a": {"backbone": "tiny", "lr": 0.01}},
        "epochs": 1,
        "precision": "fp32",
        "mlm": {"epochs": 0},
        "rounds": {"student1": "finetune"},
        "students": ["a"],
    }
    (root / "params.yaml").write_text(yaml.safe_dump(params))
    project.set_params(changes)
    return project


def write_training_table(project, case, redrawn_fold=None):
    """The rows of `redrawn_fold` get other labels. Entities belong to their text, so they are removed."""
    make_table, data = TASK_CASES[case]
    table = make_table(ROW_COUNT)[:ROW_COUNT].assign(fold=np.arange(ROW_COUNT) % 2)
    for name in data["target"]:
        cells = table[name].tolist()
        other_cells = [[]] * ROW_COUNT if case == "tokens" else cells[-1:] + cells[:-1]
        table[name] = [(other_cells if row % 2 == redrawn_fold else cells)[row] for row in range(ROW_COUNT)]
    write_table(table, project.raw / "train.jsonl")


def run_stages(project, *commands):
    """Run each command, which is a stage script and its arguments, such as `finetune a`."""
    for command in commands:
        stage, *arguments = command.split()
        import_module(f"stages.{stage}").main(ProjectPaths(project.root), *arguments)
