"""Stacker features of a text pair: each text's features, their differences, and set similarities of the two texts."""

import re
from collections.abc import Set as AbstractSet
from itertools import pairwise

import pandas as pd

from foldwise.ensemble.text_features import WORD_PATTERN

FIRST_PREFIX = "first text's "
SECOND_PREFIX = "second text's "
DIFFERENCE_PREFIX = "first minus second text's "
NUMBER_PATTERN = re.compile(r"\d+(?:[.,]\d+)*")
TOKEN_KINDS = ("words", "word bigrams", "character trigrams", "numbers")
SIMILARITY_NAMES = [
    "length ratio of the texts",
    *(f"{measure} {kind}" for kind in TOKEN_KINDS for measure in ("Jaccard index of", "containment of", "unshared")),
]


def compute_similarities(first: str, second: str) -> tuple[float, ...]:
    """Return the values of `SIMILARITY_NAMES`, which are exactly the same for both orders."""
    values = [min(len(first), len(second)) / max(1, len(first), len(second))]
    for first_tokens, second_tokens in zip(_extract_token_sets(first), _extract_token_sets(second), strict=True):
        shared_count = len(first_tokens & second_tokens)
        union_count = len(first_tokens | second_tokens)
        min_count = min(len(first_tokens), len(second_tokens))
        values += [shared_count / max(1, union_count), shared_count / max(1, min_count), union_count - shared_count]
    return tuple(values)


def join_text_features(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Return the features of both texts side by side, with their differences, which a tree cannot compute."""
    tables = {FIRST_PREFIX: first, SECOND_PREFIX: second, DIFFERENCE_PREFIX: first - second}
    return pd.concat([table.add_prefix(prefix) for prefix, table in tables.items()], axis=1)


def swap_features(features: pd.DataFrame) -> pd.DataFrame:
    """Return the features that the same pairs have in the opposite order."""
    swapped = features.copy()
    for name in [name.removeprefix(FIRST_PREFIX) for name in features.columns if name.startswith(FIRST_PREFIX)]:
        swapped[FIRST_PREFIX + name] = features[SECOND_PREFIX + name]
        swapped[SECOND_PREFIX + name] = features[FIRST_PREFIX + name]
        swapped[DIFFERENCE_PREFIX + name] = -features[DIFFERENCE_PREFIX + name]
    return swapped


def _extract_token_sets(text: str) -> list[AbstractSet[object]]:
    """Return one set per entry of `TOKEN_KINDS`."""
    words = WORD_PATTERN.findall(text.lower())
    characters = " ".join(words)
    trigrams = {characters[start : start + 3] for start in range(len(characters) - 2)}
    return [set(words), set(pairwise(words)), trigrams, set(NUMBER_PATTERN.findall(text))]
