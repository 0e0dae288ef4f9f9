"""Counter-based dropout masks, which a backward kernel recomputes from the seed of its forward kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def draw_seed(probability: float, device: torch.device) -> Tensor | None:
    """Draw the seed on the device, so that each replay of a CUDA graph gets a new mask."""
    return torch.randint(2**31 - 1, (1,), device=device, dtype=torch.int32) if probability else None


@triton.jit
def apply_dropout(
    values: tl.tensor, seed: tl.tensor, rows: tl.tensor, columns: tl.tensor, P: tl.constexpr
) -> tl.tensor:
    """Zero each value with probability `P`, by an integer hash: Philox would cost more than the attention itself."""
    state = (tl.load(seed) + rows).to(tl.uint32) * 0x165667B1
    state = (state ^ (state >> 15)) + columns.to(tl.uint32) * 0x2C1B3C6D
    state = (state ^ (state >> 16)) * 0x7FEB352D
    state = (state ^ (state >> 15)) * 0x297A2D39
    return tl.where((state >> 8).to(tl.int32) >= int(P * 2**24), values * (1 / (1 - P)), 0.0)
