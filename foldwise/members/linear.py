"""Ridge and logistic regression as named arrays, which can be stored without pickle."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import LogisticRegression

from foldwise.core.arrays import Arrays, FloatArray, IntArray
from foldwise.core.files import write_atomically
from foldwise.core.model_cache import CacheEntry, ModelCache, is_host_memory_mostly_free
from foldwise.tasks.base import Activation

ABSENT_CLASS_LOGIT = -15.0


def save_fold_arrays(model: Arrays, member_directory: Path, fold: int) -> None:
    with write_atomically(_get_fold_path(member_directory, fold)) as temporary_path:
        save_file({name: np.ascontiguousarray(array) for name, array in model.items()}, temporary_path)


def load_fold_arrays(member_directory: Path, fold: int) -> Arrays:
    return load_file(_get_fold_path(member_directory, fold))


def run_fold_arrays(
    cache: ModelCache, member_directory: Path, fold: int, predict: Callable[[Arrays], FloatArray]
) -> FloatArray:
    """Call `predict` with the arrays of `fold`, which are read only if `cache` lacks them."""

    def load_entry() -> CacheEntry[Arrays]:
        arrays = load_fold_arrays(member_directory, fold)
        return CacheEntry(arrays, sum(array.nbytes for array in arrays.values()), is_host_memory_mostly_free())

    return cache.run_model(_get_fold_path(member_directory, fold), load_entry, predict)


def _get_fold_path(member_directory: Path, fold: int) -> Path:
    return member_directory / f"fold{fold}.safetensors"


def fit_ridge(ridge: Any, features: Any, labels: FloatArray, sample_weights: FloatArray) -> Arrays:
    """Fit the scikit-learn estimator `ridge` to each target's labeled rows. A target with none predicts 0.

    Args:
        features: Rows x features, dense or sparse.
        labels: Rows x targets, with NaN in blank cells.

    Returns:
        `weights` (features x targets) and `bias`.
    """
    coefficients = np.zeros((features.shape[1], labels.shape[1]), np.float32)
    bias = np.zeros(labels.shape[1])
    for rows, outputs in _group_targets_by_labeled_rows(labels):
        if len(rows) == 1:  # RidgeCV cannot cross-validate one row.
            bias[outputs] = labels[rows[0], outputs]
        elif len(rows):
            ridge.fit(features[rows], labels[np.ix_(rows, outputs)], sample_weights[rows])
            coefficients[:, outputs] = ridge.coef_.reshape(len(outputs), -1).T
            bias[outputs] = ridge.intercept_
    return {"weights": coefficients, "bias": bias}


def _group_targets_by_labeled_rows(labels: FloatArray) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield row indices and the targets that are labeled in exactly those rows, which can share one fit."""
    outputs_by_mask: dict[bytes, list[int]] = {}
    for output, labeled_mask in enumerate(~np.isnan(labels).T):
        outputs_by_mask.setdefault(labeled_mask.tobytes(), []).append(output)
    for mask, outputs in outputs_by_mask.items():
        yield np.flatnonzero(np.frombuffer(mask, bool)), np.array(outputs)


def fit_logistic(
    features: Any, labels: FloatArray, sample_weights: FloatArray, c: float, solver: str = "lbfgs"
) -> Arrays:
    """Fit logistic regression to one-hot or soft `labels` (rows x classes), with an L2 penalty of 1 / `c`.

    Returns:
        `weights` (features x classes) and `bias`. They cover every class, even if `labels` has only one.
    """
    present_classes = np.flatnonzero(labels.sum(0))
    coefficients = np.zeros((features.shape[1], labels.shape[1]), np.float32)
    bias = np.where(labels.sum(0) > 0, 0.0, ABSENT_CLASS_LOGIT)
    if len(present_classes) > 1:
        # A soft label becomes one weighted copy of its row per class.
        rows, classes = np.nonzero(labels)
        logistic = LogisticRegression(alpha=1 / c, max_iter=500, solver=solver)
        inputs = features if np.array_equal(rows, np.arange(len(labels))) else features[rows]
        logistic.fit(inputs, classes, sample_weights[rows] * labels[rows, classes])
        fitted_classes = present_classes[-len(logistic.coef_) :]  # Of two classes, only the second has coefficients.
        coefficients[:, fitted_classes] = logistic.coef_.T
        bias[fitted_classes] = logistic.intercept_
    return {"weights": coefficients, "bias": bias}


def fit_one_vs_rest(
    features: Any, labels: FloatArray, sample_weights: FloatArray, c: float, solver: str = "lbfgs"
) -> Arrays:
    """Fit a binary logistic regression to each column of `labels`, on the rows in which it is not NaN."""
    coefficients = np.zeros((features.shape[1], labels.shape[1]), np.float32)
    bias = np.zeros(labels.shape[1])
    for output, column in enumerate(labels.T):
        model = fit_logistic(features, np.nan_to_num(np.column_stack([1 - column, column])), sample_weights, c, solver)
        coefficients[:, output] = model["weights"][:, 1]
        bias[output] = model["bias"][1] - model["bias"][0]
    return {"weights": coefficients, "bias": bias}


LOGISTIC_FITTERS: dict[Activation, Callable[..., Arrays]] = {
    "softmax": fit_logistic,
    "sigmoid": fit_one_vs_rest,
}
