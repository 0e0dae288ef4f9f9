"""Cut points, which round continuous predictions to ordinal levels."""

__lazy_modules__ = ["scipy.optimize"]

from collections.abc import Callable

import numpy as np
from scipy.optimize import isotonic_regression

from foldwise.core.arrays import BoolArray, FloatArray
from foldwise.tasks.base import Thresholds
from foldwise.tasks.metrics import qwk

SCALES = (1.0, 0.9, 1.1, 0.8, 1.2)
# In standard deviations of the labels.
SHIFTS = (0.0, -0.05, 0.05, -0.1, 0.1)
# With fewer rows, the choice between the two fits is itself mostly noise.
MIN_FREE_CUT_ROWS = 200
SELECTION_FOLD_COUNT = 5
KAPPA_ITERATIONS = 4

LossFunction = Callable[[FloatArray, FloatArray], float]


def discretize_targets(values: FloatArray, thresholds: Thresholds) -> FloatArray:
    """Round each column of `values` (rows x targets) to its levels."""
    columns = zip(values.T, thresholds.levels, thresholds.cut_points, strict=True)
    return np.column_stack([_discretize(*column) for column in columns])


def tune_cut_points(
    y_true: FloatArray, y_pred: FloatArray, compute_loss: LossFunction
) -> tuple[list[float], list[float]]:
    """Return one target's levels, and the cut points that minimize `compute_loss` of the rounded predictions.

    Free cut points overfit on few rows, so they replace a scale and a shift only if they win in cross-validation.
    """
    labeled_mask = ~np.isnan(y_true)
    if not labeled_mask.any():
        return [float(y_pred.mean())], []
    y_true = y_true[labeled_mask]
    y_pred = y_pred[labeled_mask]
    levels = np.unique(y_true)

    def compute_rounded_loss(rows: BoolArray | slice, rounded: FloatArray) -> float:
        return compute_loss(y_true[rows, None], rounded[:, None])

    def fit_affine(rows: BoolArray | slice) -> list[float]:
        candidates = _list_affine_cut_points(y_true[rows], y_pred[rows], levels)
        return min(candidates, key=lambda cuts: compute_rounded_loss(rows, _discretize(y_pred[rows], levels, cuts)))

    def fit_free(rows: BoolArray | slice) -> list[float]:
        return _fit_free_cut_points(y_true[rows], y_pred[rows], levels)

    def compute_cv_loss(fit: Callable[[BoolArray], list[float]]) -> float:
        rounded = np.empty(len(y_true))
        for fold in range(SELECTION_FOLD_COUNT):
            rounded[fold_ids == fold] = _discretize(y_pred[fold_ids == fold], levels, fit(fold_ids != fold))
        return compute_rounded_loss(slice(None), rounded)

    best_fit = fit_affine
    if len(y_true) >= MIN_FREE_CUT_ROWS and len(levels) > 2:
        # Folds by rank do not depend on the order of the rows.
        fold_ids = np.lexsort((y_true, y_pred)).argsort() % SELECTION_FOLD_COUNT
        best_fit = min(fit_affine, fit_free, key=compute_cv_loss)
    return levels.tolist(), best_fit(slice(None))


def _list_affine_cut_points(y_true: FloatArray, y_pred: FloatArray, levels: FloatArray) -> list[list[float]]:
    """Return scaled and shifted midpoints. The first gives the labels' variance, which is near the optimum of QWK."""
    midpoints = (levels[1:] + levels[:-1]) / 2 - y_true.mean()
    std_ratio = y_pred.std() / y_true.std() if y_true.std() and y_pred.std() else 1.0
    return [
        (y_pred.mean() + std_ratio * (midpoints * scale + shift * y_true.std())).tolist()
        for scale in SCALES
        for shift in SHIFTS
    ]


def _fit_free_cut_points(y_true: FloatArray, y_pred: FloatArray, levels: FloatArray) -> list[float]:
    """Return the cut points that maximize QWK, by Dinkelbach's iteration on an isotonic regression.

    At the optimum, a level begins where the expected label reaches `mean + kappa * (midpoint - mean)`.
    """
    distinct_values, indices, row_counts = np.unique(y_pred, return_inverse=True, return_counts=True)
    regression = isotonic_regression(np.bincount(indices, y_true) / row_counts, weights=row_counts)
    # Interpolating between the centers of the constant blocks has less variance than cutting at their edges.
    starts = regression.blocks[:-1]
    centers = np.add.reduceat(distinct_values * row_counts, starts) / regression.weights
    margin = np.ptp(distinct_values) + 1
    deviations = (levels[1:] + levels[:-1]) / 2 - y_true.mean()
    kappa = 1.0
    for _ in range(KAPPA_ITERATIONS):
        expected_labels = y_true.mean() + kappa * deviations
        cut_points = np.interp(
            expected_labels, regression.x[starts], centers, centers[0] - margin, centers[-1] + margin
        ).tolist()
        kappa = max(0.0, qwk(y_true[:, None], _discretize(y_pred, levels, cut_points)[:, None]))
    return cut_points


def _discretize(values: FloatArray, levels: list[float] | FloatArray, cut_points: list[float]) -> FloatArray:
    """A value that equals a cut point gets the higher level."""
    return np.array(levels)[np.searchsorted(cut_points, values, side="right")]
