"""Microbenchmarks on a sample of the user's data: two layers of a backbone on one batch, or a whole trainer."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from transformers import AutoModelForMaskedLM

from foldwise.config.members import MemberKindConfig, MemberRole
from foldwise.config.training import TrainingConfig
from foldwise.core.arrays import Arrays
from foldwise.core.dataset import Dataset
from foldwise.members.base import TrainingContext, create_trainer
from foldwise.members.cross_fit import fit_all_rows
from foldwise.neural import hardware
from foldwise.neural.batch_shape import BatchShape
from foldwise.neural.checkpoints import RECURRENT_CONFIG_FILE
from foldwise.neural.fused.selection import can_use_fused_path
from foldwise.neural.modeling.encoder import Encoder
from foldwise.neural.modeling.loading import create_encoder, load_encoder
from foldwise.neural.modeling.lora import inject_lora_layers
from foldwise.neural.modeling.pretrained import get_auto_class, load_config, load_pretrained, silence_transformers
from foldwise.neural.modeling.trainable import TrainableModel
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import Example, batch_by_token_budget
from foldwise.neural.training.parameter_groups import build_parameter_groups
from foldwise.neural.training.targets import LabeledExample
from foldwise.planning.unlisted_backbones import cut_deep_model
from foldwise.project.memory_estimate import ModelSize
from foldwise.project.timing import measure_seconds
from foldwise.tasks.base import Task

TIMED_LAYER_COUNT = 2
TIMED_ROW_COUNT = 200
MAX_TIMED_TEXT_LENGTH = 1000
MAX_TIMED_CHARACTERS = 200_000


@dataclass(frozen=True)
class EncoderProfile:
    """A backbone's parameter counts and its measured speed."""

    layer_parameter_count: int
    embedding_parameter_count: int
    hidden_size: int
    lacks_mlm_head: bool
    predict_seconds_per_token: float
    """Seconds per token in inference."""
    train_seconds_per_token: float
    """Seconds per token in a forward and backward pass."""
    update_seconds_per_parameter: float
    """Seconds per parameter in an optimizer step."""
    size: ModelSize | None = None
    """None for a recurrent network."""

    @property
    def parameter_count(self) -> int:
        return self.layer_parameter_count + self.embedding_parameter_count


class TrainerProfile(NamedTuple):
    """A trainer's seconds per character of training text."""

    setup_seconds: float
    """Spent once per member."""
    fit_seconds: float
    """Spent in each fold."""


def time_encoder(
    checkpoint_directory: Path,
    training_config: TrainingConfig,
    example_builder: ExampleBuilder,
    examples: Sequence[Example],
    pretrains: bool,
) -> EncoderProfile:
    """Time the first layers of the encoder on `examples`, and extrapolate to its full depth."""
    is_recurrent = (checkpoint_directory / RECURRENT_CONFIG_FILE).exists()
    size = None if is_recurrent else ModelSize.measure(checkpoint_directory, training_config.lora)
    encoder: Encoder
    if size and (training_config.lora or size.family.is_causal or not size.family.is_listed):
        encoder = _build_shallow_encoder(checkpoint_directory, training_config)
        layers = encoder.layers or nn.ModuleList([encoder])
        layer_parameter_count = size.layer_parameter_count
        embedding_parameter_count = size.embedding_parameter_count
        depth_ratio = size.layer_count / encoder.backbone.config.get_text_config().num_hidden_layers
    else:
        encoder = load_encoder(checkpoint_directory, training_config.dropout)
        layers = encoder.layers if isinstance(encoder, TransformerEncoder) else nn.ModuleList([encoder])
        layer_parameter_count = _count_parameters(layers)
        embedding_parameter_count = _count_parameters(encoder) - layer_parameter_count
        depth_ratio = max(1.0, len(layers) / TIMED_LAYER_COUNT)
        del layers[TIMED_LAYER_COUNT:]
    encoder.add_markers(example_builder.markers, example_builder.tokenizer)
    has_masked_objective = pretrains and not (size and size.family.is_causal)
    lacks_mlm_head = has_masked_objective and bool(load_pretrained(checkpoint_directory, 0.0, AutoModelForMaskedLM)[1])

    shuffled = [examples[row] for row in np.random.default_rng(0).permutation(len(examples))]
    dtype = hardware.DTYPES[hardware.get_mixed_precision(training_config)]
    if can_use_fused_path(encoder, dtype, for_training=True):
        predict_seconds, train_seconds, update_seconds = _time_fused_path(encoder, training_config, shuffled, dtype)
    else:
        predict_seconds, train_seconds, update_seconds = _time_eager_path(encoder, training_config, shuffled, layers)
    return EncoderProfile(
        layer_parameter_count,
        embedding_parameter_count,
        encoder.hidden_size,
        lacks_mlm_head,
        depth_ratio * predict_seconds,
        depth_ratio * train_seconds,
        update_seconds,
        size,
    )


