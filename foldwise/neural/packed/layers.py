"""BERT's post-norm encoder layer on packed tokens on a CPU. The parameters stay in the transformers modules."""

from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear
from torch.utils.checkpoint import checkpoint

from foldwise.backbones.families import FAMILIES
from foldwise.neural.packed.attention import compute_attention
from foldwise.neural.packed.layout import PackedBatchLayout
from foldwise.neural.packed.lora_linear import apply_linear_layers
from foldwise.neural.packed.relative_attention import RelativeEmbeddingTable

_IDENTITY = nn.Identity()


class PackedLayers:
    def __init__(self, backbone: Any, layers: nn.ModuleList) -> None:
        self.backbone = backbone
        self.layers = layers
        self.family = FAMILIES[backbone.config.model_type]
        self._bound_projections: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def bind_projections(self) -> None:
        """For inference, concatenate each layer's projections once. Their weights become views of the result."""
        for layer in self.layers:
            projections = self._get_projections(layer)
            weight, bias = _join_projections(projections, projections[0].weight.dtype)
            self._bound_projections[layer] = (weight, bias)
            for projection, weight_view in zip(projections, weight.chunk(len(projections)), strict=True):
                projection.weight.data = weight_view

    def __call__(self, hidden_states: Tensor, layout: PackedBatchLayout, gradient_checkpointing: bool) -> Tensor:
        """Map the embeddings to the last hidden states. Both are packed tokens x hidden size."""
        table = None
        if self.family.has_disentangled_attention:
            table = RelativeEmbeddingTable(self.backbone.encoder, max(block.shape[2] for block in layout.blocks))
        for layer in self.layers:
            if gradient_checkpointing:
                hidden_states = checkpoint(self._run_layer, layer, hidden_states, layout, table, use_reentrant=False)
            else:
                hidden_states = self._run_layer(layer, hidden_states, layout, table)
        return hidden_states

    def _get_projections(self, layer: nn.Module) -> list[nn.Linear]:
        names = self.family.layer
        assert names
        return [get_layer_module(layer, f"{names.attention}.{name}") for name in names.projections]

    def _project(self, layer: nn.Module, hidden_states: Tensor) -> Tensor:
        """Return each token's concatenated query, key and value."""
        if bound := self._bound_projections.get(layer):
            return linear(hidden_states, *bound)
        projections = self._get_projections(layer)
        if all(type(projection) is nn.Linear for projection in projections):
            return linear(hidden_states, *_join_projections(projections, hidden_states.dtype))
        return torch.cat(list(apply_linear_layers(hidden_states, *projections)), 1)

    def _run_layer(
        self, layer: nn.Module, hidden_states: Tensor, layout: PackedBatchLayout, table: RelativeEmbeddingTable | None
    ) -> Tensor:
        def add_and_normalize(inputs: Tensor, residual: Tensor, module_names: tuple[str, str, str]) -> Tensor:
            dense, dropout, norm = (get_layer_module(layer, name) for name in module_names)
            return _apply_layer_norm(norm, dropout(dense(inputs)) + residual)

        names = self.family.layer
        assert names
        # A CPU's layer norm keeps its input's dtype, so after this one cast no layer converts its hidden states.
        # These families normalize after every residual sum, so rounding errors do not accumulate.
        if torch.is_autocast_enabled(hidden_states.device.type):
            hidden_states = hidden_states.to(torch.get_autocast_dtype(hidden_states.device.type))
        attention = get_layer_module(layer, names.attention)
        relative_embeddings = table.project_embeddings(attention) if table else None
        projected = self._project(layer, hidden_states)
        context = compute_attention(projected, layout, attention.dropout.p * attention.training, relative_embeddings)
        hidden_states = add_and_normalize(context, hidden_states, names.after_attention)
        activated = get_layer_module(layer, names.activation)(
            get_layer_module(layer, names.intermediate)(hidden_states)
        )
        return add_and_normalize(activated, hidden_states, names.after_intermediate)


def get_layer_module(layer: nn.Module, name: str) -> Any:
    """Return the submodule with a dotted name from `LayerModuleNames`. An empty name gives the identity."""
    return attrgetter(name)(layer) if name else _IDENTITY


def _join_projections(projections: list[nn.Linear], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    weight = torch.cat([projection.weight.to(dtype) for projection in projections])
    bias = torch.cat([projection.bias.to(dtype) for projection in projections])
    return weight, bias


def _apply_layer_norm(norm: nn.LayerNorm, inputs: Tensor) -> Tensor:
    if inputs.dtype == torch.bfloat16:
        return _Bf16LayerNormFunction.apply(inputs, norm.weight, norm.bias, norm.eps)
    return norm(inputs)


class _Bf16LayerNormFunction(torch.autograd.Function):
    """PyTorch's CPU kernel sums the parameters' gradients in bf16, and over a thousand tokens is off by a third."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        output, mean, inverse_std = torch.native_layer_norm(inputs, weight.shape, weight, bias, eps)
        ctx.save_for_backward(inputs, mean, inverse_std, weight, bias)
        ctx.eps = eps
        return output

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (grad_output,) = grad_outputs
        inputs, mean, inverse_std, weight, bias = ctx.saved_tensors
        grad_inputs, _, _ = torch.ops.aten.native_layer_norm_backward(
            grad_output, inputs, weight.shape, mean, inverse_std, weight, bias, [True, False, False]
        )
        grad_weight = layer_norm(inputs, weight.shape, eps=ctx.eps).mul_(grad_output).sum(0)
        return grad_inputs, grad_weight, grad_output.sum(0), None
