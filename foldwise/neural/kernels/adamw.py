"""Gradient clipping, AdamW and the half-precision copy of the weights, in one pass over flat buffers."""

import triton
import triton.language as tl

BLOCK_SIZE = 2048


@triton.jit(do_not_specialize=["half_block_count"])
def adamw_kernel(
    weights: tl.tensor,
    gradients: tl.tensor,
    means: tl.tensor,
    variances: tl.tensor,
    half_weights: tl.tensor,
    half_block_count: tl.tensor,
    block_settings: tl.tensor,
    grad_norm: tl.tensor,
    loss_scale: tl.tensor,
    step: tl.tensor,
    lr_factor: tl.tensor,
    max_grad_norm: tl.tensor,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
    EPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Update one block, unless `grad_norm` is not finite. `block_settings` is blocks x (peak lr, weight decay)."""
    norm = tl.load(grad_norm)
    if norm < float("inf"):
        block = tl.program_id(0)
        offsets = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        lr = tl.load(block_settings + 2 * block) * lr_factor
        decay = 1 - lr * tl.load(block_settings + 2 * block + 1)
        step_count = tl.load(step)
        step_size = lr / (1 - tl.exp(step_count * tl.log(BETA1)))
        variance_correction = tl.rsqrt(1 - tl.exp(step_count * tl.log(BETA2)))
        grad = tl.load(gradients + offsets) * (tl.minimum(max_grad_norm / (norm + 1e-6), 1.0) / tl.load(loss_scale))
        mean = BETA1 * tl.load(means + offsets) + (1 - BETA1) * grad
        variance = BETA2 * tl.load(variances + offsets) + (1 - BETA2) * grad * grad
        weight = tl.load(weights + offsets) * decay - step_size * mean / (tl.sqrt(variance) * variance_correction + EPS)
        tl.store(means + offsets, mean)
        tl.store(variances + offsets, variance)
        tl.store(weights + offsets, weight)
        if block < half_block_count:
            tl.store(half_weights + offsets, weight)
