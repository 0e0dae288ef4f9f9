"""A comparison of the fused path with the reference model in fp32, on two random layers and one small batch."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel

from foldwise.core.arrays import Arrays
from foldwise.neural import hardware
from foldwise.neural.batch_shape import BatchShape, pad_rows
from foldwise.neural.fused.step import FusedStep
from foldwise.neural.modeling.trainable import TrainableModel
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.tokenization.examples import Example

LAYER_COUNT = 2
VOCABULARY_SIZE = 64
# Around a tile boundary, and beyond ModernBERT's window and DeBERTa's exact distances.
LENGTHS = (150, 65, 64, 17, 2)
# Splits the batch, so that gradients accumulate over graphs of several shapes.
TOKEN_BUDGET = 260
MAX_RELATIVE_ERROR = {torch.float32: 0.005, torch.float16: 0.02, torch.bfloat16: 0.08}
# A smaller gradient is compared at this fraction of the median norm: softmax makes that of the key bias zero.
MIN_NORM_FRACTION = 0.1


@dataclass(frozen=True)
class _Item:
    example: Example
    direction: np.ndarray
    size: float = 1.0

    def __len__(self) -> int:
        return len(self.example)


class _Projection(TrainableModel):
    """The loss is the product of the hidden states with random directions."""

    def __init__(self, encoder: TransformerEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def collate_targets(self, items: Sequence[_Item], shape: BatchShape | None) -> Arrays:
        directions = np.concatenate([item.direction for item in items])
        return {"directions": pad_rows(directions, shape.token_count if shape else None)}

    def compute_loss(self, hidden_states: Tensor, batch: dict[str, Tensor]) -> Tensor:
        return (hidden_states[: len(batch["directions"])] * batch["directions"]).sum()


@torch.inference_mode(False)
@torch.enable_grad()
def verify_fused_path(config: Any, dtype: torch.dtype, for_training: bool) -> None:
    """Raise an error unless the outputs, and for training the gradients of a replayed graph, match."""
    device = hardware.get_device()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        # `torch.manual_seed` would also reseed the other GPUs, whose generators are not restored.
        (torch.cuda if device.type == "cuda" else torch.default_generator).manual_seed(0)
        encoder = _create_encoder(config, device)
    model = _Projection(encoder)
    rng = np.random.default_rng(0)
    max_length = encoder.family.get_max_sequence_length(encoder.backbone.config.to_dict()) or max(LENGTHS)
    examples = [Example(rng.integers(2, VOCABULARY_SIZE, min(length, max_length))) for length in LENGTHS]
    items = [
        _Item(example, rng.standard_normal((len(example), encoder.hidden_size), np.float32)) for example in examples
    ]
    # Keeps the scaled gradients within the range of fp16.
    total_size = float(sum(LENGTHS) * encoder.hidden_size)
    with torch.no_grad():
        expected_states = encoder(examples)
    if not for_training:
        encoder.fuse_for_inference(dtype)
    else:
        (model(items) / total_size).backward()
        expected = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
        group = {"params": list(model.parameters()), "lr": 0.0, "weight_decay": 0.0}
        step = FusedStep(model, [group], dtype)
        for _ in range(2):  # The first call runs eagerly.
            step.compute_gradients(items, total_size, TOKEN_BUDGET)
        min_norm = MIN_NORM_FRACTION * torch.stack([grad.norm() for grad in expected.values()]).median().item()
        for name, grad in expected.items():
            actual = cast(Tensor, model.get_parameter(name).grad) / step.optimizer.loss_scale
            _compare(f"the gradient of {name}", actual, grad, dtype, min_norm)
        step.update(1.0, 1.0)
    with torch.no_grad():
        _compare("the output", encoder(examples), expected_states, dtype)


def _create_encoder(config: Any, device: torch.device) -> TransformerEncoder:
    config = copy.deepcopy(config)
    config.update({"num_hidden_layers": LAYER_COUNT, "vocab_size": VOCABULARY_SIZE, "pad_token_id": 1})
    if hasattr(config, "layer_types"):
        config.layer_types = config.layer_types[:LAYER_COUNT]
    with device:
        backbone = AutoModel.from_config(config, dtype=torch.float32)
    # At the usual initial scale, attention is almost uniform and all biases are zero, which would hide errors.
    for weight in backbone.parameters():
        if weight.ndim > 1:
            weight.data.normal_(std=weight.shape[1] ** -0.5)
        else:
            weight.data.add_(0.1 * torch.randn_like(weight))
    return TransformerEncoder(backbone).eval()


def _compare(name: str, actual: Tensor, expected: Tensor, dtype: torch.dtype, min_norm: float = 0.0) -> None:
    error = (actual - expected).norm().item() / max(expected.norm().item(), min_norm)
    if not error <= MAX_RELATIVE_ERROR[dtype]:
        raise ArithmeticError(f"{name} differs from the reference model's by {error:.1%}")
