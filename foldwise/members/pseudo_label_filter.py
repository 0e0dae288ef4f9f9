"""Filtering pseudo-labels by confidence and by teacher agreement."""

import numpy as np
import pandas as pd

from foldwise.config.schema import PseudoLabelFilterConfig
from foldwise.core.arrays import BoolArray, FloatArray, IntArray
from foldwise.tasks.base import Task


def filter_pseudo_labels(
    task: Task,
    teacher_predictions: FloatArray,
    soft_labels: FloatArray,
    candidate_mask: BoolArray,
    config: PseudoLabelFilterConfig,
    document_indices: IntArray | None = None,
) -> BoolArray:
    """Return the mask of the rows to keep.

    Each filter works within each predicted class. Otherwise it would remove a rare class, whose confidence is low.

    Args:
        teacher_predictions: Teachers x rows x outputs, of one fold.
        soft_labels: Their weighted mean, rows x outputs.
        candidate_mask: The rows to choose from.
        document_indices: If set, whole documents are kept or dropped. Dropping only the uncertain words would
            remove the hard parts of entities. A document ranks by its most uncertain row, in its rarest class.
    """
    if not candidate_mask.any():
        return candidate_mask
    filters = [(config.keep_confident, -task.compute_confidences(soft_labels))]
    if len(teacher_predictions) > 1:
        scales = task.get_output_scales(soft_labels[candidate_mask])
        filters.append((config.keep_agreed, (teacher_predictions.std(0) / scales).mean(1)))
    classes = task.get_predicted_classes(soft_labels)
    if document_indices is None:
        return _keep_most_certain(filters, classes, candidate_mask)
    rarity_ranks = np.argsort(np.argsort(-np.bincount(classes[candidate_mask], minlength=soft_labels.shape[1])))

    def compute_maxima(values: np.ndarray) -> np.ndarray:
        return pd.Series(values).groupby(document_indices).max().to_numpy()

    filters = [(fraction, compute_maxima(uncertainty)) for fraction, uncertainty in filters]
    keep_mask = _keep_most_certain(filters, compute_maxima(rarity_ranks[classes]), compute_maxima(candidate_mask))
    return keep_mask[document_indices]


def _keep_most_certain(
    filters: list[tuple[float, FloatArray]], classes: IntArray, candidate_mask: BoolArray
) -> BoolArray:
    """Apply each filter, which is the fraction to keep and each row's uncertainty, within each class."""
    keep_mask = candidate_mask.copy()
    for fraction, uncertainty in filters:
        by_class = pd.Series(uncertainty[keep_mask]).groupby(classes[keep_mask])
        quotas = np.ceil(fraction * by_class.transform("size"))
        keep_mask[keep_mask] = (by_class.rank(method="first") <= quotas).to_numpy()
    return keep_mask
