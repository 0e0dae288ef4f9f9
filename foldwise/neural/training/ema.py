"""An exponential moving average (EMA) of the parameters, which replaces them at the end of training."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class ExponentialMovingAverage:
    def __init__(self, parameters: Sequence[nn.Parameter], decay: float) -> None:
        self.parameters = parameters
        self.decay = decay
        self.step_count = 0
        self.averages = [parameter.detach().clone() for parameter in parameters]

    @torch.no_grad()
    def update(self) -> None:
        """Add the current parameters. The decay warms up, or a short run would end near its initial parameters."""
        self.step_count += 1
        decay = min(self.decay, self.step_count / (self.step_count + 9))
        get_ema_multi_avg_fn(decay)(self.averages, self.parameters, self.step_count)

    @torch.no_grad()
    def swap_with_model(self) -> None:
        for average, parameter in zip(self.averages, self.parameters, strict=True):
            weights = parameter.clone()
            parameter.copy_(average)
            average.copy_(weights)
