"""Pooling layers. Each is built from the encoder's hidden size, and reduces a span's tokens to one vector.

They take hidden states (spans x tokens x hidden size) and a mask (spans x tokens) that is False at padding.
"""

import torch
from torch import Tensor, nn


class MeanPooling(nn.Module):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()

    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        return (hidden_states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class FirstTokenPooling(MeanPooling):
    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        return hidden_states[:, 0]


class LastTokenPooling(MeanPooling):
    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        last_indices = (mask.sum(1) - 1)[:, None, None].expand(-1, 1, hidden_states.shape[2])
        return hidden_states.gather(1, last_indices)[:, 0]


class FirstLastTokenPooling(LastTokenPooling):
    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([hidden_states[:, 0], super().forward(hidden_states, mask)], 1)


class MeanMaxPooling(MeanPooling):
    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        means = super().forward(hidden_states, mask)
        return torch.cat([means, hidden_states.masked_fill(~mask[..., None], -torch.inf).amax(1)], 1)


class AttentionPooling(nn.Module):
    """Additive attention with one learned query. The query starts at zero, which gives mean pooling."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.keys = nn.Linear(hidden_size, hidden_size)
        self.query = nn.Parameter(torch.zeros(hidden_size))

    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        scores = (self.keys(hidden_states).tanh() * self.query).sum(2).masked_fill(~mask, -torch.inf)
        return (hidden_states * scores.softmax(1)[..., None]).sum(1)


POOLINGS = {
    "mean": MeanPooling,
    "first": FirstTokenPooling,
    "last": LastTokenPooling,
    "first_last": FirstLastTokenPooling,
    "mean_max": MeanMaxPooling,
    "attention": AttentionPooling,
}
