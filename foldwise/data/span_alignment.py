"""Span alignment: exact, normalized and fuzzy matching of span texts to character offsets in their document."""

__lazy_modules__ = ["rapidfuzz.fuzz"]

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.fuzz import partial_ratio_alignment

# The match types. Each completes the message "spans found: ...".
EXACT = "exactly"
NORMALIZED = "up to case, spacing and punctuation"
FUZZY = "approximately"
ABSENT = "nowhere"
MIN_FUZZY_SCORE = 80
# The span's characters times the document's, which bounds the time of a fuzzy search.
MAX_FUZZY_COMPARISONS = 50_000_000
ALPHANUMERIC = re.compile(r"\w")

CharacterRange = tuple[int, int]


class SpanAlignment(NamedTuple):
    document: str
    """The document, with the spans that it lacked appended, so that those are scored too."""
    ranges: list[CharacterRange]
    match_types: list[str]


def align_spans(document: str, texts: Sequence[str], expected_starts: Sequence[float] = ()) -> SpanAlignment:
    """Return the range and the match type of each of `texts` in `document`.

    Spans that occur once are aligned first. A repeated span gets an occurrence that they do not overlap or, with
    `expected_starts`, the one that starts nearest to its offset there.
    """
    matcher = _SpanMatcher(document)
    texts = [text.strip() for text in texts]
    match_types, candidates = zip(*map(matcher.find_matches, texts), strict=True)
    anchors = [matches[0] for matches in candidates if len(matches) == 1]
    # The previous row's range is a hint only if the rows are in document order.
    is_ordered = len(anchors) > 1 and all(first <= second for first, second in pairwise(anchors))

    ranges: dict[int, CharacterRange] = {}
    occupied_mask = bytearray(len(document))
    for row in sorted(range(len(texts)), key=lambda row: (len(candidates[row]) != 1, -len(texts[row]))):
        matches = candidates[row]
        if not matches:
            continue
        if expected_starts:
            start, end = min(matches, key=lambda match: abs(match[0] - expected_starts[row]))
        else:
            free_matches = [match for match in matches if occupied_mask.find(1, *match) < 0] or matches
            previous_ends = (ranges[other][1] for other in reversed(range(row)) if other in ranges)
            cursor = next(previous_ends, 0) if is_ordered else 0
            start, end = next((match for match in free_matches if match[0] >= cursor), free_matches[0])
        ranges[row] = (start, end)
        occupied_mask[start:end] = b"\1" * (end - start)

    for row in sorted(set(range(len(texts))) - ranges.keys(), key=texts.__getitem__):
        document += "\n\n" + texts[row]
        ranges[row] = (len(document) - len(texts[row]), len(document))
    return SpanAlignment(document, [ranges[row] for row in range(len(texts))], list(match_types))


class _SpanMatcher:
    def __init__(self, document: str) -> None:
        self.document = document

    def find_matches(self, text: str) -> tuple[str, list[CharacterRange]]:
        """Return the best match type and its matches. Whole words come first: `rice` prefers `Rice` to `price`."""
        exact_matches = _find_occurrences(self.document, text)
        if word_matches := self._filter_whole_words(exact_matches):
            return EXACT, word_matches
        characters, offsets = self._alphanumerics
        query, query_offsets = _extract_alphanumerics(text)
        normalized_matches = [
            self._extend_to_punctuation(
                offsets[start], offsets[end - 1] + 1, text[: query_offsets[0]], text[query_offsets[-1] + 1 :]
            )
            for start, end in _find_occurrences(characters, query)
        ]
        if word_matches := self._filter_whole_words(normalized_matches):
            return NORMALIZED, word_matches
        if exact_matches:
            return EXACT, exact_matches
        if normalized_matches:
            return NORMALIZED, normalized_matches
        is_searchable = 0 < len(query) * len(characters) <= MAX_FUZZY_COMPARISONS and len(query) <= 1.25 * len(
            characters
        )
        if is_searchable and (match := partial_ratio_alignment(query, characters, score_cutoff=MIN_FUZZY_SCORE)):
            return FUZZY, [self._trim_to_words(offsets[match.dest_start], offsets[match.dest_end - 1] + 1)]
        return ABSENT, []

    def _extend_to_punctuation(self, start: int, end: int, prefix: str, suffix: str) -> CharacterRange:
        """Include the span's leading and trailing punctuation where the document has it too."""
        if self.document.endswith(prefix, 0, start):
            start -= len(prefix)
        if self.document.startswith(suffix, end):
            end += len(suffix)
        return start, end

    def _filter_whole_words(self, matches: list[CharacterRange]) -> list[CharacterRange]:
        return [match for match in matches if not splits_word(self.document, *match)]

    def _trim_to_words(self, start: int, end: int) -> CharacterRange:
        """Shrink the range to word boundaries, because a fuzzy match can include part of an adjacent word."""
        boundaries = [offset for offset in range(start, end + 1) if not splits_word(self.document, offset)]
        return (boundaries[0], boundaries[-1]) if len(boundaries) > 1 else (start, end)

    @cached_property
    def _alphanumerics(self) -> tuple[str, list[int]]:
        return _extract_alphanumerics(self.document)


def splits_word(document: str, *offsets: int) -> bool:
    """Return whether an offset is between two ASCII letters. Other scripts need not mark word boundaries."""
    pairs = (document[offset - 1 : offset + 1] for offset in offsets if 0 < offset < len(document))
    return any(pair.isascii() and pair.isalpha() for pair in pairs)


def _extract_alphanumerics(text: str) -> tuple[str, list[int]]:
    """Return the letters and digits in lower case, and the offset of each in `text`."""
    offsets = [match.start() for match in ALPHANUMERIC.finditer(text)]
    return "".join(text[offset].lower()[0] for offset in offsets), offsets


def _find_occurrences(document: str, text: str) -> list[CharacterRange]:
    """Return the non-overlapping occurrences of `text`."""
    matches: list[CharacterRange] = []
    while text and (start := document.find(text, matches[-1][1] if matches else 0)) >= 0:
        matches.append((start, start + len(text)))
    return matches
