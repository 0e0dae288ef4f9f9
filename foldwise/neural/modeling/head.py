"""Prediction heads and their loss functions. There is one head class per `Task.activation`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from foldwise.config.training import TrainingConfig
from foldwise.core.arrays import FloatArray
from foldwise.core.custom_code import CUSTOM_CODE_FILE, CustomCode
from foldwise.core.errors import UserError
from foldwise.neural.modeling.pooling import POOLINGS
from foldwise.tasks.base import Activation, Task

# The standard deviation of a sampled regression label, in standard deviations of the target.
LABEL_NOISE = 0.3


def focal_loss(logits: Tensor, targets: Tensor, gamma: float) -> Tensor:
    """Return each row's cross-entropy, with each class's term multiplied by (1 - its probability) ** `gamma`."""
    log_probabilities = logits.log_softmax(1)
    return -(targets * (1 - log_probabilities.exp()).clamp(min=1e-6) ** gamma * log_probabilities).sum(1)


class PredictionHead(nn.Module, ABC):
    """Pooling and a linear layer. Logits, labels and predictions all have the shape rows x outputs."""

    blank_logit: ClassVar[float] = 0.0
    """Replaces the logit of a blank cell, whose target becomes 0, so that the cell's loss is 0."""
    centre: Tensor
    scale: Tensor
    """With `centre`, it standardizes the labels, so that one learning rate suits targets of any scale."""

    def __init__(self, hidden_size: int, output_count: int, config: TrainingConfig) -> None:
        super().__init__()
        self.loss_function: Callable[[Tensor, Tensor], Tensor] = self.compute_default_losses
        if isinstance(config.loss, CustomCode):
            self.loss_function = config.loss.load()
        elif config.loss == "focal":
            self.loss_function = partial(self.compute_focal_losses, gamma=config.focal_gamma)
        pooling_class = config.pooling.load() if isinstance(config.pooling, CustomCode) else POOLINGS[config.pooling]
        self.pool = pooling_class(hidden_size)
        pooled = self.pool(torch.zeros(2, 2, hidden_size), torch.ones(2, 2, dtype=torch.bool))
        self.linear = nn.Linear(pooled.shape[1] * (1 + config.document_vector), output_count)
        self.register_buffer("centre", torch.zeros(output_count, dtype=torch.float32))
        self.register_buffer("scale", torch.ones(output_count, dtype=torch.float32))

    @torch.no_grad()
    def initialize_from_targets(self, labels: FloatArray, sample_weights: FloatArray) -> None:
        """Start by predicting the prior. Zero weights send no gradient noise into the encoder in the first steps."""
        self.linear.weight.zero_()
        self.linear.bias.zero_()
        self._set_prior(labels, sample_weights)

    def restandardize(self, labels: FloatArray, sample_weights: FloatArray) -> None:
        """Map a trained head's outputs to the scale of other labels. Probabilities need no change."""

    def compute_loss(self, logits: Tensor, targets: Tensor, sample_weights: Tensor) -> Tensor:
        """Return the weighted sum of the row losses. A NaN cell of `targets` adds no error and no gradient.

        The mask needs no host synchronization and no data-dependent shape, so a CUDA graph can capture it.
        """
        assert logits.shape == targets.shape
        is_blank = targets.isnan()
        standardized = (targets - self.centre) / self.scale
        losses = self.loss_function(
            logits.masked_fill(is_blank, self.blank_logit), standardized.masked_fill(is_blank, 0)
        )
        if losses.shape != logits.shape[:1]:
            raise UserError(f"{CUSTOM_CODE_FILE}: the loss has shape {tuple(losses.shape)}. Return one value per row.")
        return (losses * sample_weights).sum()

    def compute_distillation_loss(
        self, logits: Tensor, soft_labels: Tensor, sample_weights: Tensor, temperature: Tensor
    ) -> Tensor:
        """Return the weighted sum of the default loss at `temperature` (Hinton et al., 2015).

        Its minimum is at the teacher's output, unlike that of focal loss. The squared temperature keeps the gradient's
        scale.
        """
        losses = self.compute_default_losses(logits / temperature, (soft_labels - self.centre) / self.scale)
        return (losses * sample_weights).sum() * temperature.square()

    @staticmethod
    @abstractmethod
    def compute_default_losses(logits: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss under `loss: auto`."""

    @staticmethod
    def compute_focal_losses(logits: Tensor, targets: Tensor, gamma: float) -> Tensor:
        """Return each row's loss under `loss: focal`."""
        return focal_loss(logits, targets, gamma)

    @abstractmethod
    def apply_activation(self, logits: Tensor) -> Tensor:
        """Convert logits to predictions."""

    @abstractmethod
    def sample_labels(self, predictions: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Draw each row's label from the predicted distribution, for Meta Pseudo Labels."""

    @property
    def reward_scale(self) -> float:
        """The factor that converts the default loss to the negative log-likelihood of a sampled label."""
        return 1.0

    @abstractmethod
    def _set_prior(self, labels: FloatArray, sample_weights: FloatArray) -> None:
        """Set the bias, or `centre` and `scale`, so that zero weights predict the weighted mean of `labels`."""


class SoftmaxHead(PredictionHead):
    """Class probabilities, trained with soft cross-entropy."""

    @staticmethod
    def compute_default_losses(logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(logits, targets, reduction="none")

    def apply_activation(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def sample_labels(self, predictions: FloatArray, rng: np.random.Generator) -> FloatArray:
        return rng.multinomial(1, predictions / predictions.sum(1, keepdims=True)).astype(float)

    def _set_prior(self, labels: FloatArray, sample_weights: FloatArray) -> None:
        self.linear.bias.copy_(torch.as_tensor(np.log((sample_weights @ labels + 1) / sample_weights.sum())))


class SigmoidHead(PredictionHead):
    """Independent label probabilities, trained with the sum over the labels of their binary cross-entropy.

    The sum keeps the gradient at the scale of a softmax head's. That of the mean shrinks towards Adam's epsilon as the
    number of labels grows.
    """

    blank_logit = -30.0

    @staticmethod
    def compute_default_losses(logits: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)

    @staticmethod
    def compute_focal_losses(logits: Tensor, targets: Tensor, gamma: float) -> Tensor:
        """Treat each label as two classes."""
        class_logits = torch.stack([torch.zeros_like(logits), logits], 1)
        return focal_loss(class_logits, torch.stack([1 - targets, targets], 1), gamma).sum(1)

    def apply_activation(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def sample_labels(self, predictions: FloatArray, rng: np.random.Generator) -> FloatArray:
        return (rng.random(predictions.shape) < predictions).astype(float)

    def _set_prior(self, labels: FloatArray, sample_weights: FloatArray) -> None:
        positive_totals = sample_weights @ np.nan_to_num(labels)
        negative_totals = sample_weights @ np.nan_to_num(1 - labels)
        self.linear.bias.copy_(torch.as_tensor(np.log((positive_totals + 0.5) / (negative_totals + 0.5))))


class RegressionHead(PredictionHead):
    """Numeric targets, trained with the mean squared error of their standardized values."""

    @staticmethod
    def compute_default_losses(logits: Tensor, targets: Tensor) -> Tensor:
        return (logits - targets).square().mean(1)

    def apply_activation(self, logits: Tensor) -> Tensor:
        return logits * self.scale + self.centre

    def sample_labels(self, predictions: FloatArray, rng: np.random.Generator) -> FloatArray:
        return predictions + LABEL_NOISE * self.scale.cpu().numpy() * rng.normal(size=predictions.shape)

    def restandardize(self, labels: FloatArray, sample_weights: FloatArray) -> None:
        self._set_prior(labels, sample_weights)

    @property
    def reward_scale(self) -> float:
        return len(self.scale) / (2 * LABEL_NOISE**2)

    def _set_prior(self, labels: FloatArray, sample_weights: FloatArray) -> None:
        # A target with no labeled cell keeps mean 0 and scale 1.
        cells = np.ma.masked_invalid(labels)
        mean = np.ma.filled(np.ma.average(cells, 0, sample_weights), 0)
        std = np.sqrt(np.ma.filled(np.ma.average(np.square(cells - mean), 0, sample_weights), 0))
        self.centre.copy_(torch.as_tensor(mean))
        self.scale.copy_(torch.as_tensor(np.where(std > 1e-9 * np.abs(mean), std, 1)))


HEAD_BY_ACTIVATION: dict[Activation, type[PredictionHead]] = {
    "softmax": SoftmaxHead,
    "sigmoid": SigmoidHead,
    "identity": RegressionHead,
}


def create_head(hidden_size: int, task: Task, config: TrainingConfig) -> PredictionHead:
    return HEAD_BY_ACTIVATION[task.activation](hidden_size, len(task.output_names), config)
