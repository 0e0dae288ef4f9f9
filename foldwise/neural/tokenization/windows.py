"""Sliding windows over a long document. They overlap, but each token of a span is scored in exactly one."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from foldwise.neural.tokenization.examples import Span

# The start and stop among the document's tokens, and the spans to score.
Window = tuple[int, int, Sequence[Span]]


def split_into_windows(token_count: int, spans: Sequence[Span], window_size: int, overlap: float) -> Iterator[Window]:
    """Group neighboring spans up to the stride, and center a window of `window_size` tokens on each group.

    Every window is full. A short last one would look like a short document, and length often predicts the label.
    """
    if token_count <= window_size:
        yield 0, token_count, spans
        return
    stride = max(1, int(window_size * (1 - overlap)))
    chunks = [chunk for span in spans for chunk in _split_span(span, window_size, stride)]
    groups: list[list[Span]] = []
    for chunk in sorted(chunks, key=lambda span: (span.start, span.stop)):
        if groups and chunk.stop - groups[-1][0].start <= stride:
            groups[-1].append(chunk)
        else:
            groups.append([chunk])
    for group in groups:
        centered_start = (group[0].start + max(chunk.stop for chunk in group) - window_size + 1) // 2
        start = min(max(0, centered_start), token_count - window_size)
        yield start, start + window_size, group


def _split_span(span: Span, window_size: int, stride: int) -> list[Span]:
    length = span.stop - span.start
    if length <= window_size:
        return [span]
    chunk_count = math.ceil(length / stride)
    boundaries = [span.start + length * index // chunk_count for index in range(chunk_count + 1)]
    return [Span(span.row, start, stop, (stop - start) / length) for start, stop in pairwise(boundaries)]
