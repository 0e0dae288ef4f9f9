"""Recognition of text pairs and preference labels, by the names of the columns and the values of the target."""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from foldwise.config.fields import as_list
from foldwise.core.normalization import normalize_name, split_name
from foldwise.data.labels.preference import find_preference_classes, is_tie, list_labels
from foldwise.data.tables import Table
from foldwise.data.tables.table import convert_to_text
from foldwise.project.column_inference import (
    MIN_PROSE_WORD_COUNT,
    MIN_TEXT_LENGTH_RATIO,
    PROSE_NAME_PATTERN,
    TEXT_NAME_PATTERN,
    ColumnProfile,
    find_target_candidates,
)
from foldwise.project.headers import is_example_row
from foldwise.project.init_messages import InitSummary
from foldwise.tasks.metrics import list_metrics

# The words that may distinguish the names of a pair's columns, as in `question1` and `question2`.
DISTINGUISHING_WORDS = [
    ({"0"}, {"1"}),
    ({"1"}, {"2"}),
    ({"a"}, {"b"}),
    ({"first"}, {"second"}),
    ({"left"}, {"right"}),
    ({"premise"}, {"hypothesis"}),
    ({"chosen"}, {"rejected"}),
    (set(), {"pair"}),
]
PROMPT_NAME_PATTERN = re.compile(r"prompt|question|instruction|query")
WINNER_NAME_PATTERN = re.compile(r"(.* )?(winner|wins?|preference|preferred|better|choice)( .*)?")
SYMMETRIC_NAME_PATTERN = re.compile(r"(.* )?(duplicate|paraphrase|similarity|similar|relatedness)( .*)?")
MAX_PREFERENCE_LABELS = 6


def name_pair_columns(table: Table) -> list[str]:
    """Return column names for a table without a header row that holds two texts and one label, or else none."""
    if len(table.header) != 3 or not is_example_row(table):
        return []
    columns = [ColumnProfile.from_cells("", list(map(convert_to_text, table.get_cells(index)))) for index in range(3)]
    is_text = [column.mean_word_count >= MIN_PROSE_WORD_COUNT for column in columns]
    if sum(is_text) != 2:
        return []
    names = ["text1", "text2"]
    names.insert(is_text.index(False), "target")
    return names


def infer_pair_settings(table: Table, data: dict[str, Any], metric: str | None, summary: InitSummary) -> dict[str, Any]:
    """Return `data` with the keys of a pair or preference task that it lacks, if `table` has text pairs."""
    used_names = {normalize_name(name) for key in ("id", "group", "target") for name in as_list(data.get(key))}
    columns = [
        ColumnProfile.from_table(table, name)
        for name in table.columns
        if table.columns.count(name) == 1 and normalize_name(name) not in used_names
    ]
    texts = as_list(data.get("text")) or _find_pair(columns)
    if len(texts) != 2:
        return data
    data = data | {"text": texts}
    others = [column for column in columns if normalize_name(column.name) not in map(normalize_name, texts)]
    targets = [ColumnProfile.from_table(table, name, "data.target") for name in data.get("target", [])]
    targets = targets or [column for column in others if column.matches_name(WINNER_NAME_PATTERN)]
    targets = targets or find_target_candidates(others, None)
    allows_preference = data.get("task", "preference") == "preference" and metric in (None, *list_metrics("preference"))
    if allows_preference and _are_preference_labels(targets, texts):
        data = {"target": [column.name for column in targets], "task": "preference"} | data
    if data.get("task") == "preference":
        if prompts := [column.name for column in others if column.matches_name(PROMPT_NAME_PATTERN)]:
            data.setdefault("context", prompts[:1])
            summary.choices["context"] = ", ".join(map(repr, as_list(data["context"])))
    elif data.get("symmetric"):
        summary.choices["symmetric"] = "true"
    elif len(targets) == 1 and targets[0].matches_name(SYMMETRIC_NAME_PATTERN):
        data["symmetric"] = True
        summary.choices["symmetric"] = f"true (the target is named {targets[0].name!r})"
    else:
        summary.notes.append("If the order of a pair's texts does not matter, set data.symmetric: true in params.yaml.")
    return data


def _find_pair(columns: Sequence[ColumnProfile]) -> list[str]:
    """Return the names of the only two text columns that are named as a pair, unless another rules that out."""
    texts = [
        column
        for column in columns
        if column.is_mostly_filled
        and not column.is_identifier
        and column.mean_word_count >= (1 if column.matches_name(PROSE_NAME_PATTERN) else MIN_PROSE_WORD_COUNT)
    ]
    pairs = []
    for pair in combinations(texts, 2):
        for first, second in (pair, pair[::-1]):
            first_words, second_words = (set(split_name(column.name)) for column in (first, second))
            if (first_words - second_words, second_words - first_words) in DISTINGUISHING_WORDS:
                pairs.append([first, second])
    if len(pairs) != 1 or any(_excludes_pair(column, pairs[0]) for column in texts if column not in pairs[0]):
        return []
    return [column.name for column in pairs[0]]


def _excludes_pair(column: ColumnProfile, pair: Sequence[ColumnProfile]) -> bool:
    """Return whether `column` is the main text by its name or length, or continues the series, as `option_c` does."""
    first_words, second_words, words = (set(split_name(item.name)) for item in (*pair, column))
    is_in_series = first_words & second_words <= words and list(map(len, words - first_words)) == [1]
    is_longer = column.mean_word_count >= MIN_TEXT_LENGTH_RATIO * max(item.mean_word_count for item in pair)
    is_main_text = column.matches_name(TEXT_NAME_PATTERN) or (
        is_longer and not column.matches_name(PROMPT_NAME_PATTERN)
    )
    return is_in_series or is_main_text


def _are_preference_labels(targets: Sequence[ColumnProfile], texts: Sequence[str]) -> bool:
    """Return whether the names of several `targets`, or the values of one, each refer to a text or to a tie."""
    if len(targets) != 1:
        is_winner = all(column.matches_name(WINNER_NAME_PATTERN) for column in targets)
        return is_winner and 0 < len(find_preference_classes([column.name for column in targets], texts)) == len(
            targets
        )
    (target,) = targets
    if target.distinct_count > MAX_PREFERENCE_LABELS:
        return False
    if target.distinct_numbers is not None and not target.matches_name(WINNER_NAME_PATTERN):
        return False
    labels = [label for label in list_labels(target.cells) if not is_tie(label)]
    return len(find_preference_classes(labels, texts)) == len(set(map(normalize_name, labels))) == 2
