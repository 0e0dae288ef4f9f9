"""The fused GPU path. Without `--gpu` its kernels run in Triton's interpreter, in fp32, and its graphs run eagerly."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoConfig

pytest.importorskip("triton")

from foldwise.config.plans import ResolvedMlmConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.errors import UserError
from foldwise.neural import hardware
from foldwise.neural.batch_shape import get_bucket_step, round_up
from foldwise.neural.fused import attention, layers, selection
from foldwise.neural.fused.step import FusedStep
from foldwise.neural.fused.verification import verify_fused_path
from foldwise.neural.inference import InferenceModel
from foldwise.neural.kernels.add_norm import add_and_normalize
from foldwise.neural.modeling.pretrained import load_tokenizer
from foldwise.neural.packed.relative_attention import get_relative_rows
from foldwise.neural.tokenization.examples import Example, Span
from foldwise.neural.training import mlm, resumption
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.neural.training.step import EagerStep
from foldwise.neural.training.targets import WeightedTargets
from foldwise.neural.training.trainer import Trainer, seed_rngs, train_model
from foldwise.neural.training.validation import ValidationRecorder, ValidationSample
from foldwise.project.throughput import time_encoder
from foldwise.tasks.preference import PreferenceTask
from foldwise.tasks.regression import RegressionTask
from tests.support.pairs import make_pairs, to_member_frame
from tests.support.steps import count_steps
from tests.support.tiny_models import VOCABULARY, save_backbone
from tests.support.training import CLASSIFICATION_TASK

HAS_GPU = torch.cuda.is_available()
DEVICE = hardware.get_device()
FAMILIES = ["bert", "distilbert", "roberta", "electra", "deberta-v2", "modernbert"]
PRECISIONS = ["fp32", "bf16", "fp16"] if HAS_GPU else ["fp32"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
SIZES = {"hidden_size": 32, "max_position_embeddings": 160, "local_attention": 16}
TASK = RegressionTask(["y"])
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a CUDA GPU")


@pytest.fixture
def set_fused(monkeypatch):
    """Switch the fused path on or off, without its check. That has tests of its own."""

    def set_enabled(is_enabled):
        monkeypatch.setattr(hardware, "are_fused_kernels_enabled", lambda: is_enabled)

    monkeypatch.setattr(selection, "_verification_results", {})
    monkeypatch.setattr(selection, "_verify_encoder", lambda *_: True)
    set_enabled(True)
    return set_enabled


def make_config(config_class=TrainingConfig, **changes):
    defaults = {"max_length": 150, "precision": "fp32", "lr": 1e-3, "head_lr": 1e-2, "seed": 0, "epochs": 1}
    return config_class(**defaults | changes)


def make_examples(count, max_length=40, max_spans=1):
    rng = np.random.default_rng(0)
    examples = []
    row_count = 0
    for length in rng.integers(4, max_length, count).tolist():
        starts = rng.integers(0, length - 1, rng.integers(1, max_spans + 1)).tolist()
        spans = tuple(Span(row_count + index, start, length) for index, start in enumerate(starts))
        row_count += len(spans)
        examples.append(Example(rng.integers(9, len(VOCABULARY), length), spans))
    return examples


def create_model(directory, family, config):
    backbone = save_backbone(directory, family, **SIZES)
    return FineTuner("test", backbone, TASK, config).build_model()


def create_labeler(config):
    return WeightedTargets.from_labels(TASK, config, np.random.default_rng(0).normal(size=(2000, 1))).attach_targets


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def flatten_parameters(model):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])


def assert_training_matches(model, examples, create_item_function, config, set_fused):
    """Train copies on both paths, and compare each step's loss and the total change of the weights."""
    results = []
    for is_fused in (True, False):
        set_fused(is_fused)
        trained = copy.deepcopy(model)
        losses = train_model(trained, examples, create_item_function(), config, seed_rngs(0), "test")
        results.append((torch.tensor(losses), flatten_parameters(trained) - flatten_parameters(model)))
    (actual_losses, actual_change), (expected_losses, expected_change) = results
    is_exact = config.precision == "fp32"
    assert compute_relative_error(actual_losses, expected_losses) < (1e-4 if is_exact else 0.03)
    assert compute_relative_error(actual_change, expected_change) < (5e-3 if is_exact else 0.3)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("capability", [(9, 0), (7, 5)] if HAS_GPU else [(7, 5)])
