"""Stacker features derived from predictions: aggregates over a span's document, and the offset from the topic mean."""

import numpy as np
import pandas as pd

from foldwise.core.arrays import FloatArray
from foldwise.core.columns import WORD_INDEX, has_words
from foldwise.ensemble.features import DOCUMENT, SPAN_INDEX, TOPIC_FEATURE

DOCUMENT_STD = "document's std prediction"
TOPIC_MEAN = "topic's mean"
TOPIC_STD = "topic's spread"
# The other aggregates increase with the predictions that they are computed from.
UNCONSTRAINED_FEATURES = (DOCUMENT_STD, TOPIC_MEAN, TOPIC_STD)

# Topics x (mean, standard deviation) x outputs.
TopicStatistics = list[list[list[float]]]


def compute_topic_statistics(y_true: FloatArray, features: pd.DataFrame) -> TopicStatistics:
    """Return the label statistics by topic. They are stored, so that no prediction depends on other rows of its file.

    Statistics of the predictions would leak, because those come from models that trained on the held-out fold.
    """
    if TOPIC_FEATURE not in features:
        return []
    topics = features[TOPIC_FEATURE].to_numpy()
    labels = pd.DataFrame(y_true)
    labels_by_topic = labels.groupby(topics)
    # The extra row serves the topics that do not occur in these rows.
    means = labels_by_topic.mean().reindex(range(topics.max() + 2)).fillna(labels.mean().fillna(0))
    stds = labels_by_topic.std(ddof=0).reindex(means.index).fillna(labels.std(ddof=0).fillna(0))
    return np.stack([means, stds], axis=1).tolist()


def compute_aggregate_features(
    blend: FloatArray, features: pd.DataFrame, topic_statistics: TopicStatistics, outputs: list[int]
) -> dict[str, FloatArray]:
    """Return each aggregate of `blend` (rows x all outputs) by name, as rows x `outputs`."""
    aggregates: dict[str, FloatArray] = {}
    blend = blend[:, outputs]
    if DOCUMENT in features:
        order = np.lexsort((features[WORD_INDEX if has_words(features) else SPAN_INDEX], features[DOCUMENT]))
        by_document = pd.DataFrame(blend[order], order).groupby(features[DOCUMENT].to_numpy()[order])
        tables = {
            f"document's {kind} prediction": by_document.transform(kind) for kind in ("mean", "min", "max", "std")
        }
        tables |= {"previous span's prediction": by_document.shift(1), "next span's prediction": by_document.shift(-1)}
        aggregates |= {name: table.sort_index().to_numpy() for name, table in tables.items()}
    if topic_statistics:
        statistics = np.array(topic_statistics)[:, :, outputs].take(features[TOPIC_FEATURE].to_numpy(), 0, mode="clip")
        aggregates[TOPIC_MEAN] = statistics[:, 0]
        aggregates[TOPIC_STD] = statistics[:, 1]
        aggregates["gap to topic's mean"] = blend - statistics[:, 0]
    return aggregates
