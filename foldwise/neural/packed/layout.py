"""Sequence packing: sequences are concatenated, so that dense layers never compute on padding.

Only attention needs the sequence boundaries. For it, sequences of similar length form padded blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from foldwise.core.arrays import BoolArray, IntArray
from foldwise.neural.batch_shape import round_up

# Half-precision CPU kernels are compiled per shape, so lengths are rounded up.
PACKED_LENGTH_MULTIPLE = 16
SEQUENCE_LENGTH_MULTIPLE = 16
# fp32 kernels take any shape, and process four rows at once. A larger multiple can double the cost of one short text.
FP32_INFERENCE_LENGTH_MULTIPLE = 4
# The padding, in query-key pairs, that costs about as much as one more block.
MAX_PADDING_PAIRS = 4_000
# Beyond this many query-key pairs, a block's scores no longer fit in a CPU's cache.
MAX_BLOCK_PAIRS = 100_000
# Low enough for a softmax to ignore, and within the range of fp16.
ATTENTION_MASK_VALUE = -30_000.0


def build_padded_indices(
    starts: IntArray, lengths: IntArray, padded_length: int | None = None
) -> tuple[IntArray, BoolArray]:
    """Return the indices that gather ranges of packed tokens into padded rows, and a mask that is False at padding.

    Both are ranges x `padded_length`, which defaults to the maximum length. Padding repeats a range's last token.
    """
    offsets = np.arange(padded_length or lengths.max())
    return starts[:, None] + np.minimum(offsets, lengths[:, None] - 1), offsets < lengths[:, None]


def get_packed_length(token_count: int) -> int:
    """Round up, with at least one padding token. Blocks are padded with that token, since its gradient is zero."""
    return round_up(token_count + 1, FP32_INFERENCE_LENGTH_MULTIPLE if is_fp32_inference() else PACKED_LENGTH_MULTIPLE)


def is_fp32_inference() -> bool:
    return torch.is_inference_mode_enabled() and not torch.is_autocast_enabled("cpu")


@dataclass(frozen=True)
class AttentionBlock:
    rows: slice
    shape: tuple[int, ...]
    """Heads x sequences x tokens."""
    bias: Tensor
    """Sequences x 1 x tokens, with ATTENTION_MASK_VALUE at the padding."""
    min_length: int

    def get_view(self, padded: Tensor) -> Tensor:
        return padded[..., self.rows, :].unflatten(-2, self.shape)


class PackedBatchLayout:
    """Converts packed tokens to attention blocks and back. Each direction is one gather, in rows of the head size."""

    def __init__(self, lengths: IntArray, head_count: int) -> None:
        self.token_count = int(lengths.sum())
        self.sequence_count = len(lengths)
        self.head_count = head_count
        self.blocks: list[AttentionBlock] = []
        self._token_indices: list[Tensor] = []
        # For each packed token, the row of its first head and the stride between its heads.
        self._first_rows, self._head_strides = np.zeros((2, get_packed_length(self.token_count), 1), np.int64)
        starts = np.cumsum(lengths) - lengths
        first_row = 0
        for group in _group_by_length(lengths.tolist()):
            padded_length = round_up(int(lengths[group].max()), SEQUENCE_LENGTH_MULTIPLE)
            indices, mask = build_padded_indices(starts[group], lengths[group], padded_length)
            self._token_indices.append(torch.as_tensor(np.where(mask, indices, self.token_count).ravel()))
            self._first_rows[indices[mask], 0] = first_row + np.flatnonzero(mask)
            self._head_strides[indices[mask], 0] = mask.size
            bias = torch.as_tensor(~mask[:, None]) * ATTENTION_MASK_VALUE
            rows = slice(first_row, first_row + head_count * mask.size)
            self.blocks.append(AttentionBlock(rows, (head_count, *mask.shape), bias, int(lengths[group].min())))
            first_row = rows.stop
        # Keyed by the part count, and built on first use, since inference needs only half of them.
        self._pad_indices: dict[int, Tensor] = {}
        self._unpad_indices: dict[int, Tensor] = {}

    def pad_to_blocks(self, packed: Tensor, part_count: int) -> Tensor:
        """Convert tokens x (parts * heads * head size) to parts x rows x head size. A part is a query, key or value."""
        rows_per_token = part_count * self.head_count
        if part_count not in self._pad_indices:
            offsets = torch.arange(rows_per_token).view(part_count, self.head_count, 1)
            block_indices = [(offsets + indices * rows_per_token).flatten(1) for indices in self._token_indices]
            self._pad_indices[part_count] = torch.cat(block_indices, 1).flatten()
        rows = packed.reshape(len(packed) * rows_per_token, -1)
        return rows.index_select(0, self._pad_indices[part_count]).unflatten(0, (part_count, -1))

    def unpad_from_blocks(self, padded: Tensor) -> Tensor:
        """Invert `pad_to_blocks`."""
        part_count, row_count, head_size = padded.shape
        if part_count not in self._unpad_indices:
            head_rows = self._first_rows + np.arange(self.head_count) * self._head_strides
            indices = head_rows[:, None] + np.arange(part_count)[:, None] * row_count
            self._unpad_indices[part_count] = torch.as_tensor(indices.ravel())
        rows = padded.reshape(-1, head_size).index_select(0, self._unpad_indices[part_count])
        return rows.view(-1, part_count * self.head_count * head_size)


def _group_by_length(lengths: Sequence[int]) -> list[slice]:
    """Split consecutive sequences into attention blocks, within MAX_PADDING_PAIRS and MAX_BLOCK_PAIRS."""
    pair_counts = [round_up(length, SEQUENCE_LENGTH_MULTIPLE) ** 2 for length in lengths]
    groups = []
    start = 0
    for index, pair_count in enumerate(pair_counts):
        padding_pairs = 0
        if pair_count != pair_counts[index - 1]:
            padding_pairs = abs(pair_counts[start] - pair_count) * pair_counts[index:].count(pair_count)
        block_pairs = (index + 1 - start) * pair_counts[start]
        if index > start and (padding_pairs > MAX_PADDING_PAIRS or block_pairs > MAX_BLOCK_PAIRS):
            groups.append(slice(start, index))
            start = index
    return [*groups, slice(start, len(lengths))]
