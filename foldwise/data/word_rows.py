"""Word segmentation for token classification: a frame of texts becomes a frame with one span per word.

The words depend on the text alone, never on its labels. Training, scoring and prediction therefore see the same words,
and no word boundary reveals a validation label. A list of tokens is first joined with spaces, so its boundaries remain.
"""

import re
import unicodedata
from functools import cache
from itertools import chain

import numpy as np
import pandas as pd

from foldwise.core.arrays import IntArray
from foldwise.core.columns import CONTEXT_PREFIX, WORD_INDEX, get_columns_with_prefix
from foldwise.data.words import UNSPACED

# Korean has spaces, but attaches particles to names. Also the iteration marks and half-width Katakana.
SINGLE_CHARACTERS = UNSPACED + "\uac00-\ud7a3\u1100-\u115f\u3005-\u3007\uff66-\uff9d"
# These extend the previous character, like combining marks: the soft hyphen, joiners, the vowels and finals of
# decomposed Hangul, half-width voicing marks, skin tones, emoji tags and variation selectors.
EXTENDERS = "\xad\u200c\u200d\u1160-\u11ff\uff9e\uff9f\U0001f3fb-\U0001f3ff\U000e0020-\U000e01ef"
LAST_MARK = 0x1EFFF
SEPARATORS = r"\s\x00\u200b\u200e\u200f\ufeff"
URL = r"https?://[\w#%&+,./:;=?@~-]*[\w/]"
FLAG = "[\U0001f1e6-\U0001f1ff]{2}"


def find_words(text: str) -> IntArray:
    """Return the start and end of each word, as words x 2.

    A word is a URL, a run of letters and digits, or one other character, such as a Han character, a punctuation mark
    or an emoji. Combining marks and emoji sequences are never split.
    """
    offsets = chain.from_iterable(match.span() for match in _compile_word_pattern().finditer(text))
    return np.fromiter(offsets, int).reshape(-1, 2)


def has_word(text: str) -> bool:
    return bool(_compile_word_pattern().search(text))


def split_into_word_rows(frame: pd.DataFrame, first_document: int = 0) -> pd.DataFrame:
    """Return one row per word of each `text`, in reading order, with the other columns repeated.

    The documents are numbered from `first_document`, because ids may repeat in prediction. A word's id is its text's
    id, a colon and its index.
    """
    texts = frame["text"].tolist()
    offsets_by_text = list(map(find_words, texts))
    word_counts = np.array(list(map(len, offsets_by_text)), int)
    text_indices = np.arange(len(frame)).repeat(word_counts)
    word_indices = np.arange(len(text_indices)) - (word_counts.cumsum() - word_counts)[text_indices]
    starts, ends = np.concatenate([np.empty((0, 2), int), *offsets_by_text]).T
    words = [
        text[start:end] for text, offsets in zip(texts, offsets_by_text, strict=True) for start, end in offsets.tolist()
    ]
    context_dtypes = dict.fromkeys(get_columns_with_prefix(frame, CONTEXT_PREFIX), "category")
    rows = frame.drop(columns="text").astype(context_dtypes).iloc[text_indices].reset_index(drop=True)
    return rows.assign(
        id=rows["id"].astype(str) + ":" + pd.Series(word_indices).astype(str),
        text=pd.array(words, dtype=str),
        document=pd.Series(text_indices + first_document).astype(str),
        document_text=pd.Categorical(np.array(texts, object)).take(text_indices),
        start=starts,
        end=ends,
        **{WORD_INDEX: word_indices},
    )


@cache
def _compile_word_pattern() -> re.Pattern[str]:
    characters = map(chr, range(0x300, LAST_MARK))
    marks = "".join(character for character in characters if unicodedata.category(character)[0] == "M") + EXTENDERS
    # `re` searches a class with characters above U+FFFF linearly, so the lookahead skips it for common characters.
    mark = rf"(?:(?![\x00-\xac])[{marks}])"
    letters = rf"[^\W{SINGLE_CHARACTERS}]"
    symbol = rf"[^{SEPARATORS}]{mark}*(?:(?<=\u200d)[^\w{SEPARATORS}]{mark}*)*"
    return re.compile(rf"(?a:{URL}){mark}*|{letters}+(?:{mark}+{letters}*)*|{FLAG}|{symbol}")
