"""The one training loop. Pretraining, fine-tuning, students and meta feedback differ only in data and loss.

Optimizer batches are random, because length often correlates with the label. Each is then split into length-sorted
micro-batches, whose accumulated gradient is exactly that of the whole batch. The loop applies the learning rate
schedule, adversarial weight perturbation (AWP), EMA, and the gradient all-reduce of data parallel training.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from foldwise.config.plans import ResolvedMlmConfig
from foldwise.config.training import EncodingConfig, OptimizerConfig, TrainingConfig
from foldwise.core import distributed, tracking
from foldwise.core.distributed import all_gather_objects, all_reduce_sum
from foldwise.core.errors import UserError
from foldwise.core.progress import create_progress_bar
from foldwise.neural import hardware
from foldwise.neural.fused.selection import can_use_fused_path
from foldwise.neural.modeling.trainable import TrainableModel, TrainingItem
from foldwise.neural.sharding import join_remaining_passes
from foldwise.neural.tokenization.examples import Example, batch_by_token_budget
from foldwise.neural.training.awp import perturb_weights
from foldwise.neural.training.ema import ExponentialMovingAverage
from foldwise.neural.training.parameter_groups import build_parameter_groups, get_dense_matrices
from foldwise.neural.training.resumption import Stateful, iter_resumable_steps
from foldwise.neural.training.step import EagerStep, Step

logger = logging.getLogger(__name__)

# Reading a loss waits for the GPU, so losses are read in groups of this many steps.
GPU_STEPS_PER_READ = 50
# The displayed loss is the mean of this many steps.
LOSS_WINDOW = 20

# Both have the optimizer keys and the encoding keys.
TrainerConfig = TrainingConfig | ResolvedMlmConfig


class EpochObserver(Stateful, Protocol):
    def start_epoch(self, trainer: "Trainer") -> None:
        """Inspect the model before an epoch's first step, without changing it."""


def train_model(
    model: TrainableModel,
    examples: Sequence[Example],
    build_item: Callable[[Example], TrainingItem],
    config: TrainerConfig,
    rng: np.random.Generator,
    description: str,
    state_path: Path | None = None,
    observer: EpochObserver | None = None,
) -> list[float]:
    """Train `model` in place and return each step's loss. There is no early stopping or checkpoint selection.

    `build_item` attaches the targets to an example. It is called in every epoch, so it can draw new masks or noise.
    The loop saves its state in `state_path` periodically, and resumes from there.
    """
    batches = list(iter_shuffled_batches(examples, config, rng))
    steps_per_epoch = len(batches) // config.epochs
    trainer = Trainer(model, len(batches), config, description)
    trainer.reserve(batches, build_item)
    components: list[Stateful] = [trainer, observer] if observer else [trainer]
    with create_progress_bar(description, len(batches), "step") as bar:
        for step_index in iter_resumable_steps(len(batches), state_path, trainer.describe_setup(), rng, components):
            if observer and step_index % steps_per_epoch == 0:
                observer.start_epoch(trainer)
            # Every process builds every item, so that masks and noise do not depend on the process count.
            trainer.step(list(map(build_item, batches[step_index])))
            if len(trainer.losses) > step_index:  # A GPU's losses are read in groups.
                mean_loss = float(np.mean(trainer.losses[-LOSS_WINDOW:]))
                bar.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)
                tracking.log_loss(description, mean_loss, step_index + 1)
            bar.update(step_index + 1 - bar.n)
    trainer.finish()
    return trainer.losses


