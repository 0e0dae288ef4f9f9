"""A linear layer on half-precision weights whose backward pass writes fp32 gradients into given buffers.

Under autocast, each step casts every weight to half precision and every gradient back, in separate kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import linear

SUM_TILE_ROWS = 128
SUM_TILE_COLUMNS = 128


@triton.jit(do_not_specialize=["row_count"])
def _column_sum_kernel(
    matrix: tl.tensor,
    sums: tl.tensor,
    row_count: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    tile = tl.load(matrix + rows * width + columns[None, :], (rows < row_count) & (columns[None, :] < width), 0.0)
    tl.atomic_add(sums + columns, tl.sum(tile.to(tl.float32), 0), columns < width, sem="relaxed")


@dataclass(frozen=True)
class LinearGradients:
    weight: Tensor
    bias: Tensor | None
    """Always added to."""
    is_accumulating: Callable[[], bool]
    """Whether to add to `weight`. Overwriting it saves zeroing and reading the buffer."""


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None
    gradients: LinearGradients | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.gradients is None or not torch.is_grad_enabled():
            return linear(inputs, self.weight, self.bias)
        # The last argument makes autograd run the backward pass even if all lower layers are frozen.
        return _Linear.apply(inputs, self, torch.empty(0, requires_grad=True))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: Linear, _: Tensor) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(inputs)
        return linear(inputs, layer.weight, layer.bias)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, None, None]:
        (inputs,) = ctx.saved_tensors
        grad_output = grad_outputs[0].contiguous()
        gradients = ctx.layer.gradients
        if gradients.bias is not None:
            row_count, width = grad_output.shape
            grid = triton.cdiv(row_count, SUM_TILE_ROWS), triton.cdiv(width, SUM_TILE_COLUMNS)
            _column_sum_kernel[grid](grad_output, gradients.bias, row_count, width, SUM_TILE_ROWS, SUM_TILE_COLUMNS)
        options: dict[str, Any] = {} if inputs.dtype == torch.float32 else {"out_dtype": torch.float32}
        beta = int(gradients.is_accumulating())
        torch.addmm(gradients.weight, grad_output.T, inputs, beta=beta, out=gradients.weight, **options)
        return grad_output @ ctx.layer.weight if ctx.needs_input_grad[0] else None, None, None