@silence_transformers()
def _build_shallow_encoder(checkpoint_directory: Path, training_config: TrainingConfig) -> TransformerEncoder:
    """Return a few layers with random weights, because the whole model may not fit in memory."""
    config = load_config(checkpoint_directory)
    cut_deep_model(config)
    dtype = hardware.get_inference_dtype(training_config) if training_config.lora else torch.float32
    backbone = get_auto_class(config).from_config(config, dtype=dtype)
    if training_config.lora:
        inject_lora_layers(backbone, training_config.lora)
    encoder = create_encoder(backbone)
    encoder.supports_fusion = False
    return encoder


def time_trainer(config: MemberKindConfig, role: MemberRole, task: Task, train_data: Dataset) -> TrainerProfile:
    """Train a member of any kind that needs no checkpoint on a sample of `train_data`."""
    # The fixed cost of a fit is extrapolated with the rest, so the sample is as large as a second or two allows.
    stride = 1 + train_data.frame["text"].str.len().clip(upper=MAX_TIMED_TEXT_LENGTH).sum() // MAX_TIMED_CHARACTERS
    sample = train_data[np.arange(len(train_data)) % stride == 0]
    frame = sample.frame.assign(text=sample.frame["text"].str[:MAX_TIMED_TEXT_LENGTH])
    character_count = max(1, frame["text"].str.len().sum())
    context = TrainingContext(role, task, frame)
    start_time = time.perf_counter()
    trainer = create_trainer(config, context)
    setup_seconds = time.perf_counter() - start_time
    with TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        fit_all_rows(trainer, Dataset(frame, sample.values), Path(directory))
        fit_seconds = time.perf_counter() - start_time
    return TrainerProfile(setup_seconds / character_count, fit_seconds / character_count)


def _time_eager_path(
    encoder: Encoder, training_config: TrainingConfig, examples: Sequence[Example], layers: nn.ModuleList
) -> tuple[float, float, float]:
    """Return the seconds per predicted token, per trained token and per updated parameter.

    Only one micro-batch runs, because a whole batch of long texts takes too long on a CPU.
    """
    is_padded = hardware.get_device().type != "cpu" or not encoder.supports_packed_batches
    token_budget = hardware.get_token_budget(training_config)
    micro_batches = list(batch_by_token_budget(examples[: training_config.batch_size], token_budget, is_padded))
    batch = micro_batches[(len(micro_batches) - 1) // 2]  # The first has the longest texts, so take the median.
    token_count = sum(map(len, batch))

    def forward() -> torch.Tensor:
        with hardware.autocast(training_config):
            return encoder(batch).float().mean()

    def update_parameters() -> None:
        nn.utils.clip_grad_norm_(layers.parameters(), training_config.max_grad_norm)
        optimizer.step()

    with encoder.restrict_vocabulary(batch):
        encoder.to(hardware.get_device())
        optimizer = torch.optim.AdamW(layers.parameters(), fused=True)
        train_seconds = measure_device_seconds(lambda: forward().backward())
        update_seconds = measure_device_seconds(update_parameters) / _count_parameters(layers)
        predict_seconds = measure_device_seconds(torch.no_grad()(forward))
    return predict_seconds / token_count, train_seconds / token_count, update_seconds


class _MeanHiddenStateModel(TrainableModel):
    """An encoder without a head, whose loss is the mean of its hidden states."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def collate_targets(self, items: Sequence[LabeledExample], shape: BatchShape | None) -> Arrays:
        return {}

    def compute_loss(self, hidden_states: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return hidden_states.mean()


def _time_fused_path(
    encoder: Encoder, training_config: TrainingConfig, examples: Sequence[Example], dtype: torch.dtype
) -> tuple[float, float, float]:
    """Return the seconds per predicted token, per trained token and per updated parameter."""
    from foldwise.neural.fused.step import FusedStep  # Imports triton, which is optional.

    batch_size = training_config.batch_size
    items = [LabeledExample(example, np.empty(0), np.empty(0), 1) for example in examples[:batch_size]]
    token_budget = hardware.get_token_budget(training_config)
    # Inference runs on larger batches, at a lower cost per token.
    inference_batch = next(batch_by_token_budget(examples[:TIMED_ROW_COUNT], token_budget, padded=False))
    with encoder.restrict_vocabulary(examples[: max(TIMED_ROW_COUNT, batch_size)]):
        model = _MeanHiddenStateModel(encoder).to(hardware.get_device())
        step = FusedStep(model, build_parameter_groups(model, training_config), dtype)
        train_seconds = measure_device_seconds(lambda: step.compute_gradients(items, 1.0, token_budget))
        update_seconds = measure_device_seconds(lambda: step.update(0.0, training_config.max_grad_norm))
        update_seconds /= _count_parameters(model)
        with torch.no_grad():
            predict_seconds = measure_device_seconds(lambda: encoder(inference_batch))
        step.release()
    return predict_seconds / sum(map(len, inference_batch)), train_seconds / sum(map(len, items)), update_seconds


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def measure_device_seconds(function: Callable[[], object]) -> float:
    """Return the duration of a call, including the kernels that it queues on a GPU."""

    def run_and_wait() -> None:
        function()
        if hardware.get_device().type != "cpu":
            torch.accelerator.synchronize()

    return measure_seconds(run_and_wait)