def test_fused_outputs_and_gradients_match_reference_model(tmp_path, monkeypatch, family, precision, capability):
    monkeypatch.setattr(attention, "MIN_COMPUTE_CAPABILITY", (8, 0) if capability > (8, 0) else (99, 0))
    config = AutoConfig.from_pretrained(save_backbone(tmp_path, family, **SIZES))
    verify_fused_path(config, DTYPES[precision], for_training=True)


@pytest.mark.skipif(HAS_GPU, reason="a GPU selects this kernel by itself")
def test_disentangled_kernel_matches_reference_model(tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "select_attention", lambda *_: attention.DisentangledAttention())
    config = AutoConfig.from_pretrained(save_backbone(tmp_path, "deberta-v2", **SIZES))
    verify_fused_path(config, torch.float32, for_training=True)


@pytest.mark.parametrize("precision", PRECISIONS[:2])
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bert", {"token_budget": 64, "awp": 0.01, "awp_start": 0.5, "ema": 0.5, "weight_decay": 0.5}),
        ("bert", {"pooling": "attention", "document_vector": True, "max_grad_norm": 0.01}),
        ("deberta-v2", {"gradient_checkpointing": True, "pooling": "mean_max"}),
        ("distilbert", {"frozen_layers": 1, "pooling": "first_last"}),
        ("modernbert", {"frozen_layers": 1}),
    ],
)
def test_fused_fine_tuning_matches_unfused_training(tmp_path, set_fused, family, changes, precision):
    config = make_config(batch_size=4, precision=precision, **changes)
    examples = make_examples(100 if HAS_GPU else 11, max_spans=3)
    model = create_model(tmp_path, family, config)
    assert_training_matches(model, examples, lambda: create_labeler(config), config, set_fused)


@pytest.mark.parametrize(("task", "pair_encoding"), [(TASK, "bi"), (PreferenceTask(["y"], ["a", "b"]), "cross")])
def test_fused_pair_training_matches_unfused_training(tmp_path, set_fused, task, pair_encoding):
    config = make_config(batch_size=4, pair_encoding=pair_encoding)
    fine_tuner = FineTuner("test", save_backbone(tmp_path, **SIZES), task, config)
    frame = to_member_frame(make_pairs(50 if HAS_GPU else 5))
    examples = fine_tuner.build_examples(frame, "training")
    labels = task.apply_activation(np.random.default_rng(0).normal(size=(len(frame), len(task.output_names))))
    targets = WeightedTargets.from_labels(task, config, labels)
    model = fine_tuner.build_model()
    model.initialize_head(examples, targets)
    assert_training_matches(model, examples, lambda: targets.attach_targets, config, set_fused)


def test_fused_distillation_matches_unfused_training(tmp_path, set_fused):
    config = make_config(batch_size=4)
    model = FineTuner("test", save_backbone(tmp_path, **SIZES), CLASSIFICATION_TASK, config).build_model()
    labels, soft_labels = np.random.default_rng(0).dirichlet([1, 1], (2, 24))
    targets = WeightedTargets.from_labels(CLASSIFICATION_TASK, config, labels)
    targets = targets.mix_teacher_labels(CLASSIFICATION_TASK, soft_labels, 0.5, temperature=3)
    assert_training_matches(model, make_examples(8, max_spans=3), lambda: targets.attach_targets, config, set_fused)


