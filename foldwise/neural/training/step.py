"""The training step interface (gradient accumulation and the optimizer update), and its eager implementation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import Tensor

from foldwise.neural import hardware
from foldwise.neural.modeling.trainable import TrainableModel, TrainingItem
from foldwise.neural.packed.dropout import seed_thread_generator
from foldwise.neural.tokenization.examples import Example, batch_by_token_budget
from foldwise.neural.training.parameter_groups import ADAM_BETAS, ADAM_EPS
from foldwise.neural.worker_pool import CpuWorkerPool


class Step(ABC):
    def reserve(  # noqa: B027
        self, batches: Sequence[Sequence[Example]], token_budget: int, backward: Callable[[Sequence[Example]], object]
    ) -> None:
        """Prepare for these optimizer batches. `backward` runs a trial forward and backward pass."""

    @abstractmethod
    def compute_gradients(self, items: Sequence[TrainingItem], total_size: float, token_budget: int) -> Tensor:
        """Replace each parameter's gradient with that of the items' summed loss over `total_size`. Return that loss."""

    @abstractmethod
    def get_gradients(self) -> list[Tensor]:
        """Return tensors that hold all gradients, in the same shapes in every process."""

    def refresh_weights(self) -> None:  # noqa: B027
        """Update any copies of parameters that were changed outside `update`."""

    @abstractmethod
    def update(self, lr_factor: float, max_grad_norm: float) -> Tensor:
        """Clip the gradient and apply AdamW. Return the gradient's norm."""

    @abstractmethod
    def get_state(self) -> Any:
        """Return the state of the optimizer and of the loss scaler, without the parameters."""

    @abstractmethod
    def load_state(self, state: Any) -> None: ...

    @abstractmethod
    def release(self) -> None:
        """Free the gradients. No other method may be called afterwards."""


class EagerStep(Step):
    """Autograd and PyTorch's fused AdamW under accelerate, with data parallel worker threads on a CPU."""

    def __init__(self, model: TrainableModel, parameter_groups: list[dict[str, Any]], mixed_precision: str) -> None:
        AcceleratorState._reset_state()  # Allows a second precision, as in transformers' Trainer.
        self.accelerator = Accelerator(mixed_precision=mixed_precision, cpu=hardware.get_device().type == "cpu")
        self.model = model
        self.dtype = hardware.DTYPES[mixed_precision]
        self.parameters = [parameter for group in parameter_groups for parameter in group["params"]]
        self.base_lrs = [group["lr"] for group in parameter_groups]
        adamw = torch.optim.AdamW(parameter_groups, betas=ADAM_BETAS, eps=ADAM_EPS, fused=True)
        self.optimizer = self.accelerator.prepare(adamw)
        self.worker_pool = CpuWorkerPool()
        if self.accelerator.scaler:
            # GradScaler creates its scale on first use, and a process with no rows would step without one.
            self.accelerator.scaler.scale(torch.zeros((), device=hardware.get_device()))

    def compute_gradients(self, items: Sequence[TrainingItem], total_size: float, token_budget: int) -> Tensor:
        device = hardware.get_device()
        is_padded = not self.model.encoder.supports_packed_batches

        def compute_losses(shard: Sequence[TrainingItem]) -> Iterator[Tensor]:
            for batch in batch_by_token_budget(shard, token_budget, is_padded):
                # Cached casts would outlive AWP's perturbation and be shared between threads. accelerate's way to
                # disable them empties os.environ for a moment, which is not thread-safe.
                with torch.autocast(device.type, self.dtype, self.dtype != torch.float32, cache_enabled=False):
                    loss = self.model(batch) / total_size
                yield loss

        self.optimizer.zero_grad()
        is_thread_safe = self.model.encoder.is_thread_safe and not self.model.has_custom_code
        shards = self.worker_pool.split_batch(items, bool(self.model.encoder.adapter)) if is_thread_safe else [items]
        if len(shards) > 1:
            return self._backward_in_threads(list(map(compute_losses, shards)))
        total_loss = torch.zeros((), device=device)
        for loss in compute_losses(items):
            self.accelerator.backward(loss)
            total_loss += loss.detach()
        return total_loss

    def get_gradients(self) -> list[Tensor]:
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        return [parameter.grad for parameter in self.parameters]

    def update(self, lr_factor: float, max_grad_norm: float) -> Tensor:
        grad_norm = self.accelerator.clip_grad_norm_(self.parameters, max_grad_norm)
        for group, base_lr in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = base_lr * lr_factor
        self.optimizer.step()
        return grad_norm

    def get_state(self) -> Any:
        scaler = self.accelerator.scaler
        return self.optimizer.state_dict(), scaler.state_dict() if scaler else None

    def load_state(self, state: Any) -> None:
        optimizer_state, scaler_state = state
        self.optimizer.load_state_dict(optimizer_state)
        if self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(scaler_state)

    def release(self) -> None:
        self.optimizer.zero_grad()

    def _backward_in_threads(self, shard_losses: list[Iterator[Tensor]]) -> Tensor:
        """Sum the gradients per thread and then in shard order, so that rounding does not depend on timing."""

        def sum_shard(job: tuple[Iterator[Tensor], int]) -> list[Any]:
            losses, seed = job
            seed_thread_generator(seed)
            terms = ([loss.detach(), *torch.autograd.grad(loss, self.parameters, allow_unused=True)] for loss in losses)
            return reduce(_add_terms, terms)

        jobs = list(zip(shard_losses, torch.randint(2**31, (len(shard_losses),)).tolist(), strict=True))
        loss, *gradients = reduce(_add_terms, list(self.worker_pool.map(sum_shard, jobs)))
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        return loss


def _add_terms(sums: list[Any], terms: list[Any]) -> list[Any]:
    """Add elementwise, in place. None is the gradient of a parameter that the loss does not depend on."""
    return [b if a is None else a if b is None else a.add_(b) for a, b in zip(sums, terms, strict=True)]
