"""The training loop and its methods. Each test fails if its method silently has no effect."""

import copy

import pytest
import torch

from foldwise.backbones.families import FAMILIES
from foldwise.config.training import TrainingConfig
from foldwise.neural import hardware
from foldwise.neural.modeling.loading import load_encoder
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.training.awp import perturb_weights
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.neural.training.parameter_groups import build_parameter_groups
from foldwise.neural.training.targets import WeightedTargets
from foldwise.neural.training.trainer import Trainer, compute_lr_multiplier, seed_rngs
from tests.support.tiny_models import save_backbone
from tests.support.training import (
    REGRESSION_TASK,
    TRAIN_DATA,
    build_examples,
    make_training_config,
    train_on_gold_labels,
)


def build_items(backbone, item_count=8):
    targets = WeightedTargets.from_labels(REGRESSION_TASK, make_training_config(), TRAIN_DATA.values)
    return list(map(targets.attach_targets, build_examples(backbone)[:item_count]))


def run_steps(model, items, step_count=1, **changes):
    """Train a copy of `model`, and return its trainer."""
    config = make_training_config(**changes)
    trainer = Trainer(copy.deepcopy(model), step_count, config, "test")
    for _ in range(step_count):
        trainer.step(items)
    return trainer


def flatten_gradients(trainer):
    return torch.cat([parameter.grad.flatten() for parameter in trainer.backend.parameters])


@pytest.fixture
def model(backbone):
    return SpanModel(backbone, REGRESSION_TASK, make_training_config())


@pytest.mark.parametrize("family", FAMILIES)
def test_parameter_groups_contain_each_parameter_once_with_layer_decay(tmp_path, family):
    config = make_training_config(layer_decay=0.5)
    model = SpanModel(save_backbone(tmp_path, family, layers=12), REGRESSION_TASK, config)
    groups = build_parameter_groups(model, config)
    entries = [(parameter, group["lr"]) for group in groups for parameter in group["params"]]
    learning_rates = dict(entries)
    assert len(entries) == len(learning_rates) == sum(parameter.requires_grad for parameter in model.parameters())
    for name, parameter in model.encoder.named_parameters():
        if parameter.requires_grad:
            layer_index = next((int(part) for part in name.split(".") if part.isdigit()), -1)
            assert learning_rates[parameter] == pytest.approx(0.01 * 0.5 ** (11 - layer_index))
    assert learning_rates[model.head.linear.weight] == 0.03


def test_layer_groups_share_learning_rates(tmp_path):
    encoder = load_encoder(save_backbone(tmp_path, layers=6), 0.0)
    learning_rates = encoder.get_learning_rates(make_training_config(lr=1, layer_decay=0.5, layer_groups=3))
    assert [learning_rates[next(layer.parameters())] for layer in encoder.layers] == [0.25, 0.25, 0.5, 0.5, 1, 1]
    assert learning_rates[encoder.backbone.get_input_embeddings().weight] == 0.125


def test_lr_multiplier_warms_up_and_decays_without_reaching_zero():
    multipliers = [compute_lr_multiplier(step, 10, 0.3) for step in range(10)]
    assert multipliers == pytest.approx([1 / 4, 2 / 4, 3 / 4, *(remaining / 7 for remaining in range(7, 0, -1))])


def test_gradient_accumulation_matches_single_batch(backbone, model):
    accumulated = copy.deepcopy(model)
    for trained, token_budget in [(accumulated, 25), (model, 10_000)]:
        config = make_training_config(epochs=1, token_budget=token_budget, lr=1e-3)
        train_on_gold_labels(trained, build_examples(backbone), config)
    torch.testing.assert_close(accumulated.state_dict(), model.state_dict(), atol=2e-5, rtol=0)


