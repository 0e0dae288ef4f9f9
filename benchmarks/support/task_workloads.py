"""Synthetic tables and `data` sections for each kind of task. A row's labels follow from its words, with noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.support.workloads import LENGTH_DISTRIBUTIONS

LABEL_NOISE_RATE = 0.1
# The index of the first word that marks a label. The words before it are too frequent.
FIRST_KEYWORD = 20
ENTITY_TYPE_COUNT = 3
PAIR_SETTINGS = {"text": ["first", "second"]}


@dataclass(frozen=True)
class TaskWorkload:
    metric: str
    data: dict[str, Any]
    build_table: Callable[[pd.Series, np.random.Generator, int], pd.DataFrame]
    """Maps texts, a random generator and a label count to a table whose target is `y`."""
    rows_per_text: int = 1


def _find_noisy_matches(texts: pd.Series, rng: np.random.Generator) -> pd.Series:
    return (texts.str.contains(r"\bw2\d\b") ^ (rng.random(len(texts)) < LABEL_NOISE_RATE)).astype(int)


def _build_binary_table(texts: pd.Series, rng: np.random.Generator, label_count: int) -> pd.DataFrame:
    return pd.DataFrame({"text": texts, "y": _find_noisy_matches(texts, rng)})


def _build_multilabel_table(texts: pd.Series, rng: np.random.Generator, label_count: int) -> pd.DataFrame:
    """Each row has the labels of its keywords, and one at random."""
    label_by_word = {f"w{FIRST_KEYWORD + label}": label for label in range(label_count)}
    random_labels = rng.permutation(len(texts)) % label_count
    label_sets = (
        {random_label, *(label_by_word[word] for word in text.split() if word in label_by_word)}
        for text, random_label in zip(texts, random_labels, strict=True)
    )
    return pd.DataFrame({"text": texts, "y": ["|".join(f"label{label}" for label in labels) for labels in label_sets]})


def _build_pair_table(texts: pd.Series, rng: np.random.Generator, label_count: int) -> pd.DataFrame:
    """Second texts are drawn from the first ones with replacement, so that most pairs share a text with another."""
    second_texts = texts.sample(frac=1, replace=True, random_state=rng, ignore_index=True)
    return pd.DataFrame({"first": texts, "second": second_texts, "y": _find_noisy_matches(texts, rng)})


def _build_preference_table(texts: pd.Series, rng: np.random.Generator, label_count: int) -> pd.DataFrame:
    table = _build_pair_table(texts, rng, label_count)
    margins = table["y"] - _find_noisy_matches(table["second"], rng)
    return table.assign(y=margins.map({1: "first", -1: "second", 0: "tie"}))


def _build_entity_table(texts: pd.Series, rng: np.random.Generator, label_count: int) -> pd.DataFrame:
    tag_by_word = {
        f"w{index}": f"B-type{index % ENTITY_TYPE_COUNT}" for index in range(FIRST_KEYWORD, 3 * FIRST_KEYWORD)
    }

    def tag_word(word: str) -> str:
        return "O" if rng.random() < LABEL_NOISE_RATE else tag_by_word.get(word, "O")

    return pd.DataFrame({"text": texts, "y": [" ".join(map(tag_word, text.split())) for text in texts]})


TASK_WORKLOADS = {
    "binary": TaskWorkload("f1", {"task": "classification"}, _build_binary_table),
    "multilabel": TaskWorkload("macro_f1", {"task": "multilabel"}, _build_multilabel_table),
    "pairs": TaskWorkload("f1", {"task": "classification", "symmetric": True, **PAIR_SETTINGS}, _build_pair_table),
    "preference": TaskWorkload("log_loss", {"task": "preference", **PAIR_SETTINGS}, _build_preference_table),
    "entities": TaskWorkload(
        "entity_f1", {"task": "token_classification"}, _build_entity_table, LENGTH_DISTRIBUTIONS["short"].median
    ),
}
