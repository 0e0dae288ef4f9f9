"""Surface features for the stacker: statistics of a text, and its word and n-gram overlap with the context."""

__lazy_modules__ = ["spellchecker"]

import re
from functools import cache, lru_cache

from spellchecker import SpellChecker

WORD_PATTERN = re.compile(r"\w+")
SPELL_CHECKED_WORD_PATTERN = re.compile(r"\b[a-z]+(?:'[a-z]+)?\b")
SENTENCE_END_PATTERN = re.compile(r"[.!?\u3002]+")
QUOTE_PATTERN = re.compile(r'["\u201c]([^"\u201c\u201d]+)["\u201d]')
MIN_LONG_WORD_LENGTH = 7
NGRAM_SIZES = (2, 3, 5)

TEXT_STATISTIC_NAMES = [
    "characters",
    "words",
    "distinct words",
    "sentences",
    "paragraphs",
    "word length",
    "words per sentence",
    "distinct word share",
    "long word share",
    "capital share",
    "digit share",
    "commas per word",
    "question marks",
    "exclamation marks",
    "quotation marks",
    "misspellings",
    "misspelt share",
]
WORD_OVERLAP_NAMES = ["words from the context", "share of words from the context"]
NGRAM_OVERLAP_NAMES = [
    "passages quoted from",
    *(f"{kind} {length}-word runs from" for length in NGRAM_SIZES for kind in ("number of", "share of")),
]


def compute_text_statistics(text: str, context: str = "") -> tuple[float, ...]:
    """Return the values of `TEXT_STATISTIC_NAMES`. A word of the context, such as a name, is not a misspelling."""
    lowercase_text = text.lower()
    words = WORD_PATTERN.findall(lowercase_text)
    word_lengths = list(map(len, words))
    distinct_word_count = len(set(words))
    character_count = max(1, len(text))
    word_count = max(1, len(words))
    sentence_count = max(1, len(SENTENCE_END_PATTERN.findall(text)))
    checked_words = set(SPELL_CHECKED_WORD_PATTERN.findall(lowercase_text.replace("\u2019", "'")))
    misspelling_count = len(checked_words - load_english_vocabulary() - _extract_context_words(context))
    return (
        len(text),
        len(words),
        distinct_word_count,
        sentence_count,
        sum(bool(line.strip()) for line in text.splitlines()),
        sum(word_lengths) / word_count,
        word_count / sentence_count,
        distinct_word_count / word_count,
        sum(length >= MIN_LONG_WORD_LENGTH for length in word_lengths) / word_count,
        sum(map(str.isupper, text)) / character_count,
        sum(map(str.isdigit, text)) / character_count,
        text.count(",") / word_count,
        text.count("?"),
        text.count("!"),
        sum(map(text.count, '"\u201c\u201d')),
        misspelling_count,
        misspelling_count / max(1, distinct_word_count),
    )


def compute_word_overlap(text: str, context: str) -> tuple[float, ...]:
    """Return the values of `WORD_OVERLAP_NAMES`.

    `context` joins all context columns, because the overlap with one short question is mostly stop words.
    """
    words = set(WORD_PATTERN.findall(text.lower()))
    overlap_count = len(words & _extract_context_words(context))
    return overlap_count, overlap_count / max(1, len(words))


def compute_ngram_overlap(text: str, context: str) -> tuple[float, ...]:
    """Return the values of `NGRAM_OVERLAP_NAMES`.

    The length ratio is omitted, because it identifies the prompt and does not generalize to new prompts.
    """
    quotes = filter(None, map(_normalize_text, QUOTE_PATTERN.findall(text)))
    values: list[float] = [sum(f" {quote} " in f" {_normalize_context(context)} " for quote in quotes)]
    for text_ngrams, context_ngrams in zip(_extract_ngrams(text), _extract_context_ngrams(context), strict=True):
        overlap_count = len(text_ngrams & context_ngrams)
        values += [overlap_count, overlap_count / max(1, len(text_ngrams))]
    return tuple(values)


def _normalize_text(text: str) -> str:
    return " ".join(WORD_PATTERN.findall(text.lower()))


def _extract_ngrams(text: str) -> list[set[tuple[str, ...]]]:
    words = WORD_PATTERN.findall(text.lower())
    return [set(zip(*(words[start:] for start in range(size)), strict=False)) for size in NGRAM_SIZES]


_normalize_context = lru_cache(maxsize=256)(_normalize_text)
_extract_context_ngrams = lru_cache(maxsize=256)(_extract_ngrams)


@lru_cache(maxsize=256)
def _extract_context_words(context: str) -> set[str]:
    return set(WORD_PATTERN.findall(context.lower()))


@cache
def load_english_vocabulary() -> frozenset[str]:
    return frozenset(SpellChecker().word_frequency.keys())
