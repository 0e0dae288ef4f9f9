"""Tf-idf weighting of hashed n-gram counts, as named arrays that can be stored without pickle."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from foldwise.core.arrays import Arrays


def fit_tfidf(counts: sparse.csr_matrix, max_features: int, min_texts: int = 2) -> Arrays:
    """Select the `max_features` most frequent columns of `counts` that occur in at least `min_texts` rows."""
    document_frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
    feature_count = np.clip((document_frequencies >= min_texts).sum(), 1, max_features)
    columns = np.sort(np.argsort(-document_frequencies, kind="stable")[:feature_count])
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + document_frequencies[columns]), dtype=np.float32)
    return {"columns": columns.astype(np.int32), "idf": idf}


def transform_tfidf(model: Arrays, counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return L2-normalized rows x selected features."""
    return normalize(counts[:, model["columns"]] @ sparse.diags(model["idf"]), copy=False)
