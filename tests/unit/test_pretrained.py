"""Rejection of damaged or mismatched checkpoints and tokenizers."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from foldwise.core.errors import UserError
from foldwise.neural.modeling.loading import load_backend_tokenizer
from foldwise.neural.modeling.pretrained import load_pretrained, load_tokenizer
from tests.support.tiny_models import VOCABULARY
from tests.support.training import REGRESSION_TASK


def test_load_pretrained_rejects_missing_encoder_weights(backbone):
    weights = load_file(backbone / "model.safetensors")
    save_file({f"wrapper.{name}": weight for name, weight in weights.items()}, backbone / "model.safetensors")
    with pytest.raises(UserError, match="lacks the encoder weights"):
        load_pretrained(backbone, 0.0)


def test_load_pretrained_rejects_checkpoint_with_python_objects(backbone):
    (backbone / "model.safetensors").unlink()
    torch.save({"settings": REGRESSION_TASK}, backbone / "pytorch_model.bin")
    with pytest.raises(UserError, match="cannot be loaded"):
        load_pretrained(backbone, 0.0)


def test_load_pretrained_rejects_truncated_weights(backbone):
    (backbone / "model.safetensors").write_bytes((backbone / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(UserError, match="Fetch or copy the model again"):
        load_pretrained(backbone, 0.0)


def test_load_tokenizer_rejects_missing_vocabulary(backbone):
    (backbone / "tokenizer.json").unlink()
    with pytest.raises(UserError, match="Save the model's own tokenizer"):
        load_tokenizer(backbone)


def test_load_tokenizer_rejects_python_tokenizer(backbone):
    (backbone / "tokenizer.json").unlink()
    (backbone / "vocab.txt").write_text("\n".join(VOCABULARY))
    (backbone / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(UserError, match="BertJapaneseTokenizer is written in Python"):
        load_backend_tokenizer(backbone)
