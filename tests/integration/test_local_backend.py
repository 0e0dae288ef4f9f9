"""Generation with a tiny local chat model."""

import json
from pathlib import Path

import pandas as pd
import pytest

from foldwise.core.errors import UserError
from tests.support.generation import (
    PATHS,
    WORDS,
    run_generation,
    save_plan,
)


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def chat_model():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

    vocabulary = {word: index for index, word in enumerate(["<end>", "<unknown>", *WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, "<unknown>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", unk_token="<unknown>")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}kak"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    set_seed(0)
    config = LlamaConfig(vocab_size=len(vocabulary), eos_token_id=0, initializer_range=0.3, **sizes)
    for part in (tokenizer, LlamaForCausalLM(config)):
        part.save_pretrained(PATHS.raw / "chat")
    return {"model": "chat", "max_tokens": 12}


def test_local_backend_depends_on_seed_but_not_on_batch_size(chat_model):
    rows = run_generation(**chat_model)
    assert len(rows) > 3
    assert set(rows["generated_by"]) == {"chat"}
    PATHS.completion_cache.unlink()
    pd.testing.assert_frame_equal(run_generation(**chat_model, batch_size=1), rows)
    assert not set(run_generation(**chat_model, seed=2)["text"]) & set(rows["text"])


def test_local_backend_model_change_invalidates_cache(chat_model):
    run_generation(**chat_model)
    entries = PATHS.completion_cache.read_text().count("\n")
    (PATHS.raw / "chat/chat_template.jinja").write_text("{{ messages[0].content }} lel")
    run_generation(**chat_model)
    assert PATHS.completion_cache.read_text().count("\n") > entries


def test_local_backend_rejects_unusable_model(chat_model):
    model_directory = PATHS.raw / "chat"
    with pytest.raises(UserError, match="Lower max_tokens"):
        run_generation(model="chat", max_tokens=5000)

    custom_code_config = {
        "model_type": "custom",
        "auto_map": {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"},
    }
    (model_directory / "config.json").write_text(json.dumps(custom_code_config))
    (model_directory / "custom.py").write_text("open('ran', 'w').close()")
    with pytest.raises(UserError, match="could not be loaded"):
        run_generation(**chat_model)
    assert not Path("ran").exists()

    (model_directory / "chat_template.jinja").unlink()
    with pytest.raises(UserError, match="no chat template"):
        save_plan(**chat_model)
