"""Near-duplicate clustering with bottom-k MinHash sketches of word trigrams, in time linear in the text.

Two texts are near duplicates if at most one word in five differs, or if they are long and share over half of their
trigrams. Trigrams that occur in more texts than a cluster may hold are template text, and are no evidence. A cluster
holds at most 50 distinct texts, and at most the square root of their number, so templated data cannot collapse.
"""

import logging
from collections.abc import Sequence
from math import isqrt

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from foldwise.core import columns
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.data.duplicates import get_identifying_context_columns, normalize_texts
from foldwise.data.folds import find_connected_groups
from foldwise.data.words import TokenizedTexts, split_tokens

logger = logging.getLogger(__name__)

SHINGLE_WORDS = 3
MIN_WORDS = 5
MAX_EDIT_FRACTION = 0.2
# With this many words in common, texts need not be in the same order or of the same length.
LONG_OVERLAP_WORDS = 13
MAX_CLUSTER_SIZE = 50
SKETCH_SIZE = 16
# An oversized cluster is split by keeping only its pairs of at least the next of these similarities.
SIMILARITY_STEPS = (0.0, 0.6, 0.7, 0.8, 0.9)
BATCH_SIZE = 5000


def group_near_duplicates(frame: pd.DataFrame, groups: IntArray, fold_count: int) -> IntArray:
    """Return `groups`, with those merged that near-duplicate rows of `frame` connect, and log the row counts.

    Groups stay apart if together they would fill over half of a fold, or leave fewer groups than `fold_count`.
    """
    keys = _build_cluster_keys(frame)
    components = find_connected_groups(groups.astype(str).tolist(), keys)
    is_oversized = np.bincount(components)[components] > len(frame) / (2 * fold_count)
    new_groups: IntArray = pd.factorize(np.where(is_oversized, -1 - groups, components))[0]
    if new_groups.max() + 1 < fold_count:
        new_groups = groups
    if merged_count := _count_rows_in_mixed_groups(groups, new_groups):
        logger.info(f"Grouped near-duplicate texts: {merged_count:,} rows are in such groups.")
    has_text = np.array(keys, object) != ""
    if split_count := _count_rows_in_mixed_groups(
        new_groups[has_text], pd.factorize(np.array(keys, object)[has_text])[0]
    ):
        logger.warning(
            f"{split_count:,} rows have a near duplicate in another group, and the groups are too large to merge. "
            "If those rows share labels, CV is optimistic: remove the duplicates, or give them one data.group value."
        )
    return new_groups


def mark_duplicates(test_frame: pd.DataFrame, train_frame: pd.DataFrame) -> np.ndarray:
    """Return whether each test row repeats or nearly repeats a training row. A blank text repeats nothing."""
    # The training clusters cannot be reused: the size limit and the template trigrams depend on all texts, and the
    # folds must not depend on the test rows.
    keys = _build_cluster_keys(columns.concat_member_inputs(train_frame, test_frame))
    train_keys = set(keys[: len(train_frame)]) - {""}
    return np.array([key in train_keys for key in keys[len(train_frame) :]], bool)


def cluster_texts(texts: Sequence[str]) -> IntArray:
    """Return a cluster number per text, which equal and near-duplicate texts share."""
    key_codes = pd.factorize(np.array(normalize_texts(texts), object))[0]
    distinct = [texts[index] for index in np.unique(key_codes, return_index=True)[1]]
    max_cluster_size = min(MAX_CLUSTER_SIZE, isqrt(len(distinct)))
    if max_cluster_size < 2:
        return key_codes
    pairs, similarities = _find_similar_pairs(distinct, max_cluster_size)
    clusters = np.arange(len(distinct))
    # Strictest first: a looser threshold's cluster contains the stricter ones, and replaces them if it is small enough.
    for threshold in reversed(SIMILARITY_STEPS):
        left, right = pairs[:, similarities >= threshold]
        graph = sparse.coo_array((np.ones(len(left)), (left, right)), (len(distinct), len(distinct)))
        components = connected_components(graph, directed=False)[1]
        first_indices = np.unique(components, return_index=True)[1]
        clusters = np.where(
            np.bincount(components)[components] <= max_cluster_size, first_indices[components], clusters
        )
    return clusters[key_codes]


