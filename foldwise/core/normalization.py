"""Unicode normalization of column names and class labels, so that equivalent spellings match."""

import re
from collections.abc import Sequence
from unicodedata import normalize

# Ambiguous: the separator may be a decimal point or a thousands separator.
THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]000")


def normalize_name(name: str) -> str:
    """Return a column name without differences in case, whitespace, width or invisible characters."""
    return " ".join(normalize("NFKC", name).replace("\ufeff", "").replace("\u200b", "").casefold().split())


def normalize_label(label: str) -> str:
    """Return a key that is equal for spellings of one class: ` Pos` and `pos`, or `1` and `1.0`."""
    return _strip_zero_decimals(normalize_name(label))


def normalize_spelling(label: str) -> str:
    """Remove only what cannot distinguish two classes: spacing, invisible characters, width and a trailing `.0`."""
    half_width = re.sub("[\uff01-\uffef]+", lambda match: normalize("NFKC", match[0]), label)
    spelling = " ".join(normalize("NFC", half_width).replace("\ufeff", "").replace("\u200b", "").split())
    return spelling if THOUSANDS_PATTERN.fullmatch(spelling) else _strip_zero_decimals(spelling)


def split_name(name: str) -> list[str]:
    """Return the lowercase words and numbers of a name: `responseA`, `response_a` and `Response A` are the same."""
    return re.findall(r"[^\W\d_]+|\d+", normalize_label(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def _strip_zero_decimals(label: str) -> str:
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", label)


def find_class_indices(label: str, classes: Sequence[str]) -> list[int]:
    """Return the index of the class spelled like `label`, or else those of all classes with its normalized label."""
    for get_key in (normalize_spelling, normalize_label):
        key = get_key(label)
        if indices := [index for index, name in enumerate(classes) if get_key(name) == key]:
            return indices
    return []


def find_class_index(label: str, classes: Sequence[str]) -> int | None:
    """Return the index of the class that `label` names, or None if it names none or several."""
    indices = find_class_indices(label, classes)
    return indices[0] if len(indices) == 1 else None
