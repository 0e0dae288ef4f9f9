"""Synthetic text pairs that a tiny model can learn."""

import numpy as np
import pandas as pd

from tests.support.tiny_models import make_reviews

WINNER_COLUMNS = ["winner_model_a", "winner_model_b", "winner_tie"]


def make_pairs(row_count, seed=0):
    """Return pairs of reviews. `gap` is the same for both orders, and the review with more good words wins."""
    first, second, prompts = (make_reviews(row_count, 3 * seed + offset) for offset in range(3))
    difference = first["stars"] - second["stars"]
    winners = np.select([difference > 0, difference < 0], [0, 1], 2)
    columns = {
        "id": first["id"],
        "prompt": prompts["text"],
        "response_a": first["text"],
        "response_b": second["text"],
        "gap": difference.abs() + 0.5,
        "winner": np.array(["model_a", "model_b", "tie"])[winners],
    }
    return pd.DataFrame(columns | dict(zip(WINNER_COLUMNS, np.eye(3, dtype=int)[winners].T, strict=True)))


def swap_texts(frame, names=("response_a", "response_b"), row_mask=True):
    """Return `frame` with the two text columns exchanged in the rows of `row_mask`."""
    first, second = (frame[name] for name in names)
    row_mask = np.broadcast_to(row_mask, len(frame))
    return frame.assign(**{names[0]: first.mask(row_mask, second), names[1]: second.mask(row_mask, first)})


def to_member_frame(pairs):
    return pd.DataFrame({"id": pairs["id"], "text": pairs["response_a"], "text_pair": pairs["response_b"]})
