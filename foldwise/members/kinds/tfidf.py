"""A linear model on tf-idf features: the baseline that every other score is compared with.

N-grams are hashed to bound memory, not for privacy: hashing a guessed word shows whether the saved model has it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import Ridge

from foldwise.config.members import TfidfConfig
from foldwise.core.arrays import Arrays, FloatArray
from foldwise.core.columns import get_text_columns, has_pairs, has_spans, has_words, prefix_span_types
from foldwise.core.progress import create_progress_bar
from foldwise.core.tfidf import fit_tfidf, transform_tfidf
from foldwise.members.base import FoldData, FoldPredictions, Member, MemberTrainer, TrainingContext
from foldwise.members.linear import LOGISTIC_FITTERS, fit_ridge, load_fold_arrays, run_fold_arrays, save_fold_arrays
from foldwise.members.pair_tfidf import append_swapped_counts, fit_pair_tfidf, transform_pair_tfidf
from foldwise.members.sparse_logistic import compute_sparse_logits, fit_sparse_logistic
from foldwise.members.word_features import count_word_features
from foldwise.tasks.base import Activation, Task

HASH_BUCKET_COUNT = 2**20
HASH_CHUNK_SIZE = 10_000
# Bounds time and disk when there are many outputs.
MAX_COEFFICIENTS = 1_000_000
# With more classes, a dense matrix of that size has too few features, so the coefficients are sparse.
MAX_DENSE_CLASSES = 10
# Regression and multi-label tasks keep this many features however many outputs there are.
MIN_DENSE_FEATURES = 20_000
LOGISTIC_C = 10.0
# Classes with fewer rows than this on average get a proportionally weaker penalty, or they would be underfitted.
FULL_PENALTY_ROWS = 100


class Weighting(NamedTuple):
    """The tf-idf functions for the counts of single texts, or for those of pairs."""

    fit: Callable[..., Arrays]
    transform: Callable[[Arrays, sparse.csr_matrix], sparse.csr_matrix]
    solver: str = "lbfgs"
    """The solver of a dense logistic regression on these features."""


class TfidfMember(Member):
    def predict_folds(self, frame: pd.DataFrame, folds: Sequence[int]) -> FoldPredictions:
        weighting = _select_weighting(self.task, frame)
        predict = partial(_predict_counts, self.task, weighting, counts=_count_ngrams(frame))
        values = [run_fold_arrays(self.cache, self.directory, fold, predict) for fold in folds]
        return FoldPredictions(np.stack(values), np.zeros(len(frame), bool))


class TfidfTrainer(MemberTrainer[TfidfConfig]):
    def __init__(self, config: TfidfConfig, context: TrainingContext) -> None:
        super().__init__(config, context)
        self.counts = _count_ngrams(context.frame)
        self.weighting = _select_weighting(context.task, context.frame)

    def fit_fold(self, fold_data: FoldData, directory: Path) -> None:
        train_mask = ~fold_data.validation_mask
        counts, labels, sample_weights = self.context.task.augment_rows(
            self.counts[train_mask],
            fold_data.labels[train_mask],
            fold_data.sample_weights[train_mask],
            append_swapped_counts,
        )
        fitters: dict[Activation, Callable[[sparse.csr_matrix, FloatArray, FloatArray], Arrays]] = {
            "identity": self._fit_ridge,
            "sigmoid": self._fit_dense_logistic,
            "softmax": self._fit_multinomial,
        }
        model = fitters[self.context.task.activation](counts, labels, sample_weights / sample_weights.mean())
        save_fold_arrays(model, directory, fold_data.fold)

    def predict_validation_rows(self, fold_data: FoldData, directory: Path) -> FloatArray:
        task = self.context.task
        if task.symmetric:  # `Member.predict` sorts each pair, because a fit is symmetric only up to its tolerance.
            return super().predict_validation_rows(fold_data, directory)
        model = load_fold_arrays(directory, fold_data.fold)
        return _predict_counts(task, self.weighting, model, self.counts[fold_data.validation_mask])

    def _fit_ridge(self, counts: sparse.csr_matrix, labels: FloatArray, sample_weights: FloatArray) -> Arrays:
        model = self._fit_dense_vocabulary(counts)
        features = self.weighting.transform(model, counts).astype(np.float64)
        return model | fit_ridge(Ridge(alpha=1 / self.config.c), features, labels, sample_weights)

    def _fit_dense_logistic(self, counts: sparse.csr_matrix, labels: FloatArray, sample_weights: FloatArray) -> Arrays:
        model = self._fit_dense_vocabulary(counts)
        features = self.weighting.transform(model, counts)
        fit_logistic = LOGISTIC_FITTERS[self.context.task.activation]
        return model | fit_logistic(features, labels, sample_weights, self.config.c * LOGISTIC_C, self.weighting.solver)

    def _fit_multinomial(self, counts: sparse.csr_matrix, labels: FloatArray, sample_weights: FloatArray) -> Arrays:
        row_count, class_count = labels.shape
        if class_count <= MAX_DENSE_CLASSES:
            return self._fit_dense_logistic(counts, labels, sample_weights)
        # A class may have one training row, and then its keywords occur in one text.
        model = self.weighting.fit(counts, MAX_COEFFICIENTS, min_texts=1)
        c = self.config.c * LOGISTIC_C * max(1.0, FULL_PENALTY_ROWS * class_count / row_count)
        features = self.weighting.transform(model, counts)
        return model | fit_sparse_logistic(features, labels, sample_weights, c, MAX_COEFFICIENTS)

    def _fit_dense_vocabulary(self, counts: sparse.csr_matrix) -> Arrays:
        output_count = len(self.context.task.output_names)
        return self.weighting.fit(counts, max(MIN_DENSE_FEATURES, MAX_COEFFICIENTS // output_count))


def _select_weighting(task: Task, frame: pd.DataFrame) -> Weighting:
    if has_pairs(frame):
        # With the signed differences, L-BFGS takes several times as long as Newton's method.
        solver = "newton-cg" if task.is_order_sensitive else "lbfgs"
        return Weighting(fit_pair_tfidf, partial(transform_pair_tfidf, task), solver)
    return Weighting(fit_tfidf, transform_tfidf)


def _predict_counts(task: Task, weighting: Weighting, model: Arrays, counts: sparse.csr_matrix) -> FloatArray:
    features = weighting.transform(model, counts)
    if "weights" in model:
        return task.apply_activation(features @ model["weights"] + model["bias"])
    return task.apply_activation(compute_sparse_logits(model, features))


def _count_ngrams(frame: pd.DataFrame) -> sparse.csr_matrix:
    """Return log counts of word n-grams, and of character n-grams for word forms and scripts without spaces."""
    if has_pairs(frame):
        return sparse.hstack([_count_ngrams(frame[name].to_frame("text")) for name in get_text_columns(frame)], "csr")
    if has_words(frame):
        return count_word_features(frame, HASH_BUCKET_COUNT)
    options = {"n_features": HASH_BUCKET_COUNT, "alternate_sign": False, "norm": None, "dtype": np.float32}
    word_vectorizer = HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **options)
    character_vectorizer = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), **options)
    all_texts = prefix_span_types(frame) if has_spans(frame) else frame["text"]
    chunks = []
    with create_progress_bar("count n-grams", len(frame), "row") as progress_bar:
        for start in range(0, len(frame), HASH_CHUNK_SIZE):
            texts = all_texts.iloc[start : start + HASH_CHUNK_SIZE].tolist()
            counts = [word_vectorizer.transform(texts), _count_character_ngrams(character_vectorizer, texts)]
            chunks.append(sparse.hstack(counts, "csr").log1p())
            progress_bar.update(len(texts))
    return sparse.vstack(chunks, "csr")


def _count_character_ngrams(vectorizer: HashingVectorizer, texts: list[str]) -> sparse.csr_matrix:
    """These n-grams stay within a word, so each distinct word is vectorized only once."""
    words_by_text = [text.split() or [""] for text in texts]
    word_ids, vocabulary = pd.factorize(np.array(list(chain.from_iterable(words_by_text)), object))
    offsets = np.cumsum([0, *map(len, words_by_text)])
    word_counts = sparse.csr_matrix((np.ones(len(word_ids), np.float32), word_ids, offsets))
    return word_counts @ vectorizer.transform(vocabulary)


MEMBER = TfidfMember
TRAINER = TfidfTrainer
