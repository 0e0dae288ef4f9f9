"""Adversarial weight perturbation (AWP; Wu et al., 2020). `Trainer.step` computes its gradient under it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def perturb_weights(matrices: Sequence[nn.Parameter], backups: list[torch.Tensor], radius: float) -> Iterator[None]:
    """Move each matrix along its gradient by `radius` times its norm, and restore it from `backups` after the block.

    Only the gradient's direction is used, so loss scaling has no effect. A gradient that overflowed moves nothing.
    """
    torch._foreach_copy_(backups, [matrix.detach() for matrix in matrices])
    try:
        with torch.no_grad():
            perturbed: list[torch.Tensor] = [matrix for matrix in matrices if matrix.grad is not None]
            gradients = [matrix.grad for matrix in matrices if matrix.grad is not None]
            scales = radius * torch.stack(torch._foreach_norm(perturbed)) / torch.stack(torch._foreach_norm(gradients))
            for matrix, gradient, scale in zip(perturbed, gradients, scales.nan_to_num_(0, 0, 0), strict=True):
                matrix.addcmul_(gradient.nan_to_num(0, 0, 0), scale)
        yield
    finally:
        with torch.no_grad():
            torch._foreach_copy_(list(matrices), backups)
