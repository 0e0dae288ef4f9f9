"""An encoder's layers on packed tokens and fused kernels. The weights stay in the transformers modules.

Matrix products run in the compute dtype. The residual stream stays in fp32, as it does under autocast.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from foldwise.backbones.families import FAMILIES
from foldwise.core.arrays import Arrays, IntArray
from foldwise.neural.batch_shape import BatchShape, get_bucket_step, pad_rows
from foldwise.neural.fused.attention import select_attention
from foldwise.neural.fused.optimizer import FlatAdamW
from foldwise.neural.kernels.add_norm import add_and_normalize
from foldwise.neural.kernels.disentangled_attention import TILE_SIZE
from foldwise.neural.kernels.linear import Linear
from foldwise.neural.kernels.rotary import rotate_heads
from foldwise.neural.packed.layers import get_layer_module
from foldwise.neural.packed.relative_attention import get_relative_rows

# From a layer's index, the residual stream and its normalized copy in the compute dtype, to the next layer's pair.
LayerFunction = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]


class FusedLayers(ABC):
    """Call `bind_weights` before the first forward pass."""

    def __init__(self, backbone: Any, layers: nn.ModuleList, dtype: torch.dtype) -> None:
        self.backbone = backbone
        self.layers: Any = layers
        self.dtype = dtype
        self.family = FAMILIES[backbone.config.model_type]
        self.attention = select_attention(
            backbone.config, self.family.has_disentangled_attention, dtype, backbone.device
        )
        self.has_dropout = any(getattr(module, "p", 0) for module in layers.modules())
        self.linear_groups = [modules for layer in layers for modules in self._get_linear_groups(layer)]
        self.linears: list[list[Linear]] = []

    def bind_weights(self, optimizer: FlatAdamW | None = None) -> None:
        """Read the trained weights from the buffers of `optimizer`, and cast all others once."""

        def bind(modules: Sequence[nn.Linear]) -> Linear:
            if optimizer and modules[0].weight.requires_grad:
                return optimizer.get_linear(modules)
            bias = None if modules[0].bias is None else self._join([module.bias for module in modules])
            return Linear(self._join([module.weight for module in modules]), bias)

        self.linears = [list(map(bind, self._get_linear_groups(layer))) for layer in self.layers]

    def build_layout(self, lengths: IntArray, shape: BatchShape) -> Arrays:
        """Describe the sequences, and after them the padding tokens, in arrays whose sizes depend on `shape` alone."""
        padding_starts = np.arange(0, get_bucket_step(shape.token_count), shape.max_length)
        padding_lengths = (shape.token_count - lengths.sum() - padding_starts).clip(0, shape.max_length)
        lengths = np.append(pad_rows(lengths, shape.sequence_count), padding_lengths)
        layout = self.attention.build_layout(lengths, shape)
        if self.family.has_disentangled_attention:
            layout["relative_rows"] = self._get_relative_rows(shape)[1].numpy()
        return layout

    def __call__(self, embedded: Tensor, batch: dict[str, Tensor], shape: BatchShape, checkpointing: bool) -> Tensor:
        """Map the embeddings to the last hidden states. Both are `shape.token_count` x hidden size."""
        with torch.autocast(embedded.device.type, enabled=False):
            residual = embedded.float()
            run_layer = self._build_layer_function(batch, shape)
            if checkpointing:
                # The generator's state cannot be read during a graph capture.
                run_layer = partial(checkpoint, run_layer, use_reentrant=False, preserve_rng_state=self.has_dropout)
            states = residual, residual.to(self.dtype)
            for index in range(len(self.layers)):
                states = run_layer(index, *states)
            return states[0]

    @abstractmethod
    def _get_linear_groups(self, layer: Any) -> list[list[nn.Linear]]:
        """Return the modules of the layer's four matrix products, in order."""

    @abstractmethod
    def _build_layer_function(self, batch: dict[str, Tensor], shape: BatchShape) -> LayerFunction: ...

    def _split_heads(self, projected: Tensor) -> Tensor:
        return projected.view(len(projected), 3, self.backbone.config.num_attention_heads, -1)

    def _get_relative_rows(self, shape: BatchShape) -> tuple[slice, Tensor]:
        return get_relative_rows(self.backbone.encoder, shape.max_length + TILE_SIZE, torch.device("cpu"))

    def _join(self, parameters: Sequence[Tensor]) -> Tensor:
        tensors = [parameter.detach().to(self.dtype) for parameter in parameters]
        return torch.cat(tensors) if len(tensors) > 1 else tensors[0]


