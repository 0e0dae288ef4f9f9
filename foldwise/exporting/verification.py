"""Comparison of an export with `Predictor` on synthetic rows, before the export is published."""

import logging
from collections.abc import Callable

import numpy as np
import pandas as pd

from foldwise.core.arrays import FloatArray
from foldwise.core.columns import CONTEXT_PREFIX, PAIR_COLUMN
from foldwise.core.errors import UserError
from foldwise.exporting.single_model import KAGGLE_HINT, SingleModel
from foldwise.inference.predictor import Predictor
from foldwise.serving.agreement import MAX_EXPORT_ERROR, compute_export_error

logger = logging.getLogger(__name__)

# Small, so that long sequences fit in memory. Batches still mix lengths, and therefore contain padding.
BATCH_SIZE = 3


def verify_export(model: SingleModel, predict_rows: Callable[[list[dict[str, str]]], FloatArray]) -> None:
    """Raise `UserError` unless `predict_rows`, which returns rows x outputs before thresholds, equals `Predictor`."""
    texts = _build_sample_texts(model)
    inputs = model.model.inputs
    internal_columns = ["text", PAIR_COLUMN][: len(inputs.text_columns)]
    internal_columns += [f"{CONTEXT_PREFIX}{index}" for index in range(len(inputs.context))]
    frame = pd.DataFrame({name: texts[index:] + texts[:index] for index, name in enumerate(internal_columns)})
    (key,) = model.model.combiner.members
    expected = Predictor(model.model, {key: model.member}).predict_arrays(frame).values
    columns = [*inputs.text_columns, *inputs.context]
    actual = predict_rows([dict(zip(columns, cells, strict=True)) for cells in frame.to_numpy().tolist()])
    error = compute_export_error(actual, expected, model.network.head.scale.numpy())
    if not error <= MAX_EXPORT_ERROR:
        raise UserError(
            f"{model.directory}: the export must differ from foldwise's predictions by at most {MAX_EXPORT_ERROR}, "
            f"got {error:.2g}, so it was discarded. {KAGGLE_HINT}"
        )
    logger.info(f"On {len(texts)} sample rows, the export differs from foldwise's predictions by at most {error:.1e}.")


def _build_sample_texts(model: SingleModel) -> list[str]:
    """Return blank and unusual texts, and random texts from the vocabulary, of which the last exceeds max_length."""
    tokenizer = model.member.example_builder.tokenizer
    special_tokens = [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
    rng = np.random.default_rng(0)
    random_texts = [
        tokenizer.decode(rng.integers(tokenizer.get_vocab_size(), size=token_count).tolist())
        for token_count in (1, 5, 20, model.settings.max_length // 2, model.settings.max_length * 3 // 2)
    ]
    unusual_texts = ["", " \n", " ".join(special_tokens[:8]), "Caf\u00e9 \u65e5\u672c \U0001f600  a\tb "]
    return [*unusual_texts, "\n\n".join(random_texts[:3]), *random_texts]
