"""Transformer encoders and their packed CPU layers, compared with the reference models in transformers."""

import copy
import re

import numpy as np
import pytest
import torch
from transformers import AutoModel

from foldwise.backbones.families import FAMILIES
from foldwise.neural.modeling.loading import load_encoder
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.packed import dropout, layout, relative_attention
from foldwise.neural.tokenization.examples import Example
from tests.support.tiny_models import VOCABULARY, save_backbone
from tests.support.training import (
    REGRESSION_TASK,
    REVIEWS,
    build_examples,
    make_training_config,
    train_on_gold_labels,
)

DEBERTA_VARIANTS = [
    {"share_att_key": False, "position_buckets": -1, "max_relative_positions": 20},
    {"conv_kernel_size": 3},
]


@pytest.mark.parametrize(
    ("family", "changes"),
    [*((family, {}) for family in FAMILIES), *(("deberta-v2", changes) for changes in DEBERTA_VARIANTS)],
)
def test_encoder_outputs_and_gradients_match_reference_model(tmp_path, monkeypatch, family, changes):
    # Even short sequences then take several blocks and tiles.
    monkeypatch.setattr(layout, "MAX_PADDING_PAIRS", 100)
    monkeypatch.setitem(relative_attention.TILE_SIZE_BY_DEVICE, "cpu", 24)
    backbone = save_backbone(tmp_path, family, **changes)
    max_length = FAMILIES[family].get_max_sequence_length({"max_position_embeddings": 64, "pad_token_id": 1}) or 64
    lengths = max_length, 9, 8, 3, 17
    sequences = [np.random.default_rng(length).integers(5, len(VOCABULARY), length) for length in lengths]
    encoder = load_encoder(backbone, 1e-30).train()
    reference = AutoModel.from_pretrained(backbone)
    expected = torch.cat([reference(torch.tensor(input_ids)[None]).last_hidden_state[0] for input_ids in sequences])
    actual = encoder(list(map(Example, sequences)))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)

    grad_output = torch.randn_like(actual)
    actual.backward(grad_output)
    expected.backward(grad_output)
    for name, parameter in encoder.backbone.named_parameters():
        torch.testing.assert_close(parameter.grad, reference.get_parameter(name).grad, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
@pytest.mark.parametrize("gradient_checkpointing", [False, True])
def test_encoder_gradient_with_dropout_matches_finite_difference(tmp_path, family, gradient_checkpointing):
    encoder = load_encoder(save_backbone(tmp_path, family), 0.3).double().train()
    encoder.prepare_for_training(make_training_config(gradient_checkpointing=gradient_checkpointing))
    examples = [Example(np.arange(5, 45)), Example(np.arange(7, 16))]
    parameters = list(encoder.parameters())
    grad_output = torch.randn(49, encoder.hidden_size)
    deltas = [1e-7 * torch.randn_like(parameter) for parameter in parameters]

    def compute_loss():
        torch.manual_seed(0)
        return (encoder(examples) * grad_output).sum()

    initial_loss = compute_loss()
    gradients = torch.autograd.grad(initial_loss, parameters)
    expected_change = sum((gradient * delta).sum() for gradient, delta in zip(gradients, deltas, strict=True))
    for parameter, delta in zip(parameters, deltas, strict=True):
        parameter.data += delta
    assert (compute_loss() - initial_loss).item() == pytest.approx(expected_change.item(), rel=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_encoder_applies_dropout_only_in_training_with_nonzero_probability(tmp_path, family):
    backbone = save_backbone(tmp_path, family)
    examples = [Example(np.arange(5, 25))]
    for probability in (0.0, 0.1):
        encoder = load_encoder(backbone, probability).train()
        assert torch.equal(encoder(examples), encoder(examples)) == (probability == 0)
        assert torch.equal(encoder.eval()(examples), encoder(examples))


def test_apply_dropout_draws_independent_masks_that_preserve_the_mean():
    first, second = (dropout.apply_dropout(torch.ones(1000, 3000), 0.25).flatten() for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.002)
    assert torch.corrcoef(torch.stack([first, second, first.roll(1)])).triu(1).abs().max() < 0.005


@pytest.mark.parametrize("family", FAMILIES)
def test_encoder_outputs_in_bf16_are_close_to_reference_model_in_fp32(tmp_path, family):
    backbone = save_backbone(tmp_path, family)
    input_ids = np.arange(5, 45)
    with torch.autocast("cpu", torch.bfloat16):
        actual = load_encoder(backbone, 0.0)([Example(input_ids), Example(input_ids[:7])])[:40].float()
    expected = AutoModel.from_pretrained(backbone)(torch.tensor(input_ids)[None]).last_hidden_state[0]
    assert (actual - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
def test_encoder_gradients_in_bf16_are_close_to_fp32_over_a_full_micro_batch(tmp_path, family):
    encoder = load_encoder(save_backbone(tmp_path, family), 0.0)
    rng = np.random.default_rng(0)
    examples = [Example(rng.integers(5, len(VOCABULARY), 50)) for _ in range(40)]
    grad_output = 1 + torch.randn(2000, encoder.hidden_size)
    parameters = dict(encoder.named_parameters())

    def compute_gradients(use_bf16):
        with torch.autocast("cpu", torch.bfloat16, use_bf16):
            return torch.autograd.grad(encoder(examples).float(), list(parameters.values()), grad_output)

    for name, expected, actual in zip(parameters, compute_gradients(False), compute_gradients(True), strict=True):
        assert (actual - expected).norm() < 0.05 * expected.norm() or re.search("key.*bias", name), name


def test_encoder_embeds_text_after_context_as_second_segment(backbone):
    encoder = load_encoder(backbone, 0.0)
    input_ids = np.arange(5, 15)
    expected = encoder.backbone.embeddings(torch.tensor(input_ids)[None], torch.tensor([[0] * 4 + [1] * 6]))
    outputs = []
    encoder.backbone.embeddings.register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    encoder([Example(input_ids, second_segment_start=4)])
    torch.testing.assert_close(outputs[0][:, :10], expected)


def test_restrict_vocabulary_does_not_change_training_result(backbone):
    config = make_training_config()
    examples = build_examples(backbone, REVIEWS[:4])
    full = SpanModel(backbone, REGRESSION_TASK, config)
    compact = copy.deepcopy(full)
    with compact.encoder.restrict_vocabulary(examples):
        assert len(compact.encoder.backbone.get_input_embeddings().weight) < len(VOCABULARY) - 10
        train_on_gold_labels(compact, examples, config)
    train_on_gold_labels(full, examples, config)
    torch.testing.assert_close(compact.state_dict(), full.state_dict())
