"""IOB2 tags: constrained Viterbi decoding, entity extraction and strict entity F1.

Output 0 is O. Entity type t has the outputs 2t + 1 (B) and 2t + 2 (I). Rows are words in reading order. No valid
document starts with I, so the entities of concatenated documents are found without their boundaries.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foldwise.core.arrays import BoolArray, FloatArray, IntArray

OUTSIDE_TAG = "O"
BEGIN_OUTPUTS = slice(1, None, 2)
INSIDE_OUTPUTS = slice(2, None, 2)
MIN_TAG_SCORE = 1e-12


class EntityRanges(NamedTuple):
    """Each entity's first row, the row after its last, and the index of its type."""

    starts: IntArray
    stops: IntArray
    types: IntArray


class EntityCounts(NamedTuple):
    """The number of entities per type."""

    true: IntArray
    predicted: IntArray
    correct: IntArray


def list_tags(entity_types: Sequence[str]) -> list[str]:
    return [OUTSIDE_TAG, *(f"{prefix}-{name}" for name in entity_types for prefix in "BI")]


def get_begin_tag(type_index: int) -> int:
    """Return the output of a type's B tag. Its I tag is the next."""
    return 2 * type_index + 1


def extract_entities(tags: IntArray) -> EntityRanges:
    """Return the entities in a sequence of output indices. As in conlleval, an I that continues nothing starts one."""
    types = (tags - 1) // 2
    is_continuation = (tags > 0) & (tags % 2 == 0) & (np.diff(types, prepend=-1) == 0)
    boundaries = np.append(np.flatnonzero(~is_continuation), len(tags))
    is_entity = tags[boundaries[:-1]] > 0
    starts = boundaries[:-1][is_entity]
    return EntityRanges(starts, boundaries[1:][is_entity], types[starts])


def count_entities(y_true: FloatArray, y_pred: FloatArray) -> EntityCounts:
    """Count the entities in two arrays of one-hot rows. A correct one has the same type, first word and last word."""
    true = extract_entities(y_true.argmax(1))
    predicted = extract_entities(y_pred.argmax(1))
    _, left, right = np.intersect1d(true.starts, predicted.starts, assume_unique=True, return_indices=True)
    is_correct = (true.stops[left] == predicted.stops[right]) & (true.types[left] == predicted.types[right])
    type_lists = (true.types, predicted.types, true.types[left[is_correct]])
    return EntityCounts(*(np.bincount(types, minlength=y_true.shape[1] // 2) for types in type_lists))


def entity_f1(y_true: FloatArray, y_pred: FloatArray) -> float:
    """Return the micro-averaged F1 of exactly matching entities."""
    counts = count_entities(y_true, y_pred)
    return 2 * int(counts.correct.sum()) / max(1, int(counts.true.sum() + counts.predicted.sum()))


def decode_tags(scores: FloatArray, is_first_word: BoolArray) -> IntArray:
    """Return the valid tag sequence with the highest product of `scores` (words x tags) in each document.

    A word is certainly O if that gains more than the next word can lose by changing from I to B. This holds for most
    words, so Viterbi runs only on the short segments between them, and on all those segments at once.
    """
    scores = scores.clip(MIN_TAG_SCORE)
    inside_gains = (scores[:, INSIDE_OUTPUTS] / scores[:, BEGIN_OUTPUTS]).max(1).clip(1)
    next_gains = np.roll(np.where(is_first_word, 1, inside_gains), -1)
    rows = np.flatnonzero(scores[:, 0] < scores[:, 1:].max(1) * next_gains)
    tags = np.zeros(len(scores), int)
    tags[rows] = _run_viterbi(np.log(scores[rows]), is_first_word[rows] | (np.diff(rows, prepend=-2) > 1))
    return tags


def _run_viterbi(path_scores: FloatArray, is_segment_start: BoolArray) -> IntArray:
    """Decode concatenated segments in time linear in words x tags. The log scores are overwritten."""
    indices = np.arange(len(path_scores))
    positions = indices - np.maximum.accumulate(indices * is_segment_start)
    rows_by_position = np.split(np.argsort(positions, kind="stable"), np.bincount(positions).cumsum()[:-1])
    path_scores[is_segment_start, INSIDE_OUTPUTS] = -np.inf
    # Scores are relative to the best path to the previous word, which any O or B can follow.
    for rows in rows_by_position[1:]:
        previous = path_scores[rows - 1]
        continued_scores = np.maximum(previous[:, BEGIN_OUTPUTS], previous[:, INSIDE_OUTPUTS])
        path_scores[rows, INSIDE_OUTPUTS] += continued_scores - previous.max(1, keepdims=True)
    tags = path_scores.argmax(1)
    for rows in reversed(rows_by_position[1:]):
        inside_rows = rows[(tags[rows] > 0) & (tags[rows] % 2 == 0)]
        inside_tags = tags[inside_rows]
        follows_begin = path_scores[inside_rows - 1, inside_tags - 1] >= path_scores[inside_rows - 1, inside_tags]
        tags[inside_rows - 1] = inside_tags - follows_begin
    return tags
