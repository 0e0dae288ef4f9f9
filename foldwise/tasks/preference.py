"""Pairwise preference: classification of a text pair as first, second or tie."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from foldwise.core.arrays import FloatArray
from foldwise.core.errors import UserError
from foldwise.tasks.base import SectionValues, Thresholds
from foldwise.tasks.classification import ClassificationTask


@dataclass(frozen=True)
class PreferenceTask(ClassificationTask):
    """`classes` holds the user's labels for the first text, for the second, and for a tie if the data has ties."""

    compares_texts = True

    kind: Literal["preference"] = field(default="preference", kw_only=True)  # type: ignore[assignment]
    symmetric: bool = field(default=True, kw_only=True)

    @classmethod
    def find_invalid_keys(cls, section: SectionValues) -> dict[str, str]:
        if "text" in section and not isinstance(section["text"], list):
            return {"text": f"{cls.kind} needs a text pair, got {section['text']!r}. Name both of its columns."}
        return {}

    @classmethod
    def find_unused_keys(cls, section: SectionValues) -> dict[str, str]:
        reasons = super().find_unused_keys(section) | {"symmetric": f"{cls.kind} always uses both orders"}
        if section.get("pair_encoding") == "cross":
            reasons["pool_context"] = "each text is pooled separately"
        return reasons

    def validate_class_balancing(self) -> None:
        if self.is_binary:
            raise UserError(
                "params.yaml: class_weights: the preferences have no ties and train in both orders, so `balanced` has "
                "no effect. Remove it."
            )

    @property
    def is_order_sensitive(self) -> bool:
        return True

    @property
    def swap_indices(self) -> list[int]:
        return [1, 0, *range(2, len(self.classes))]

    def symmetrize_outputs(self, values: FloatArray) -> FloatArray:
        return (values + values[..., self.swap_indices]) / 2

    def augment_rows[T](
        self,
        features: T,
        labels: FloatArray,
        weights: FloatArray,
        append_swapped: Callable[[T], T],
    ) -> tuple[T, FloatArray, FloatArray]:
        """Fit on both orders. The features of any other symmetric task do not depend on the order."""
        return append_swapped(features), self.append_swapped_outputs(labels), np.tile(weights, 2)

    def list_threshold_candidates(self, y_true: FloatArray, values: FloatArray) -> list[Thresholds]:
        """Both texts get the same divisor, so that swapping them swaps the predicted class too."""
        candidates = super().list_threshold_candidates(y_true, values)
        return [Thresholds(self.symmetrize_outputs(np.array(candidate.divisors)).tolist()) for candidate in candidates]

    def balance_ties(self, values: FloatArray, hard_predictions: FloatArray) -> FloatArray:
        """Swap the prediction in every other row whose texts are equally probable.

        Otherwise a constant model would have an accuracy of 1 on a table that lists the preferred text first.
        """
        rows = np.flatnonzero(values[:, 0] == values[:, 1])[1::2]
        balanced = hard_predictions.copy()
        balanced[rows] = hard_predictions[rows][:, self.swap_indices]
        return balanced
