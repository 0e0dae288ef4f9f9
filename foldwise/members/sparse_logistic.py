"""Multinomial logistic regression with a sparse coefficient matrix, for tasks with many classes.

A dense features x classes matrix of a fixed size would hold few features, and those that identify a class are rare.
Here each class has coefficients only for the features most specific to it, so the size limit drops no class's keywords.
Time and memory are linear in the nonzero features and in rows x classes.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from foldwise.core.arrays import Arrays, FloatArray, IntArray
from foldwise.members.linear import ABSENT_CLASS_LOGIT

MAX_ITERATIONS = 40
# Added to each class's count, because a difference of one or two rows is no evidence about the prior.
PRIOR_SMOOTHING_ROWS = 5
# These bound the products of a feature value and a coefficient in one pass over the rows, at 8 bytes each.
PRODUCTS_PER_NONZERO = 10
MIN_PRODUCT_LIMIT = 30_000_000


def fit_sparse_logistic(
    features: sparse.csr_matrix, labels: FloatArray, sample_weights: FloatArray, c: float, max_coefficients: int
) -> Arrays:
    """Fit at most `max_coefficients` values to one-hot `labels` (rows x classes), with an L2 penalty of 1 / `c`.

    The result holds `bias`, and the classes x features matrix as the three arrays of the CSR format.
    """
    csc_features = features.tocsc()
    weighted_labels = (labels * sample_weights[:, None]).T.astype(np.float32, order="C")
    columns_by_class = _select_features(csc_features, weighted_labels, max_coefficients)
    offsets = np.cumsum([0, *map(len, columns_by_class)])
    blocks = [csc_features[:, columns] for columns in columns_by_class]
    transposed_blocks = [block.T for block in blocks]
    # The bias stays at the log prior: a trainable one would slow convergence, and common features can take its role.
    class_totals = weighted_labels.sum(1, dtype=np.float64)
    bias = np.where(class_totals > 0, np.log(class_totals + PRIOR_SMOOTHING_ROWS), ABSENT_CLASS_LOGIT)

    def compute_loss_and_gradient(coefficients: FloatArray) -> tuple[float, FloatArray]:
        coefficients_by_class = np.split(coefficients.astype(np.float32), offsets[1:-1])
        logits = np.stack([block @ vector for block, vector in zip(blocks, coefficients_by_class, strict=True)])
        log_probabilities = log_softmax(logits + bias[:, None].astype(np.float32), axis=0)
        residuals = np.exp(log_probabilities) * sample_weights.astype(np.float32) - weighted_labels
        gradient = np.concatenate([block @ row for block, row in zip(transposed_blocks, residuals, strict=True)])
        loss = -(weighted_labels * log_probabilities).sum(dtype=np.float64)
        return loss + coefficients @ coefficients / (2 * c), gradient + coefficients / c

    coefficients = np.zeros(offsets[-1])
    if len(coefficients):
        options = {"maxiter": MAX_ITERATIONS, "maxcor": 5, "ftol": 1e-4}
        coefficients = minimize(compute_loss_and_gradient, coefficients, jac=True, method="L-BFGS-B", options=options).x
    return {
        "sparse_weights": coefficients.astype(np.float32),
        "sparse_indices": np.concatenate(columns_by_class).astype(np.int32),
        "sparse_offsets": offsets.astype(np.int32),
        "bias": bias,
    }


def compute_sparse_logits(model: Arrays, features: sparse.csr_matrix) -> FloatArray:
    """Return rows x classes logits from the arrays of `fit_sparse_logistic`."""
    arrays = (model["sparse_weights"], model["sparse_indices"], model["sparse_offsets"])
    coefficients = sparse.csr_matrix(arrays, shape=(len(model["bias"]), features.shape[1]))
    return (features @ coefficients.T).toarray() + model["bias"]


def _select_features(
    csc_features: sparse.csc_matrix, weighted_labels: FloatArray, max_coefficients: int
) -> list[IntArray]:
    """Return each class's features, ranked by their sum in the class times the class's fraction of their total."""
    sums_by_class = sparse.csr_matrix(weighted_labels) @ csc_features
    feature_totals = np.ravel(sums_by_class.sum(0))
    row_counts = np.diff(csc_features.indptr)
    class_count = len(weighted_labels)
    max_products = max(MIN_PRODUCT_LIMIT, PRODUCTS_PER_NONZERO * csc_features.nnz) / class_count
    max_features = max(1, max_coefficients // class_count)
    columns_by_class = []
    for class_sums in sums_by_class:
        scores = np.square(class_sums.data) / feature_totals[class_sums.indices]
        ranked_columns = class_sums.indices[np.argsort(-scores, kind="stable")][:max_features]
        products_before = np.cumsum(row_counts[ranked_columns]) - row_counts[ranked_columns]
        columns_by_class.append(np.sort(ranked_columns[products_before < max_products]))
    return columns_by_class
