"""Detection of text that is not English, by its script and by an English word list."""

import re
import unicodedata
from collections.abc import Sequence

from foldwise.ensemble.text_features import load_english_vocabulary

SAMPLED_CHARACTERS = 200
# Shorter words of other languages are often English words too.
WORD_PATTERN = re.compile(r"[^\W\d_]{4,}")
# Links, addresses, mentions and hashtags are in no word list.
MARKUP_PATTERN = re.compile(r"\S*[@#/_]\S*")
MIN_WORD_COUNT = 50
MIN_ENGLISH_FRACTION = 0.6


def describe_non_english_text(texts: Sequence[str]) -> str:
    """Return the evidence that `texts` are not English, or "" if there is none."""
    sample = " ".join(text[:SAMPLED_CHARACTERS] for text in texts)
    letters = list(filter(str.isalpha, sample))
    if sum("LATIN" in unicodedata.name(letter, "") for letter in letters) < len(letters) / 2:
        return "the text is mostly not in Latin script"
    words = WORD_PATTERN.findall(unicodedata.normalize("NFC", MARKUP_PATTERN.sub(" ", sample)))
    # Names are capitalized, and are in no word list either.
    lowercase_words = [word.lower() for word in words if not word.istitle()]
    if len(lowercase_words) < MIN_WORD_COUNT:
        return ""
    fraction = sum(map(load_english_vocabulary().__contains__, lowercase_words)) / len(lowercase_words)
    return f"only {fraction:.0%} of the words are English" if fraction < MIN_ENGLISH_FRACTION else ""
