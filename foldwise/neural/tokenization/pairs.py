"""The sequences of a text pair: one with both texts for a cross-encoder, or one per text for a bi-encoder."""

from collections.abc import Sequence

import numpy as np

from foldwise.neural.tokenization.examples import Example, Span


def truncate_text(token_ids: list[int], max_tokens: int, long_texts: str) -> list[int]:
    """Keep at most `max_tokens` tokens: from both ends if `long_texts` is `ends`, and otherwise from the start."""
    if len(token_ids) <= max_tokens or long_texts != "ends":
        return token_ids[:max_tokens]
    tail_length = max_tokens // 2
    return token_ids[: max_tokens - tail_length] + token_ids[len(token_ids) - tail_length :]


def truncate_pair(texts: Sequence[list[int]], max_tokens: int, long_texts: str) -> list[list[int]]:
    """Give each of two texts half of `max_tokens`, plus what the other leaves. Their order has no effect on that."""
    return [
        truncate_text(text, max(0, max_tokens // 2, max_tokens - len(other)), long_texts)
        for text, other in zip(texts, reversed(texts), strict=True)
    ]


def concat_sequences(first: Example, second: Example) -> Example:
    """Return one example of two independent sequences, so that a batch never separates a bi-encoder's texts."""
    (first_span,) = first.spans
    (second_span,) = second.spans
    offset = len(first)
    return Example(
        np.concatenate([first.input_ids, second.input_ids]),
        (Span(first_span.row, 0, offset + len(second)),),
        truncated=first.truncated or second.truncated,
        context_truncated=first.context_truncated or second.context_truncated,
        text_spans=(first_span, second_span._replace(start=offset + second_span.start, stop=offset + second_span.stop)),
        sequences=(first, second),
    )
