"""The supervised model: an encoder, pooling over each span, and a linear head."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from foldwise.config.training import TrainingConfig
from foldwise.core.arrays import Arrays
from foldwise.neural.batch_shape import BatchShape, pad_rows
from foldwise.neural.checkpoints import HEAD_FILE
from foldwise.neural.hardware import send_arrays
from foldwise.neural.modeling.head import create_head
from foldwise.neural.modeling.loading import load_encoder
from foldwise.neural.modeling.pretrained import mark_as_fine_tuned
from foldwise.neural.modeling.trainable import TrainableModel
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.packed.layout import build_padded_indices
from foldwise.neural.tokenization.examples import Example, get_row_indices, get_spans
from foldwise.neural.training.targets import LabeledExample, WeightedTargets
from foldwise.tasks.base import Task


class SpanModel(TrainableModel):
    def __init__(self, checkpoint_directory: Path, task: Task, config: TrainingConfig) -> None:
        super().__init__()
        self.encoder = load_encoder(checkpoint_directory, config.dropout, config)
        self.encoder.encodes_only_spans = True
        self.head = create_head(self.encoder.hidden_size, task, config)
        self.has_document_vector = config.document_vector
        self.has_custom_code = not isinstance(config.pooling, str) or not isinstance(config.loss, str)

    def embed(self, examples: Sequence[Example]) -> Tensor:
        """Return spans x embedding size."""
        hidden_states = self.encoder(examples)
        return self._pool_spans(hidden_states, send_arrays(self._collate_spans(examples, None), hidden_states.device))

    def compute_logits(self, examples: Sequence[Example]) -> Tensor:
        """Return spans x outputs, before the activation."""
        embeddings = self.embed(examples)
        with torch.autocast(embeddings.device.type, enabled=False):
            return self.apply_linear(embeddings)

    def apply_linear(self, embeddings: Tensor) -> Tensor:
        """Map the result of `embed` to logits."""
        return self.head.linear(embeddings)

    def initialize_head(self, examples: Sequence[Example], targets: WeightedTargets) -> None:
        """Set the head's initial weights from the targets of `examples`."""
        rows = np.unique(get_row_indices(examples))
        self.head.initialize_from_targets(targets.values[rows], targets.weights[rows])

    def predict(self, examples: Sequence[Example]) -> Tensor:
        """Return spans x outputs."""
        return self.head.apply_activation(self.compute_logits(examples))

    def collate_targets(self, items: Sequence[LabeledExample], shape: BatchShape | None) -> Arrays:
        span_count = shape.span_count if shape else None
        arrays = self._collate_spans([item.example for item in items], shape)
        parts = {"targets": [item.values for item in items], "weights": [item.weights for item in items]}
        if teachers := [item.teacher for item in items if item.teacher]:
            parts["soft_labels"] = [teacher.values for teacher in teachers]
            parts["soft_weights"] = [teacher.weights for teacher in teachers]
            arrays["temperature"] = np.array([teachers[0].temperature], np.float32)
        return arrays | {
            name: pad_rows(np.concatenate(part, dtype=np.float32), span_count) for name, part in parts.items()
        }

    def compute_loss(self, hidden_states: Tensor, batch: dict[str, Tensor]) -> Tensor:
        with torch.autocast(hidden_states.device.type, enabled=False):
            logits = self.apply_linear(self._pool_spans(hidden_states, batch))
            loss = self.head.compute_loss(logits, batch["targets"], batch["weights"])
            if "temperature" not in batch:
                return loss
            teacher_inputs = (batch["soft_labels"], batch["soft_weights"], batch["temperature"][0])
            return loss + self.head.compute_distillation_loss(logits, *teacher_inputs)

    def save(self, directory: Path) -> None:
        self.encoder.save(directory)
        if isinstance(self.encoder, TransformerEncoder) and not self.encoder.adapter:
            mark_as_fine_tuned(directory)
        save_file(self.head.state_dict(), directory / HEAD_FILE)

    @classmethod
    def load(cls, directory: Path, task: Task, config: TrainingConfig) -> Self:
        model = cls(directory, task, config)
        model.head.load_state_dict(load_file(directory / HEAD_FILE))
        return model

    def _collate_spans(self, examples: Sequence[Example], shape: BatchShape | None) -> Arrays:
        """Index each span's tokens among the packed tokens. A padding span is one token of no sequence."""
        span_count = shape.span_count if shape else None
        span_counts = np.array([len(example.spans) for example in examples])
        sequence_starts = np.cumsum([0, *map(len, examples[:-1])])
        spans = get_spans(examples)
        starts = pad_rows(np.array([span.start for span in spans]) + sequence_starts.repeat(span_counts), span_count)
        lengths = pad_rows(np.array([span.stop - span.start for span in spans]), span_count, 1)
        indices, mask = build_padded_indices(starts, lengths, shape.span_length if shape else None)
        arrays = {"span_tokens": indices, "span_mask": mask}
        if self.has_document_vector:
            arrays["span_sequences"] = pad_rows(np.arange(len(examples)).repeat(span_counts), span_count)
            arrays["span_fractions"] = pad_rows(1 / span_counts.repeat(span_counts).astype(np.float32), span_count)
        return arrays

    def _pool_spans(self, hidden_states: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """Pool in fp32. The head stays in fp32 too, because bf16 would round predictions to a coarse grid."""
        indices = batch["span_tokens"]
        with torch.autocast(hidden_states.device.type, enabled=False):
            span_states = hidden_states.float().index_select(0, indices.flatten()).unflatten(0, indices.shape)
            embeddings = self.head.pool(span_states, batch["span_mask"])
        if not self.has_document_vector:
            return embeddings
        sequences = batch["span_sequences"]
        means = torch.zeros_like(embeddings).index_add(0, sequences, embeddings * batch["span_fractions"][:, None])
        return torch.cat([embeddings, means.index_select(0, sequences)], 1)
