"""Rotary position embeddings, applied to the packed query, key and value in one pass."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_ROWS = 64


@triton.jit
def _rotary_kernel(
    inputs: tl.tensor,
    outputs: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    sign: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    head = tl.program_id(1)
    columns = tl.arange(0, COLUMNS)[None, :]
    valid = columns < D // 2
    offsets = (rows * 3 * H + head) * D + columns
    first = tl.load(inputs + offsets, valid).to(tl.float32)
    second = tl.load(inputs + offsets + D // 2, valid).to(tl.float32)
    is_value = head >= 2 * H
    cos = tl.where(is_value, 1.0, tl.load(cosines + rows * D + columns, valid))
    sin = tl.where(is_value, 0.0, tl.load(sines + rows * D + columns, valid) * sign)
    tl.store(outputs + offsets, first * cos - second * sin, valid)
    tl.store(outputs + offsets + D // 2, second * cos + first * sin, valid)


def rotate_heads(projected: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Rotate the queries and keys of `projected`, tokens x 3 x heads x head size. The angles are tokens x head size."""
    return _Rotary.apply(projected, cosines, sines, 1.0)


class _Rotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, cosines: Tensor, sines: Tensor, sign: float) -> Tensor:
        token_count, _, head_count, head_size = projected.shape
        assert token_count % TILE_ROWS == 0
        output = torch.empty_like(projected)
        columns = triton.next_power_of_2(head_size // 2)
        _rotary_kernel[token_count // TILE_ROWS, 3 * head_count](
            projected, output, cosines, sines, sign, head_count, head_size, TILE_ROWS, columns
        )
        ctx.save_for_backward(cosines, sines)
        return output

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        return _Rotary.apply(grad_outputs[0].contiguous(), *ctx.saved_tensors, -1.0), None, None, None
