"""Link functions: all that the stacker does differently for each `Task.activation`.

The stacker's boosters add to raw scores. A link converts between those and predictions, both rows x outputs.
"""

__lazy_modules__ = ["scipy.special"]

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from foldwise.core.arrays import FloatArray
from foldwise.tasks.base import Activation
from foldwise.tasks.classification import compute_binary_logits

# Up to this many outputs, each has a booster that receives the blend of all of them.
MAX_SHARED_OUTPUTS = 10
# With more classes, only the most frequent ones get a booster, and only if they have enough rows.
MAX_BOOSTED_CLASSES = 50
MIN_CLASS_ROWS = 10


class BoosterTargets(NamedTuple):
    labels: FloatArray
    init_scores: FloatArray | None
    scale: float
    """Multiplies the booster's output."""


class Link(ABC):
    def get_objective(self, y_true: FloatArray) -> str | None:
        """Return LightGBM's objective for `y_true`, or None to use the metric's `stacker_objective`."""
        return None

    @abstractmethod
    def to_scores(self, values: FloatArray) -> FloatArray:
        """Return the raw scores of predictions of any shape, in a new array."""

    @abstractmethod
    def to_predictions(self, scores: FloatArray) -> FloatArray:
        """Return the predictions for raw scores."""

    @abstractmethod
    def compute_losses(self, y_true: FloatArray, scores: FloatArray) -> FloatArray:
        """Return the loss of each row of one output."""

    @abstractmethod
    def build_targets(self, y_true: FloatArray, init_scores: FloatArray) -> BoosterTargets:
        """Return what LightGBM is fitted to, given the labeled rows of one output."""

    @abstractmethod
    def select_outputs(self, y_true: FloatArray) -> list[int]:
        """Return the outputs that get a booster in a fit to `y_true`. The others keep the blend's score."""

    def count_derived_outputs(self, output_count: int) -> int:
        """Return the number of leading outputs that `to_predictions` computes from the others."""
        return 0


class IdentityLink(Link):
    def to_scores(self, values: FloatArray) -> FloatArray:
        return values.copy()

    def to_predictions(self, scores: FloatArray) -> FloatArray:
        return scores

    def compute_losses(self, y_true: FloatArray, scores: FloatArray) -> FloatArray:
        return np.square(y_true - scores)

    def build_targets(self, y_true: FloatArray, init_scores: FloatArray) -> BoosterTargets:
        # LightGBM holds labels in fp32 and has absolute tolerances, so it receives scaled residuals.
        scale = float(y_true.std()) or 1.0
        return BoosterTargets((y_true - init_scores) / scale, None, scale)

    def select_outputs(self, y_true: FloatArray) -> list[int]:
        return np.flatnonzero(np.isfinite(y_true).sum(0) > 1).tolist()


class LogitLink(Link):
    """One binary logit per output."""

    def get_objective(self, y_true: FloatArray) -> str:
        # The binary objective would treat every soft label above 0 as positive.
        return "cross_entropy" if ((y_true > 0) & (y_true < 1)).any() else "binary"

    def to_scores(self, values: FloatArray) -> FloatArray:
        return compute_binary_logits(values)

    def to_predictions(self, scores: FloatArray) -> FloatArray:
        return expit(scores)

    def compute_losses(self, y_true: FloatArray, scores: FloatArray) -> FloatArray:
        return np.logaddexp(0, scores) - y_true * scores

    def build_targets(self, y_true: FloatArray, init_scores: FloatArray) -> BoosterTargets:
        return BoosterTargets(y_true, init_scores, 1.0)

    def select_outputs(self, y_true: FloatArray) -> list[int]:
        return _select_frequent_outputs(np.minimum(np.nansum(y_true, 0), np.nansum(1 - y_true, 0)))


class OneVsRestLink(LogitLink):
    """One binary logit per class. The probabilities are then normalized to sum to 1."""

    def to_predictions(self, scores: FloatArray) -> FloatArray:
        values = expit(scores)
        if self.count_derived_outputs(scores.shape[1]):
            values[:, 0] = 1 - values[:, 1]
        return values / values.sum(1, keepdims=True)

    def select_outputs(self, y_true: FloatArray) -> list[int]:
        class_count = y_true.shape[1]
        if class_count <= MAX_SHARED_OUTPUTS:
            return list(range(self.count_derived_outputs(class_count), class_count))
        return _select_frequent_outputs(y_true.sum(0))

    def count_derived_outputs(self, output_count: int) -> int:
        return int(output_count == 2)


def _select_frequent_outputs(row_counts: FloatArray) -> list[int]:
    frequent_outputs = np.argsort(-row_counts, kind="stable")[:MAX_BOOSTED_CLASSES]
    return sorted(frequent_outputs[row_counts[frequent_outputs] >= MIN_CLASS_ROWS].tolist())


LINKS: dict[Activation, Link] = {"identity": IdentityLink(), "softmax": OneVsRestLink(), "sigmoid": LogitLink()}
