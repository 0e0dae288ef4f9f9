"""RMS normalization with a frozen weight, in about half as many passes over the tokens as autograd needs on a CPU."""

from typing import Any

import torch
from torch import Tensor


def apply_rms_norm(norm: Any, inputs: Tensor) -> Tensor:
    """Apply a transformers RMSNorm module to the last axis of `inputs`."""
    weight = norm.weight
    if weight.requires_grad or not inputs.is_cpu or not inputs.dtype == weight.dtype == torch.float32:
        return norm(inputs)
    if type(norm).__name__.startswith("Gemma"):  # It stores the weight's difference from 1.
        return _FrozenRmsNormFunction.apply(inputs, 1 + weight, norm.eps)
    return _FrozenRmsNormFunction.apply(inputs, weight, norm.variance_epsilon)


class _FrozenRmsNormFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, eps: float) -> Tensor:
        inverse_rms = (torch.linalg.vector_norm(inputs, dim=-1, keepdim=True).square() / len(weight) + eps).rsqrt()
        ctx.save_for_backward(inputs, inverse_rms, weight)
        return (inputs * inverse_rms).mul_(weight)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, None, None]:
        inputs, inverse_rms, weight = ctx.saved_tensors
        grad_normalized = grad_outputs[0] * weight
        projection = (grad_normalized * inputs).sum(-1, keepdim=True) * inverse_rms.square() / len(weight)
        return grad_normalized.addcmul_(inputs, -projection).mul_(inverse_rms), None, None
