"""LoRA: agreement with PEFT's own layers, the shared base model, the saved files, and leakage."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForMaskedLM

from foldwise.backbones.adapters import ADAPTER_WEIGHTS_FILE, list_base_models
from foldwise.config.plans import ResolvedMlmConfig
from foldwise.config.training import LoraConfig
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.members.base import load_member
from foldwise.neural import hardware
from foldwise.neural.modeling import lora
from foldwise.neural.modeling.loading import load_encoder
from foldwise.neural.packed.lora_linear import apply_linear_layers
from foldwise.neural.tokenization.examples import Example
from foldwise.neural.training.mlm import pretrain_encoder
from tests.support.decoders import save_tiny_model
from tests.support.training import REGRESSION_TASK, REVIEWS, TRAIN_DATA, cross_fit_network, make_training_config

SEQUENCES = [np.arange(5, 45), np.arange(20, 27)]
EXAMPLES = list(map(Example, SEQUENCES))
CONFIG = make_training_config(lora={"r": 4}, pooling="last")


def load_random_adapter(backbone, config=CONFIG):
    encoder = load_encoder(backbone, 0.0, config).train()
    torch.manual_seed(0)
    for parameter in encoder.adapter.get_parameters().values():
        parameter.data.normal_(std=0.1)
    return encoder


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3", "gemma2", "bert", "deberta-v2", "gpt2"])
@pytest.mark.parametrize("gradient_checkpointing", [False, True])
def test_adapter_outputs_and_gradients_match_peft(tmp_path, model_type, gradient_checkpointing):
    backbone = save_tiny_model(tmp_path, model_type)
    encoder = load_random_adapter(backbone)
    encoder.prepare_for_training(CONFIG.model_copy(update={"gradient_checkpointing": gradient_checkpointing}))
    reference = AutoModel.from_pretrained(backbone)
    lora.inject_lora_layers(reference, LoraConfig(r=4))
    reference.load_state_dict(encoder.backbone.state_dict(), strict=False)
    reference.eval()
    expected = torch.cat([reference(torch.tensor(input_ids)[None]).last_hidden_state[0] for input_ids in SEQUENCES])
    actual = encoder(EXAMPLES)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)

    grad_output = torch.randn_like(actual)
    actual.backward(grad_output)
    expected.backward(grad_output)
    for name, parameter in encoder.backbone.named_parameters():
        assert (parameter.grad is not None) == ("lora_" in name), name
        torch.testing.assert_close(parameter.grad, reference.get_parameter(name).grad, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("model_type", ["llama", "bert"])
def test_frozen_weights_are_bf16_where_the_hardware_supports_it(tmp_path, monkeypatch, model_type):
    backbone = save_tiny_model(tmp_path, model_type)
    expected = load_random_adapter(backbone)(EXAMPLES)
    monkeypatch.setattr(hardware, "detect_native_precision", lambda: "bf16")
    config = CONFIG.model_copy(update={"precision": "auto"})
    encoder = load_random_adapter(backbone, config)
    dtypes = {(parameter.requires_grad, parameter.dtype) for parameter in encoder.parameters()}
    assert dtypes == {(True, torch.float32), (False, torch.bfloat16)}
    with hardware.autocast(config):
        actual = encoder(EXAMPLES).float()
    assert (actual - expected).norm() < 0.05 * expected.norm()
    actual.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in encoder.adapter.get_parameters().values())


def test_nf4_holds_linear_layers_in_four_bits_and_trains(tmp_path):
    pytest.importorskip("bitsandbytes")
    backbone = save_tiny_model(tmp_path / "backbone")
    config = CONFIG.model_copy(update={"quantization": "nf4", "epochs": 8})
    weight = load_encoder(backbone, 0.0, config).layers[0].mlp.up_proj.base_layer.weight
    assert weight.nbytes == 16 * 32 / 2
    oof = cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, config, tmp_path / "member")
    assert np.corrcoef(oof.values[:, 0], TRAIN_DATA.values[:, 0])[0, 1] > 0.5


def test_pretraining_with_nf4_trains_a_missing_mlm_head(tmp_path):
    pytest.importorskip("bitsandbytes")
    backbone = save_tiny_model(tmp_path / "backbone", "bert")
    config = make_training_config(ResolvedMlmConfig, lora={}, quantization="nf4", head_epochs=4)
    corpus = REVIEWS.assign(text="good ba be bi bo bu ca ce")
    losses = pretrain_encoder("m", backbone, corpus, config, tmp_path / "mlm")
    assert losses["head_trained"] < 0.5 * losses["before"]


def test_pretraining_does_not_train_the_mlm_head_of_another_model(tmp_path):
    backbone = save_tiny_model(tmp_path / "backbone", "bert")
    config = make_training_config(ResolvedMlmConfig, lora={})
    other = lora.load_frozen_base(backbone, config.dropout, config, AutoModelForMaskedLM).model
    expected = other.cls.predictions.transform.dense.weight.clone()
    pretrain_encoder("m", backbone, REVIEWS[:8], config, tmp_path / "mlm")
    assert torch.equal(other.cls.predictions.transform.dense.weight, expected)


def test_lora_layers_save_no_cast_copy_of_frozen_weights(tmp_path):
    encoder = load_random_adapter(save_tiny_model(tmp_path))
    weight = encoder.layers[0].mlp.up_proj.base_layer.weight
    with torch.autocast("cpu", torch.bfloat16):
        (output,) = apply_linear_layers(torch.ones(3, 16, requires_grad=True), encoder.layers[0].mlp.up_proj)
    assert output.grad_fn.saved_tensors[-1].data_ptr() == weight.data_ptr()
    output.sum().backward()


def test_folds_share_one_base_model_on_disk_and_in_memory(tmp_path, monkeypatch):
    backbone = save_tiny_model(tmp_path / "backbone")
    loaded_dtypes = []
    load_pretrained = lora.load_pretrained

    def record_load(directory, dropout, auto_class=AutoModel, dtype=None, **options):
        loaded_dtypes.append(dtype)
        return load_pretrained(directory, dropout, auto_class, dtype, **options)

    monkeypatch.setattr(lora, "load_pretrained", record_load)
    monkeypatch.setattr(lora, "_loaded_bases", type(lora._loaded_bases)())
    cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, CONFIG, tmp_path / "member")
    assert loaded_dtypes == ["auto", torch.float32]  # To save it, and to train and score both folds.
    (base_directory,) = list_base_models(tmp_path / "member")
    assert list((tmp_path / "member").rglob("model.safetensors")) == [base_directory / "model.safetensors"]

    member = load_member(tmp_path / "member", REGRESSION_TASK)
    member.predict(TRAIN_DATA.frame)
    first, second = member.cache.entries.values()
    assert first.model.model.encoder.backbone.norm.weight is second.model.model.encoder.backbone.norm.weight
    base_directory.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="Copy the whole model directory again"):
        load_member(tmp_path / "member", REGRESSION_TASK).predict(TRAIN_DATA.frame)


@pytest.mark.parametrize("model_type", ["llama", "bert"])
def test_adapter_of_a_fold_does_not_depend_on_that_folds_labels(tmp_path, model_type):
    """The last fold is trained after a fold that saw its labels, on the same base model's tensors."""
    backbone = save_tiny_model(tmp_path / "backbone", model_type)
    config = CONFIG.model_copy(update={"paragraph_token": True, "awp": 0.01, "ema": 0.9})
    is_last_fold = TRAIN_DATA.fold_ids == 1
    changed_data = Dataset(TRAIN_DATA.frame, np.where(is_last_fold[:, None], -5 * TRAIN_DATA.values, TRAIN_DATA.values))
    original, changed = (
        cross_fit_network(backbone, REGRESSION_TASK, data, config, tmp_path / name).values
        for name, data in [("original", TRAIN_DATA), ("changed", changed_data)]
    )
    np.testing.assert_array_equal(changed[is_last_fold], original[is_last_fold])
    assert not np.allclose(changed[~is_last_fold], original[~is_last_fold])
    assert (
        len({(tmp_path / name / "fold1" / ADAPTER_WEIGHTS_FILE).read_bytes() for name in ("original", "changed")}) == 1
    )


def test_merge_into_backbone_keeps_outputs_and_the_shared_base_model(tmp_path):
    backbone = save_tiny_model(tmp_path, "bert")
    encoder = load_random_adapter(backbone).eval()
    untrained = load_encoder(backbone, 0.0, CONFIG).eval()
    expected = encoder(EXAMPLES), untrained(EXAMPLES)
    encoder.adapter.merge_into_backbone()
    assert not any("lora" in name for name in encoder.state_dict())
    torch.testing.assert_close((encoder(EXAMPLES), untrained(EXAMPLES)), expected, atol=1e-4, rtol=1e-4)
