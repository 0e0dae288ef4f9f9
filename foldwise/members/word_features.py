"""Hashed features of a word and its neighbors, for the linear baseline of token classification."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher

from foldwise.core.columns import get_neighbor_codes

NEIGHBOR_OFFSETS = (-2, -1, 1, 2)
AFFIX_LENGTHS = (1, 2, 3, 4)
REPEATED_CHARACTER = re.compile(r"(.)\1+")


def count_word_features(frame: pd.DataFrame, bucket_count: int) -> sparse.csr_matrix:
    """Return words x `bucket_count` counts. Each distinct word is hashed once per offset."""
    codes, distinct_words = frame["text"].factorize()
    words = [*distinct_words.tolist(), ""]  # The code -1, which is outside the document, selects the empty word.
    shapes = list(map(_get_shape, words))
    hasher = FeatureHasher(bucket_count, input_type="string", dtype=np.float32, alternate_sign=False)

    def hash_features(offset: int, list_features: Callable[[str, str], list[str]]) -> sparse.csr_matrix:
        features = ([f"{offset} {name}" for name in names] for names in map(list_features, words, shapes))
        return hasher.transform(features)[get_neighbor_codes(frame, codes, offset)]

    counts = hash_features(0, _list_word_features)
    for offset in NEIGHBOR_OFFSETS:
        counts += hash_features(offset, _list_neighbor_features)
    return sparse.csr_matrix(counts)


def _list_neighbor_features(word: str, shape: str) -> list[str]:
    return [f"word {word.lower()}", f"shape {shape}"]


def _list_word_features(word: str, shape: str) -> list[str]:
    prefixes = [f"prefix {length} {word[:length]}" for length in AFFIX_LENGTHS]
    suffixes = [f"suffix {length} {word[-length:].lower()}" for length in AFFIX_LENGTHS]
    return [*_list_neighbor_features(word, shape), *prefixes, *suffixes]


def _get_shape(word: str) -> str:
    """Return the character classes without repeats, such as `XxXx0` for `McLaren720`."""
    classes = ("X" if char.isupper() else "x" if char.isalpha() else "0" if char.isdigit() else char for char in word)
    return REPEATED_CHARACTER.sub(r"\1", "".join(classes))
