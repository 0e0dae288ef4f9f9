"""Dropout, residual sum, layer normalization and the half-precision cast, in one pass over memory."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from foldwise.neural.kernels.dropout import apply_dropout, draw_seed

TILE_ELEMENTS = 2048
MAX_TILE_ROWS = 64
# Each backward program adds its parameter gradients atomically, so their number is limited.
MAX_BACKWARD_PROGRAMS = 396


@triton.jit
def _forward_kernel(
    branch: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    seed: tl.tensor,
    new_residual: tl.tensor,
    output: tl.tensor,
    standardized: tl.tensor,
    inverse_stds: tl.tensor,
    eps: tl.tensor,
    P: tl.constexpr,
    PRE_NORM: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    offsets = rows * WIDTH + columns
    valid = columns < WIDTH
    total = tl.load(branch + offsets, valid, 0.0).to(tl.float32)
    if P > 0:
        total = apply_dropout(total, seed, rows, columns, P)
    total += tl.load(residual + offsets, valid, 0.0)
    centered = tl.where(valid, total - tl.sum(total, 1)[:, None] / WIDTH, 0.0)
    inverse_std = tl.rsqrt(tl.sum(centered * centered, 1)[:, None] / WIDTH + eps)
    result = centered * inverse_std
    if standardized is not None:
        tl.store(standardized + offsets, result, valid)
        tl.store(inverse_stds + rows, inverse_std)
    result *= tl.load(weight + columns, valid, 0.0)
    if bias is not None:
        result += tl.load(bias + columns, valid, 0.0)
    tl.store(new_residual + offsets, total if PRE_NORM else result, valid)
    tl.store(output + offsets, result, valid)


@triton.jit(do_not_specialize=["row_count"])
def _backward_kernel(
    grad_new_residual: tl.tensor,
    grad_output: tl.tensor,
    standardized: tl.tensor,
    inverse_stds: tl.tensor,
    weight: tl.tensor,
    seed: tl.tensor,
    grad_branch: tl.tensor,
    grad_residual: tl.tensor,
    grad_weight: tl.tensor,
    grad_bias: tl.tensor,
    row_count: tl.tensor,
    P: tl.constexpr,
    PRE_NORM: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    column_range = tl.arange(0, COLUMNS)
    columns = column_range[None, :]
    valid = columns < WIDTH
    gain = tl.load(weight + columns, valid, 0.0)
    weight_sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    bias_sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first_row in range(tl.program_id(0) * ROWS, row_count, tl.num_programs(0) * ROWS):
        rows = first_row + tl.arange(0, ROWS)[:, None]
        offsets = rows * WIDTH + columns
        inputs = tl.load(standardized + offsets, valid, 0.0).to(tl.float32)
        grad = tl.load(grad_output + offsets, valid, 0.0).to(tl.float32)
        grad_stream = tl.load(grad_new_residual + offsets, valid, 0.0)
        if not PRE_NORM:
            grad += grad_stream
        weight_sums += grad * inputs
        bias_sums += grad
        grad *= gain
        grad -= (inputs * tl.sum(grad * inputs, 1)[:, None] + tl.sum(grad, 1)[:, None]) / WIDTH
        grad *= tl.load(inverse_stds + rows)
        if PRE_NORM:
            grad += grad_stream
        tl.store(grad_residual + offsets, grad, valid)
        if P > 0:
            grad = apply_dropout(grad, seed, rows, columns, P)
        tl.store(grad_branch + offsets, grad, valid)
    if grad_weight is not None:
        tl.atomic_add(grad_weight + column_range, tl.sum(weight_sums, 0), column_range < WIDTH, sem="relaxed")
    if grad_bias is not None:
        tl.atomic_add(grad_bias + column_range, tl.sum(bias_sums, 0), column_range < WIDTH, sem="relaxed")


def add_and_normalize(
    branch: Tensor, residual: Tensor, norm: nn.LayerNorm, dropout: float, pre_norm: bool = False
) -> tuple[Tensor, Tensor]:
    """Compute `norm(residual + dropout(branch))`. The backward pass adds to the existing `.grad` of `norm`.

    Args:
        branch: Tokens x hidden size, in the compute dtype. The token count is a multiple of MAX_TILE_ROWS.
        residual: The same shape, in fp32.
        pre_norm: Whether the residual stream continues with the sum instead of the normalized sum.

    Returns:
        The new residual stream in fp32, and the normalized sum in the compute dtype.
    """
    has_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (branch, residual, norm.weight))
    # The weight is an input so that the backward pass runs even if all lower layers are frozen.
    return _AddNorm.apply(branch, residual, norm.weight, norm, dropout, pre_norm, has_grad)


class _AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        branch: Tensor,
        residual: Tensor,
        weight: Tensor,
        norm: nn.LayerNorm,
        dropout: float,
        pre_norm: bool,
        has_grad: bool,
    ) -> tuple[Tensor, Tensor]:
        row_count, width = branch.shape
        assert row_count % MAX_TILE_ROWS == 0
        columns = triton.next_power_of_2(width)
        rows = min(MAX_TILE_ROWS, max(1, TILE_ELEMENTS // columns))
        new_residual = torch.empty_like(residual)
        output = torch.empty_like(branch)
        standardized = torch.empty_like(branch) if has_grad else None
        inverse_stds = residual.new_empty(row_count) if has_grad else None
        seed = draw_seed(dropout, branch.device)
        ctx.norm = norm
        ctx.constants = {"P": dropout, "PRE_NORM": pre_norm, "WIDTH": width, "ROWS": rows, "COLUMNS": columns}
        inputs = branch, residual, weight, norm.bias, seed
        outputs = new_residual, output, standardized, inverse_stds
        _forward_kernel[(row_count // rows,)](*inputs, *outputs, norm.eps, **ctx.constants)
        ctx.save_for_backward(standardized, inverse_stds, seed)
        return new_residual, output

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        standardized, inverse_stds, seed = ctx.saved_tensors
        grad_new_residual, grad_output = (grad.contiguous() for grad in grad_outputs)
        grad_branch = torch.empty_like(grad_output)
        grad_residual = torch.empty_like(grad_new_residual)
        row_count = len(grad_output)
        inputs = grad_new_residual, grad_output, standardized, inverse_stds, ctx.norm.weight, seed
        outputs = grad_branch, grad_residual, ctx.norm.weight.grad, getattr(ctx.norm.bias, "grad", None)
        program_count = min(MAX_BACKWARD_PROGRAMS, row_count // ctx.constants["ROWS"])
        _backward_kernel[(program_count,)](*inputs, *outputs, row_count, **ctx.constants)
        return grad_branch, grad_residual, None, None, None, None, None
