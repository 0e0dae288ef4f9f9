"""Evaluation metrics. Each score function takes `y_true` and `y_pred` as rows x outputs.

They use NumPy and are tested against scikit-learn, whose input validation would dominate the time of a weight search.
`Metric.evaluate` applies them to labels with blank (NaN) cells. Those for multi-label tasks skip such cells directly.
"""

__lazy_modules__ = ["scipy.stats"]

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from typing import Literal

import numpy as np
from scipy.stats import rankdata

from foldwise.core.arrays import FloatArray
from foldwise.core.custom_code import CustomCode
from foldwise.tasks.tags import entity_f1

ScoreFunction = Callable[[FloatArray, FloatArray], float]
# Bounds the log loss of one row.
LOG_LOSS_EPSILON = 1e-15


def rmse(y_true: FloatArray, y_pred: FloatArray) -> float:
    return float(np.sqrt(np.square(y_true - y_pred).mean(0)).mean())


def mae(y_true: FloatArray, y_pred: FloatArray) -> float:
    return float(np.abs(y_true - y_pred).mean())


def pearson(y_true: FloatArray, y_pred: FloatArray) -> float:
    """Return the mean correlation over the outputs. It is zero for an output in which either array is constant."""
    covariance = ((y_true - y_true.mean(0)) * (y_pred - y_pred.mean(0))).mean(0)
    return float(_divide_or_zero(covariance, y_true.std(0) * y_pred.std(0)).mean())


def spearman(y_true: FloatArray, y_pred: FloatArray) -> float:
    return pearson(rankdata(y_true, axis=0), rankdata(y_pred, axis=0))


def qwk(y_true: FloatArray, y_pred: FloatArray) -> float:
    """Return quadratic weighted kappa. It uses the levels' values, so an absent level changes no distance."""
    chance_error = y_true.var(0) + y_pred.var(0) + np.square(y_true.mean(0) - y_pred.mean(0))
    return float(1 - _divide_or_zero(np.square(y_true - y_pred).mean(0), chance_error).mean())


def log_loss(y_true: FloatArray, y_pred: FloatArray) -> float:
    """Return the cross-entropy. `y_true` may be soft."""
    mask = y_true > 0
    return float(-(y_true[mask] * np.log(np.maximum(y_pred[mask], LOG_LOSS_EPSILON, dtype=float))).sum() / len(y_true))


def binary_log_loss(y_true: FloatArray, y_pred: FloatArray) -> float:
    """Return the mean over the labels of their binary cross-entropy. `y_true` may be soft."""
    clipped = y_pred.astype(float).clip(LOG_LOSS_EPSILON, 1 - LOG_LOSS_EPSILON)
    losses = -y_true * np.log(clipped) - (1 - y_true) * np.log(1 - clipped)
    row_counts = np.isfinite(y_true).sum(0)
    return float((np.nansum(losses, 0)[row_counts > 0] / row_counts[row_counts > 0]).mean())


def map_at_3(y_true: FloatArray, y_pred: FloatArray) -> float:
    """Return the mean reciprocal rank of the true class, with 0 below rank 3. Tied classes rank in their order."""
    true_classes = y_true.argmax(1)[:, None]
    true_probabilities = np.take_along_axis(y_pred, true_classes, 1)
    is_earlier = np.arange(y_true.shape[1]) < true_classes
    ranks = 1 + ((y_pred > true_probabilities) | ((y_pred == true_probabilities) & is_earlier)).sum(1)
    return float(((ranks <= 3) / ranks).mean())


def accuracy(y_true: FloatArray, y_pred: FloatArray) -> float:
    return float((y_true * y_pred).sum() / len(y_true))


def f1(y_true: FloatArray, y_pred: FloatArray) -> float:
    return macro_f1(y_true[:, -1:], y_pred[:, -1:])


def micro_f1(y_true: FloatArray, y_pred: FloatArray) -> float:
    """Return the F1 of all cells together."""
    correct_count, true_count, predicted_count = count_positives(y_true, y_pred).sum(1)
    return float(2 * correct_count / max(1, true_count + predicted_count))


def macro_f1(y_true: FloatArray, y_pred: FloatArray) -> float:
    """Return the mean F1 of the outputs that occur in `y_true`, so that every model has the same divisor."""
    counts = count_positives(y_true, y_pred)
    correct_counts, true_counts, predicted_counts = counts[:, counts[1] > 0]
    return float((2 * correct_counts / (true_counts + predicted_counts)).sum() / max(1, len(true_counts)))


