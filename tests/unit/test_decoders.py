"""Decoder backbones: their packed layers against the models in transformers, their inputs, and their pretraining."""

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM

from foldwise.backbones.families import DECODER_TYPES
from foldwise.config.plans import ResolvedMlmConfig
from foldwise.core.errors import UserError
from foldwise.neural.modeling.loading import load_backend_tokenizer, load_encoder
from foldwise.neural.modeling.pretrained import load_tokenizer
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.packed.causal_attention import PaddedBlocks, SequenceViews, compute_causal_attention
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import Example
from foldwise.neural.training import mlm
from tests.support.decoders import END_ID, START_ID, UNLISTED_CONFIGS, save_tiny_model
from tests.support.tiny_models import VOCABULARY
from tests.support.training import REGRESSION_TASK, REVIEWS, build_examples, make_training_config

SEQUENCES = [np.random.default_rng(length).integers(5, len(VOCABULARY), length) for length in (9, 30, 1, 17, 8)]


def get_token_ids(text):
    return [VOCABULARY.index(word) for word in text.split()]


@pytest.mark.parametrize("model_type", [*DECODER_TYPES, *UNLISTED_CONFIGS])
def test_encoder_outputs_and_gradients_match_stock_model(tmp_path, model_type):
    backbone = save_tiny_model(tmp_path, model_type)
    encoder = load_encoder(backbone, 0.0).train()
    reference = AutoModel.from_pretrained(backbone)
    encode = reference.encoder if model_type == "t5" else reference
    expected = torch.cat([encode(torch.tensor(input_ids)[None]).last_hidden_state[0] for input_ids in SEQUENCES])
    actual = encoder(list(map(Example, SEQUENCES)))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)

    grad_output = torch.randn_like(actual)
    actual.backward(grad_output)
    expected.backward(grad_output)
    for name, parameter in encoder.backbone.named_parameters():
        torch.testing.assert_close(parameter.grad, reference.get_parameter(name).grad, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("softcap", [None, 2.0])
def test_padded_blocks_give_the_attention_of_separate_sequences(softcap):
    lengths = np.array([3, 40, 1, 22, 9, 10])
    query, key, value = (torch.randn(lengths.sum(), head_count, 8) for head_count in (4, 2, 2))
    expected, actual = (
        compute_causal_attention(query, key, value, layout, 0.3, 0.0, 12, softcap)
        for layout in (SequenceViews(lengths), PaddedBlocks(lengths, torch.device("cpu")))
    )
    torch.testing.assert_close(actual, expected)


def test_last_pooling_gives_the_stock_hidden_state_of_the_end_token(tmp_path):
    backbone = save_tiny_model(tmp_path)
    examples = build_examples(backbone, pd.DataFrame({"text": ["good ba be", "", "dull"]}), pooling="last")
    model = SpanModel(backbone, REGRESSION_TASK, make_training_config(pooling="last"))
    reference = AutoModel.from_pretrained(backbone)
    inputs = [torch.tensor([[*get_token_ids(text), END_ID]]) for text in ("good ba be", "", "dull")]
    expected = torch.stack([reference(input_ids).last_hidden_state[0, -1] for input_ids in inputs])
    torch.testing.assert_close(model.embed(examples), expected)


@pytest.mark.parametrize("has_start_token", [False, True])
def test_load_tokenizer_closes_each_text_of_a_pair(tmp_path, has_start_token):
    tokenizer = load_backend_tokenizer(save_tiny_model(tmp_path, has_start_token=has_start_token))
    expected = [*[START_ID] * has_start_token, *get_token_ids("good [SEP] bad [SEP]")]
    assert tokenizer.encode("good", "bad").ids == expected


@pytest.mark.parametrize("template", ["ba {text} [SEP] be", "[CLS] ba {text} [SEP] be"])
def test_template_surrounds_truncated_text_and_only_its_special_tokens_are_parsed(tmp_path, template):
    backbone = save_tiny_model(tmp_path, has_start_token=True)
    frame = pd.DataFrame({"text": ["good " * 20, "[SEP]"]})
    long, literal = build_examples(backbone, frame, max_length=12, template=template, pooling="last")
    assert long.input_ids.tolist() == get_token_ids("[CLS] ba " + "good " * 8 + "[SEP] be")
    assert long.spans[0][1:3] == (11, 12)
    assert literal.input_ids.tolist().count(END_ID) == 1


def test_template_must_leave_room_for_text(tmp_path):
    with pytest.raises(UserError, match="template has 7 tokens, but max_length is 8"):
        build_examples(save_tiny_model(tmp_path), max_length=8, template="ba " * 6 + "{text}")


@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
def test_next_token_loss_matches_stock_model(tmp_path, monkeypatch, model_type):
    monkeypatch.setattr(mlm, "LOGIT_CHUNK_SIZE", 7)
    backbone = save_tiny_model(tmp_path, model_type)
    config = make_training_config(ResolvedMlmConfig)
    tokenizer = load_tokenizer(backbone)
    model = mlm.CausalLanguageModel(backbone, config, ExampleBuilder(tokenizer.backend_tokenizer, config))
    item = mlm.NextTokenLabeler(tokenizer, config, np.random.default_rng(0))(Example(SEQUENCES[1]))
    input_ids = torch.tensor(SEQUENCES[1])[None]
    expected = AutoModelForCausalLM.from_pretrained(backbone)(input_ids, labels=input_ids).loss
    torch.testing.assert_close(model([item]) / item.size, expected)


@pytest.mark.parametrize(("model_type", "lora"), [("llama", None), ("llama", {}), ("bert", {})])
def test_pretraining_lowers_the_loss_and_fine_tuning_starts_from_it(tmp_path, model_type, lora):
    backbone = save_tiny_model(tmp_path / "backbone", model_type)
    config = make_training_config(ResolvedMlmConfig, lora=lora, paragraph_token=True, epochs=4)
    corpus = REVIEWS.assign(text="good ba be\n\nbi bo bu ca ce")
    losses = mlm.pretrain_encoder("m", backbone, corpus, config, tmp_path / "mlm")
    assert losses["after"] < losses["before"]
    examples = build_examples(tmp_path / "mlm", corpus[:1], paragraph_token=True)
    assert len(VOCABULARY) in examples[0].input_ids
    pretrained = load_encoder(tmp_path / "mlm", 0.0, config)
    assert pretrained(examples).isfinite().all()
    plain_examples = [Example(SEQUENCES[0])]
    assert not torch.allclose(pretrained(plain_examples), load_encoder(backbone, 0.0)(plain_examples), atol=1e-3)
