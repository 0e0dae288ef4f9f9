"""Sentence-boundary chunking: documents into passages of the training texts' lengths, and passages into chunks."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from zlib import crc32

import numpy as np
import pandas as pd

SENTENCE_END = re.compile(
    r"""(?<!\bMr)(?<!\bMrs)(?<!\bDr)(?<!\bSt)[.!?]+["'\u201d\u2019)]*\s|[\u3002\uff01\uff1f]|\n\s*\n"""
)
# A text this much longer than nearly all training texts is split.
MAX_LENGTH_RATIO = 1.25
# In characters. A chunk extends to the end of its sentence.
MIN_CHUNK_LENGTH = 30
MAX_CHUNK_TARGET_LENGTH = 220


class DocumentChunker:
    def __init__(self, training_texts: pd.Series) -> None:
        lengths = training_texts.str.len()
        self.length_quantiles = np.quantile(lengths[lengths > 0], np.linspace(0.01, 0.99, 99)).astype(int)
        self.max_length = int(MAX_LENGTH_RATIO * self.length_quantiles[-1]) + 1

    def split_document(self, text: str) -> Iterator[str]:
        """Yield passages, each ending at the sentence end nearest to a length sampled from the training texts."""
        if len(text) <= self.max_length:
            yield text
            return
        rng = np.random.default_rng(crc32(text.encode()))
        sentence_ends = [*(match.end() for match in SENTENCE_END.finditer(text)), len(text)]
        start = 0
        while len(text) - start >= self.length_quantiles[0]:
            end = self._find_passage_end(text, sentence_ends, start, start + int(rng.choice(self.length_quantiles)))
            if passage := text[start:end].strip():
                yield passage
            start = end

    def _find_passage_end(self, text: str, sentence_ends: list[int], start: int, target_end: int) -> int:
        """Return the sentence end nearest to `target_end`, or else the last space before it, or else itself."""
        first_index = bisect_left(sentence_ends, start + (self.length_quantiles[0] + 1) // 2)
        if candidates := sentence_ends[first_index : bisect_right(sentence_ends, start + self.max_length)]:
            return min(candidates, key=lambda end: abs(end - target_end))
        space_offset = text.rfind(" ", start + 1, target_end)
        return space_offset if space_offset > 0 else target_end


def can_split_into_chunks(text: str) -> bool:
    """Return whether `text` is longer than a chunk and has a sentence end in its interior."""
    if len(text) <= MAX_CHUNK_TARGET_LENGTH:
        return False
    return bool(SENTENCE_END.search(text, MIN_CHUNK_LENGTH, len(text) - MIN_CHUNK_LENGTH))


def split_into_chunks(text: str, rng: np.random.Generator) -> Iterator[str]:
    """Yield consecutive chunks of a few sentences each, which cover all of `text`."""
    start = 0
    target_length = rng.uniform(MIN_CHUNK_LENGTH, MAX_CHUNK_TARGET_LENGTH)
    for match in SENTENCE_END.finditer(text, 0, len(text) - MIN_CHUNK_LENGTH):
        if match.end() - start >= target_length:
            yield text[start : match.end()].strip()
            start = match.end()
            target_length = rng.uniform(2 * MIN_CHUNK_LENGTH, MAX_CHUNK_TARGET_LENGTH)
    yield text[start:].strip()
