"""Models that pool each text of a pair separately: the similarity bi-encoder, and the Bradley-Terry preference model.

A cross-encoder for any other task pools the whole sequence, and is a plain `SpanModel`.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from foldwise.config.training import TrainingConfig
from foldwise.core import distributed
from foldwise.core.arrays import Arrays
from foldwise.neural import hardware
from foldwise.neural.batch_shape import BatchShape
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.tokenization.examples import Example, batch_by_token_budget
from foldwise.neural.training.targets import WeightedTargets
from foldwise.tasks.base import Task

MAX_CALIBRATION_EXAMPLES = 256
CALIBRATION_STEPS = 50
# An L2 penalty on the cosine's weights, which would be infinite if it separated the classes of the sample.
CALIBRATION_PENALTY = 1e-3
# The norm of the embeddings in the features besides the cosine. It sets how fast `head_lr` departs from the cosine.
FEATURE_NORM = 4.0


class PairModel(SpanModel):
    """Pools `Example.text_spans`, and maps the two embeddings to one row of the head's input."""

    def combine_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        """Return rows x features from the two texts' embeddings, each rows x embedding size."""
        raise NotImplementedError

    def _collate_spans(self, examples: Sequence[Example], shape: BatchShape | None) -> Arrays:
        """An example's one span covers both texts, so twice as many spans of `shape.span_length` hold them all."""
        text_examples = [Example(example.input_ids, example.text_spans) for example in examples]
        return super()._collate_spans(text_examples, shape and shape._replace(span_count=2 * shape.span_count))

    def _pool_spans(self, hidden_states: Tensor, batch: dict[str, Tensor]) -> Tensor:
        embeddings = super()._pool_spans(hidden_states, batch)
        with torch.autocast(hidden_states.device.type, enabled=False):
            return self.combine_embeddings(embeddings[0::2], embeddings[1::2])


class SimilarityModel(PairModel):
    """The head reads the cosine, |u - v| and u * v of the normalized embeddings, and u and v if their order matters."""

    def __init__(self, checkpoint_directory: Path, task: Task, config: TrainingConfig) -> None:
        super().__init__(checkpoint_directory, task, config)
        self.config = config
        self.symmetric = task.symmetric
        linear = self.head.linear
        self.head.linear = nn.Linear(1 + linear.in_features * (2 if task.symmetric else 4), linear.out_features)

    def combine_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        first = normalize(first, dim=1)
        second = normalize(second, dim=1)
        products = first * second
        features = [(first - second).abs(), FEATURE_NORM * products, *([] if self.symmetric else [first, second])]
        return torch.cat([products.sum(1, keepdim=True), FEATURE_NORM * torch.cat(features, 1)], 1)

    def initialize_head(self, examples: Sequence[Example], targets: WeightedTargets) -> None:
        """Start as the best linear function of the backbone's cosine similarity, fitted on a sample of `examples`."""
        super().initialize_head(examples, targets)
        labeled = targets.filter_labeled_examples(examples)
        sample = [labeled[index] for index in np.random.default_rng(0).permutation(len(labeled))]
        self.to(hardware.get_device()).eval()
        is_padded = not self.encoder.supports_packed_batches
        token_budget = hardware.get_token_budget(self.config)
        batches = list(batch_by_token_budget(sample[:MAX_CALIBRATION_EXAMPLES], token_budget, is_padded))
        with torch.no_grad(), hardware.autocast(self.config):
            cosines = torch.cat([self.embed(batch)[:, :1] for batch in batches])
        rows = [example.spans[0].row for batch in batches for example in batch]
        labels = cosines.new_tensor(targets.values[rows])
        weights = cosines.new_tensor(targets.weights[rows] / targets.weights[rows].sum())
        # All replicas must start from equal weights, and devices can round differently.
        slopes, bias = distributed.all_gather_objects([self._fit_cosine(cosines, labels, weights)])[0]
        with torch.no_grad():
            self.head.linear.weight[:, 0].copy_(slopes)
            self.head.linear.bias.copy_(bias)

    def _fit_cosine(self, cosines: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return each output's slope and bias that minimize the head's loss. `cosines` is rows x 1."""
        mean = cosines.mean()
        std = cosines.std(correction=0).clamp(min=1e-3)
        prior = self.head.linear.bias.detach()
        coefficients = prior.new_zeros((2, len(prior)), requires_grad=True)
        optimizer = torch.optim.LBFGS([coefficients], max_iter=CALIBRATION_STEPS, line_search_fn="strong_wolfe")

        def compute_loss() -> Tensor:
            optimizer.zero_grad()
            logits = prior + coefficients[0] + coefficients[1] * (cosines - mean) / std
            loss = self.head.compute_loss(logits, labels, weights) + CALIBRATION_PENALTY * coefficients.square().sum()
            loss.backward()
            return loss

        optimizer.step(compute_loss)
        offsets, slopes = coefficients.detach()
        return (slopes / std).cpu(), (prior + offsets - slopes * mean / std).cpu()


class ComparisonModel(PairModel):
    """Scores both texts with the same linear layer, so that swapping them swaps the logits. A tie has a third logit."""

    def __init__(self, checkpoint_directory: Path, task: Task, config: TrainingConfig) -> None:
        super().__init__(checkpoint_directory, task, config)
        self.register_buffer("swap_indices", torch.tensor(task.swap_indices), persistent=False)

    def combine_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], 1)

    def apply_linear(self, embeddings: Tensor) -> Tensor:
        first, second = map(self.head.linear, embeddings.chunk(2, 1))
        return (first + second.index_select(1, self.get_buffer("swap_indices"))) / 2


def get_model_class(task: Task, config: TrainingConfig) -> type[SpanModel]:
    if task.compares_texts:
        return ComparisonModel
    return SimilarityModel if config.pair_encoding == "bi" else SpanModel
