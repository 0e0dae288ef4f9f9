"""Dropout with precomputed masks. On a CPU, PyTorch's dropout draws random numbers so slowly that it halves throughput.

A mask is a slice of one long random sequence, at a random offset. The entries within a mask are independent.
"""

from contextvars import ContextVar
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

MASK_OFFSET_COUNT = 2**20

_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


def seed_thread_generator(seed: int) -> None:
    """Give this thread a generator. Threads would draw from a shared one in a different order in each run."""
    _generator.set(torch.Generator().manual_seed(seed))


def apply_dropout(inputs: Tensor, probability: float) -> Tensor:
    if not probability:
        return inputs
    if not inputs.is_cpu:
        return nn.functional.dropout(inputs, probability)
    return inputs * get_dropout_mask(inputs, probability)


def get_dropout_mask(inputs: Tensor, probability: float) -> Tensor:
    """Return a read-only mask in the shape of `inputs`, whose entries are 0 or 1 / (1 - `probability`)."""
    offset = int(torch.randint(MASK_OFFSET_COUNT, (), generator=_generator.get()))
    sequence = _get_mask_sequence(probability, inputs.dtype, 2 ** (MASK_OFFSET_COUNT + inputs.numel()).bit_length())
    return sequence[offset : offset + inputs.numel()].view(inputs.shape)


@cache
def _get_mask_sequence(probability: float, dtype: torch.dtype, length: int) -> Tensor:
    keep_mask = np.random.default_rng(0).random(length, np.float32) >= probability
    return torch.from_numpy(keep_mask).to(dtype).div_(1 - probability)


class PrecomputedMaskDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return apply_dropout(input, self.p * self.training)


def replace_dropout_modules(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                parent.add_module(name, PrecomputedMaskDropout(child.p).train(child.training))