def auc(y_true: FloatArray, y_pred: FloatArray) -> float:
    """Return the mean ROC AUC of the outputs that have positive and negative rows, or 0.5 if none has."""
    positive_mask = y_true == 1
    positive_counts = positive_mask.sum(0)
    pair_counts = positive_counts * (y_true == 0).sum(0)
    if not pair_counts.any():
        return 0.5
    # Blank cells rank last, so they change no other cell's rank.
    ranks = rankdata(np.where(np.isnan(y_true), np.inf, y_pred), axis=0)
    concordant_counts = (ranks * positive_mask).sum(0) - positive_counts * (positive_counts + 1) / 2
    return float((concordant_counts[pair_counts > 0] / pair_counts[pair_counts > 0]).mean())


def count_positives(y_true: FloatArray, y_pred: FloatArray) -> FloatArray:
    """Return each output's numbers of true positives, of positive rows and of predicted positives, as 3 x outputs."""
    true_mask = y_true == 1
    predicted_mask = (y_pred == 1) & ~np.isnan(y_true)
    return np.array([mask.sum(0) for mask in (true_mask & predicted_mask, true_mask, predicted_mask)], float)


def _divide_or_zero(numerators: FloatArray, denominators: FloatArray) -> FloatArray:
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=denominators > 0)


@dataclass(frozen=True)
class Metric:
    """A score function, with the properties that blending, stacking and threshold tuning need.

    Define a custom metric in `stages/custom.py`, and select it in params.yaml as `metric: custom.NAME`:

        median_error = Metric(lambda y_true, y_pred: np.median(np.abs(y_true - y_pred)), higher_is_better=False)

    Args:
        score_function: Maps `y_true` and `y_pred`, both NumPy arrays of rows x outputs, to one number. A true
            class is a one-hot row. By default, neither array contains NaN.
        higher_is_better: False for a loss or an error.
        on_decisions: Whether `y_pred` holds hard predictions (one-hot classes, or ordinal levels) instead of
            probabilities or continuous values.
        tunes_thresholds: With `on_decisions`, whether the decision thresholds are tuned for this metric on
            out-of-fold predictions. If False, the most probable class is predicted.
        is_ordinal: Whether both arrays hold values on an ordered scale, as rows x targets. With `on_decisions`,
            tuned cut points round the predictions to the levels that occur in the labels. They are tuned for each
            target, and for QWK if this metric is not a mean over targets.
        is_binary: Whether it scores the last of exactly two classes.
        needs_negatives: Whether it is undefined if all rows have the same class.
        is_mean_over_targets: Whether the score equals the mean of the scores of the single targets. This decides
            how `evaluate` treats blank target cells. If None, it is detected on a random table.
        accepts_soft_labels: Whether `y_true` keeps soft gold labels. If False, they are rounded to 0 and 1.
        accepts_blank_cells: Whether `y_true` keeps NaN in blank cells, which `score_function` must then leave out.
        top_k: If not 0, the number of most probable classes that a submission lists for each row.
        task_kinds: The values of `data.task` that it can score. Empty for all.
        stacker_objective: The loss that the stacker minimizes on numeric targets.
    """

    score_function: ScoreFunction
    higher_is_better: bool = True
    on_decisions: bool = False
    _: KW_ONLY
    tunes_thresholds: bool = True
    is_ordinal: bool = False
    is_binary: bool = False
    needs_negatives: bool = False
    is_mean_over_targets: bool | None = None
    accepts_soft_labels: bool = False
    accepts_blank_cells: bool = False
    top_k: int = 0
    task_kinds: tuple[str, ...] = ()
    stacker_objective: Literal["l2", "l1"] = "l2"

    def supports(self, task_kind: str) -> bool:
        """Return whether this metric can score a task of `task_kind`."""
        return not self.task_kinds or task_kind in self.task_kinds

    def averages_targets(self, target_count: int) -> bool:
        """Return whether the score of `target_count` targets is the mean of the scores of the single targets."""
        if self.is_mean_over_targets is None:
            return _detect_mean_over_targets(self.score_function, target_count)
        return self.is_mean_over_targets

    def evaluate(self, y_true: FloatArray, y_pred: FloatArray) -> float:
        """Return the score on the cells of `y_true` that are not NaN. Both arrays are rows x outputs.

        A mean over targets scores each target on that target's labeled rows. Any other metric couples the targets,
        so it receives the rows that have all of them, and is NaN if there are none.
        """
        blank_mask = np.isnan(y_true)
        if self.accepts_blank_cells or not blank_mask.any():
            return float(self.score_function(y_true, y_pred))
        if self.averages_targets(y_true.shape[1]):
            return _average_over_targets(self.score_function, y_true, y_pred)
        complete_mask = ~blank_mask.any(1)
        return (
            float(self.score_function(y_true[complete_mask], y_pred[complete_mask])) if complete_mask.any() else np.nan
        )

    def to_loss(self, score: float) -> float:
        """Return `score` with the sign that makes lower better."""
        return -score if self.higher_is_better else score