def _build_cluster_keys(frame: pd.DataFrame) -> list[str]:
    """Return keys that are equal if the documents, or the texts and all contexts, are near duplicates.

    The order of a pair's texts is ignored.
    """
    text_columns = columns.get_separate_texts(frame)
    text_clusters = _cluster_column(pd.concat(text_columns)).reshape(len(text_columns), len(frame))
    context_clusters = [_cluster_column(frame[name]) for name in get_identifying_context_columns(frame)]
    clusters_by_row = np.vstack([np.sort(text_clusters, 0), *context_clusters]).T.tolist()
    rows = zip(columns.get_document_texts(frame), clusters_by_row, strict=True)
    return [str(clusters) if text.strip() else "" for text, clusters in rows]


def _cluster_column(texts: pd.Series) -> IntArray:
    codes, distinct = texts.factorize()
    return cluster_texts(list(distinct))[codes]


def _count_rows_in_mixed_groups(values: IntArray, groups: IntArray) -> int:
    """Count the rows whose group has more than one distinct value."""
    return int((pd.Series(values).groupby(groups).transform("nunique") > 1).sum())


def _find_similar_pairs(texts: list[str], max_cluster_size: int) -> tuple[IntArray, FloatArray]:
    """Return the near duplicates as 2 x pairs text indices, and the fraction of informative shingles in common."""
    shingles, word_counts = _build_shingle_matrix(texts)
    shingle_counts = np.diff(shingles.indptr)
    text_frequencies = np.bincount(shingles.indices, minlength=shingles.shape[1])
    informative_counts = shingles @ (text_frequencies <= max_cluster_size).astype(np.int32)
    shingles = shingles[:, (text_frequencies > 1) & (text_frequencies <= max_cluster_size)]

    # The columns are in hash order, so a row's first entries are its bottom-k sketch.
    sketches = shingles.copy()
    ranks_in_row = np.arange(shingles.nnz) - np.repeat(shingles.indptr[:-1], np.diff(shingles.indptr))
    sketches.data[ranks_in_row >= SKETCH_SIZE] = 0
    sketches.eliminate_zeros()
    texts_by_shingle = sketches.T.tocsr()

    pair_batches = []
    similarity_batches = []
    for start in range(0, len(texts), BATCH_SIZE):
        matches = (sketches[start : start + BATCH_SIZE] @ texts_by_shingle).tocoo()
        pairs = np.stack([matches.row + start, matches.col])
        pairs = pairs[:, (matches.data > 1) & (pairs[0] < pairs[1]) & (word_counts[pairs].min(0) >= MIN_WORDS)]
        shared_counts = shingles[pairs[0]].multiply(shingles[pairs[1]]).sum(1)
        similarities = shared_counts / informative_counts[pairs].max(0)
        shared_fractions = shared_counts / shingle_counts[pairs].max(0)
        is_near = (similarities > 1 / 2) & (shared_fractions * word_counts[pairs].max(0) >= LONG_OVERLAP_WORDS)
        # One changed word changes three shingles, so short texts are compared by edit distance.
        undecided = ~is_near & ((similarities > 1 / 2) | (shared_fractions >= 1 / 3))
        is_near[undecided] = [_has_few_edits(texts[left], texts[right]) for left, right in pairs[:, undecided].T]
        pair_batches.append(pairs[:, is_near])
        similarity_batches.append(similarities[is_near])
    return np.concatenate(pair_batches, axis=1), np.concatenate(similarity_batches)


def _build_shingle_matrix(texts: list[str]) -> tuple[sparse.csr_array, FloatArray]:
    """Return the 0/1 matrix of texts x shingles with its columns in hash order, and each text's word count."""
    hashes = []
    token_counts = []
    word_counts = []
    for start in range(0, len(texts), BATCH_SIZE):
        tokens = TokenizedTexts(texts[start : start + BATCH_SIZE])
        hashes.append(tokens.hash_ngrams(SHINGLE_WORDS, keep_partial=True)[1])
        token_counts.append(tokens.text_ends - tokens.text_starts)
        word_counts.append(tokens.word_counts)
    distinct, codes = np.unique(np.concatenate(hashes), return_inverse=True)
    row_offsets = np.insert(np.concatenate(token_counts).cumsum(), 0, 0)
    matrix = sparse.csr_array((np.ones(len(codes), np.int32), codes, row_offsets), (len(texts), len(distinct)))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix, np.concatenate(word_counts)


def _has_few_edits(first: str, second: str) -> bool:
    distance = Levenshtein.normalized_distance(split_tokens(first), split_tokens(second))
    return distance <= MAX_EDIT_FRACTION
