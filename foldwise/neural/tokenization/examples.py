"""The one input type: a token sequence with the spans to score in it.

A whole text is one span. Span positions are stored as data, and never recovered by scanning token ids.
"""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldwise.core.arrays import FloatArray, IntArray

TOKENIZER_FILE = "tokenizer.json"
NO_TYPE = -1


class Span(NamedTuple):
    row: int
    start: int
    stop: int
    weight: float = 1.0
    """Its weight in its row's prediction. It is less than 1 if the row is split over several windows."""


# Not frozen: that quadruples the cost of construction, which limits prediction on a GPU.
@dataclass(slots=True)
class Example:
    input_ids: IntArray
    spans: tuple[Span, ...] = ()
    span_type_ids: IntArray | None = None
    """Per token, the id of a further embedding to add to it, or NO_TYPE."""
    second_segment_start: int = 0
    """The index at which the text begins after a context, or 0 if the tokenizer has no segment ids."""
    truncated: bool = False
    context_truncated: bool = False
    text_spans: tuple[Span, ...] = ()
    """For a pair, the tokens of its first and of its second text, in whichever order `input_ids` has them."""
    sequences: tuple["Example", ...] = ()
    """The lengths and segments of the independent sequences that `input_ids` concatenates, if there are several."""

    def __len__(self) -> int:
        return len(self.input_ids)


def get_sequences(examples: Sequence[Example]) -> list[Example]:
    """Return the units of self-attention. A bi-encoder's example has two."""
    return [sequence for example in examples for sequence in example.sequences or (example,)]


def get_lengths(examples: Sequence[Example]) -> IntArray:
    """Return the length of each of `get_sequences`."""
    return np.array([len(sequence.input_ids) for sequence in get_sequences(examples)])


def get_spans(examples: Sequence[Example]) -> list[Span]:
    return [span for example in examples for span in example.spans]


def get_row_indices(examples: Sequence[Example]) -> list[int]:
    return [span.row for span in get_spans(examples)]


def select_examples(examples: Sequence[Example], row_mask: np.ndarray) -> tuple[list[Example], np.ndarray]:
    """Return the examples that contain a row in `row_mask`, and that mask restricted to the rows which they contain."""
    selected = [example for example in examples if any(row_mask[span.row] for span in example.spans)]
    return selected, row_mask[np.unique(get_row_indices(selected))]


def aggregate_by_row(batches: Sequence[tuple[list[Span], FloatArray]]) -> FloatArray:
    """Undo the length sort, and average each row's windows. Each batch is its spans and spans x outputs."""
    rows = np.array([span.row for spans, _ in batches for span in spans])
    weights = np.array([span.weight for spans, _ in batches for span in spans])
    values = np.concatenate([outputs for _, outputs in batches]) * weights[:, None]
    order = np.argsort(rows, kind="stable")
    return np.add.reduceat(values[order], np.flatnonzero(np.diff(rows[order], prepend=-1)))


def batch_by_token_budget[Item: Sized](examples: Sequence[Item], budget: int, padded: bool) -> Iterator[list[Item]]:
    """Yield batches of at most `budget` tokens, longest first. A longer example forms a batch by itself.

    If `padded`, each example counts with the maximum length in its batch.
    """
    batch: list[Item] = []
    token_count = 0
    max_length = 0
    for example in sorted(examples, key=len, reverse=True):
        length = len(example)
        if batch and token_count + (max_length if padded else length) > budget:
            yield batch
            batch = []
            token_count = 0
        if not batch:
            max_length = length
        batch.append(example)
        token_count += max_length if padded else length
    if batch:
        yield batch
