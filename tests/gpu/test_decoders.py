"""Decoders with LoRA on the device, in each precision, against PEFT's model in fp32 on the CPU."""

import numpy as np
import pytest
import torch
from transformers import AutoModel

from foldwise.neural import hardware
from foldwise.neural.modeling.loading import load_encoder
from foldwise.neural.modeling.lora import inject_lora_layers
from foldwise.neural.tokenization.examples import Example
from tests.support.decoders import save_tiny_model
from tests.support.training import make_training_config

SEQUENCES = [np.random.default_rng(length).integers(5, 40, length) for length in (60, 3, 31, 1, 12)]


@pytest.mark.parametrize("model_type", ["llama", "mistral", "gemma2"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.005), ("auto", 0.1)])
def test_decoder_outputs_and_gradients_match_peft(tmp_path, model_type, precision, tolerance):
    backbone = save_tiny_model(tmp_path, model_type)
    config = hardware.resolve_precision(make_training_config(lora={}, precision=precision))
    encoder = load_encoder(backbone, 0.0, config).to(hardware.get_device()).train()
    reference = AutoModel.from_pretrained(backbone)
    inject_lora_layers(reference, config.lora)
    with hardware.autocast(config):
        actual = encoder(list(map(Example, SEQUENCES))).float().cpu()
    expected = torch.cat([reference(torch.tensor(input_ids)[None]).last_hidden_state[0] for input_ids in SEQUENCES])
    assert (actual - expected).norm() < tolerance * expected.norm()

    grad_output = torch.randn_like(expected)
    actual.backward(grad_output)
    expected.backward(grad_output)
    parameters = encoder.adapter.get_parameters()
    gradient = torch.cat([parameter.grad.flatten().cpu() for parameter in parameters.values()])
    expected_gradient = torch.cat([reference.get_parameter(name).grad.flatten() for name in parameters])
    assert (gradient - expected_gradient).norm() < tolerance * expected_gradient.norm()
