"""Frozen linear layers with LoRA that read the same input, such as the query, key and value, as one operation.

PEFT's layer makes four passes over its output for the scale and the sum, and autograd adds two gradients per layer to
the input's. Here the matrix products accumulate in place, and the layers share the products with their A factors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


def apply_linear_layers(inputs: Tensor, *layers: Any) -> Sequence[Tensor]:
    """Return each layer's output for `inputs`, tokens x features. Any other kind of layer is called as it is."""
    if not all(map(_is_plain_lora_layer, layers)):
        return [layer(inputs) for layer in layers]
    device_type = inputs.device.type
    dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else inputs.dtype
    down_factors = torch.cat([layer.lora_A["default"].weight for layer in layers]).to(dtype)
    up_factors = [layer.lora_B["default"].weight.to(dtype) for layer in layers]
    base_layers = [layer.base_layer for layer in layers]
    with torch.autocast(device_type, enabled=False):
        return _LoraFunction.apply(
            inputs.to(dtype), base_layers, layers[0].scaling["default"], down_factors, *up_factors
        )


def _is_plain_lora_layer(layer: Any) -> bool:
    if type(getattr(layer, "base_layer", None)) is not nn.Linear:
        return False
    return not layer.training or isinstance(layer.lora_dropout["default"], nn.Identity)


class _LoraFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, base_layers: list[nn.Linear], scale: float, down_factors: Tensor, *up_factors: Tensor
    ) -> tuple[Tensor, ...]:
        weights = [layer.weight for layer in base_layers]  # Saved uncast, because a cast is a copy of the whole matrix.
        low_rank = linear(inputs, down_factors).mul_(scale)
        outputs = []
        for layer, weight, up_factor, part in zip(
            base_layers, weights, up_factors, low_rank.chunk(len(weights), 1), strict=True
        ):
            bias = None if layer.bias is None else layer.bias.to(inputs.dtype)
            outputs.append(linear(part, up_factor, bias).addmm_(inputs, weight.to(inputs.dtype).T))
        ctx.scale = scale
        ctx.save_for_backward(inputs, low_rank, down_factors, *up_factors, *weights)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, low_rank, down_factors, *matrices = ctx.saved_tensors
        count = len(grad_outputs)
        grad_low_rank = torch.cat(list(map(torch.mm, grad_outputs, matrices[:count])), 1).mul_(ctx.scale)
        grad_up_factors = [(part.T @ grad).T for grad, part in zip(grad_outputs, low_rank.chunk(count, 1), strict=True)]
        grad_inputs = None
        if ctx.needs_input_grad[0]:
            grad_inputs = grad_low_rank @ down_factors
            for grad, weight in zip(grad_outputs, matrices[count:], strict=True):
                grad_inputs.addmm_(grad, weight.to(grad.dtype))
        return grad_inputs, None, None, grad_low_rank.T @ inputs, *(grad.contiguous() for grad in grad_up_factors)
