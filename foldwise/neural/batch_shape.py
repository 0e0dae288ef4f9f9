"""The padded sizes of a micro-batch. Micro-batches of equal shape share one CUDA graph."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from foldwise.neural.tokenization.examples import Example, get_lengths, get_spans

# The kernels work on tiles of this many tokens.
TOKEN_MULTIPLE = 64
# About 4% of the tokens are then padding.
BUCKETS_PER_DOUBLING = 8


class BatchShape(NamedTuple):
    token_count: int
    sequence_count: int
    max_length: int
    span_count: int
    span_length: int

    @classmethod
    def from_examples(cls, examples: Sequence[Example]) -> Self:
        lengths = get_lengths(examples).tolist()
        span_lengths = [span.stop - span.start for span in get_spans(examples)]
        token_count = round_up(sum(lengths), TOKEN_MULTIPLE)
        max_length = round_up(max(lengths), TOKEN_MULTIPLE)
        return cls(token_count, len(lengths), max_length, len(span_lengths), max(span_lengths, default=0))

    def expand_to(self, other: Self) -> Self:
        return type(self)(*map(max, self, other))


def get_bucket_step(token_count: int) -> int:
    """Return the distance between bucket sizes at `token_count`, which bounds the number of padding tokens."""
    return max(TOKEN_MULTIPLE, 2 ** (token_count - 1).bit_length() // (2 * BUCKETS_PER_DOUBLING))


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


def pad_rows(array: np.ndarray, row_count: int | None, value: float = 0) -> np.ndarray:
    """Extend the first axis to `row_count`, if that is given. `np.pad` takes ten times as long on small arrays."""
    if row_count is None:
        return array
    return np.concatenate([array, np.full((row_count - len(array), *array.shape[1:]), value, array.dtype)])
