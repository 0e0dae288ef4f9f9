"""The transfer set of knowledge distillation: texts with the teacher's soft labels, trained on before the gold labels.

A whole passage gives the student one label for hundreds of tokens. Split into chunks, it gives many, which show what
part of it affects the teacher's prediction. The training texts therefore add information even without a corpus.
"""

import logging
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.config.training import TrainingConfig
from foldwise.core.arrays import FloatArray
from foldwise.core.columns import concat_member_inputs, is_text_only
from foldwise.data.chunking import can_split_into_chunks, split_into_chunks
from foldwise.inference.predictor import Predictor

logger = logging.getLogger(__name__)

# A typical chunk has about twice as many tokens, so chunks are dropped only from a text far over max_length.
TOKENS_PER_CHUNK = 24
UNSEEN_FRACTION = 0.1
# With fewer, the standard deviation that int8's error is divided by would be too noisy.
MIN_UNSEEN_TEXTS = 32
MAX_UNSEEN_TEXTS = 320


def split_unseen_texts(external_frame: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the corpus rows to train on, and the rows that are held out to calibrate and validate int8.

    The corpus is split before chunking, so that the student sees no part of a held-out text.
    """
    distinct_texts = external_frame["text"].drop_duplicates()
    count = min(MAX_UNSEEN_TEXTS, int(UNSEEN_FRACTION * len(distinct_texts)))
    if count < MIN_UNSEEN_TEXTS:
        logger.info("distill: the corpus is too small to hold texts out, so int8 is checked on training texts only.")
        return external_frame, external_frame[:0]
    is_unseen = external_frame["text"].isin(distinct_texts.sample(count, random_state=seed))
    return external_frame[~is_unseen].reset_index(drop=True), external_frame[is_unseen]


def mix_targets(labels: FloatArray, oof: FloatArray, gold_weight: float) -> FloatArray:
    """Mix gold labels with OOF predictions (both rows x outputs). A blank label takes the prediction alone."""
    return np.where(np.isnan(labels), oof, gold_weight * labels + (1 - gold_weight) * oof)


def build_transfer_set(
    teacher: Predictor,
    train_frame: pd.DataFrame,
    external_frame: pd.DataFrame,
    pass_count: int,
    training_config: TrainingConfig,
) -> tuple[pd.DataFrame, FloatArray]:
    """Return the member inputs of all passes, and their soft labels. Each pass splits long texts at other offsets."""
    assert training_config.max_length
    long_texts = []
    unsplit_frame = external_frame
    if is_text_only(train_frame):
        long_texts = list(filter(can_split_into_chunks, [*train_frame["text"], *external_frame["text"]]))
        unsplit_frame = external_frame[~external_frame["text"].map(can_split_into_chunks).astype(bool)]
    if not long_texts and unsplit_frame.empty:
        logger.warning("distill: there is no corpus and no long text, so it learns from the training rows alone.")
    frames = [unsplit_frame] * pass_count
    soft_labels = [_label_full_texts(teacher, unsplit_frame)] * pass_count
    rng = np.random.default_rng(training_config.seed)
    max_chunks = math.ceil(training_config.max_length / TOKENS_PER_CHUNK)
    chunks = [chunk for text in long_texts * pass_count for chunk in _sample_chunks(text, max_chunks, rng)]
    if chunks:
        logger.info(f"distill: {len(long_texts):,} texts are split into {len(chunks):,} chunks.")
        frames.append(pd.DataFrame({"text": chunks}))
        soft_labels.append(_label_chunks(teacher, chunks))
    return concat_member_inputs(*frames), np.concatenate(soft_labels)


def _sample_chunks(text: str, max_chunks: int, rng: np.random.Generator) -> list[str]:
    chunks = list(split_into_chunks(text, rng))
    if len(chunks) <= max_chunks:
        return chunks
    return [chunks[index] for index in rng.permutation(len(chunks))[:max_chunks]]


def _label_full_texts(teacher: Predictor, frame: pd.DataFrame) -> FloatArray:
    # A corpus lacks the user's feature columns, and the stacker would read them as zeros.
    if teacher.model.inputs.numbers or teacher.model.inputs.categories:
        teacher = _remove_stacker(teacher)
    return teacher.predict_arrays(frame).values


def _label_chunks(teacher: Predictor, chunks: list[str]) -> FloatArray:
    """Label each chunk with one fold's models. Training on all chunks averages over the folds.

    The stacker is not used, because its features, such as lengths, have another distribution in chunks.
    """
    chunk_ids, unique_chunks = pd.factorize(np.array(chunks, object))
    frame = pd.DataFrame({"text": unique_chunks})
    blend = _remove_stacker(teacher)
    predictions_by_member = {key: member.predict_fold_shards(frame) for key, member in blend.members.items()}
    return blend.model.combiner.combine(predictions_by_member, frame)[chunk_ids]


def _remove_stacker(teacher: Predictor) -> Predictor:
    blend = replace(teacher.model.combiner, trees=None)
    return Predictor(replace(teacher.model, combiner=blend), {key: teacher.members[key] for key in blend.members})