class BertLayers(FusedLayers):
    """The post-norm layer of BERT and its descendants, DeBERTa-v2 included."""

    def _get_linear_groups(self, layer: Any) -> list[list[nn.Linear]]:
        names = self.family.layer
        assert names
        projections = [get_layer_module(layer, f"{names.attention}.{name}") for name in names.projections]
        others = names.after_attention[0], names.intermediate, names.after_intermediate[0]
        return [projections, *([get_layer_module(layer, name)] for name in others)]

    def _build_layer_function(self, batch: dict[str, Tensor], shape: BatchShape) -> LayerFunction:
        names = self.family.layer
        assert names
        relative_embeddings = None
        if self.family.has_disentangled_attention:
            relative_embeddings = self.backbone.encoder.get_rel_embedding()[self._get_relative_rows(shape)[0]]

        def run_layer(index: int, residual: Tensor, normalized: Tensor) -> tuple[Tensor, Tensor]:
            layer = self.layers[index]
            project, output, expand, contract = self.linears[index]

            def add_branch(branch: Tensor, residual: Tensor, _: str, dropout: str, norm: str) -> tuple[Tensor, Tensor]:
                probability = _get_dropout_probability(get_layer_module(layer, dropout))
                return add_and_normalize(branch, residual, get_layer_module(layer, norm), probability)

            attention = get_layer_module(layer, names.attention)
            if relative_embeddings is not None:
                # They share the query and key projections, so they are further rows of the same product.
                normalized = torch.cat([normalized, attention.pos_dropout(relative_embeddings).to(self.dtype)])
            projected = self._split_heads(project(normalized))
            context = self.attention.attend(projected, batch, shape, _get_dropout_probability(attention.dropout), None)
            residual, normalized = add_branch(output(context), residual, *names.after_attention)
            activated = get_layer_module(layer, names.activation)(expand(normalized))
            return add_branch(contract(activated), residual, *names.after_intermediate)

        return run_layer


class ModernBertLayers(FusedLayers):
    """ModernBERT's pre-norm layer, with rotary positions, sliding windows and a gated feed-forward block."""

    def _get_linear_groups(self, layer: Any) -> list[list[nn.Linear]]:
        return [[layer.attn.Wqkv], [layer.attn.Wo], [layer.mlp.Wi], [layer.mlp.Wo]]

    def _build_layer_function(self, batch: dict[str, Tensor], shape: BatchShape) -> LayerFunction:
        config = self.backbone.config
        rotations = {name: self._build_rotation(batch["tokens"][0], name) for name in set(config.layer_types)}

        def run_layer(index: int, residual: Tensor, normalized: Tensor) -> tuple[Tensor, Tensor]:
            layer = self.layers[index]
            project, output, expand, contract = self.linears[index]
            projected = rotate_heads(self._split_heads(project(normalized)), *rotations[layer.attention_type])
            window = config.sliding_window if layer.attention_type == "sliding_attention" else None
            dropout = _get_dropout_probability(layer.attn.out_drop)
            context = self.attention.attend(projected, batch, shape, dropout, window)
            residual, normalized = add_and_normalize(output(context), residual, layer.mlp_norm, dropout, pre_norm=True)
            inputs, gate = expand(normalized).chunk(2, -1)
            branch = contract(layer.mlp.drop(layer.mlp.act(inputs) * gate))
            if index + 1 == len(self.layers):
                return add_and_normalize(branch, residual, self.backbone.final_norm, 0.0)
            return add_and_normalize(branch, residual, self.layers[index + 1].attn_norm, 0.0, pre_norm=True)

        return run_layer

    def _build_rotation(self, positions: Tensor, layer_type: str) -> tuple[Tensor, Tensor]:
        """Return the cosines and sines, tokens x head size."""
        cos, sin = self.backbone.rotary_emb(self.backbone.final_norm.weight, positions[None], layer_type)
        return cos[0], sin[0]


def create_fused_layers(backbone: Any, layers: nn.ModuleList, dtype: torch.dtype) -> FusedLayers:
    layers_class = ModernBertLayers if FAMILIES[backbone.config.model_type].has_rotary_layers else BertLayers
    return layers_class(backbone, layers, dtype)


def _get_dropout_probability(module: Any) -> float:
    return float(module.p) if isinstance(module, nn.Dropout) and module.training else 0.0
