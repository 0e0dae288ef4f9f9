"""Synthetic multi-label data."""

import numpy as np

from foldwise.tasks.multilabel import MultilabelTask
from tests.support.tiny_models import make_reviews

LABELS = ["liked", "extreme", "top"]
MULTILABEL_TASK = MultilabelTask(LABELS, LABELS)


def make_labeled_reviews(row_count, seed=0):
    """Return reviews with one 0/1 column for each of `LABELS`, and the same labels as lists in `tags`."""
    reviews = make_reviews(row_count, seed)
    stars = reviews["stars"]
    table = reviews[["id", "text"]].assign(liked=(stars > 2) * 1, extreme=stars.isin([1, 4]) * 1, top=(stars == 4) * 1)
    return table.assign(tags=["|".join(np.array(LABELS)[mask]) or "[]" for mask in table[LABELS].to_numpy(bool)])


def simulate_labels(rng, row_count, priors):
    """Return 0/1 labels with these frequencies, and informative probabilities that are too low for rare labels."""
    priors = np.array(priors)
    y_true = (rng.random((row_count, len(priors))) < priors) * 1.0
    logits = 1.5 * np.log(priors / (1 - priors)) + 2.5 * y_true + rng.normal(size=y_true.shape)
    return y_true, 1 / (1 + np.exp(-logits))
