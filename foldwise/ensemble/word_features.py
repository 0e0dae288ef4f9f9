"""Stacker features of a word: its orthography, which an uncased backbone cannot see, and that of its neighbors."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from foldwise.core.columns import WORD_INDEX, get_document_indices, get_neighbor_codes
from foldwise.ensemble.text_features import load_english_vocabulary

CAPITALIZED = "capitalized"
WORD_FEATURES: dict[str, Callable[[str], float]] = {
    "characters": len,
    CAPITALIZED: lambda word: word[:1].isupper(),
    "all capitals": str.isupper,
    "alphabetic": str.isalpha,
    "numeric": str.isdigit,
    "in the dictionary": lambda word: word.lower() in load_english_vocabulary(),
}
NEIGHBOR_FEATURES = (CAPITALIZED, "alphabetic")


def compute_word_features(frame: pd.DataFrame) -> pd.DataFrame:
    """Return words x features. Each distinct word is examined once."""
    codes, distinct_words = frame["text"].factorize()
    words = list(map(str, distinct_words))
    # The code -1, which is outside the document, selects NaN.
    values = {name: np.array([*map(compute, words), np.nan]) for name, compute in WORD_FEATURES.items()}
    table = pd.DataFrame({name: by_word[codes] for name, by_word in values.items()})
    for neighbor, offset in {"previous": -1, "next": 1}.items():
        for name in NEIGHBOR_FEATURES:
            table[f"{neighbor} word {name}"] = values[name][get_neighbor_codes(frame, codes, offset)]
    by_document = table[CAPITALIZED].groupby(get_document_indices(frame))
    table["document's capitalized share"] = by_document.transform("mean")
    table["words in the document"] = by_document.transform("size")
    table[WORD_INDEX] = frame[WORD_INDEX].to_numpy()
    return table
