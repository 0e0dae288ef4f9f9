"""Error analysis of the final model: scores by the user's groups, and the rows with the largest errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldwise.config.members import BASELINE_KEY
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.columns import get_text_columns
from foldwise.report.splits import EvaluationSplit
from foldwise.tasks.base import ErrorDescription

MIN_ROWS_PER_GROUP = 5
MAX_SCORED_GROUPS = 1000
WORST_GROUP_COUNT = 15
BEST_GROUP_COUNT = 5
MAX_ERROR_EXAMPLES = 15
MAX_QUOTE_LENGTH = 700


class GroupScore(NamedTuple):
    name: str
    row_count: int
    final_score: float
    baseline_score: float


@dataclass(frozen=True)
class GroupScores:
    split: EvaluationSplit
    group_count: int
    scores: list[GroupScore]
    """Of the largest groups, from worst to best."""

    @property
    def worst(self) -> list[GroupScore]:
        return self.scores[:WORST_GROUP_COUNT]

    @property
    def best(self) -> list[GroupScore]:
        return self.scores[WORST_GROUP_COUNT:][-BEST_GROUP_COUNT:]


class RankedErrors(NamedTuple):
    """The rows with a wrong hard prediction, in descending order of their largest error in a wrong output."""

    rows: IntArray
    outputs: IntArray
    sizes: FloatArray
    """From `Task.compute_errors`."""


class ErrorExample(NamedTuple):
    id: str
    text: str
    omitted_character_count: int
    error: ErrorDescription
    second_text: str | None = None
    """Of a text pair. `omitted_character_count` covers both texts."""


def compute_group_scores(split: EvaluationSplit) -> GroupScores:
    """Score the user's groups. The fold split may have merged several of them, if they share a text."""
    group_ids, names = split.data.frame["group_name"].factorize()
    sizes = np.bincount(group_ids)
    sorted_rows = np.argsort(group_ids, kind="stable")
    ends = sizes.cumsum()
    models = [split.final_predictions, split.load_predictions(BASELINE_KEY)]
    scores = []
    for group in np.argsort(-sizes, kind="stable")[:MAX_SCORED_GROUPS]:
        if sizes[group] >= MIN_ROWS_PER_GROUP:
            rows = sorted_rows[ends[group] - sizes[group] : ends[group]]
            scores.append(GroupScore(names[group], len(rows), *(split.score_rows(model, rows) for model in models)))
    scores.sort(key=lambda score: -split.evaluator.metric.to_loss(score.final_score))
    return GroupScores(split, len(names), scores)


def rank_errors(split: EvaluationSplit) -> RankedErrors:
    task = split.evaluator.task
    y_true = task.harden_labels(split.data.values)
    values, hard_predictions = split.final_predictions
    wrong_mask = (y_true != hard_predictions) & ~np.isnan(y_true)
    errors = np.where(wrong_mask, task.compute_errors(y_true, values), -np.inf)
    sizes = errors.max(1)
    rows = np.argsort(-sizes, kind="stable")[: wrong_mask.any(1).sum()]
    return RankedErrors(rows, errors.argmax(1)[rows], sizes[rows])


def find_largest_errors(split: EvaluationSplit) -> list[ErrorExample]:
    task = split.evaluator.task
    y_true = task.harden_labels(split.data.values)
    errors = rank_errors(split)
    examples = []
    for row, output in zip(errors.rows[:MAX_ERROR_EXAMPLES].tolist(), errors.outputs, strict=False):
        row_id, *texts = split.data.frame.iloc[row][["id", *get_text_columns(split.data.frame)]]
        quotes = [text[:MAX_QUOTE_LENGTH] for text in texts]
        omitted_count = sum(map(len, texts)) - sum(map(len, quotes))
        error = task.describe_error(y_true, split.final_predictions, row, output)
        examples.append(ErrorExample(row_id, quotes[0], omitted_count, error, *quotes[1:]))
    return examples