def test_mixed_precision_applies_to_every_phase_but_not_to_head(backbone, model):
    outputs = set()
    for linear in (model.encoder.backbone.encoder.layer[0].intermediate.dense, model.head.linear):
        linear.register_forward_hook(lambda module, _, output: outputs.add((module.out_features, output.dtype)))
    for _ in range(2):
        train_on_gold_labels(model, build_examples(backbone), make_training_config(epochs=1, precision="bf16"))
    assert outputs == {(32, torch.bfloat16), (1, torch.float32)}


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16"), (False, "no")])
def test_auto_precision_selects_bf16_only_with_cpu_support(monkeypatch, has_bf16, expected):
    monkeypatch.setattr(hardware, "get_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert hardware.get_mixed_precision(TrainingConfig()) == expected


def test_train_model_supports_several_precisions_in_one_process(backbone, model):
    configs = [make_training_config(epochs=1, precision=precision) for precision in ("fp32", "bf16")]
    fp32, bf16 = (train_on_gold_labels(copy.deepcopy(model), build_examples(backbone), config) for config in configs)
    assert not torch.equal(fp32.head.linear.weight, bf16.head.linear.weight)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_awp_uses_gradient_at_higher_loss_and_restores_weights(backbone, model, precision):
    items = build_items(backbone)
    no_update = {"lr": 1e-30, "head_lr": 1e-30, "max_grad_norm": 1e9, "precision": precision}
    without_awp = run_steps(model, items, **no_update)
    with_awp = run_steps(model, items, awp=0.1, awp_start=0, **no_update)
    torch.testing.assert_close(with_awp.model.state_dict(), model.state_dict(), atol=1e-25, rtol=0)
    unperturbed_gradient = flatten_gradients(without_awp)
    assert (flatten_gradients(with_awp) - unperturbed_gradient).norm() > 0.02 * unperturbed_gradient.norm()
    with perturb_weights(without_awp.matrices, with_awp.matrix_backups, 0.1):
        assert without_awp.backward(items) > with_awp.losses[0]
        torch.testing.assert_close(flatten_gradients(without_awp), flatten_gradients(with_awp), atol=1e-4, rtol=1e-2)


def test_awp_with_accumulation_matches_single_batch_and_respects_awp_start(backbone, model):
    items = build_items(backbone)
    accumulated, single = (
        run_steps(model, items, 4, lr=1e-4, awp=0.1, awp_start=0.5, token_budget=budget) for budget in (20, 9999)
    )
    torch.testing.assert_close(flatten_gradients(accumulated), flatten_gradients(single), atol=1e-5, rtol=1e-3)
    assert accumulated.perturbed_steps == 2


def test_perturb_weights_ignores_overflowed_gradient():
    matrix = torch.nn.Parameter(torch.ones(2, 2))
    matrix.grad = torch.tensor([[torch.inf, 1], [1, 1]])
    with perturb_weights([matrix], [torch.empty(2, 2)], 0.1):
        assert (matrix == 1).all()


def test_ema_replaces_parameters_with_their_moving_average(backbone, model):
    items = build_items(backbone)
    trainer = Trainer(model, 5, make_training_config(ema=0.1), "test")
    average = model.head.linear.weight.detach().clone()
    for _ in range(5):
        trainer.step(items)
        latest = model.head.linear.weight.detach().clone()
        average = 0.1 * average + 0.9 * latest
    trainer.finish()
    torch.testing.assert_close(model.head.linear.weight, average)
    assert (average - latest).abs().max() > 1e-4


@pytest.mark.parametrize(
    "family", [name for name, family in FAMILIES.items() if family.supports_gradient_checkpointing]
)
def test_gradient_checkpointing_recomputes_layers_and_keeps_gradient(tmp_path, family):
    backbone = save_backbone(tmp_path, family)
    call_counts = {}
    gradients = {}
    for is_enabled in (False, True):
        seed_rngs(0)
        config = make_training_config(gradient_checkpointing=is_enabled, dropout=0.1)
        model = FineTuner("m", backbone, REGRESSION_TASK, config).build_model()
        linear = next(module for module in model.encoder.layers[1].modules() if isinstance(module, torch.nn.Linear))
        calls = []
        linear.register_forward_pre_hook(lambda *_, calls=calls: calls.append(1))
        trainer = Trainer(model, 1, config, "test")
        trainer.step(build_items(backbone))
        call_counts[is_enabled] = len(calls)
        gradients[is_enabled] = flatten_gradients(trainer)
    assert call_counts[True] == 2 * call_counts[False]
    torch.testing.assert_close(gradients[True], gradients[False])


def test_out_of_memory_halves_token_budget_and_keeps_gradient(backbone, model, monkeypatch):
    items = build_items(backbone, 48)
    expected = flatten_gradients(run_steps(model, items))
    forward = SpanModel.forward
    token_counts = []

    def forward_with_memory_limit(self, batch):
        token_counts.append(sum(map(len, batch)))
        # The fourth call fails after some gradients have been accumulated.
        if token_counts[-1] > 150 or len(token_counts) == 4:
            raise torch.OutOfMemoryError
        return forward(self, batch)

    monkeypatch.setattr(SpanModel, "forward", forward_with_memory_limit)
    trainer = run_steps(model, items, token_budget=512)
    assert trainer.budget.max_tokens == 64
    torch.testing.assert_close(flatten_gradients(trainer), expected)
