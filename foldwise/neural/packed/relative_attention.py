"""The disentangled relative-position attention of DeBERTa-v2 and -v3, computed with a relative shift.

transformers projects all positions in every call, copies them for every sequence, and gathers from them with an
index per pair of tokens. Here only the distances that occur are projected, into a table with one row per distance.
A token's products with that table then need no gather: a strided view (the relative shift) aligns them.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

# A tile of tokens needs fewer distances than the whole sequence does. A GPU is faster with fewer calls.
TILE_SIZE_BY_DEVICE = {"cpu": 128}
# A GPU's fastest matrix products need a column count that is a multiple of this.
ALIGNED_COLUMNS = 8


def is_supported(config: Any) -> bool:
    """Require both position terms, and no convolution: that of the largest v2 models would cross packed sequences."""
    has_both_terms = getattr(config, "relative_attention", False) and set(config.pos_att_type or []) == {"c2p", "p2c"}
    return has_both_terms and not getattr(config, "conv_kernel_size", 0)


class RelativeEmbeddingTable:
    """The relative embeddings that sequences of up to `max_length` tokens use."""

    def __init__(self, encoder: Any, max_length: int) -> None:
        used_rows, self.rows = get_relative_rows(encoder, max_length, encoder.rel_embeddings.weight.device)
        self.table = encoder.get_rel_embedding()[used_rows]

    def project_embeddings(self, attention: Any) -> Tensor:
        """Return one layer's tables, as keys and as queries: 2 x heads x distances x head size."""
        names = ("key_proj", "query_proj") if attention.share_att_key else ("pos_key_proj", "pos_query_proj")
        embeddings = attention.pos_dropout(self.table)
        tables = [getattr(attention, name)(embeddings).index_select(0, self.rows[i]) for i, name in enumerate(names)]
        head_shape = attention.num_attention_heads, -1
        return torch.stack([table.unflatten(1, head_shape).transpose(0, 1) for table in tables])


def get_relative_rows(encoder: Any, max_length: int, device: torch.device) -> tuple[slice, Tensor]:
    """Return the used slice of the table, and per term its row for each offset in (-max_length, max_length]."""
    table_size = encoder.rel_embeddings.num_embeddings
    return _compute_rows(max_length, encoder.position_buckets, encoder.max_relative_positions, table_size, device)


@cache
@torch.inference_mode(False)
def _compute_rows(
    max_length: int, bucket_count: int, max_distance: int, table_size: int, device: torch.device
) -> tuple[slice, Tensor]:
    distances = torch.arange(-max_length, max_length + 1)
    if bucket_count > 0:
        distances = make_log_bucket_position(distances, bucket_count, max_distance)
    rows = (distances.long() + table_size // 2).clamp(0, table_size - 1)
    used_rows = slice(int(rows[0]), int(rows[-1]) + 1)
    return used_rows, (torch.stack([rows.flip(0)[1:], rows[1:]]) - used_rows.start).to(device)


def compute_relative_scores(query: Tensor, key: Tensor, tables: Tensor) -> Tensor:
    """Return the content-to-position plus the position-to-content scores: heads x sequences x tokens x tokens."""
    scores = query.new_empty(*query.shape[:-1], query.shape[2])
    # A transposed copy is far faster than a transposed sum, so that term goes first.
    for tile, table_rows in _iter_token_tiles(key, tables[1]):
        scores[..., tile].copy_(_relative_shift(_matmul_per_head(key[:, :, tile], tables[1, :, table_rows].mT)).mT)
    for tile, table_rows in _iter_token_tiles(query, tables[0]):
        scores[:, :, tile].add_(_relative_shift(_matmul_per_head(query[:, :, tile], tables[0, :, table_rows].mT)))
    return scores


class RelativeBias(torch.autograd.Function):
    """`compute_relative_scores` plus the padding mask, in the single pass over all pairs that suits a GPU."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, tables: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(query, key, tables)
        length = query.shape[2]
        center = tables.shape[2] // 2
        c2p_table, p2c_table = tables[:, :, center - length : center + length]
        # The mask is appended to the keys as further columns, so that their product adds it.
        key = torch.cat([key, mask.mT.to(key.dtype).expand(*key.shape[:-1], ALIGNED_COLUMNS)], -1)
        p2c_table = pad(p2c_table, (0, ALIGNED_COLUMNS), value=1 / ALIGNED_COLUMNS)
        c2p_scores = _relative_shift(_matmul_per_head(query, c2p_table.mT))
        return c2p_scores + _relative_shift(_matmul_per_head(key, p2c_table.mT)).mT

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query, key, tables = saved_tensors = ctx.saved_tensors
        grad_query, grad_key, grad_tables = map(torch.zeros_like, saved_tensors)
        add_relative_gradients(grad_outputs[0], query, tables[0], grad_query, grad_tables[0])
        add_relative_gradients(grad_outputs[0].mT, key, tables[1], grad_key, grad_tables[1])
        return grad_query, grad_key, grad_tables, None


def add_relative_gradients(
    grad_scores: Tensor, tokens: Tensor, table: Tensor, grad_tokens: Tensor, grad_table: Tensor
) -> None:
    """Add the gradients of one position term to `grad_tokens` and `grad_table`. `tokens` are the queries or keys."""
    for tile, table_rows in _iter_token_tiles(tokens, table):
        tile_tokens = tokens[:, :, tile]
        grad_products = tokens.new_zeros(*tile_tokens.shape[:-1], table_rows.stop - table_rows.start)
        _relative_shift(grad_products).copy_(grad_scores[:, :, tile])
        grad_tokens[:, :, tile].add_(_matmul_per_head(grad_products, table[:, table_rows]))
        grad_table[:, table_rows].add_(grad_products.flatten(1, 2).mT @ tile_tokens.flatten(1, 2))


def _iter_token_tiles(tokens: Tensor, table: Tensor) -> Iterator[tuple[slice, slice]]:
    """Yield each tile of tokens, with the rows of `table` that hold its distances."""
    length = tokens.shape[2]
    center = table.shape[1] // 2
    tile_size = TILE_SIZE_BY_DEVICE.get(tokens.device.type, length)
    for start in range(0, length, tile_size):
        stop = min(start + tile_size, length)
        yield slice(start, stop), slice(center - stop, center - start + length)


def _matmul_per_head(rows: Tensor, matrices: Tensor) -> Tensor:
    """Multiply the rows of all sequences by their head's matrix, in one product."""
    return (rows.flatten(1, 2) @ matrices).unflatten(1, rows.shape[1:3])


def _relative_shift(products: Tensor) -> Tensor:
    """Return the view of a tile's tokens x distances whose entry (i, j) is that of token i at its distance to j."""
    *batch_shape, tile_size, distance_count = products.shape
    shape = *batch_shape, tile_size, distance_count - tile_size
    strides = *products.stride()[:-2], distance_count - 1, 1
    return products.as_strided(shape, strides, products.storage_offset() + tile_size - 1)