class Trainer:
    """A model's optimizer and schedule, for a known number of steps."""

    def __init__(self, model: TrainableModel, step_count: int, config: TrainerConfig, description: str) -> None:
        self.model = model.to(hardware.get_device()).train()
        self.step_count = step_count
        self.config = config
        self.description = description
        self.mixed_precision = hardware.get_mixed_precision(config)
        self.backend = _create_step(model, config, self.mixed_precision)
        self.matrices = [matrix for matrix in get_dense_matrices(model.encoder) if matrix.requires_grad]
        # Allocated now, so that a lack of memory shows in a backward pass, which can lower its token budget.
        self.matrix_backups = [torch.empty_like(matrix) for matrix in self.matrices] if config.awp else []
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.ema = ExponentialMovingAverage(self.parameters, config.ema) if config.ema else None
        self.budget = hardware.TokenBudget(config)
        self.losses: list[float] = []
        self.unread_results: list[Tensor] = []
        self.perturbed_steps = 0
        self.skipped_steps = 0

    def reserve(self, batches: Sequence[Sequence[Example]], build_item: Callable[[Example], TrainingItem]) -> None:
        """Size the buffers for all `batches`. This is optional, and saves graph captures and memory on a GPU."""
        self.backend.reserve(batches, self.budget.max_tokens, lambda batch: self.backward(list(map(build_item, batch))))

    def step(self, items: Sequence[TrainingItem]) -> None:
        """Take one optimizer step on `items`, which are the whole batch in every process."""
        config = self.config
        step_index = len(self.losses) + len(self.unread_results)
        if not self.model.training:  # The call visits every module.
            self.model.train()
        loss = self.backward(items).clone()
        if config.awp and self.matrices and step_index >= int(config.awp_start * self.step_count):
            # AWP: the whole batch gives the direction, and the update uses only the gradient at the perturbed weights.
            with perturb_weights(self.matrices, self.matrix_backups, config.awp):
                self.backend.refresh_weights()
                self.backward(items)
            self.backend.refresh_weights()
            self.perturbed_steps += 1
        lr_multiplier = compute_lr_multiplier(step_index, self.step_count, config.warmup)
        grad_norm = self.backend.update(lr_multiplier, config.max_grad_norm)
        if self.ema:
            self.ema.update()
        self.unread_results.append(torch.stack([loss, grad_norm]))
        if loss.is_cpu or len(self.unread_results) == GPU_STEPS_PER_READ:
            self._read_results()

    def backward(self, items: Sequence[TrainingItem]) -> Tensor:
        """Set the gradient of the mean loss over all processes' items, and return that loss.

        Processes all-reduce their gradients once, at the end. So each may take as many micro-batches as
        its shard and its memory need, or none.
        """
        shard = sorted(items, key=len)[distributed.get_rank() :: distributed.get_world_size()]
        total_size = sum(item.size for item in items)
        loss = self.budget.run_with_oom_retry(lambda budget: self.backend.compute_gradients(shard, total_size, budget))
        join_remaining_passes(self.model.encoder, with_backward=True)
        if distributed.get_world_size() > 1:
            all_reduce_sum([loss, *self.backend.get_gradients()])
        return loss

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Give the model, in this block, the weights that `finish` would leave it with."""
        self._swap_ema()
        yield
        self._swap_ema()

    def describe_setup(self) -> str:
        """Return what must be equal for `load_state` to accept a state."""
        device = f"{distributed.get_world_size()} x {hardware.get_device().type}"
        return f"{type(self.backend).__name__} on {device} with mixed precision {self.mixed_precision!r}"

    def get_state(self) -> dict[str, Any]:
        """Return all that `step` changes, which excludes frozen parameters."""
        self._read_results()
        return {
            "tensors": [tensor.detach() for tensor in self._list_state_tensors()],
            "backend": self.backend.get_state(),
            "history": (self.losses, self.perturbed_steps, self.skipped_steps),
        }

    @torch.no_grad()
    def load_state(self, state: dict[str, Any]) -> None:
        # In place, because captured graphs and flat buffers refer to these tensors' memory.
        for tensor, saved_tensor in zip(self._list_state_tensors(), state["tensors"], strict=True):
            tensor.copy_(saved_tensor)
        self.backend.load_state(state["backend"])
        self.backend.refresh_weights()
        self.losses, self.perturbed_steps, self.skipped_steps = state["history"]
        if self.ema:
            self.ema.step_count = len(self.losses)

    def finish(self) -> None:
        """Check the remaining losses, free the gradients and apply the EMA. No step may follow."""
        self._read_results()
        self.backend.release()
        if self.ema:
            self.ema.swap_with_model()
        if self.perturbed_steps:
            logger.info(f"{self.description}: AWP was applied in {self.perturbed_steps} of {self.step_count} steps.")
        if self.skipped_steps:
            logger.info(f"{self.description}: fp16 overflow skipped {self.skipped_steps} of {self.step_count} steps.")

    def _list_state_tensors(self) -> list[Tensor]:
        return [*self.parameters, *self.model.buffers(), *(self.ema.averages if self.ema else [])]

    def _swap_ema(self) -> None:
        if self.ema:
            self.ema.swap_with_model()
            self.backend.refresh_weights()

    def _read_results(self) -> None:
        results = torch.stack(self.unread_results).tolist() if self.unread_results else []
        self.unread_results.clear()
        for loss, grad_norm in results:
            self.losses.append(loss)
            has_overflowed = not math.isfinite(grad_norm)
            # Under fp16 an infinite gradient only tells the loss scaler to skip the step.
            if not math.isfinite(loss) or (has_overflowed and self.mixed_precision != "fp16"):
                raise UserError(
                    f"{self.description}: the loss or its gradient is not finite at step {len(self.losses)} of "
                    f"{self.step_count}. Lower lr, raise warmup or set precision: fp32 in params.yaml."
                )
            self.skipped_steps += has_overflowed


def _create_step(model: TrainableModel, config: OptimizerConfig, mixed_precision: str) -> Step:
    parameter_groups = build_parameter_groups(model, config)
    dtype = hardware.DTYPES[mixed_precision]
    # The two implementations lay out their gradients differently, so all processes must take the same one.
    if all(all_gather_objects([can_use_fused_path(model.encoder, dtype, for_training=True)])):
        from foldwise.neural.fused.step import FusedStep  # Requires Triton.

        return FusedStep(model, parameter_groups, dtype)
    return EagerStep(model, parameter_groups, mixed_precision)


@torch.no_grad()
def compute_mean_loss(model: TrainableModel, items: Sequence[TrainingItem], encoding_config: EncodingConfig) -> float:
    model.to(hardware.get_device()).eval()
    is_padded = not model.encoder.supports_packed_batches
    batches = batch_by_token_budget(items, hardware.get_token_budget(encoding_config), is_padded)
    with hardware.autocast(encoding_config):
        return sum(model(batch).item() for batch in batches) / sum(item.size for item in items)


def compute_lr_multiplier(step_index: int, step_count: int, warmup: float) -> float:
    """Return the factor of the learning rate schedule: linear warmup and linear decay, with no step at zero."""
    warmup_steps = int(step_count * warmup)
    if step_index < warmup_steps:
        return (step_index + 1) / (warmup_steps + 1)
    return (step_count - step_index) / (step_count - warmup_steps)


def count_training_steps(examples: Sequence[Example], config: OptimizerConfig) -> int:
    return config.epochs * math.ceil(len(examples) / config.batch_size)


def iter_shuffled_batches(
    examples: Sequence[Example], config: OptimizerConfig, rng: np.random.Generator
) -> Iterator[list[Example]]:
    """Yield all epochs' batches. Their sizes are even, so that no epoch ends with a full step on one or two rows."""
    batch_count = math.ceil(len(examples) / config.batch_size)
    for _ in range(config.epochs):
        for indices in np.array_split(rng.permutation(len(examples)), batch_count):
            yield [examples[index] for index in indices]


def seed_rngs(*keys: int) -> np.random.Generator:
    """Seed torch and return a generator, both from `keys` alone, so that resuming does not change a result."""
    rng = np.random.default_rng(keys)
    torch.manual_seed(int(rng.integers(2**31)))
    return rng
