"""Self-attention over packed sequences on a CPU.

PyTorch's fused CPU kernel has no dropout, and in bf16 it takes three to eight times as long as matrix products do.
The backward pass is written explicitly, because autograd's would copy every block several times.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from foldwise.neural.packed.dropout import get_dropout_mask
from foldwise.neural.packed.layout import AttentionBlock, PackedBatchLayout, is_fp32_inference
from foldwise.neural.packed.relative_attention import add_relative_gradients, compute_relative_scores

# The query, the key and the value.
PROJECTION_COUNT = 3


def compute_attention(
    projected: Tensor, layout: PackedBatchLayout, dropout: float, relative_embeddings: Tensor | None
) -> Tensor:
    """Return tokens x hidden size.

    Args:
        projected: Tokens x (3 * hidden size): each token's concatenated query, key and value.
        relative_embeddings: For DeBERTa, the result of `RelativeEmbeddingTable.project_embeddings`.
    """
    if layout.sequence_count == 1 and relative_embeddings is None and not dropout and is_fp32_inference():
        return _attend_single_sequence(projected, layout)
    head_size = projected.shape[1] / (PROJECTION_COUNT * layout.head_count)
    # DeBERTa's scores are sums of three terms.
    scale = (head_size * (1 if relative_embeddings is None else 3)) ** -0.5
    with torch.autocast(projected.device.type, enabled=False):
        return _MatmulAttentionFunction.apply(projected, relative_embeddings, layout, dropout, scale)


def _attend_single_sequence(projected: Tensor, layout: PackedBatchLayout) -> Tensor:
    """One sequence needs no blocks. For a short text, the overhead of their operators exceeds the arithmetic."""
    query, key, value = projected.view(1, len(projected), PROJECTION_COUNT, layout.head_count, -1).permute(
        2, 0, 3, 1, 4
    )
    context = scaled_dot_product_attention(query, key[:, :, : layout.token_count], value[:, :, : layout.token_count])
    return context.transpose(1, 2).reshape(len(projected), -1)


class _MatmulAttentionFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, projected: Tensor, relative: Tensor | None, layout: PackedBatchLayout, dropout: float, scale: float
    ) -> Tensor:
        padded = layout.pad_to_blocks(projected, PROJECTION_COUNT)
        padded[0].mul_(scale)
        relative = _scale_relative_embeddings(relative, scale)
        output = torch.empty_like(padded[:1])
        saved_tensors = []
        for block in layout.blocks:
            query, key, value = block.get_view(padded)
            weights = _compute_scores(block, query, key, relative).softmax(-1)
            mask = get_dropout_mask(weights, dropout) if dropout else None
            torch.matmul(weights if mask is None else weights * mask, value, out=block.get_view(output[0]))
            if any(ctx.needs_input_grad):
                saved_tensors += [weights, mask]
        ctx.layout = layout
        ctx.scale = scale
        ctx.save_for_backward(padded, relative, *saved_tensors)
        return layout.unpad_from_blocks(output)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        layout: PackedBatchLayout = ctx.layout
        padded, relative, *saved_tensors = ctx.saved_tensors
        grad_padded_output = layout.pad_to_blocks(grad_outputs[0], 1)[0]
        grad_padded = torch.empty_like(padded)
        grad_relative = None if relative is None else torch.zeros_like(relative)
        for block, weights, mask in zip(layout.blocks, saved_tensors[::2], saved_tensors[1::2], strict=True):
            query, key, value = block.get_view(padded)
            grad_query, grad_key, grad_value = block.get_view(grad_padded)
            grad_output = block.get_view(grad_padded_output)
            torch.matmul((weights if mask is None else weights * mask).mT, grad_output, out=grad_value)
            grad_weights = grad_output @ value.mT
            if mask is not None:
                grad_weights.mul_(mask)
            grad_scores = torch.ops.aten._softmax_backward_data(grad_weights, weights, -1, weights.dtype)
            torch.matmul(grad_scores, key, out=grad_query)
            torch.matmul(grad_scores.mT, query, out=grad_key)
            if grad_relative is not None:
                add_relative_gradients(grad_scores, query, relative[0], grad_query, grad_relative[0])
                add_relative_gradients(grad_scores.mT, key, relative[1], grad_key, grad_relative[1])
        grad_padded[0].mul_(ctx.scale)
        grad_projected = layout.unpad_from_blocks(grad_padded)
        grad_projected[layout.token_count :] = 0
        return grad_projected, _scale_relative_embeddings(grad_relative, ctx.scale), None, None, None


def _scale_relative_embeddings(relative: Tensor | None, scale: float) -> Tensor | None:
    """Scale only the second table. The first is multiplied with the queries, which are already scaled."""
    return None if relative is None else relative * relative.new_tensor([1, scale]).view(2, 1, 1, 1)


def _compute_scores(block: AttentionBlock, query: Tensor, key: Tensor, relative: Tensor | None) -> Tensor:
    if relative is None:
        scores = query @ key.mT
    else:
        scores = compute_relative_scores(query, key, relative)
        scores.flatten(0, 1).baddbmm_(query.flatten(0, 1), key.flatten(0, 1).mT)
    scores[..., block.min_length :].add_(block.bias[..., block.min_length :].to(scores.dtype))
    return scores
