"""Feature extraction for the stacker. Each feature depends only on the row's document, never on other rows.

Saved models and `details.json` contain the feature names, so renaming one changes the model format.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Self
from zlib import crc32

import numpy as np
import pandas as pd
from pydantic import Field

from foldwise.config.plans import StackPlan
from foldwise.core import columns
from foldwise.ensemble.pair_features import SIMILARITY_NAMES, compute_similarities, join_text_features
from foldwise.ensemble.text_features import (
    NGRAM_OVERLAP_NAMES,
    TEXT_STATISTIC_NAMES,
    WORD_OVERLAP_NAMES,
    compute_ngram_overlap,
    compute_text_statistics,
    compute_word_overlap,
)
from foldwise.ensemble.topics import TopicClassifier
from foldwise.ensemble.word_features import compute_word_features

CATEGORICAL_SUFFIX = " (category)"
TOPIC_FEATURE = f"topic{CATEGORICAL_SUFFIX}"
SPAN_INDEX = "span number"
# Not an input of the trees. It identifies the rows to aggregate.
DOCUMENT = "document"


@dataclass(frozen=True)
class FeatureExtractor:
    """Computes the stacker's features, and stores what they need from the training rows."""

    user_names: Annotated[dict[str, str], Field(alias="names")] = field(default_factory=dict)
    """The user's name for each internal column."""
    category_hashes: Annotated[dict[str, list[int]], Field(alias="levels")] = field(default_factory=dict)
    """Per categorical column, the CRC-32 hashes of its values. Hashing a guessed value shows whether it occurs."""
    topic_classifier: Annotated[TopicClassifier | None, Field(alias="topics")] = None

    @classmethod
    def fit(cls, frame: pd.DataFrame, plan: StackPlan) -> Self:
        names_by_prefix = {
            columns.CONTEXT_PREFIX: plan.inputs.context,
            columns.NUMERIC_PREFIX: plan.inputs.numbers,
            columns.CATEGORICAL_PREFIX: plan.inputs.categories,
        }
        user_names = {
            f"{prefix}{index}": name for prefix, names in names_by_prefix.items() for index, name in enumerate(names)
        }
        categorical = frame.filter(["type", *columns.get_columns_with_prefix(frame, columns.CATEGORICAL_PREFIX)])
        category_hashes = {column: sorted(set(_hash_values(categorical[column]))) for column in categorical.columns}
        topic_classifier = None
        if plan.stack.trees and (plan.stack.topics or "topic" in frame):
            topic_classifier = TopicClassifier.fit(frame, plan.stack.topics, plan.seed)
        return cls(user_names, category_hashes, topic_classifier)

    def transform_out_of_fold(self, frame: pd.DataFrame, seed: int) -> pd.DataFrame:
        """Transform the training rows. A topic classifier fitted on a row would be more accurate than on new rows."""
        table = self.transform(frame)
        if self.topic_classifier and "topic" in frame:
            for fold in frame["fold"].unique():
                fold_mask = (frame["fold"] == fold).to_numpy()
                table.loc[fold_mask, TOPIC_FEATURE] = TopicClassifier.fit(frame, None, seed, fold).predict(
                    frame[fold_mask]
                )
        return table

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return rows x features. A user column that `frame` lacks, as external text does, gives NaN."""
        frame = frame.reset_index(drop=True)
        table = _compute_word_row_features(frame) if columns.has_words(frame) else self._compute_text_features(frame)
        return self._add_user_features(table, frame)

    def _compute_text_features(self, frame: pd.DataFrame) -> pd.DataFrame:
        texts_by_column = [frame[name].tolist() for name in columns.get_text_columns(frame)]
        tables = [self._transform_texts(texts, frame) for texts in texts_by_column]
        if columns.has_pairs(frame):
            similarities = _build_table(compute_similarities, SIMILARITY_NAMES, *texts_by_column)
            tables = [join_text_features(*tables), similarities]
        if columns.has_spans(frame):
            tables.append(_compute_span_features(frame))
        return pd.concat(tables, axis=1)

    def _add_user_features(self, table: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
        for column, name in self.user_names.items():
            if column.startswith(columns.NUMERIC_PREFIX):
                table[repr(name)] = frame.get(column, np.nan)
        for column, hashes in self.category_hashes.items():
            name = repr(self.user_names[column]) if column in self.user_names else column
            codes = pd.Index(hashes).get_indexer(pd.Index(_hash_values(frame[column]))) if column in frame else np.nan
            table[name + CATEGORICAL_SUFFIX] = codes
        if self.topic_classifier:
            table[TOPIC_FEATURE] = self.topic_classifier.predict(frame) if len(frame) else 0
        return table

    def _transform_texts(self, texts: list[str], frame: pd.DataFrame) -> pd.DataFrame:
        """Return the statistics of one text per row of `frame`, and its overlap with that row's context."""
        context_columns = columns.get_columns_with_prefix(frame, columns.CONTEXT_PREFIX)

        def iterate_contexts() -> Iterable[str]:
            return map(" ".join, zip([""] * len(frame), *(frame[column] for column in context_columns), strict=True))

        tables = [_build_table(compute_text_statistics, TEXT_STATISTIC_NAMES, texts, iterate_contexts())]
        if context_columns:
            tables.append(_build_table(compute_word_overlap, WORD_OVERLAP_NAMES, texts, iterate_contexts()))
        for column in context_columns:
            overlap = _build_table(compute_ngram_overlap, NGRAM_OVERLAP_NAMES, texts, frame[column])
            tables.append(overlap.add_suffix(f" {self.user_names[column]!r}"))
        return pd.concat(tables, axis=1)


def _hash_values(values: Iterable[str]) -> list[int]:
    return [crc32(value.encode()) for value in values]


def _build_table(
    compute_features: Callable[[str, str], tuple], names: list[str], texts: Iterable[str], contexts: Iterable[str]
) -> pd.DataFrame:
    rows = np.fromiter(map(compute_features, texts, contexts), np.dtype((float, len(names))))
    return pd.DataFrame(rows, columns=names)


def _compute_word_row_features(frame: pd.DataFrame) -> pd.DataFrame:
    return compute_word_features(frame).assign(**{DOCUMENT: columns.get_document_indices(frame)})


def _compute_span_features(frame: pd.DataFrame) -> pd.DataFrame:
    document_indices = columns.get_document_indices(frame)
    span_indices = np.zeros(len(frame), int)
    for rows in columns.group_spans_by_document(frame):
        span_indices[rows] = np.arange(len(rows))
    documents = frame["document_text"].iloc[np.unique(document_indices, return_index=True)[1]]
    statistics = _build_table(compute_text_statistics, TEXT_STATISTIC_NAMES, documents, [""] * len(documents))
    statistics = statistics.iloc[document_indices].reset_index(drop=True)
    document_lengths = statistics["characters"].clip(lower=1)
    span_features = {
        DOCUMENT: document_indices,
        SPAN_INDEX: span_indices,
        "spans in the document": np.bincount(document_indices)[document_indices],
        "spans of its type": frame.groupby([document_indices, "type"])["type"].transform("size"),
        "place in the document": frame["start"] / document_lengths,
        "share of the document": (frame["end"] - frame["start"]) / document_lengths,
    }
    return statistics.add_prefix("document's ").assign(**span_features)
