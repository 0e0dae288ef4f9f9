"""Entity analysis of the final model in token classification: scores per type, and the texts with the most errors."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.core.arrays import FloatArray
from foldwise.report.error_analysis import MAX_ERROR_EXAMPLES, MAX_QUOTE_LENGTH, rank_errors
from foldwise.report.splits import EvaluationSplit
from foldwise.tasks.tags import count_entities, extract_entities
from foldwise.tasks.token_classification import get_text_ids, list_entity_types

# The characters of a long text that are quoted before its largest error.
LEADING_CONTEXT_LENGTH = 200


class Segment(NamedTuple):
    """A part of a text, which is an entity if it has a label."""

    text: str
    label: str = ""
    is_correct: bool = True


class EntityErrorExample(NamedTuple):
    id: str
    true_segments: list[Segment]
    predicted_segments: list[Segment]
    omitted_character_count: int


def compute_type_scores(split: EvaluationSplit) -> pd.DataFrame:
    """Return the counts, precision, recall and F1 of each entity type, most frequent first. 0 / 0 is NaN."""
    counts = count_entities(split.data.values, split.final_predictions.hard_predictions)
    table = pd.DataFrame(counts._asdict(), list_entity_types(split.evaluator.task.classes))
    table["precision"] = table["correct"] / table["predicted"]
    table["recall"] = table["correct"] / table["true"]
    table["f1"] = 2 * table["correct"] / (table["true"] + table["predicted"])
    return table.sort_values("true", ascending=False, kind="stable")


def find_entity_errors(split: EvaluationSplit) -> list[EntityErrorExample]:
    """Return the texts with a wrong tag, in descending order of the largest error of such a word."""
    frame = split.data.frame
    y_true = split.data.values
    hard_predictions = split.final_predictions.hard_predictions
    wrong_rows = rank_errors(split).rows
    worst_rows = wrong_rows[~frame["document"].iloc[wrong_rows].duplicated().to_numpy()][:MAX_ERROR_EXAMPLES]
    entity_types = list_entity_types(split.evaluator.task.classes)
    examples = []
    for row in worst_rows:
        document_mask = (frame["document"] == frame["document"].iloc[row]).to_numpy()
        words = frame[document_mask]
        text = words["document_text"].iloc[0]
        start = max(0, min(frame["start"].iloc[row] - LEADING_CONTEXT_LENGTH, len(text) - MAX_QUOTE_LENGTH))
        quote = text[start : start + MAX_QUOTE_LENGTH]
        offsets = words[["start", "end"]].to_numpy() - start
        true, predicted = (
            _list_entities(offsets, tags[document_mask], entity_types) for tags in (y_true, hard_predictions)
        )
        segments = (_split_quote(quote, true, predicted), _split_quote(quote, predicted, true))
        examples.append(EntityErrorExample(get_text_ids(words["id"][:1])[0], *segments, len(text) - len(quote)))
    return examples


def _list_entities(offsets: np.ndarray, one_hot_tags: FloatArray, entity_types: list[str]) -> set[tuple[int, int, str]]:
    entities = zip(*extract_entities(one_hot_tags.argmax(1)), strict=True)
    return {(offsets[start, 0], offsets[stop - 1, 1], entity_types[index]) for start, stop, index in entities}


def _split_quote(quote: str, entities: set[tuple[int, int, str]], others: set[tuple[int, int, str]]) -> list[Segment]:
    """Split `quote` at `entities`, whose offsets may exceed it. An entity is correct if it is in `others` too."""
    segments = []
    position = 0
    for start, end, label in sorted(entities):
        if end > 0 and start < len(quote):
            segments.append(Segment(quote[position : max(0, start)]))
            segments.append(Segment(quote[max(0, start) : end], label, (start, end, label) in others))
            position = end
    return [*segments, Segment(quote[position:])]