@pytest.mark.parametrize("is_encoder_frozen", [False, True])
def test_fused_mlm_matches_unfused_training(tmp_path, set_fused, monkeypatch, is_encoder_frozen):
    monkeypatch.setattr(FusedStep, "reserve", lambda *_: None)  # Its trial pass would draw masks.
    config = make_config(ResolvedMlmConfig, batch_size=4)
    backbone = save_backbone(tmp_path, **SIZES)
    model = mlm.MaskedLanguageModel(backbone, config, FineTuner("test", backbone, TASK, make_config()).example_builder)
    model.encoder.requires_grad_(not is_encoder_frozen)

    def create_masker():
        return mlm.TokenMasker(load_tokenizer(backbone), config, np.random.default_rng(0))

    assert_training_matches(model, make_examples(100 if HAS_GPU else 11), create_masker, config, set_fused)


@pytest.mark.parametrize("precision", PRECISIONS[:2])
@pytest.mark.parametrize("family", ["bert", "deberta-v2", "modernbert"])
def test_fused_inference_matches_unfused_inference(tmp_path, set_fused, family, precision):
    config = make_config(precision=precision, token_budget=100)
    model = create_model(tmp_path, family, config)
    examples = make_examples(60 if HAS_GPU else 8, max_spans=2)
    fused = InferenceModel(copy.deepcopy(model), config, "test")
    assert fused.model.encoder.fused_layers
    set_fused(False)
    expected = InferenceModel(model, make_config(), "test").embed(examples)
    np.testing.assert_allclose(fused.embed(iter(examples)), expected, atol=1e-4 if precision == "fp32" else 0.1)


def test_fused_step_skips_a_step_that_is_not_finite_and_reports_it(tmp_path, set_fused):
    config = make_config()
    model = create_model(tmp_path, "bert", config)
    initial = flatten_parameters(model)
    trainer = Trainer(model, 1, config, "test")
    items = list(map(create_labeler(config), make_examples(2)))
    items[0].weights[:] = np.inf
    with pytest.raises(UserError, match="not finite at step 1 of 1"):  # noqa: PT012
        trainer.step(items)
        trainer.finish()
    assert torch.equal(flatten_parameters(model), initial)


@pytest.mark.parametrize("failure", ["mismatch", "no compiler"])
def test_failed_check_falls_back_to_unfused_operations(tmp_path, monkeypatch, capsys, failure):
    def add_and_normalize_incorrectly(branch, *arguments):
        if failure == "no compiler":
            raise RuntimeError("Failed to find C compiler.")
        return add_and_normalize(1.2 * branch, *arguments)

    monkeypatch.setattr(layers, "add_and_normalize", add_and_normalize_incorrectly)
    monkeypatch.setattr(hardware, "are_fused_kernels_enabled", lambda: True)
    monkeypatch.setattr(selection, "_verification_results", {})
    config = make_config()
    trainer = Trainer(create_model(tmp_path, "bert", config), 1, config, "test")
    trainer.step(list(map(create_labeler(config), make_examples(2))))
    assert isinstance(trainer.backend, EagerStep)
    message = capsys.readouterr().err
    assert ("differs from the reference model's" if failure == "mismatch" else "C compiler") in message
    assert "Using the slower unfused operations" in message


def test_verify_fused_path_leaves_random_state_unchanged(tmp_path):
    config = AutoConfig.from_pretrained(save_backbone(tmp_path, **SIZES))
    torch.manual_seed(5)
    expected = torch.rand(3, device=DEVICE)
    torch.manual_seed(5)
    verify_fused_path(config, torch.float32, for_training=False)
    assert torch.equal(torch.rand(3, device=DEVICE), expected)


def test_add_norm_dropout_is_independent_and_equal_in_both_passes():
    torch.manual_seed(0)
    norm = torch.nn.LayerNorm(200, device=DEVICE)
    branch = torch.ones(256, 200, device=DEVICE, requires_grad=True)
    first, second = (
        add_and_normalize(branch, torch.zeros_like(branch), norm, 0.25, pre_norm=True)[0] for _ in range(2)
    )
    first.sum().backward()
    torch.testing.assert_close(branch.grad, first)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    masks = torch.stack([first, second, first.roll(1, 0), first.roll(1, 1)]).flatten(1)
    assert torch.corrcoef(masks).triu(1).abs().max() < 0.02


