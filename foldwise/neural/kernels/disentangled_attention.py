"""DeBERTa's disentangled attention on packed sequences, with no per-pair gather or atomic operation.

A token's products with the relative-position table are computed per offset (column - row) by a matrix product and
stored at column `row + offset`, so the attention kernels read them as ordinary tiles. The backward pass overwrites the
same buffer with the score gradients and reads them back per offset.

H is the head count, D the head size and B the tile size, which divides `max_length`. Term 0 is content-to-position
(rows are queries); term 1 is position-to-content (rows are keys).
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from foldwise.neural.kernels.dropout import apply_dropout, draw_seed

HEAD_SIZES = (16, 32, 64, 128)
TILE_SIZE = 64
TABLE_GRADIENT_SPLITS = 4
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _load_tile(tiles: tl.tensor, index: tl.tensor) -> tuple:
    return (
        tl.load(tiles + 3 * index),
        tl.load(tiles + 3 * index + 1),
        tl.multiple_of(tl.load(tiles + 3 * index + 2), 64),
    )


@triton.jit
def _get_head_offsets(
    tokens: tl.tensor, part: tl.tensor, head: tl.tensor, PARTS: tl.constexpr, H: tl.constexpr, D: tl.constexpr
) -> tl.tensor:
    return tokens[:, None] * (PARTS * H * D) + (part * H + head) * D + tl.arange(0, D)[None, :]


@triton.jit
def _get_score_base(
    scores: tl.tensor,
    term: tl.tensor,
    head: tl.tensor,
    start: tl.tensor,
    token_count: tl.tensor,
    H: tl.constexpr,
    max_length: tl.tensor,
) -> tl.tensor:
    return scores + ((term * H + head).to(tl.int64) * token_count + start) * max_length


@triton.jit
def _load_table_rows(
    relative_rows: tl.tensor, term: tl.tensor, offsets: tl.tensor, max_length: tl.tensor, B: tl.constexpr
) -> tl.tensor:
    return tl.load(relative_rows + (2 * term + 1) * (max_length + B) - 1 + offsets).to(tl.int32)


@triton.jit(do_not_specialize=["token_count"])
def _position_scores_kernel(
    projected: tl.tensor,
    scores: tl.tensor,
    tiles: tl.tensor,
    relative_rows: tl.tensor,
    token_count: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    max_length: tl.tensor,
    B: tl.constexpr,
) -> None:
    start, length, first_row = _load_tile(tiles, tl.program_id(0))
    if length == 0:
        return
    head = tl.program_id(1)
    term = tl.program_id(2)
    block = tl.arange(0, B)
    rows = first_row + block
    inputs = tl.load(projected + _get_head_offsets(start + rows, term, head, 3, H, D), rows[:, None] < length, 0.0)
    output = _get_score_base(scores, term, head, start, token_count, H, max_length) + rows[:, None] * max_length
    for first_offset in range(-first_row - B, length - first_row, B):
        offsets = first_offset + block
        table_rows = _load_table_rows(relative_rows, term, offsets, max_length, B)
        table = tl.load(projected + _get_head_offsets(token_count + table_rows, 1 - term, head, 3, H, D))
        columns = rows[:, None] + offsets[None, :]
        valid = (rows[:, None] < length) & (columns >= 0) & (columns < length)
        tl.store(output + columns, tl.dot(inputs, tl.trans(table)).to(inputs.dtype), valid)


@triton.jit(do_not_specialize=["token_count"])
def _forward_kernel(
    projected: tl.tensor,
    scores: tl.tensor,
    output: tl.tensor,
    log_sums: tl.tensor,
    tiles: tl.tensor,
    seed: tl.tensor,
    token_count: tl.tensor,
    scale: tl.tensor,
    DROPOUT: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    max_length: tl.tensor,
    B: tl.constexpr,
) -> None:
    start, length, first_row = _load_tile(tiles, tl.program_id(0))
    if length == 0:
        return
    head = tl.program_id(1)
    block = tl.arange(0, B)
    rows = first_row + block
    row_valid = rows[:, None] < length
    query = tl.load(projected + _get_head_offsets(start + rows, 0, head, 3, H, D), row_valid, 0.0)
    c2p = _get_score_base(scores, 0, head, start, token_count, H, max_length)
    p2c = _get_score_base(scores, 1, head, start, token_count, H, max_length)
    maximum = tl.full([B], float("-inf"), tl.float32)
    total = tl.zeros([B], tl.float32)
    result = tl.zeros([B, D], tl.float32)
    for first_column in range(0, length, B):
        columns = tl.multiple_of(first_column, B) + block
        column_valid = columns[:, None] < length
        key = tl.load(projected + _get_head_offsets(start + columns, 1, head, 3, H, D), column_valid, 0.0)
        value = tl.load(projected + _get_head_offsets(start + columns, 2, head, 3, H, D), column_valid, 0.0)
        logits = tl.dot(query, tl.trans(key))
        # Columns past `length` are uninitialised. Masking them in the load would prevent vectorisation.
        logits += tl.load(c2p + rows[:, None] * max_length + columns[None, :], row_valid, 0.0).to(tl.float32)
        logits += tl.trans(tl.load(p2c + columns[:, None] * max_length + rows[None, :], column_valid, 0.0)).to(
            tl.float32
        )
        logits = tl.where(columns[None, :] < length, tl.where(row_valid, logits, 0.0) * (scale * LOG2_E), float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(logits, 1))
        weights = tl.exp2(logits - new_maximum[:, None])
        correction = tl.exp2(maximum - new_maximum)
        maximum = new_maximum
        total = total * correction + tl.sum(weights, 1)
        if DROPOUT > 0:
            weights = apply_dropout(weights, seed, (start + rows[:, None]) * H + head, columns[None, :], DROPOUT)
        result = tl.dot(weights.to(value.dtype), value, result * correction[:, None])
    tl.store(
        output + _get_head_offsets(start + rows, 0, head, 1, H, D), (result / total[:, None]).to(query.dtype), row_valid
    )
    tl.store(log_sums + head * token_count + start + rows, maximum + tl.log2(total), rows < length)


@triton.jit(do_not_specialize=["token_count"])
def _delta_kernel(
    output: tl.tensor,
    grad_output: tl.tensor,
    deltas: tl.tensor,
    token_count: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    B: tl.constexpr,
) -> None:
    tokens = tl.program_id(0) * B + tl.arange(0, B)
    head = tl.program_id(1)
    offsets = _get_head_offsets(tokens, 0, head, 1, H, D)
    valid = tokens[:, None] < token_count
    products = tl.load(output + offsets, valid, 0.0).to(tl.float32) * tl.load(grad_output + offsets, valid, 0.0)
    tl.store(deltas + head * token_count + tokens, tl.sum(products, 1), tokens < token_count)


@triton.jit(do_not_specialize=["token_count"])
def _score_gradient_kernel(
    projected: tl.tensor,
    scores: tl.tensor,
    grad_output: tl.tensor,
    log_sums: tl.tensor,
    deltas: tl.tensor,
    grad_projected: tl.tensor,
    tiles: tl.tensor,
    seed: tl.tensor,
    token_count: tl.tensor,
    scale: tl.tensor,
    DROPOUT: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    max_length: tl.tensor,
    B: tl.constexpr,
) -> None:
    """Rows are keys here. Writes the value gradient, and replaces both score buffers with the score gradient."""
    start, length, first_row = _load_tile(tiles, tl.program_id(0))
    if length == 0:
        return
    head = tl.program_id(1)
    block = tl.arange(0, B)
    rows = first_row + block
    row_valid = rows[:, None] < length
    key = tl.load(projected + _get_head_offsets(start + rows, 1, head, 3, H, D), row_valid, 0.0)
    value = tl.load(projected + _get_head_offsets(start + rows, 2, head, 3, H, D), row_valid, 0.0)
    c2p = _get_score_base(scores, 0, head, start, token_count, H, max_length)
    p2c = _get_score_base(scores, 1, head, start, token_count, H, max_length)
    grad_value = tl.zeros([B, D], tl.float32)
    for first_column in range(0, length, B):
        columns = tl.multiple_of(first_column, B) + block
        column_valid = columns[:, None] < length
        query = tl.load(projected + _get_head_offsets(start + columns, 0, head, 3, H, D), column_valid, 0.0)
        grad = tl.load(grad_output + _get_head_offsets(start + columns, 0, head, 1, H, D), column_valid, 0.0)
        log_sum = tl.load(log_sums + head * token_count + start + columns, columns < length, 0.0)
        delta = tl.load(deltas + head * token_count + start + columns, columns < length, 0.0)
        c2p_tile = c2p + columns[:, None] * max_length + rows[None, :]
        p2c_tile = p2c + rows[:, None] * max_length + columns[None, :]
        logits = tl.dot(key, tl.trans(query)) + tl.load(p2c_tile, row_valid, 0.0).to(tl.float32)
        logits += tl.trans(tl.load(c2p_tile, column_valid, 0.0)).to(tl.float32)
        valid = row_valid & (columns[None, :] < length)
        weights = tl.exp2(tl.where(valid, logits * (scale * LOG2_E) - log_sum[None, :], float("-inf")))
        kept_weights = weights
        grad_weights = tl.dot(value, tl.trans(grad))
        if DROPOUT > 0:
            mask = apply_dropout(1.0, seed, (start + columns[None, :]) * H + head, rows[:, None], DROPOUT)
            kept_weights *= mask
            grad_weights *= mask
        grad_value = tl.dot(kept_weights.to(grad.dtype), grad, grad_value)
        grad_logits = (weights * (grad_weights - delta[None, :]) * scale).to(key.dtype)
        tl.store(p2c_tile, grad_logits, row_valid)
        tl.store(c2p_tile, tl.trans(grad_logits), column_valid)
    tl.store(grad_projected + _get_head_offsets(start + rows, 2, head, 3, H, D), grad_value.to(key.dtype), row_valid)


@triton.jit
def _load_by_offset(
    base: tl.tensor, rows: tl.tensor, offsets: tl.tensor, length: tl.tensor, max_length: tl.tensor
) -> tl.tensor:
    columns = rows[:, None] + offsets[None, :]
    return tl.load(
        base + rows[:, None] * max_length + columns, (rows[:, None] < length) & (columns >= 0) & (columns < length), 0.0
    )


@triton.jit(do_not_specialize=["token_count"])
def _input_gradient_kernel(
    projected: tl.tensor,
    grad_scores: tl.tensor,
    grad_projected: tl.tensor,
    tiles: tl.tensor,
    relative_rows: tl.tensor,
    token_count: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    max_length: tl.tensor,
    B: tl.constexpr,
) -> None:
    """The query gradient for term 0 and the key gradient for term 1."""
    start, length, first_row = _load_tile(tiles, tl.program_id(0))
    if length == 0:
        return
    head = tl.program_id(1)
    term = tl.program_id(2)
    block = tl.arange(0, B)
    rows = first_row + block
    base = _get_score_base(grad_scores, term, head, start, token_count, H, max_length)
    result = tl.zeros([B, D], tl.float32)
    for first_column in range(0, length, B):
        columns = tl.multiple_of(first_column, B) + block
        other = tl.load(
            projected + _get_head_offsets(start + columns, 1 - term, head, 3, H, D), columns[:, None] < length, 0.0
        )
        result = tl.dot(
            tl.load(base + rows[:, None] * max_length + columns[None, :], rows[:, None] < length, 0.0), other, result
        )
    for first_offset in range(-first_row - B, length - first_row, B):
        offsets = first_offset + block
        table_rows = _load_table_rows(relative_rows, term, offsets, max_length, B)
        table = tl.load(projected + _get_head_offsets(token_count + table_rows, 1 - term, head, 3, H, D))
        result = tl.dot(_load_by_offset(base, rows, offsets, length, max_length), table, result)
    pointers = grad_projected + _get_head_offsets(start + rows, term, head, 3, H, D)
    tl.store(pointers, result.to(grad_projected.dtype.element_ty), rows[:, None] < length)


@triton.jit(do_not_specialize=["token_count", "tile_count"])
def _table_gradient_kernel(
    projected: tl.tensor,
    grad_scores: tl.tensor,
    grad_table: tl.tensor,
    tiles: tl.tensor,
    relative_rows: tl.tensor,
    token_count: tl.tensor,
    tile_count: tl.tensor,
    SPLITS: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    max_length: tl.tensor,
    B: tl.constexpr,
) -> None:
    """One program sums a block of offsets over every SPLITS-th tile."""
    first_offset = tl.program_id(0) * B - max_length
    head = tl.program_id(1)
    term = tl.program_id(2) % 2
    block = tl.arange(0, B)
    offsets = first_offset + block
    result = tl.zeros([B, D], tl.float32)
    used_count = 0
    for index in range(tl.program_id(2) // 2, tile_count, SPLITS):
        start, length, first_row = _load_tile(tiles, index)
        if (length > 0) & (first_offset >= -first_row - B) & (first_offset < length - first_row):
            rows = first_row + block
            base = _get_score_base(grad_scores, term, head, start, token_count, H, max_length)
            inputs = tl.load(
                projected + _get_head_offsets(start + rows, term, head, 3, H, D), rows[:, None] < length, 0.0
            )
            result = tl.dot(tl.trans(_load_by_offset(base, rows, offsets, length, max_length)), inputs, result)
            used_count += 1
    if used_count > 0:
        table_rows = _load_table_rows(relative_rows, term, offsets, max_length, B)
        tl.atomic_add(grad_table + _get_head_offsets(table_rows, 1 - term, head, 3, H, D), result, sem="relaxed")


def attend_disentangled(
    projected: Tensor, tiles: Tensor, relative_rows: Tensor, token_count: int, dropout: float
) -> Tensor:
    """Return the attention output, tokens x hidden size.

    Args:
        projected: (Tokens + relative embeddings) x 3 x H x D: the query, key and value of each.
        tiles: One (sequence start, sequence length, first row) per TILE_SIZE rows of a sequence. They cover every
            token, and unused entries have length 0.
        relative_rows: Per term, the relative embedding of each offset in (-reach, reach], where the reach is
            `max_length` + TILE_SIZE.
    """
    return _DisentangledAttention.apply(projected, tiles, relative_rows, token_count, dropout)


def _compute_position_scores(
    projected: Tensor, tiles: Tensor, relative_rows: Tensor, token_count: int
) -> tuple[Tensor, dict[str, int]]:
    _, _, head_count, head_size = projected.shape
    max_length = relative_rows.shape[1] // 2 - TILE_SIZE
    sizes = {"token_count": token_count, "max_length": max_length, "H": head_count, "D": head_size, "B": TILE_SIZE}
    scores = projected.new_empty(2, head_count, token_count, max_length)
    _position_scores_kernel[len(tiles), head_count, 2](projected, scores, tiles, relative_rows, **sizes)
    return scores, sizes


class _DisentangledAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, projected: Tensor, tiles: Tensor, relative_rows: Tensor, token_count: int, dropout: float
    ) -> Tensor:
        _, _, head_count, head_size = projected.shape
        scores, sizes = _compute_position_scores(projected, tiles, relative_rows, token_count)
        output = projected.new_empty(token_count, head_count * head_size)
        log_sums = projected.new_empty(head_count, token_count, dtype=torch.float32)
        seed = draw_seed(dropout, projected.device)
        ctx.options = {"scale": (3 * head_size) ** -0.5, "DROPOUT": dropout, "num_stages": 2}
        _forward_kernel[len(tiles), head_count](
            projected, scores, output, log_sums, tiles, seed, **sizes, **ctx.options
        )
        ctx.save_for_backward(projected, tiles, relative_rows, output, log_sums, seed)
        return output

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        projected, tiles, relative_rows, output, log_sums, seed = ctx.saved_tensors
        head_count, token_count = log_sums.shape
        grad_output = grad_outputs[0].contiguous()
        deltas = torch.empty_like(log_sums)
        grad_projected = torch.empty_like(projected)
        grad_table = torch.zeros_like(projected[token_count:], dtype=torch.float32)
        scores, sizes = _compute_position_scores(projected, tiles, relative_rows, token_count)
        _delta_kernel[triton.cdiv(token_count, TILE_SIZE), head_count](
            output, grad_output, deltas, token_count, head_count, sizes["D"], TILE_SIZE
        )
        _score_gradient_kernel[len(tiles), head_count](
            projected, scores, grad_output, log_sums, deltas, grad_projected, tiles, seed, **sizes, **ctx.options
        )
        _input_gradient_kernel[len(tiles), head_count, 2](
            projected, scores, grad_projected, tiles, relative_rows, **sizes
        )
        _table_gradient_kernel[2 * sizes["max_length"] // TILE_SIZE, head_count, 2 * TABLE_GRADIENT_SPLITS](
            projected,
            scores,
            grad_table,
            tiles,
            relative_rows,
            tile_count=len(tiles),
            SPLITS=TABLE_GRADIENT_SPLITS,
            **sizes,
        )
        grad_projected[token_count:] = grad_table
        return grad_projected, None, None, None, None
