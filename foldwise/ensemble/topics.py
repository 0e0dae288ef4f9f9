"""A nearest-centroid topic classifier on tf-idf features. Topics come from the user's column, or from k-means.

It uses no labels. The stored classifier holds hashes of frequent words, which hashing guessed words can reveal.
"""

__lazy_modules__ = [
    "foldwise.core.tfidf",
    "scipy.sparse",
    "sklearn.cluster",
    "sklearn.feature_extraction.text",
    "sklearn.preprocessing",
]

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.sparse import csr_matrix
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from foldwise.core.arrays import IntArray
from foldwise.core.columns import get_document_texts
from foldwise.core.tfidf import fit_tfidf, transform_tfidf

MAX_TRAINING_TEXTS = 20_000
VOCABULARY_SIZE = 2000


@dataclass(frozen=True)
class TopicClassifier:
    tfidf: Annotated[dict[str, list], Field(alias="weighting")]
    """The arrays of `fit_tfidf`, as lists."""
    centroids: list[list[float]]

    @classmethod
    def fit(cls, frame: pd.DataFrame, topic_count: int | None, seed: int, held_out_fold: int | None = None) -> Self:
        """Find `topic_count` clusters, or else use the `topic` column, whose numbering ignores `held_out_fold`."""
        rows = frame.assign(text=get_document_texts(frame))
        if held_out_fold is not None:
            rows = rows[rows["fold"] != held_out_fold]
        rows = rows.drop_duplicates("text")
        rows = rows.sample(min(len(rows), MAX_TRAINING_TEXTS), random_state=seed)
        word_counts = _count_words(rows["text"].tolist())
        tfidf = fit_tfidf(word_counts, VOCABULARY_SIZE)
        vectors = transform_tfidf(tfidf, word_counts)
        if topic_count:
            topics = KMeans(min(topic_count, len(rows)), n_init=3, random_state=seed).fit_predict(vectors)
            names = np.unique(topics)
        else:
            topics = rows["topic"].to_numpy()
            names = np.unique(frame["topic"][frame["topic"] != ""])
        centroids = normalize(np.stack([np.ravel(vectors[topics == name].sum(0)) for name in names])).astype(float)
        return cls({name: array.tolist() for name, array in tfidf.items()}, centroids.round(4).tolist())

    def predict(self, frame: pd.DataFrame) -> IntArray:
        """Return the topic index of each row's document."""
        text_indices, texts = get_document_texts(frame).factorize()
        tfidf = {name: np.array(values) for name, values in self.tfidf.items()}
        similarities = transform_tfidf(tfidf, _count_words(list(texts))) @ np.array(self.centroids).T
        return similarities.argmax(1)[text_indices]


def _count_words(texts: list[str]) -> csr_matrix:
    return HashingVectorizer(alternate_sign=False, norm=None, dtype=np.float32).transform(texts).log1p()
