"""Rolling hashes of word n-grams, for every script.

Scripts without spaces have one token per character, and such a token counts as a fraction of a word. An n-gram of 13
words therefore holds about as much text in Japanese or Thai as in English.
"""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from foldwise.core.arrays import IntArray
from foldwise.data.duplicates import hash_texts

# Token weights are integers, in twelfths of a word.
WORD_WEIGHT = 12
CHARACTER_WEIGHTS = {
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af": 8,  # Han
    "\u3041-\u30fa\u30fc-\u30ff": 4,  # Hiragana, Katakana
    "\u0e00-\u0eff\u0f40-\u0fbc\u1000-\u109f\u1780-\u17d3": 3,  # Thai, Lao, Tibetan, Myanmar, Khmer
}
UNSPACED = "".join(CHARACTER_WEIGHTS)
# \w excludes combining marks, so it would split a word of an Indic script at each vowel sign.
MARKS = "".join(mark for mark in map(chr, range(0x300, 0xE00)) if unicodedata.category(mark).startswith("M"))
TOKEN = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+(?:[{MARKS}]+[^\W{UNSPACED}]*)*")
HASH_BASE = 0x9E3779B97F4A7C15
INVERSE_BASE = pow(HASH_BASE, -1, 2**64)


def split_tokens(text: str) -> list[str]:
    """Return the words, and the characters of unspaced scripts, without case or punctuation."""
    return TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())


class TokenizedTexts:
    """The tokens of many texts, concatenated, with one running polynomial hash modulo 2**64."""

    def __init__(self, texts: Sequence[str]) -> None:
        tokens_by_text = list(map(split_tokens, texts))
        codes, vocabulary = pd.factorize(np.array(list(chain.from_iterable(tokens_by_text)), object))
        token_counts = np.array(list(map(len, tokens_by_text)), int)
        self.text_ends = np.cumsum(token_counts)
        self.text_starts = self.text_ends - token_counts
        self.text_indices = np.repeat(np.arange(len(texts)), token_counts)
        """Per token, the index of its text."""
        self._weight_sums = np.insert(_compute_weights(vocabulary)[codes].cumsum(), 0, 0)
        self.word_counts = (self._weight_sums[self.text_ends] - self._weight_sums[self.text_starts]) / WORD_WEIGHT
        powers = np.full(len(codes), HASH_BASE, np.uint64).cumprod()
        self._inverse_powers = np.insert(np.full(len(codes), INVERSE_BASE, np.uint64).cumprod(), 0, 1)
        self._hash_sums = np.insert((hash_texts(vocabulary.tolist())[codes] * powers).cumsum(), 0, 0)

    def hash_ngrams(self, word_count: int, keep_partial: bool = False) -> tuple[IntArray, np.ndarray]:
        """Return the text index and the hash of the n-gram that starts at each token.

        With `keep_partial`, n-grams that are truncated by the end of their text are kept.
        """
        ends = np.searchsorted(self._weight_sums, self._weight_sums[:-1] + word_count * WORD_WEIGHT)
        limits = self.text_ends[self.text_indices]
        starts = np.flatnonzero((ends <= limits) | keep_partial)
        return self.text_indices[starts], self._hash_ranges(starts, np.minimum(ends, limits)[starts])

    def hash_deletions(self, is_selected: np.ndarray) -> tuple[IntArray, np.ndarray]:
        """Return the text index and the hash of each selected text, whole and without each of its words.

        In unspaced scripts, any sequence of characters up to one and a half words may be a word.
        """
        indices = [np.flatnonzero(is_selected)]
        hashes = [self._hash_ranges(self.text_starts[is_selected], self.text_ends[is_selected])]
        gap_starts = np.flatnonzero(is_selected[self.text_indices])
        gap_length = 1
        while len(gap_starts):
            texts = self.text_indices[gap_starts]
            starts = self.text_starts[texts]
            prefix_hashes = self._hash_ranges(starts, gap_starts)
            suffix_hashes = self._hash_sums[self.text_ends[texts]] - self._hash_sums[gap_starts + gap_length]
            indices.append(texts)
            hashes.append(prefix_hashes + suffix_hashes * self._inverse_powers[starts + gap_length])
            gap_length += 1
            gap_starts = gap_starts[gap_starts + gap_length <= self.text_ends[texts]]
            gap_weights = self._weight_sums[gap_starts + gap_length] - self._weight_sums[gap_starts]
            gap_starts = gap_starts[gap_weights <= 1.5 * WORD_WEIGHT]
        return np.concatenate(indices), np.concatenate(hashes)

    def _hash_ranges(self, starts: IntArray, ends: IntArray) -> np.ndarray:
        return (self._hash_sums[ends] - self._hash_sums[starts]) * self._inverse_powers[starts]


def _compute_weights(tokens: np.ndarray) -> IntArray:
    weights = np.full(len(tokens), WORD_WEIGHT)
    for characters, weight in CHARACTER_WEIGHTS.items():
        pattern = re.compile(f"[{characters}]")
        weights[[index for index, token in enumerate(tokens) if pattern.match(token)]] = weight
    return weights
