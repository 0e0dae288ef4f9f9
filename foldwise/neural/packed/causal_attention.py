"""Causal self-attention over packed sequences.

A token never attends to a later one, so right padding needs no mask, and PyTorch can choose its fastest kernel.
"""

from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from foldwise.core.arrays import IntArray
from foldwise.neural.hardware import to_device
from foldwise.neural.packed.layout import build_padded_indices


class SequenceViews:
    """Splits packed tokens into one block per sequence, without padding or copies. For a CPU."""

    def __init__(self, lengths: IntArray) -> None:
        self.lengths = lengths.tolist()

    def split_into_blocks(self, packed: Tensor) -> list[Tensor]:
        """Convert tokens x heads x head size to blocks of sequences x heads x tokens x head size."""
        return [sequence.transpose(0, 1)[None] for sequence in packed.split(self.lengths)]

    def join_blocks(self, blocks: list[Tensor]) -> Tensor:
        """Invert `split_into_blocks`."""
        return torch.cat([block.transpose(1, 2).flatten(0, 1) for block in blocks])


class PaddedBlocks(SequenceViews):
    """Pads the sequences within each doubling of length to one block. For a GPU, where each block costs a launch."""

    def __init__(self, lengths: IntArray, device: torch.device) -> None:
        starts = np.cumsum(lengths) - lengths
        order = np.argsort(-lengths, kind="stable")
        max_length = int(lengths.max())
        groups = [list(group) for _, group in groupby(order, lambda i: (max_length // int(lengths[i])).bit_length())]
        blocks = [build_padded_indices(starts[group], lengths[group]) for group in groups]
        self.shapes = [mask.shape for _, mask in blocks]
        indices, mask = (np.concatenate(arrays, axis=None) for arrays in zip(*blocks, strict=True))
        self.pad_indices = to_device(indices, device)
        self.unpad_indices = to_device(np.flatnonzero(mask)[np.argsort(indices[mask])], device)

    def split_into_blocks(self, packed: Tensor) -> list[Tensor]:
        blocks = packed.index_select(0, self.pad_indices).split([rows * columns for rows, columns in self.shapes])
        return [block.unflatten(0, shape).transpose(1, 2) for block, shape in zip(blocks, self.shapes, strict=True)]

    def join_blocks(self, blocks: list[Tensor]) -> Tensor:
        return super().join_blocks(blocks).index_select(0, self.unpad_indices)


def compute_causal_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    layout: SequenceViews,
    scale: float,
    dropout: float,
    window_size: int | None,
    softcap: float | None,
) -> Tensor:
    """Return tokens x (heads * head size).

    Args:
        query: Tokens x heads x head size. `key` and `value` may have fewer heads (grouped-query attention).
        window_size: The number of tokens that a query attends to in sliding-window attention, including itself.
        softcap: The bound of the scores under Gemma 2's tanh soft-capping.
    """
    # The CPU kernel is slow in bf16.
    dtype = torch.float32 if value.is_cpu and value.itemsize == 2 else value.dtype
    if softcap or not value.is_cpu:  # The memory-efficient GPU kernel needs as many key heads as query heads.
        key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], 1) for tensor in (key, value))

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        length = query.shape[2]
        mask = None
        if softcap or length > (window_size or length):
            mask = torch.ones(length, length, dtype=torch.bool, device=query.device).tril()
            mask = mask.triu(1 - (window_size or length))
        if not softcap:
            return scaled_dot_product_attention(
                query, key, value, mask, dropout, mask is None, scale=scale, enable_gqa=query.is_cpu
            )
        scores = (query * (scale / softcap) @ key.mT).tanh() * softcap
        weights = torch.where(mask, scores, -torch.inf).softmax(-1)  # type: ignore[arg-type]
        return torch.nn.functional.dropout(weights, dropout) @ value

    with torch.autocast(query.device.type, enabled=False):
        blocks = (layout.split_into_blocks(tensor.to(dtype)) for tensor in (query, key, value))
        return layout.join_blocks(list(map(attend, *blocks))).flatten(1).to(value.dtype)
