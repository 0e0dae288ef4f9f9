"""The training step on fused kernels: one graph replay per micro-batch, then one optimizer kernel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foldwise.neural import hardware
from foldwise.neural.batch_shape import BatchShape, get_bucket_step, round_up
from foldwise.neural.fused.graphs import GraphCache
from foldwise.neural.fused.layers import create_fused_layers
from foldwise.neural.fused.optimizer import FlatAdamW
from foldwise.neural.modeling.trainable import TrainableModel, TrainingItem
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.tokenization.examples import Example, batch_by_token_budget
from foldwise.neural.training.step import Step

EMPTY_SHAPE = BatchShape(0, 0, 0, 0, 0)


class FusedStep(Step):
    """Until `release`, every forward pass of the model's encoder uses the fused layers."""

    def __init__(self, model: TrainableModel, parameter_groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        assert isinstance(model.encoder, TransformerEncoder)
        self.model = model
        self.encoder = model.encoder
        self.dtype = dtype
        layers = create_fused_layers(self.encoder.backbone, self.encoder.layers, dtype)
        self.optimizer = FlatAdamW(parameter_groups, layers.linear_groups, dtype)
        layers.bind_weights(self.optimizer)
        self.encoder.fused_layers = layers
        self.is_padded = layers.attention.is_padded
        # Recomputing a dropout mask needs the generator's state, which a graph cannot restore.
        can_capture = not model.has_custom_code and not (self.encoder.gradient_checkpointing and layers.has_dropout)
        self.device = self.optimizer.weights.device
        self.graphs = GraphCache(self.device) if can_capture and hardware.are_cuda_graphs_enabled() else None
        self.capacity = EMPTY_SHAPE
        self.loss = torch.zeros((), device=self.device)

    def reserve(
        self, batches: Sequence[Sequence[Example]], token_budget: int, backward: Callable[[Sequence[Example]], object]
    ) -> None:
        """Fix all sizes but the token count for the whole run, and capture the largest graph first."""
        if self.graphs:
            parts = [part for batch in batches for part in batch_by_token_budget(batch, token_budget, self.is_padded)]
            shapes = np.array([BatchShape.from_examples(part) for part in parts])
            self.capacity = BatchShape(*shapes.max(0).tolist())
            backward(parts[int(shapes[:, 0].argmax())])

    def compute_gradients(self, items: Sequence[TrainingItem], total_size: float, token_budget: int) -> Tensor:
        self.optimizer.zero_grad()
        self.loss.zero_()
        if not items:
            self.optimizer.gradients.zero_()
        try:
            for micro_batch in batch_by_token_budget(items, token_budget, padded=self.is_padded):
                self._run_micro_batch(micro_batch, total_size)
                self.optimizer.is_accumulating = True
        except torch.OutOfMemoryError:
            self.capacity = EMPTY_SHAPE
            if self.graphs:
                self.graphs.clear()
            raise
        return self.loss

    def get_gradients(self) -> list[Tensor]:
        return [self.optimizer.gradients]

    def refresh_weights(self) -> None:
        self.optimizer.refresh_half_weights()

    def update(self, lr_factor: float, max_grad_norm: float) -> Tensor:
        return self.optimizer.step(lr_factor, max_grad_norm)

    def get_state(self) -> list[Tensor]:
        adamw = self.optimizer
        return [adamw.means, adamw.variances, adamw.step_count, adamw.loss_scale, adamw.finite_step_count]

    def load_state(self, state: list[Tensor]) -> None:
        for tensor, saved_tensor in zip(self.get_state(), state, strict=True):
            tensor.copy_(saved_tensor)

    def release(self) -> None:
        self.graphs = None
        self.encoder.fused_layers = None
        self.optimizer.release()

    def _run_micro_batch(self, items: Sequence[TrainingItem], total_size: float) -> None:
        examples = [item.example for item in items]
        shape = BatchShape.from_examples(examples)
        if self.graphs:
            shape = self._pad_shape(shape)
        arrays = self.encoder.collate_packed(examples, shape)
        arrays |= self.model.collate_targets(items, shape if self.graphs else None)
        arrays["total_size"] = np.array([total_size], np.float32)
        if self.graphs:
            self.graphs.run((shape, self.optimizer.is_accumulating), arrays, partial(self._backward, shape))
        else:
            self._backward(shape, hardware.send_arrays(arrays, self.device))

    def _pad_shape(self, shape: BatchShape) -> BatchShape:
        self.capacity = self.capacity.expand_to(shape)
        padded = self.capacity._replace(token_count=round_up(shape.token_count, get_bucket_step(shape.token_count)))
        if not self.is_padded:
            return padded
        # Padded attention computes on every slot, so its sizes follow the batch.
        sequence_count = min(padded.sequence_count, 2 ** (shape.sequence_count - 1).bit_length())
        return padded._replace(sequence_count=sequence_count, max_length=shape.max_length)

    def _backward(self, shape: BatchShape, batch: dict[str, Tensor]) -> None:
        with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32, cache_enabled=False):
            loss = self.model.compute_loss(self.encoder.encode_packed(batch, shape), batch) / batch["total_size"][0]
        loss.backward(self.optimizer.loss_scale)
        self.loss += loss.detach()
