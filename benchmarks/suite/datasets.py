"""The suite's tasks, and their seeded division into labeled, unlabeled and holdout rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stages.example import read_reviews

UNLABELED_ROWS_PER_LABELED_ROW = 3
HOLDOUT_ROW_COUNT = 1000
STORY_COUNT = 60
WORDS_PER_PASSAGE = 20


class Sample(NamedTuple):
    train: pd.DataFrame
    external: pd.DataFrame
    holdout: pd.DataFrame


@dataclass(frozen=True)
class SuiteTask:
    read_rows: Callable[[Path], pd.DataFrame]
    """Returns the text columns and `label`, given the data directory."""
    row_count: int
    metric: str
    options: dict[str, Any] = field(default_factory=dict)
    """Further arguments of `foldwise.fit`."""
    baselines: tuple[str, ...] = ("trainer", "autogluon")
    """The baselines that support the task."""

    def draw_sample(self, data_directory: Path, seed: int) -> Sample:
        """The holdout is the same for every seed, so that no seed's CV rows are another seed's holdout rows."""
        rows = self.read_rows(data_directory).sample(frac=1, random_state=np.random.RandomState(0))
        holdout_count = min(HOLDOUT_ROW_COUNT, len(rows) // 4)
        pool = rows[holdout_count:].sample(frac=1, random_state=np.random.RandomState(seed))
        external = pool[self.row_count :].head(UNLABELED_ROWS_PER_LABELED_ROW * self.row_count)
        return Sample(pool[: self.row_count], external.drop(columns="label"), rows[:holdout_count])


def _select_columns(rows: pd.DataFrame, text_column: str, label_column: str) -> pd.DataFrame:
    return pd.DataFrame({"text": rows[text_column], "label": rows[label_column]})


def _read_reviews(_: Path) -> pd.DataFrame:
    return _select_columns(read_reviews(), "text", "sentiment")


def _read_quora(data_directory: Path) -> pd.DataFrame:
    return _select_columns(pd.read_csv(data_directory / "quora/train.csv"), "question_text", "target")


def _read_stories(data_directory: Path) -> pd.DataFrame:
    """Label consecutive passages of the longest fairy tales with their story."""
    words_by_story = pd.read_csv(data_directory / "passages/fairytales.csv", index_col="doc_id")["text"].str.split()
    word_counts = words_by_story.str.len().nlargest(STORY_COUNT)
    return pd.DataFrame(
        {"text": " ".join(words_by_story[story][start : start + WORDS_PER_PASSAGE]), "label": story}
        for story in word_counts.index
        for start in range(0, word_counts.min() - WORDS_PER_PASSAGE, WORDS_PER_PASSAGE)
    )


def _read_readability(data_directory: Path) -> pd.DataFrame:
    return _select_columns(pd.read_csv(data_directory / "readability/train.csv"), "excerpt", "target")


def _read_summaries(data_directory: Path) -> pd.DataFrame:
    return _select_columns(pd.read_csv(data_directory / "summaries/summaries_train.csv"), "text", "wording")


def _read_emotions(data_directory: Path) -> pd.DataFrame:
    rows = pd.read_csv(data_directory / "emotions/train.tsv.gz", sep="\t", names=["text", "label", "id"], dtype=str)
    return _select_columns(rows, "text", "label")


def _read_similarity(data_directory: Path) -> pd.DataFrame:
    return pd.read_csv(data_directory / "similarity/train.csv", names=["text", "second_text", "label"])


TASKS = {
    "reviews": SuiteTask(_read_reviews, 600, "accuracy"),
    "quora": SuiteTask(_read_quora, 1200, "auc"),
    "stories": SuiteTask(_read_stories, 900, "accuracy"),
    "readability": SuiteTask(_read_readability, 300, "rmse"),
    "summaries": SuiteTask(_read_summaries, 400, "rmse"),
    "emotions": SuiteTask(_read_emotions, 1200, "micro_f1", {"task": "multilabel"}, ("trainer",)),
    "similarity": SuiteTask(_read_similarity, 600, "spearman", {"text": ["text", "second_text"]}),
}
