"""Dense retrieval: ranks external texts by their cosine similarity to the training texts under a sentence encoder."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.plans import RetrievalConfig
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.neural.inference import InferenceModel
from foldwise.neural.modeling.loading import load_backend_tokenizer
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.tasks.regression import RegressionTask

MAX_QUERIES = 20_000
SIMILARITY_CHUNK_SIZE = 20_000_000
# Each query ranks this many times the number of candidates per query.
TOP_K_MULTIPLIER = 4


def rank_by_similarity(
    config: RetrievalConfig, raw_directory: Path, training_texts: pd.Series, candidates: pd.Series
) -> IntArray:
    """Return each candidate's rank, from 0, with the training texts as queries."""
    directory = config.backbone.get_directory(raw_directory)
    span_model = SpanModel(directory, RegressionTask(["unused"]), config.training)
    model = InferenceModel(span_model, config.training, "retrieve")
    builder = ExampleBuilder(load_backend_tokenizer(directory), config.training)
    queries = training_texts.sample(min(len(training_texts), MAX_QUERIES), random_state=0)
    frames = (texts.astype(str).to_frame("text") for texts in (queries, candidates))
    return compute_round_robin_ranks(*(model.embed(builder.build_examples(frame)) for frame in frames))


def compute_round_robin_ranks(queries: FloatArray, candidates: FloatArray) -> IntArray:
    """Return each candidate's rank. Both arguments are rows x embedding size.

    Every query's nearest candidate ranks before any query's second nearest, so that no cluster fills the corpus.
    """
    queries = _normalize_rows(queries)
    candidates = _normalize_rows(candidates)
    top_k = min(len(candidates), TOP_K_MULTIPLIER * (1 + len(candidates) // len(queries)))
    best_ranks = np.full(len(candidates), top_k)
    max_similarities = np.full(len(candidates), -1.0)
    chunk_count = min(len(queries), 1 + len(queries) * len(candidates) // SIMILARITY_CHUNK_SIZE)
    for chunk in np.array_split(queries, chunk_count):
        similarities = chunk @ candidates.T
        top_indices = np.argpartition(-similarities, top_k - 1, axis=1)[:, :top_k]
        order = np.argsort(-np.take_along_axis(similarities, top_indices, 1), axis=1)
        sorted_indices = np.take_along_axis(top_indices, order, 1)
        np.minimum.at(best_ranks, sorted_indices.ravel(), np.tile(np.arange(top_k), len(chunk)))
        max_similarities = np.maximum(max_similarities, similarities.max(0))
    return np.argsort(np.lexsort((-max_similarities, best_ranks)))


def _normalize_rows(embeddings: FloatArray) -> FloatArray:
    return (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).astype(np.float32)
