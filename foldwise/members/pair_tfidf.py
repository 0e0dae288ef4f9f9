"""The baseline's features for a text pair: the n-grams that the texts share, those that differ, and their similarity.

A pair's counts are those of its first text, followed by those of its second. Each text's are in two blocks of equal
width, for word and for character n-grams.
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from foldwise.core.arrays import Arrays, FloatArray
from foldwise.core.tfidf import fit_tfidf, transform_tfidf
from foldwise.tasks.base import Task

# The most blocks of n-gram features that a pair has.
MAX_BLOCK_COUNT = 3
# The few dense features are scaled up, so that the penalty that suits the n-grams barely shrinks them.
DENSE_FEATURE_SCALE = 2.0


def append_swapped_counts(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return the rows of `counts`, followed by those of the same pairs in the opposite order."""
    return sparse.vstack([counts, sparse.hstack(_split_columns(counts)[::-1], "csr")], "csr")


def fit_pair_tfidf(counts: sparse.csr_matrix, max_features: int, min_texts: int = 2) -> Arrays:
    """Select one vocabulary for both texts."""
    return fit_tfidf(sparse.vstack(_split_columns(counts), "csr"), max_features // MAX_BLOCK_COUNT, min_texts)


def transform_pair_tfidf(task: Task, model: Arrays, counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return rows x features. Signed differences are included only if the order of the texts can matter."""
    first_counts, second_counts = _split_columns(counts)
    first = transform_tfidf(model, first_counts)
    second = transform_tfidf(model, second_counts)
    log_length_ratios = np.log1p(np.diff(first_counts.indptr)) - np.log1p(np.diff(second_counts.indptr))
    sparse_blocks = [first.multiply(second), abs(first - second) / 2]
    dense_columns = [*_compute_cosines(model, first_counts, second_counts), np.abs(log_length_ratios)]
    if task.is_order_sensitive:
        sparse_blocks.append((first - second) / 2)
        dense_columns.append(log_length_ratios)
    dense_block = sparse.csr_matrix(DENSE_FEATURE_SCALE * np.column_stack(dense_columns))
    return sparse.hstack([*sparse_blocks, dense_block], "csr", np.float64)


def _compute_cosines(model: Arrays, first: sparse.csr_matrix, second: sparse.csr_matrix) -> list[FloatArray]:
    """Return the cosines of the word and of the character n-grams. One outside the vocabulary has the highest idf."""
    idf = np.full(first.shape[1], model["idf"].max())
    idf[model["columns"]] = model["idf"]
    weighted = [sparse.csr_matrix((x.data * idf[x.indices], x.indices, x.indptr), x.shape) for x in (first, second)]
    blocks = zip(*map(_split_columns, weighted), strict=True)
    return [np.ravel(normalize(left).multiply(normalize(right)).sum(1)) for left, right in blocks]


def _split_columns(matrix: sparse.csr_matrix) -> list[sparse.csr_matrix]:
    width = matrix.shape[1] // 2
    return [matrix[:, :width], matrix[:, width:]]
