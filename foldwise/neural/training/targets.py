"""Soft targets and sample weights, for gold labels and pseudo-labels alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from foldwise.config.training import TrainingConfig
from foldwise.core.arrays import FloatArray
from foldwise.core.normalization import find_class_index
from foldwise.neural.tokenization.examples import Example, get_row_indices
from foldwise.tasks.base import Task


class TeacherTargets(NamedTuple):
    """The targets of the distillation loss, which is added to the loss on gold labels."""

    values: FloatArray
    """Soft labels at `temperature`, as rows x outputs."""
    weights: FloatArray
    temperature: float = 1.0


@dataclass(frozen=True, slots=True)
class LabeledExample:
    example: Example
    values: FloatArray
    """Spans x outputs. Always soft: a gold class is a one-hot row. A blank target cell is NaN."""
    weights: FloatArray
    """The sample weight of each span."""
    size: float
    """The number of rows that it trains on. A row that is split over windows counts fractionally."""
    teacher: TeacherTargets | None = None
    """Per span. Either all items of a training run have it, or none has."""

    def __len__(self) -> int:
        return len(self.example)


@dataclass(frozen=True)
class WeightedTargets:
    values: FloatArray
    """Rows x outputs."""
    weights: FloatArray
    """One sample weight per row. A row of weight 0 is not trained on, though other rows of its document may be."""
    teacher: TeacherTargets | None = None
    """Its weights are the part of `weights` that goes to the distillation loss instead of the loss on `values`."""

    @classmethod
    def from_labels(
        cls, task: Task, config: TrainingConfig, labels: FloatArray, sample_weights: FloatArray | None = None
    ) -> Self:
        """Give weight 0 to rows that are all NaN, and keep the NaN cells of other rows for the head's loss to mask.

        Weights average 1, so that they do not act as a learning rate.
        """
        is_labeled = np.asarray(np.isfinite(labels).any(1))
        values = np.where(is_labeled[:, None], labels, 0)
        weights = np.where(is_labeled, 1.0 if sample_weights is None else sample_weights, 0)
        if isinstance(config.class_weights, dict):
            by_index = {find_class_index(name, task.classes): weight for name, weight in config.class_weights.items()}
            weights = weights * (values @ [by_index.get(index, 1.0) for index in range(len(task.classes))])
        elif config.class_weights == "balanced":
            class_totals = task.symmetrize_outputs(weights @ values)
            weights = weights / np.maximum(values @ class_totals, np.finfo(float).tiny)
        return cls(values, weights / weights[is_labeled].mean())

    def append_pseudo_labels(self, pseudo_labels: FloatArray, weight: float) -> Self:
        """Append `pseudo_labels` (rows x outputs) with sample weight `weight`, or 0 for NaN rows.

        `class_weights` is not applied: the teacher's outputs already reflect it, and it would compound each round.
        """
        weights = np.append(self.weights, weight * np.isfinite(pseudo_labels).all(1))
        return type(self)(np.concatenate([self.values, np.nan_to_num(pseudo_labels)]), weights)

    def mix_teacher_labels(
        self, task: Task, soft_labels: FloatArray, fractions: FloatArray | float, temperature: float = 1.0
    ) -> Self:
        """Move `fractions` of each row's weight to the distillation loss on `soft_labels` (rows x outputs)."""
        softened = task.apply_activation(task.invert_activation(np.nan_to_num(soft_labels)) / temperature)
        return replace(self, teacher=TeacherTargets(softened, self.weights * fractions, temperature))

    def filter_labeled_examples(self, examples: Sequence[Example]) -> list[Example]:
        return [example for example in examples if any(self.weights[span.row] for span in example.spans)]

    def attach_targets(self, example: Example) -> LabeledExample:
        rows = get_row_indices([example])
        span_weights = np.array([span.weight for span in example.spans]) * (self.weights[rows] > 0)
        weights = self.weights[rows] * span_weights
        teacher = self.teacher
        if teacher:
            teacher = teacher._replace(values=teacher.values[rows], weights=teacher.weights[rows] * span_weights)
            weights -= teacher.weights
        return LabeledExample(example, self.values[rows], weights, span_weights.sum(), teacher)


def sharpen_labels(task: Task, soft_labels: FloatArray, factor: float) -> FloatArray:
    """Multiply by `factor` each row's distance from the mean row, before the activation. NaN rows stay NaN.

    Scaling the logits themselves would push every rare class or label toward 0.
    """
    labeled_mask = np.isfinite(soft_labels).all(1)
    if factor == 1 or not labeled_mask.any():
        return soft_labels
    center = task.invert_activation(task.symmetrize_outputs(soft_labels[labeled_mask].mean(0, keepdims=True)))
    return task.apply_activation(center + factor * (task.invert_activation(soft_labels) - center))
