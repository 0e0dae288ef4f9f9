"""Alignment of words with subword tokens, so that no token belongs to two words.

A token can cover several words, such as `).` or two Han characters, and those could then not get different tags. So
a space is inserted between adjacent words, which also makes a plain text look like one that was joined from tokens.
"""

from itertools import pairwise

import numpy as np

from foldwise.core.arrays import IntArray

# Pooling pads all words of a batch to the longest, so one long URL would multiply the memory by its token count.
MAX_POOLED_TOKENS = 32


def separate_words(text: str, word_offsets: IntArray) -> tuple[str, IntArray]:
    """Return `text` with whitespace between all words, and the new `word_offsets` (words x 2)."""
    is_adjacent = np.array([False, *(not text[start - 1].isspace() for start in word_offsets[1:, 0].tolist())])
    cuts = [0, *word_offsets[is_adjacent, 0].tolist(), len(text)]
    return " ".join(text[start:end] for start, end in pairwise(cuts)), word_offsets + is_adjacent.cumsum()[:, None]


def find_word_tokens(word_offsets: IntArray, token_offsets: IntArray) -> tuple[IntArray, IntArray]:
    """Return the start and stop of each word's pooled tokens. A word without any gets an adjacent token."""
    last_token = max(0, len(token_offsets) - 1)
    starts = np.searchsorted(token_offsets[:, 1], word_offsets[:, 0], "right").clip(max=last_token)
    stops = np.searchsorted(token_offsets[:, 0], word_offsets[:, 1])
    return starts, stops.clip(starts + 1, starts + MAX_POOLED_TOKENS)
