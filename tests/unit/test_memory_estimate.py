"""The device memory estimate of `foldwise check`."""

import numpy as np
import pytest
import torch
from transformers import AutoConfig

from foldwise.config.training import LoraConfig
from foldwise.neural import hardware
from foldwise.neural.modeling.loading import load_encoder
from foldwise.neural.tokenization.examples import Example
from foldwise.project.memory_estimate import (
    ModelSize,
    estimate_activation_bytes,
    estimate_training_bytes,
    suggest_memory_settings,
)
from tests.support.decoders import save_tiny_model
from tests.support.training import make_training_config

LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}


@pytest.mark.parametrize(("model_type", "lora"), [("llama", LoraConfig(r=1)), ("llama", None), ("bert", None)])
def test_activation_estimate_is_near_the_tensors_that_autograd_saves(tmp_path, model_type, lora):
    backbone = save_tiny_model(tmp_path, model_type)
    encoder = load_encoder(backbone, 0.0, make_training_config(lora=lora)).train()
    storages = {}

    def record_tensor(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        hidden_states = encoder([Example(np.arange(5, 21))] * 100)
    size = ModelSize.measure(backbone, lora)
    assert 0.7 < estimate_activation_bytes(size, 4, False) * len(hidden_states) / sum(storages.values()) < 1.5
    if lora:
        assert size.adapter_parameter_count == sum(map(torch.numel, encoder.adapter.get_parameters().values()))


@pytest.mark.parametrize(
    ("gigabytes", "expected"),
    [
        (200, ""),
        (140, "Set gradient_checkpointing: true."),
        (24, "Set gradient_checkpointing: true, lora: {}."),
        (12, "Set gradient_checkpointing: true, token_budget: 1024, lora: {}, quantization: nf4."),
        (4, "No setting makes it fit. Use a smaller backbone, or shard a LoRA decoder over several GPUs with FSDP."),
    ],
)
def test_suggest_memory_settings_names_the_fewest_that_fit(tmp_path, monkeypatch, gigabytes, expected):
    monkeypatch.setattr(hardware, "detect_native_precision", lambda: "bf16")
    AutoConfig.for_model("llama", **LLAMA_8B).save_pretrained(tmp_path)
    size = ModelSize.measure(tmp_path, None)
    assert size.layer_parameter_count == pytest.approx(6.98e9, rel=0.01)
    config = make_training_config(precision="auto", token_budget=8192)
    assert suggest_memory_settings(size, config, (500, 1024), gigabytes * 1e9) == expected


def test_training_estimate_includes_optimizer_state_of_gemma_embeddings(tmp_path):
    AutoConfig.for_model("gemma", num_hidden_layers=1).save_pretrained(tmp_path)
    size = ModelSize.measure(tmp_path, None)
    parameter_count = size.embedding_parameter_count + size.layer_parameter_count
    assert estimate_training_bytes(size, make_training_config(), (1, 1)) == pytest.approx(
        16 * parameter_count, rel=0.01
    )