def _average_over_targets(score_function: ScoreFunction, y_true: FloatArray, y_pred: FloatArray) -> float:
    scores = [
        score_function(y_true[labeled_mask, target, None], y_pred[labeled_mask, target, None])
        for target, labeled_mask in enumerate(~np.isnan(y_true).T)
        if labeled_mask.any()
    ]
    return float(np.mean(scores)) if scores else np.nan


@cache
def _detect_mean_over_targets(score_function: ScoreFunction, target_count: int) -> bool:
    """Compare the score of a random table with the mean of the scores of its columns."""
    rng = np.random.default_rng(0)
    y_true = rng.integers(1, 6, (100, target_count)).astype(float)
    y_pred = y_true + rng.random(y_true.shape) * np.linspace(0.5, 3, target_count)
    try:
        mean_score = _average_over_targets(score_function, y_true, y_pred)
        return bool(np.isclose(score_function(y_true, y_pred), mean_score, rtol=1e-9))
    except Exception:  # A custom metric that needs all its columns can raise any exception on one.
        return False


_create_regression_metric = partial(Metric, is_mean_over_targets=True, task_kinds=("regression",))
_create_classification_metric = partial(Metric, is_mean_over_targets=False, task_kinds=("classification",))
_create_preference_metric = partial(_create_classification_metric, task_kinds=("classification", "preference"))
_create_multilabel_metric = partial(Metric, accepts_blank_cells=True, task_kinds=("multilabel",))
METRICS = {
    "rmse": _create_regression_metric(rmse, higher_is_better=False),
    "mae": _create_regression_metric(mae, higher_is_better=False, stacker_objective="l1"),
    "pearson": _create_regression_metric(pearson),
    "spearman": _create_regression_metric(spearman),
    "log_loss": _create_preference_metric(log_loss, higher_is_better=False, accepts_soft_labels=True),
    "accuracy": _create_preference_metric(accuracy, on_decisions=True, tunes_thresholds=False),
    "f1": _create_classification_metric(f1, on_decisions=True, is_binary=True),
    "macro_f1": _create_preference_metric(macro_f1, on_decisions=True),
    "auc": _create_preference_metric(auc, needs_negatives=True),
    "map_at_3": _create_classification_metric(map_at_3, top_k=3),
    "micro_f1": _create_multilabel_metric(micro_f1, on_decisions=True),
    "entity_f1": Metric(entity_f1, on_decisions=True, is_mean_over_targets=False, task_kinds=("token_classification",)),
    "qwk": Metric(
        qwk, on_decisions=True, is_ordinal=True, is_mean_over_targets=True, task_kinds=("regression", "classification")
    ),
}
# By name and task kind, the definition that replaces the one in `METRICS`.
METRIC_VARIANTS = {
    ("log_loss", "multilabel"): _create_multilabel_metric(
        binary_log_loss, higher_is_better=False, accepts_soft_labels=True
    ),
    ("macro_f1", "multilabel"): _create_multilabel_metric(macro_f1, on_decisions=True),
    ("auc", "multilabel"): _create_multilabel_metric(auc, needs_negatives=True),
}


def get_metric(metric: str | CustomCode, task_kind: str = "") -> Metric:
    """Return the built-in metric with this name, as it is defined for `task_kind`, or load a custom one."""
    if isinstance(metric, CustomCode):
        return metric.load()
    return METRIC_VARIANTS.get((metric, task_kind), METRICS[metric])


def list_metrics(task_kind: str) -> list[str]:
    """Return the names of the built-in metrics that can score `task_kind`."""
    return [name for name in METRICS if get_metric(name, task_kind).supports(task_kind)]
