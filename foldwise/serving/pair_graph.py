"""The ONNX graph of a model of text pairs."""

from pathlib import Path
from typing import Any

import openvino
import torch
from torch import Tensor, nn

from foldwise.neural.modeling.pair_model import PairModel
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.serving.onnx_export import encode_padded, trace_graph


class _PaddedPairModel(nn.Module):
    def __init__(self, model: SpanModel, builder: ExampleBuilder) -> None:
        super().__init__()
        assert isinstance(model.encoder, TransformerEncoder)
        self.model = model
        self.backbone: Any = model.encoder.backbone
        self.has_segments = model.encoder.has_segments and builder.template.has_segments
        self.backbone.set_attn_implementation("eager")

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, segment_start: Tensor, pooled_ranges: Tensor
    ) -> Tensor:
        """The first two are pairs x sequences x tokens. `pooled_ranges` is pairs x embeddings x (start, stop)."""
        positions = torch.arange(input_ids.shape[2])
        segment_ids = (positions >= segment_start.reshape(-1, 1)).long() if self.has_segments else None
        hidden_states = encode_padded(self.backbone, input_ids.flatten(0, 1), attention_mask.flatten(0, 1), segment_ids)
        hidden_states = hidden_states.reshape(*input_ids.shape, -1)
        embeddings = []
        for index in range(pooled_ranges.shape[1]):
            states = hidden_states[:, min(index, input_ids.shape[1] - 1)]
            # A pooling layer expects its first token at index 0.
            indices = positions + pooled_ranges[:, index, :1]
            stops = pooled_ranges[:, index, 1:]
            states = states.gather(1, torch.minimum(indices, stops - 1)[..., None].expand_as(states))
            embeddings.append(self.model.head.pool(states, indices < stops))
        features = self.model.combine_embeddings(*embeddings) if isinstance(self.model, PairModel) else embeddings[0]
        return self.model.head.apply_activation(self.model.apply_linear(features))


def write_pair_graph(model: SpanModel, builder: ExampleBuilder, path: Path) -> openvino.CompiledModel:
    """Save `model` as an ONNX graph, and return that graph compiled in fp32. Raises `GraphExportError`."""
    sequence_count = 1 + builder.is_bi_encoder
    # Tracing specializes on a size of 1, and on sizes that equal each other.
    attention_mask = (torch.arange(7) < torch.tensor([7, 5, 4])[:, None, None]).long().repeat(1, sequence_count, 1)
    inputs = {
        "input_ids": attention_mask * builder.template.separator,
        "attention_mask": attention_mask,
        "segment_start": torch.full((3, sequence_count), 2),
        "pooled_ranges": torch.tensor([1, 3]).repeat(3, 1 + isinstance(model, PairModel), 1),
    }
    dynamic_shapes = {name: {0: "pairs"} for name in inputs}
    dynamic_shapes |= {name: {0: "pairs", 2: "tokens"} for name in ("input_ids", "attention_mask")}
    return trace_graph(_PaddedPairModel(model, builder), inputs, dynamic_shapes, path)