def test_disentangled_dropout_gradient_matches_reference_formula(tmp_path):
    """With identity values the output is the masked attention weights, which reveals the mask."""
    encoder = create_model(tmp_path, "deberta-v2", make_config()).encoder.backbone.encoder
    _, rows = get_relative_rows(encoder, 128, DEVICE)
    dtype = torch.float16 if HAS_GPU else torch.float32
    projected = 0.5 * torch.randn(64 + int(rows.max()) + 1, 3, 1, 64, device=DEVICE, dtype=dtype)
    projected[:64, 2, 0] = torch.eye(64)
    reference = projected.float().clone().requires_grad_()
    tiles = torch.tensor([[0, 64, 0]], dtype=torch.int32, device=DEVICE)
    output = attention.attend_disentangled(projected.requires_grad_(), tiles, rows, 64, 0.25)
    assert (output == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)

    query, key, value = reference[:64, :, 0].unbind(1)
    offsets = torch.arange(64, device=DEVICE) - torch.arange(64, device=DEVICE)[:, None] + 127
    content_to_position = (query[:, None] * reference[64:, 1, 0][rows[0][offsets]]).sum(2)
    position_to_content = (key[:, None] * reference[64:, 0, 0][rows[1][offsets]]).sum(2).T
    weights = ((query @ key.T + content_to_position + position_to_content) / 192**0.5).softmax(1)
    grad_output = torch.randn_like(output)
    output.backward(grad_output)
    ((weights * (output != 0) / 0.75) @ value).backward(grad_output.float())
    for part in range(3):
        assert compute_relative_error(projected.grad[:, part].float(), reference.grad[:, part]) < 0.01


def test_token_buckets_bound_padding_and_graph_count():
    buckets = {count: round_up(count, get_bucket_step(count)) for count in range(1, 8193)}
    assert all(0 <= size - count < get_bucket_step(size) <= max(64, size / 8) for count, size in buckets.items())
    assert len(set(buckets.values())) == 40


@pytest.mark.skipif(HAS_GPU, reason="the other tests compile them for this GPU")
def test_kernels_compile_for_turing_ampere_and_hopper():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.support.compile_kernels"]
    report = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    kernels = pd.DataFrame([line.split() for line in report.splitlines()], columns=["sm", "name", "shared", "mma"])
    assert kernels.groupby("sm").size().to_dict() == {"75": 5, "80": 11, "90": 11}
    # Consumer GPUs from sm_86 on have 99 KiB of shared memory per block.
    assert kernels["shared"].astype(int).max() <= 99 * 1024
    assert kernels[kernels["mma"] != "0"].groupby("sm").size().to_dict() == {"80": 5, "90": 5}


@requires_gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("family", ["bert", "deberta-v2", "modernbert"])
def test_steps_replay_graphs_keyed_by_token_count_without_synchronizing(tmp_path, set_fused, family, precision):
    config = make_config(precision=precision, dropout=0.1, awp=0.01, ema=0.9)
    labeler = create_labeler(config)
    examples = make_examples(320, 150, max_spans=3)
    batches = [examples[start : start + 8] for start in range(0, len(examples), 8)]
    trainer = Trainer(create_model(tmp_path, family, config), len(batches), config, "test")
    trainer.reserve(batches, labeler)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in batches:
            trainer.step(list(map(labeler, batch)))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    token_counts = [shape.token_count for shape, _ in trainer.backend.graphs.graphs]
    assert len(set(token_counts)) == len(token_counts) > 2 or trainer.backend.is_padded
    first_loss, second_loss = (trainer.backward(list(map(labeler, batches[0]))).item() for _ in range(2))
    assert first_loss != second_loss  # Each replay draws new dropout masks.


@requires_gpu
def test_seeded_runs_with_dropout_repeat(tmp_path, set_fused):
    config = make_config(dropout=0.3, batch_size=8)
    model = create_model(tmp_path, "bert", config)
    arguments = make_examples(320, 150), create_labeler(config), config
    first, second = (train_model(copy.deepcopy(model), *arguments, seed_rngs(0), "test") for _ in range(2))
    np.testing.assert_allclose(first, second, rtol=1e-3)


