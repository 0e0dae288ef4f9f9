"""The backbones and texts of the benchmarks. Both can be synthetic, so no data set is required."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertTokenizer

from foldwise.core.paths import ProjectPaths
from foldwise.data.tables import read_table
from foldwise.planning.sources import resolve_backbone

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS_HELP = "LENGTHS=FILE:COLUMN replaces MiniLM's synthetic texts. LENGTHS is short, mixed or passages."
ZIPF_EXPONENT = 1.2
HEAD_SIZE = 64


@dataclass(frozen=True)
class ModelShape:
    base_config: dict[str, Any]
    layer_count: int
    hidden_size: int


BERT_CONFIG = {"model_type": "bert", "vocab_size": 30_522}
DEBERTA_V3_CONFIG = {
    "model_type": "deberta-v2",
    "vocab_size": 128_100,
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
}
QWEN3_CONFIG = {
    "model_type": "qwen3",
    "vocab_size": 151_936,
    "head_dim": 128,
    "num_key_value_heads": 8,
    "intermediate_size": 3072,
    "pad_token_id": 0,
}
# These get random weights. All but "tiny" have the dimensions of the published model.
SYNTHETIC_MODELS = {
    "DeBERTa-v3-xsmall": ModelShape(DEBERTA_V3_CONFIG, 12, 384),
    "DeBERTa-v3-large": ModelShape(DEBERTA_V3_CONFIG, 24, 1024),
    "BERT-base": ModelShape(BERT_CONFIG, 12, 768),
    "Qwen3-0.6B": ModelShape(QWEN3_CONFIG, 28, 1024),
    "tiny": ModelShape(BERT_CONFIG, 1, 64),
}


@dataclass(frozen=True)
class LengthDistribution:
    """A clipped log-normal distribution of text lengths in tokens, as in real data."""

    median: int
    sigma: float
    min_length: int
    max_length: int


LENGTH_DISTRIBUTIONS = {
    "short": LengthDistribution(14, 0.45, 4, 70),
    "mixed": LengthDistribution(75, 0.6, 25, 510),
    "passages": LengthDistribution(215, 0.12, 150, 320),
    "essays": LengthDistribution(460, 0.45, 150, 1022),
}


def prepare_backbone(scratch_directory: Path, model_name: str) -> Path:
    """Return the checkpoint directory of a pretrained model, or create a synthetic one in `scratch_directory`."""
    if model_name not in SYNTHETIC_MODELS:
        paths = ProjectPaths(scratch_directory)
        return resolve_backbone(model_name, None, paths).get_directory(paths.raw)
    checkpoint_directory = scratch_directory / model_name
    if not checkpoint_directory.exists():
        _save_synthetic_backbone(SYNTHETIC_MODELS[model_name], checkpoint_directory)
    return checkpoint_directory


def _save_synthetic_backbone(shape: ModelShape, checkpoint_directory: Path) -> None:
    sizes = {
        "hidden_size": shape.hidden_size,
        "num_attention_heads": shape.hidden_size // HEAD_SIZE,
        "intermediate_size": 4 * shape.hidden_size,
        "num_hidden_layers": shape.layer_count,
    }
    config = AutoConfig.for_model(**sizes | shape.base_config)
    AutoModel.from_config(config).save_pretrained(checkpoint_directory)
    special_tokens = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
    tokens = [*special_tokens, *(f"w{index}" for index in range(config.vocab_size - len(special_tokens)))]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(checkpoint_directory)


def generate_texts(backbone: Path, distribution_name: str, text_count: int, seed: int = 0) -> list[str]:
    """Sample synthetic texts from the words in the backbone's vocabulary, with Zipf-distributed frequencies."""
    rng = np.random.default_rng(seed)
    distribution = LENGTH_DISTRIBUTIONS[distribution_name]
    vocabulary = AutoTokenizer.from_pretrained(backbone).vocab
    tokens = sorted(vocabulary, key=lambda token: vocabulary[token])
    # In a byte-level vocabulary, a word after a space is one token only if it has the space marker.
    word_tokens = [token[1:] for token in tokens if token.startswith("Ġ")] or tokens
    words = np.array([token for token in word_tokens if token.isalnum() and token.isascii()], object)
    sampled_lengths = rng.lognormal(np.log(distribution.median), distribution.sigma, text_count)
    lengths = sampled_lengths.clip(distribution.min_length, distribution.max_length).astype(int)
    frequencies = np.arange(1, len(words) + 1) ** -ZIPF_EXPONENT
    sampled_words = rng.choice(words, int(lengths.sum()), p=frequencies / frequencies.sum())
    return list(map(" ".join, np.split(sampled_words, lengths.cumsum()[:-1].tolist())))


def load_texts(
    model_name: str, backbone: Path, distribution_name: str, text_count: int, text_sources: Sequence[str]
) -> list[str]:
    """Sample texts from the matching `--texts` entry in `text_sources`, or else generate them.

    A synthetic model always gets generated texts, because its vocabulary has no real words.
    """
    for source in text_sources:
        name, _, location = source.partition("=")
        if name == distribution_name and model_name not in SYNTHETIC_MODELS:
            path, _, column = location.rpartition(":")
            texts = read_table(Path(path), [column]).get_text_column(column)
            return [texts[row] for row in np.random.default_rng(0).permutation(len(texts))[:text_count]]
    return generate_texts(backbone, distribution_name, text_count)
