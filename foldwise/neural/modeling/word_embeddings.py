"""Static word embeddings: builds a recurrent member's initial checkpoint and tokenizer from its vector files.

The vocabulary does not depend on the user's texts. If it did, it would disclose their rare words, and held-out rows
would have vectors that new rows lack.
"""

import logging
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from foldwise.backbones.word_vectors import WordVectorReference, iter_vector_lines, parse_vector
from foldwise.core.columns import get_document_texts
from foldwise.core.errors import UserError
from foldwise.core.files import write_json
from foldwise.core.progress import create_progress_bar
from foldwise.neural.checkpoints import RECURRENT_CONFIG_FILE
from foldwise.neural.modeling.recurrent import WEIGHTS_FILE
from foldwise.neural.tokenization.examples import TOKENIZER_FILE

logger = logging.getLogger(__name__)

UNK_TOKEN = "[UNK]"
CLS_TOKEN = "[CLS]"
SEP_TOKEN = "[SEP]"
SPECIAL_TOKENS = [UNK_TOKEN, CLS_TOKEN, SEP_TOKEN]
# Text is lowercased, because rare casings have poorly trained vectors.
NORMALIZER = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
PRE_TOKENIZER = pre_tokenizers.Split(Regex(r"\w+|[^\w\s]"), "removed", invert=True)


def build_embedding_checkpoint(
    reference: WordVectorReference, raw_directory: Path, corpus: pd.DataFrame, output_directory: Path
) -> None:
    """Write the checkpoint and its tokenizer. `corpus` only serves to check and log each file's coverage."""
    texts = map(NORMALIZER.normalize_str, get_document_texts(corpus).unique())
    corpus_words = {word for text in texts for word, _ in PRE_TOKENIZER.pre_tokenize_str(text)}
    vectors_by_file = [_read_vectors(raw_directory / name, corpus_words, reference.words) for name in reference.files]
    vocabulary = {word: index for index, word in enumerate(sorted(set().union(*vectors_by_file)))}

    tables = []
    for vectors in vectors_by_file:
        # Files differ in scale by a factor of five, which would otherwise decide their mixing weights.
        rows = np.stack(list(vectors.values()))
        rows -= rows.mean(0)
        tables.append(np.zeros((len(vocabulary), rows.shape[1]), np.float16))
        tables[-1][[vocabulary[word] for word in vectors]] = rows / (np.linalg.norm(rows, axis=1).mean() or 1)

    sizes = [table.shape[1] for table in tables]
    config = reference.model_dump(exclude={"version"}) | {"sizes": sizes, "own_tokens": len(SPECIAL_TOKENS)}
    write_json(output_directory / RECURRENT_CONFIG_FILE, config)
    save_file({"vectors.words": np.hstack(tables)}, output_directory / WEIGHTS_FILE)
    _build_tokenizer(vocabulary).save(str(output_directory / TOKENIZER_FILE))


def _read_vectors(path: Path, corpus_words: set[str], max_words: int) -> dict[str, np.ndarray]:
    """Return the vector of each lowercased word: that of its lowercase spelling, or else of its most frequent one."""
    vectors: dict[str, np.ndarray] = {}
    with create_progress_bar(str(path), None, "word") as bar:
        for line_number, spelling, numbers in islice(iter_vector_lines(path), max_words):
            word = spelling.lower()
            if word not in vectors or word == spelling:
                vectors[word] = parse_vector(path, line_number, spelling, numbers)
            bar.update()
    if not (covered_count := len(corpus_words & vectors.keys())):
        raise UserError(f"{path} contains no word of your texts. Use vectors for their language.")
    logger.info(f"{path}: has {covered_count:,} of the {len(corpus_words):,} words of the texts.")
    return vectors


def _build_tokenizer(vocabulary: dict[str, int]) -> Tokenizer:
    ids = {token: index for index, token in enumerate(SPECIAL_TOKENS, len(vocabulary))}
    tokenizer = Tokenizer(models.WordLevel(vocabulary | ids, UNK_TOKEN))
    tokenizer.normalizer = NORMALIZER
    tokenizer.pre_tokenizer = PRE_TOKENIZER
    tokenizer.post_processor = processors.BertProcessing((SEP_TOKEN, ids[SEP_TOKEN]), (CLS_TOKEN, ids[CLS_TOKEN]))
    return tokenizer
