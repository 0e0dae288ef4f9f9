"""Label normalization: whether two spellings, such as `Positive` and `positive` or `Co` and `CO`, are one class."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from foldwise.core.errors import Setting, UserError, format_names
from foldwise.core.normalization import THOUSANDS_PATTERN, find_class_indices, normalize_label, normalize_spelling
from foldwise.data.tables import Table

logger = logging.getLogger(__name__)

# Pairs whose positive class is unambiguous, and sorts last.
BINARY_LABEL_PAIRS = [
    {"no", "yes"},
    {"n", "y"},
    {"false", "true"},
    {"f", "t"},
    {"neg", "pos"},
    {"negative", "positive"},
]
CASE_INSENSITIVE_WORDS = {"yes", "true", "false", "positive", "negative", "neutral"}
# Case distinguishes symbols and codes of up to this length: Co and CO, mW and MW, a and A.
MAX_SYMBOL_LENGTH = 2
# A spelling with more than this fraction of a class's rows is too frequent to be a typing error.
MAX_TYPO_FRACTION = 0.1
ZERO_WITH_DECIMALS = re.compile(r"[+-]?0[.,]\d+")


def match_classes(table: Table, column: str, classes: Sequence[str]) -> dict[str, int]:
    """Return the class index of each distinct cell that names a class."""
    classes_by_key: dict[str, list[str]] = {}
    for name in classes:
        classes_by_key.setdefault(normalize_label(name), []).append(name)
    index_by_name = {name: index for index, name in enumerate(classes)}
    cells = table.get_text_column(column, "data.target")
    class_indices = {}
    for cell in dict.fromkeys(cells):
        candidates = classes_by_key.get(normalize_label(cell), [])
        matches = [candidates[index] for index in find_class_indices(cell, candidates)]
        if len(matches) > 1:
            raise UserError(
                f"{table.format_location(cells.index(cell))}: {cell!r} in column {column!r} could be any of the "
                f"classes {format_names(matches)}. Spell it like one of them."
            )
        if matches:
            class_indices[cell] = index_by_name[matches[0]]
    return class_indices


def check_spellings(
    table: Table, column: str, classes: Sequence[str], class_indices: Mapping[str, int], is_declared: bool
) -> None:
    """Log the spellings that are merged into `classes`, and raise if one could be a separate class.

    `class_indices` is the result of `match_classes`. If `is_declared`, data.classes lists the classes, so any other
    spelling of one belongs to it.
    """
    cells = table.get_text_column(column, "data.target")
    row_counts = Counter(cells)
    variants: dict[str, list[str]] = {}
    class_sizes: Counter[str] = Counter()
    for cell, index in class_indices.items():
        class_sizes[classes[index]] += row_counts[cell]
        if normalize_spelling(cell) != normalize_spelling(classes[index]):
            variants.setdefault(classes[index], []).append(cell)
    has_decimals = any(ZERO_WITH_DECIMALS.fullmatch(label.strip()) for label in [*row_counts, *classes])
    is_binary_pair = set(map(normalize_label, classes)) in BINARY_LABEL_PAIRS
    # A second source or annotator respells most classes. A single mistyped row is no evidence of one.
    respelled_count = sum(any(row_counts[cell] > 1 for cell in spellings) for spellings in variants.values())
    is_systematic = respelled_count > max(1, len(class_sizes) / 2)

    def is_ambiguous(name: str, cell: str) -> bool:
        if any(THOUSANDS_PATTERN.fullmatch(normalize_spelling(label)) for label in (name, cell)):
            return not has_decimals
        if is_binary_pair or normalize_label(name) in CASE_INSENSITIVE_WORDS:
            return False
        # True in a test table that consistently uses another spelling of the class.
        is_only_spelling = row_counts[cell] == class_sizes[name]
        if len(normalize_label(name)) <= MAX_SYMBOL_LENGTH:
            return not (is_systematic and is_only_spelling)
        is_typo = row_counts[cell] <= max(1, MAX_TYPO_FRACTION * class_sizes[name])
        return not (is_typo or is_systematic or is_only_spelling)

    pairs = [(name, cell) for name, spellings in variants.items() for cell in spellings]
    for name, cell in pairs:
        if not is_declared and is_ambiguous(name, cell):
            raise UserError(
                f"{table.format_location(cells.index(cell))}: {cell.strip()!r} and {name!r} in column {column!r} "
                "could be one class or two. Use one spelling, or declare the classes with ",
                Setting("data.classes"),
                ": both to keep them apart, or one to merge them.",
            )
    if pairs:
        examples = ", ".join(f"{cell.strip()!r} as {name!r}" for name, cell in pairs[:8])
        logger.warning(
            f"{table.path}: {len(pairs)} other spellings in column {column!r} are merged, such as {examples}."
        )
