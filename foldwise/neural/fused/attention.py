"""Self-attention over packed sequences, with lengths as data. Padding tokens form separate sequences."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from foldwise.core.arrays import Arrays, IntArray
from foldwise.neural.batch_shape import BatchShape, pad_rows
from foldwise.neural.kernels.disentangled_attention import HEAD_SIZES, TILE_SIZE, attend_disentangled
from foldwise.neural.packed.layout import ATTENTION_MASK_VALUE
from foldwise.neural.packed.relative_attention import RelativeBias

# Not cuDNN's, which is planned anew for each shape.
SDPA_BACKENDS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
FLASH_HEAD_SIZES = range(8, 257, 8)
# Older GPUs have neither FlashAttention nor Triton's matrix instructions.
MIN_COMPUTE_CAPABILITY = (8, 0)


class Attention(ABC):
    is_padded = False
    """Whether a batch costs its sequence count times the square of `max_length`."""

    @abstractmethod
    def build_layout(self, lengths: IntArray, shape: BatchShape) -> Arrays:
        """Describe `shape.sequence_count` sequences, of which some may be empty, in arrays of static size."""

    @abstractmethod
    def attend(
        self, projected: Tensor, batch: dict[str, Tensor], shape: BatchShape, dropout: float, window: int | None
    ) -> Tensor:
        """Return tokens x hidden size.

        Args:
            projected: Rows x 3 x heads x head size. DeBERTa's relative embeddings follow the tokens as further rows.
            window: The largest distance between a query and its keys.
        """


class FlashAttention(Attention):
    def build_layout(self, lengths: IntArray, shape: BatchShape) -> Arrays:
        return {"boundaries": np.append(0, lengths.cumsum()).astype(np.int32)}

    def attend(
        self, projected: Tensor, batch: dict[str, Tensor], shape: BatchShape, dropout: float, window: int | None
    ) -> Tensor:
        layout = batch["boundaries"], batch["boundaries"], shape.max_length, shape.max_length
        # The operator behind torch.nn.attention.varlen, which has no dropout argument.
        output, *_ = torch.ops.aten._flash_attention_forward(
            *projected.unbind(1), *layout, dropout, False, False, window_size_left=window, window_size_right=window
        )
        return output.flatten(1)


class DisentangledAttention(Attention):
    def build_layout(self, lengths: IntArray, shape: BatchShape) -> Arrays:
        tile_counts = -(-lengths // TILE_SIZE)
        sequences = np.arange(len(lengths)).repeat(tile_counts)
        first_rows = (np.arange(len(sequences)) - (tile_counts.cumsum() - tile_counts)[sequences]) * TILE_SIZE
        tiles = np.stack([(lengths.cumsum() - lengths)[sequences], lengths[sequences], first_rows], 1)
        return {"tiles": pad_rows(tiles.astype(np.int32), shape.token_count // TILE_SIZE + len(lengths))}

    def attend(
        self, projected: Tensor, batch: dict[str, Tensor], shape: BatchShape, dropout: float, window: int | None
    ) -> Tensor:
        return attend_disentangled(projected, batch["tiles"], batch["relative_rows"], shape.token_count, dropout)


class PaddedAttention(Attention):
    """PyTorch's memory-efficient attention on a padded copy, with masks and relative positions as its bias."""

    is_padded = True

    def build_layout(self, lengths: IntArray, shape: BatchShape) -> Arrays:
        mask = np.arange(shape.max_length) < lengths[:, None]
        return {"slots": np.flatnonzero(mask), "padding_mask": ~mask}

    def attend(
        self, projected: Tensor, batch: dict[str, Tensor], shape: BatchShape, dropout: float, window: int | None
    ) -> Tensor:
        tokens, table = projected.split([shape.token_count, len(projected) - shape.token_count])
        padding_mask = batch["padding_mask"]
        padded = tokens.new_zeros(padding_mask.numel(), *tokens.shape[1:]).index_copy_(0, batch["slots"], tokens)
        query, key, value = (part.transpose(1, 2) for part in padded.unflatten(0, padding_mask.shape).unbind(2))
        is_masked = padding_mask[:, None]
        if window is not None:
            positions = torch.arange(shape.max_length, device=query.device)
            is_masked = is_masked | ((positions[:, None] - positions).abs() > window)
        bias = is_masked.to(query.dtype) * ATTENTION_MASK_VALUE
        # DeBERTa's scores are sums of three terms.
        scale = (query.shape[-1] * (3 if len(table) else 1)) ** -0.5
        if len(table):
            rows = batch["relative_rows"]
            distances = torch.stack([table[:, 1].index_select(0, rows[0]), table[:, 0].index_select(0, rows[1])])
            by_head = query.transpose(0, 1), key.transpose(0, 1), distances.transpose(1, 2) * scale
            bias = RelativeBias.apply(*by_head, bias).transpose(0, 1)
        else:
            bias = bias[:, None]
        with sdpa_kernel(SDPA_BACKENDS):
            output = scaled_dot_product_attention(query, key, value, bias, dropout, scale=scale)
        return output.transpose(1, 2).reshape(len(padded), -1).index_select(0, batch["slots"])


def select_attention(config: Any, is_disentangled: bool, dtype: torch.dtype, device: torch.device) -> Attention:
    head_size = config.hidden_size // config.num_attention_heads
    if dtype == torch.float32 or torch.cuda.get_device_capability(device) < MIN_COMPUTE_CAPABILITY:
        return PaddedAttention()
    if is_disentangled:
        return DisentangledAttention() if head_size in HEAD_SIZES else PaddedAttention()
    return FlashAttention() if head_size in FLASH_HEAD_SIZES else PaddedAttention()
