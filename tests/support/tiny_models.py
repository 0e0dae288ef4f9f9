"""Transformers with a few thousand parameters, and synthetic texts that they can learn."""

import gzip

import numpy as np
import pandas as pd
import torch
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, BertTokenizer

GOOD = ["good", "great", "fine", "lovely"]
BAD = ["bad", "awful", "dull", "poor"]
FILLER = [f"{first}{second}" for first in "bcdfgh" for second in ("a", "e", "i", "o", "u")]
VOCABULARY = ["[CLS]", "[PAD]", "[UNK]", "[SEP]", "[MASK]", ".", "[", "]", "sep", *GOOD, *BAD, *FILLER]

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32, "max_position_embeddings": 64}
FAMILY_CONFIGS = {
    "distilbert": {"hidden_dim": 32},
    "electra": {"embedding_size": 8},
    "deberta": {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False},
    "deberta-v2": {
        "relative_attention": True,
        "pos_att_type": ["c2p", "p2c"],
        "position_biased_input": False,
        "position_buckets": 16,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
    },
    "xlnet": {"d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 32},
    "modernbert": {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 3, "sep_token_id": 3},
}


def save_backbone(directory, family="bert", mlm_head=False, dtype=torch.float32, layers=2, seed=0, **changes):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(
        family,
        vocab_size=changes.pop("vocab_size", len(VOCABULARY)),
        num_hidden_layers=layers,
        pad_token_id=1,
        initializer_range=0.1,
        **({} if family == "xlnet" else SIZES) | FAMILY_CONFIGS.get(family, {}) | changes,
    )
    model = (AutoModelForMaskedLM if mlm_head else AutoModel).from_config(config)
    # In place of pretraining, words of the same sentiment get similar embeddings.
    table = model.get_input_embeddings().weight.data
    for words in (GOOD, BAD):
        table[[VOCABULARY.index(word) for word in words]] += 0.5 * torch.randn(table.shape[1])
    model.to(dtype).save_pretrained(directory)
    BertTokenizer(vocab={word: index for index, word in enumerate(VOCABULARY)}).save_pretrained(directory)
    return directory


def make_reviews(row_count, seed=0):
    """Return distinct texts. `score` is the good minus the bad word count, and the other targets derive from it."""
    rng = np.random.default_rng(seed)
    rows = []
    for row in range(row_count):
        good = rng.integers(0, 4)
        words = [*rng.choice(GOOD, good), *rng.choice(BAD, 3 - good), *rng.choice(FILLER, rng.integers(3, 9))]
        rows.append(
            {
                "id": f"r{seed}-{row}",
                "text": " ".join(rng.permutation(words)) + ".",
                "score": 2 * good - 3 + rng.normal(0, 0.1),
                "length": 100.0 * len(words),
                "stars": good + 1,
                "liked": "yes" if good > 1 else "no",
                "mood": ["sour", "a:b", "a:b", "glad"][good],
            }
        )
    return pd.DataFrame(rows)


def make_essays(document_count, seed=0):
    """Return one row per span, with three or four per document and filler words between them."""
    rng = np.random.default_rng(seed)
    spans = make_reviews(4 * document_count, seed)
    spans["essay"] = [f"e{seed}-{row // 4}" for row in range(len(spans))]
    spans["kind"] = rng.choice(["Good", "Bad"], len(spans))
    spans = spans[(spans.index % 4 < 3) | (spans.index % 8 == 3)].copy()
    spans["whole"] = spans.groupby("essay")["text"].transform(" ba be\n".join)
    return spans.reset_index(drop=True)


def save_vectors(path, informative, size=8, scale=1.0, seed=0, header=False):
    """Write word vectors of norm `scale`. If `informative`, the first dimension separates good from bad words."""
    words = [*GOOD, *BAD, *FILLER]
    rows = np.random.default_rng(seed).normal(size=(len(words), size))
    if informative:
        rows[:, 0] = [4.0 * ((word in GOOD) - (word in BAD)) for word in words]
    rows *= scale / np.linalg.norm(rows, axis=1, keepdims=True)
    lines = [f"{len(words)} {size}"] * header + [
        f"{w} {' '.join(map(str, r))} " for w, r in zip(words, rows, strict=True)
    ]
    content = "\n".join(lines).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path
