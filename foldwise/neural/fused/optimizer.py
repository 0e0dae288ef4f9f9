"""AdamW on flat buffers, with dynamic loss scaling for fp16 and no host synchronization."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.neural.batch_shape import round_up
from foldwise.neural.kernels.adamw import BLOCK_SIZE, adamw_kernel
from foldwise.neural.kernels.linear import Linear, LinearGradients
from foldwise.neural.training.parameter_groups import ADAM_BETAS, ADAM_EPS

# The defaults of torch.amp.GradScaler.
INITIAL_LOSS_SCALE = 2.0**16
LOSS_SCALE_GROWTH: dict[str, Any] = {"scale_growth_factor": 2.0, "scale_backoff_factor": 0.5, "growth_interval": 2000}


class FlatAdamW:
    """Until `release`, each parameter and its `.grad` are views of one buffer each.

    The buffers hold the matrices of `linear_groups`, then their biases, then all other parameters. The first two
    parts also have a copy in `dtype`. The modules of a group are adjacent, so they act as one linear layer.
    """

    def __init__(
        self, parameter_groups: list[dict[str, Any]], linear_groups: Sequence[Sequence[nn.Linear]], dtype: torch.dtype
    ) -> None:
        settings = {
            parameter: (group["lr"], group["weight_decay"])
            for group in parameter_groups
            for parameter in group["params"]
        }
        trained = [modules for modules in linear_groups if modules[0].weight in settings]
        matrices = [[module.weight for module in modules] for modules in trained]
        biases = [[module.bias for module in modules] for modules in trained if modules[0].bias is not None]
        linear_parameters = {parameter for segment in matrices + biases for parameter in segment}
        segments = matrices + biases + [[parameter] for parameter in settings if parameter not in linear_parameters]
        sizes = np.array([round_up(sum(map(torch.numel, segment)), BLOCK_SIZE) for segment in segments])
        device = segments[0][0].device

        self.parameters = list(settings)
        self.weights = torch.zeros(int(sizes.sum()), device=device)
        self.ranges: dict[Tensor, slice] = {}
        for segment, start in zip(segments, (sizes.cumsum() - sizes).tolist(), strict=True):
            for parameter in segment:
                self.ranges[parameter] = slice(start, start + parameter.numel())
                parameter.data = self.weights[self.ranges[parameter]].view_as(parameter).copy_(parameter.detach())
                start += parameter.numel()
        self.gradients = torch.zeros_like(self.weights)
        for parameter in self.parameters:
            parameter.grad = self.gradients[self.ranges[parameter]].view_as(parameter)
        self.matrix_size = int(sizes[: len(matrices)].sum())
        self.half_weights = self.weights[: sizes[: len(matrices) + len(biases)].sum()].to(dtype)
        self.means = torch.zeros_like(self.weights)
        self.variances = torch.zeros_like(self.weights)
        block_settings = np.array([settings[segment[0]] for segment in segments], np.float32)
        self.block_settings = torch.as_tensor(block_settings.repeat(sizes // BLOCK_SIZE, 0), device=device)
        self.step_count = torch.zeros((), device=device)
        self.scales_loss = dtype == torch.float16
        self.loss_scale = torch.full((), INITIAL_LOSS_SCALE if self.scales_loss else 1.0, device=device)
        self.finite_step_count = torch.zeros((), dtype=torch.int32, device=device)
        self.is_accumulating = False
        """Whether the matrices' gradients hold an earlier micro-batch of this step."""

    def get_linear(self, modules: Sequence[nn.Linear]) -> Linear:
        """Return one of the trained `linear_groups` as a layer on these buffers."""

        def get_view(buffer: Tensor, name: str) -> Any:
            first = getattr(modules[0], name)
            if first is None:
                return None
            last = getattr(modules[-1], name)
            return buffer[self.ranges[first].start : self.ranges[last].stop].view(-1, *first.shape[1:])

        gradients = LinearGradients(
            get_view(self.gradients, "weight"), get_view(self.gradients, "bias"), lambda: self.is_accumulating
        )
        return Linear(get_view(self.half_weights, "weight"), get_view(self.half_weights, "bias"), gradients)

    def zero_grad(self) -> None:
        """The next backward pass overwrites the matrices' gradients, so only the rest is zeroed."""
        self.gradients[self.matrix_size :].zero_()
        self.is_accumulating = False

    def refresh_half_weights(self) -> None:
        self.half_weights.copy_(self.weights[: len(self.half_weights)])

    def step(self, lr_factor: float, max_grad_norm: float) -> Tensor:
        """Clip and update, unless the gradient's norm is not finite. Return that norm."""
        grad_norm = torch.linalg.vector_norm(self.gradients) / self.loss_scale
        is_finite = (grad_norm < torch.inf).float()
        self.step_count += is_finite
        buffers = self.weights, self.gradients, self.means, self.variances, self.half_weights
        scalars = grad_norm, self.loss_scale, self.step_count, float(lr_factor), float(max_grad_norm)
        half_block_count = len(self.half_weights) // BLOCK_SIZE
        adamw_kernel[(len(self.block_settings),)](
            *buffers, half_block_count, self.block_settings, *scalars, *ADAM_BETAS, ADAM_EPS, BLOCK_SIZE, num_warps=8
        )
        if self.scales_loss:
            torch._amp_update_scale_(self.loss_scale, self.finite_step_count, 1 - is_finite, **LOSS_SCALE_GROWTH)
        return grad_norm

    def release(self) -> None:
        """Give each parameter separate storage again."""
        del self.means, self.variances
        for parameter in self.parameters:
            parameter.grad = None
            parameter.data = parameter.data.clone()
