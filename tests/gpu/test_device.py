"""Training and inference on the available device, in each precision. `make test-gpu` runs this file."""

import numpy as np
import pytest
import torch
from accelerate import PartialState
from transformers import AutoModel, PreTrainedModel

from foldwise.backbones.families import FAMILIES
from foldwise.config.plans import ResolvedMlmConfig
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.members.base import load_member
from foldwise.neural import hardware
from foldwise.neural.inference import InferenceModel
from foldwise.neural.modeling.loading import load_encoder
from foldwise.neural.tokenization.examples import Example
from foldwise.neural.training import mlm
from tests.support.project import REMOVE
from tests.support.tiny_models import make_reviews, save_backbone
from tests.support.training import (
    REGRESSION_TASK,
    REVIEWS,
    TRAIN_DATA,
    cross_fit_network,
    make_training_config,
    predict_member,
)

# On a CPU, other test files cover every family.
HAS_GPU = torch.cuda.is_available()
every_family = pytest.mark.parametrize("family", FAMILIES if HAS_GPU else ["deberta-v2"])
every_precision = pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"] if HAS_GPU else ["bf16"])


@every_family
@every_precision
def test_encoder_outputs_and_gradients_match_reference_model_in_fp32(tmp_path, family, precision):
    backbone = save_backbone(tmp_path, family)
    device = hardware.get_device()
    sequences = [np.arange(5, 45), np.arange(7, 16)]
    encoder = load_encoder(backbone, 0.0).to(device)
    reference = AutoModel.from_pretrained(backbone).to(device)
    with torch.autocast(device.type, hardware.DTYPES.get(precision), enabled=precision != "fp32"):
        actual = encoder(list(map(Example, sequences))).float()
    expected = torch.cat(
        [reference(torch.tensor(input_ids, device=device)[None]).last_hidden_state[0] for input_ids in sequences]
    )
    grad_output = torch.randn_like(actual)
    actual.backward(grad_output)
    expected.backward(grad_output)
    gradients = [model.get_input_embeddings().weight.grad for model in (encoder.backbone, reference)]
    for actual_tensor, expected_tensor in [(actual, expected), gradients]:
        assert (actual_tensor - expected_tensor).norm() < (
            0.002 if precision == "fp32" else 0.03
        ) * expected_tensor.norm()


@every_family
@every_precision
def test_member_learns_and_reloads_with_all_methods_enabled(tmp_path, capsys, family, precision):
    checkpoint = save_backbone(tmp_path / "checkpoint", family)
    options = {"precision": precision, "paragraph_token": True}
    if FAMILIES[family].mlm_head:
        mlm_config = make_training_config(ResolvedMlmConfig, lr=1e-4, **options)
        mlm.pretrain_encoder("m", checkpoint, make_reviews(100), mlm_config, tmp_path / "mlm")
        checkpoint = tmp_path / "mlm"
    methods = {
        "awp": 0.01,
        "ema": 0.9,
        "dropout": 0.05,
        "gradient_checkpointing": FAMILIES[family].supports_gradient_checkpointing,
    }
    oof = cross_fit_network(
        checkpoint, REGRESSION_TASK, TRAIN_DATA, make_training_config(epochs=12, **options, **methods), tmp_path / "m"
    ).values
    assert np.corrcoef(oof[:, 0], TRAIN_DATA.values[:, 0])[0, 1] > 0.7
    np.testing.assert_allclose(
        predict_member(tmp_path / "m", REGRESSION_TASK, REVIEWS)[TRAIN_DATA.fold_ids, np.arange(48)], oof, atol=0.05
    )
    assert "unfused operations" not in capsys.readouterr().err


@pytest.mark.skipif(not HAS_GPU, reason="needs a CUDA GPU")
def test_dvc_repro_predicts_same_classes_on_fused_and_unfused_paths(project, tmp_path, monkeypatch):
    save_backbone(project.raw / "tiny", hidden_size=32)
    project.set_params({"precision": "auto", "members.b": REMOVE, "lr": 0.003, "epochs": 10})
    unfused = project.copy(tmp_path / "unfused")
    assert "unfused operations" not in project.run_command("dvc repro")
    monkeypatch.setenv("FOLDWISE_FUSED_KERNELS", "0")
    unfused.repro()
    for name in ("finetune/a", "student1/a"):
        actual, expected = (
            Dataset.load(run.root / f"data/oof/members/{name}.parquet").values for run in (project, unfused)
        )
        assert np.mean(actual.argmax(1) == expected.argmax(1)) > 0.95
    assert (project.predictions["liked"] == unfused.predictions["liked"]).mean() > 0.95


def test_get_device_ignores_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(PartialState, "default_device", torch.device("mps"))
    monkeypatch.setattr(PartialState, "_shared_state", {})
    assert hardware.get_device() == torch.device("cpu")


def test_load_pretrained_requests_no_hub_kernels(backbone, monkeypatch):
    requests = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda _, enabled, *__, **___: requests.append(enabled))
    load_encoder(backbone, 0.0).train()
    assert requests == [False]


def test_environment_switch_rejects_unknown_values(monkeypatch):
    monkeypatch.setenv("FOLDWISE_FUSED_KERNELS", "off")
    with pytest.raises(UserError, match="FOLDWISE_FUSED_KERNELS must be 0 or 1, got 'off'"):
        hardware.are_fused_kernels_enabled()


def test_member_loads_each_fold_model_once_while_memory_is_free(backbone, tmp_path, monkeypatch):
    cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, make_training_config(epochs=1, seeds=2), tmp_path / "m")
    loaded = []
    load = InferenceModel.load
    monkeypatch.setattr(InferenceModel, "load", lambda *arguments: loaded.append(arguments[0].name) or load(*arguments))
    for is_free, expected_count in [(True, 4), (False, 8)]:
        monkeypatch.setattr(hardware, "is_memory_mostly_free", lambda is_free=is_free: is_free)
        loaded.clear()
        member = load_member(tmp_path / "m", REGRESSION_TASK)
        np.testing.assert_array_equal(member.predict(REVIEWS).values, member.predict(REVIEWS).values)
        assert len(loaded) == expected_count
