"""Decontamination by n-gram hashing: finds near duplicates of known texts, in time linear in the text.

A near duplicate shares a 13-gram of words with a known text or, if both are shorter than 26 words, differs from it
by one word. Case, spacing and punctuation are ignored.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from foldwise.core.columns import get_separate_texts
from foldwise.data.duplicates import hash_texts, normalize_texts
from foldwise.data.words import TokenizedTexts

NGRAM_SIZE = 13
# Shorter texts match only exactly.
MIN_WORDS = 6
# An n-gram in this many known texts is a quotation of their common source. It indicates a duplicate only if such
# n-grams make up most of a text.
MIN_QUOTE_DOCUMENT_FREQUENCY = 3
HASH_CHUNK_SIZE = 5000


class NearDuplicateIndex:
    """The sorted hashes of the known texts, their n-grams and their one-word deletions."""

    def __init__(self, texts: Sequence[str]) -> None:
        texts_by_key = dict(zip(normalize_texts(texts), texts, strict=True))
        distinct_texts = list(texts_by_key.values())
        ngram_hashes = [np.empty(0, np.uint64)]
        variant_hashes = [hash_texts(list(texts_by_key))]
        for start in range(0, len(distinct_texts), HASH_CHUNK_SIZE):
            tokens = TokenizedTexts(distinct_texts[start : start + HASH_CHUNK_SIZE])
            text_indices, hashes = tokens.hash_ngrams(NGRAM_SIZE)
            occurrences = pd.DataFrame({"text": text_indices, "hash": hashes}).drop_duplicates()
            ngram_hashes.append(occurrences["hash"].to_numpy())
            variant_hashes.append(_hash_variants(tokens)[1])
        ngrams, document_frequencies = np.unique(np.concatenate(ngram_hashes), return_counts=True)
        is_quote = document_frequencies >= MIN_QUOTE_DOCUMENT_FREQUENCY
        self._quote_hashes = np.append(np.uint64(0), ngrams[is_quote])  # `_isin_sorted` needs at least one element.
        self._hashes = np.sort(np.concatenate([ngrams[~is_quote], *variant_hashes]))

    @classmethod
    def from_frames(cls, *frames: pd.DataFrame) -> Self:
        """Index the documents or texts of `frames`, and each text of a pair separately."""
        return cls([text for frame in frames for column in get_separate_texts(frame) for text in column.unique()])

    def find_duplicate_rows(self, frame: pd.DataFrame) -> np.ndarray:
        """Return whether each row's document, or any of its texts, is a near duplicate of a known text."""
        factorized_columns = [column.factorize() for column in get_separate_texts(frame)]
        return np.any([self.find_near_duplicates(list(texts))[codes] for codes, texts in factorized_columns], 0)

    def find_near_duplicates(self, texts: Sequence[str]) -> np.ndarray:
        """Return whether each text is a duplicate or a near duplicate of a known text."""
        duplicate_mask = _isin_sorted(hash_texts(normalize_texts(texts)), self._hashes)
        tokens = TokenizedTexts(texts)
        ngram_text_indices, ngram_hashes = tokens.hash_ngrams(NGRAM_SIZE)
        for text_indices, hashes in (_hash_variants(tokens), (ngram_text_indices, ngram_hashes)):
            duplicate_mask[text_indices[_isin_sorted(hashes, self._hashes)]] = True
        quote_counts = np.bincount(ngram_text_indices, _isin_sorted(ngram_hashes, self._quote_hashes), len(texts))
        return duplicate_mask | (2 * quote_counts > np.bincount(ngram_text_indices, minlength=len(texts)))


def _isin_sorted(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    return sorted_hashes.take(np.searchsorted(sorted_hashes, hashes), mode="clip") == hashes


def _hash_variants(tokens: TokenizedTexts) -> tuple[np.ndarray, np.ndarray]:
    """Hash each short text whole, and without each of its words."""
    return tokens.hash_deletions((tokens.word_counts >= MIN_WORDS) & (tokens.word_counts < 2 * NGRAM_SIZE))
