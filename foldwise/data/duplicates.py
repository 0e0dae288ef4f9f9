"""Exact duplicate detection by normalized text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from foldwise.core import columns

# Punctuation is listed explicitly, because "not a word character" would also drop vowel signs and emoji.
# Punctuation before a digit (-5, 1.0) and the parenthesis of an emoticon carry meaning, and are kept.
SEPARATORS = re.compile(r"""\s|[.,\-](?!\d)|(?<![:;])[()]|[;:!?'"`\[\]_\u2010-\u2015\u2018-\u201f\u3001\u3002]""")


def normalize_texts(texts: Iterable[str]) -> list[str]:
    """Return keys that ignore case, spacing and punctuation. Only a blank text has an empty key."""
    casefolded_texts = (unicodedata.normalize("NFKC", text).casefold() for text in texts)
    return [SEPARATORS.sub("", text) or text.strip() for text in casefolded_texts]


def hash_texts(texts: Sequence[str]) -> np.ndarray:
    """Return one uint64 per text, which is the same on every machine, unlike `hash`."""
    return pd.util.hash_array(np.array(texts, object))


def compute_duplicate_keys(frame: pd.DataFrame) -> list[str]:
    """Return the key of each row's document, or of its texts and context. It is empty if the texts are blank."""
    keys_by_column = map(_normalize_column, columns.get_separate_texts(frame))
    keys = ["\n".join(parts) if any(parts) else "" for parts in zip(*keys_by_column, strict=True)]
    for name in get_identifying_context_columns(frame):
        # Contexts can be long and shared by thousands of rows.
        digests = hash_texts(_normalize_column(frame[name]))
        keys = [key and f"{key} {digest}" for key, digest in zip(keys, digests.tolist(), strict=True)]
    return keys


def get_identifying_context_columns(frame: pd.DataFrame) -> list[str]:
    """Return the context columns in which duplicates must agree. Spans are compared by their document alone."""
    return [] if columns.has_spans(frame) else columns.get_columns_with_prefix(frame, columns.CONTEXT_PREFIX)


def _normalize_column(texts: pd.Series) -> list[str]:
    codes, distinct_texts = texts.factorize()
    keys = normalize_texts(list(distinct_texts))
    return [keys[code] for code in codes.tolist()]