@requires_gpu
def test_fp16_overflow_skips_the_step_and_lowers_the_loss_scale(tmp_path, set_fused):
    config = make_config(precision="fp16")
    trainer = Trainer(create_model(tmp_path, "bert", config), 40, config, "test")
    trainer.backend.optimizer.loss_scale.fill_(2.0**30)
    items = list(map(create_labeler(config), make_examples(8)))
    for _ in range(40):
        trainer.step(items)
    trainer.finish()
    assert 5 < trainer.skipped_steps < 25
    assert trainer.losses[1] == pytest.approx(trainer.losses[0], rel=1e-5)
    assert trainer.losses[-1] < trainer.losses[0] / 2


@requires_gpu
def test_out_of_memory_during_a_capture_halves_the_token_budget(tmp_path, set_fused, monkeypatch):
    config = make_config(batch_size=8, token_budget=512)
    model = create_model(tmp_path, "bert", config)
    backward = FusedStep._backward
    failures = []

    def run_out_of_memory(step, shape, batch):
        backward(step, shape, batch)
        if torch.cuda.is_current_stream_capturing() and len(step.graphs.graphs) == 1 and not failures:
            failures.append(shape)
            torch.empty(2**42, device=DEVICE)

    monkeypatch.setattr(FusedStep, "_backward", run_out_of_memory)
    assert_training_matches(model, make_examples(80, 100), lambda: create_labeler(config), config, set_fused)
    assert failures


def test_custom_code_runs_uncaptured_on_unpadded_spans(tmp_path, set_fused):
    config = make_config(batch_size=4)
    model = create_model(tmp_path, "bert", config)
    model.has_custom_code = True
    # It reads a tensor on the host, and padding rows would change its mean.
    model.head.loss_function = lambda outputs, targets: (outputs - targets - targets.mean().item()).square().mean(1)
    assert_training_matches(model, make_examples(7, max_spans=3), lambda: create_labeler(config), config, set_fused)


def test_time_encoder_uses_fused_path(tmp_path, set_fused, monkeypatch):
    monkeypatch.delattr(torch.optim, "AdamW")
    config = make_config(batch_size=2)
    backbone = save_backbone(tmp_path, layers=3, **SIZES)
    builder = FineTuner("test", backbone, TASK, config).example_builder
    profile = time_encoder(backbone, config, builder, make_examples(4), pretrains=False)
    assert (
        min(profile.predict_seconds_per_token, profile.train_seconds_per_token, profile.update_seconds_per_parameter)
        > 0
    )


@pytest.mark.parametrize("precision", PRECISIONS)
def test_fused_training_resumes_from_a_checkpoint_and_ignores_validation(tmp_path, set_fused, monkeypatch, precision):
    monkeypatch.setattr(resumption, "CHECKPOINT_INTERVAL_SECONDS", 0)
    config = make_config(precision=precision, epochs=2, batch_size=2, dropout=0.1, ema=0.9)
    initial = create_model(tmp_path, "bert", config)
    examples = make_examples(4, max_length=8)

    def train(state_path, max_step_count=None):
        model = copy.deepcopy(initial)
        recorder = ValidationRecorder(ValidationSample(examples, np.arange(4) < 2), config, 0) if state_path else None
        with count_steps(max_step_count) as counter, model.encoder.restrict_vocabulary(examples):
            train_model(model, examples, create_labeler(config), config, seed_rngs(0), "test", state_path, recorder)
        return model.state_dict(), counter.count

    expected, _ = train(None)
    with pytest.raises(InterruptedError):
        train(tmp_path / "state.pt", 3)
    assert torch.load(tmp_path / "state.pt")["setup"].startswith("FusedStep")
    actual, step_count = train(tmp_path / "state.pt")
    assert step_count == 1
    # On a GPU, atomic additions have no fixed order.
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-3 if HAS_GPU else 0)
