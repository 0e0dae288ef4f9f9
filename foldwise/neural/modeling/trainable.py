"""The interfaces of the models and the training items that the training loop accepts."""

from collections.abc import Sequence
from typing import Any, Protocol

from torch import Tensor, nn

from foldwise.core.arrays import Arrays
from foldwise.neural.batch_shape import BatchShape
from foldwise.neural.hardware import send_arrays
from foldwise.neural.modeling.encoder import Encoder
from foldwise.neural.tokenization.examples import Example


class TrainingItem(Protocol):
    """An example with its targets."""

    def __len__(self) -> int: ...

    @property
    def example(self) -> Example: ...

    @property
    def size(self) -> float:
        """The number of terms that it adds to the loss."""


class TrainableModel(nn.Module):
    """An encoder with a head. Calling it on a list of its items gives the summed loss."""

    encoder: Encoder
    is_head_untrained = True
    """Whether the head trains at `head_lr` instead of `lr`."""
    has_custom_code = False
    """Whether the head calls the user's code, which may keep state, read tensors on the host or draw random numbers."""

    def collate_targets(self, items: Sequence[Any], shape: BatchShape | None) -> Arrays:
        """Build the inputs of `compute_loss` on the host. Given a `shape`, their sizes depend on it alone."""
        raise NotImplementedError

    def compute_loss(self, hidden_states: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """Sum the loss without host synchronization. `hidden_states` is tokens x hidden size, padding included."""
        raise NotImplementedError

    def forward(self, items: Sequence[TrainingItem]) -> Tensor:
        hidden_states = self.encoder([item.example for item in items])
        return self.compute_loss(hidden_states, send_arrays(self.collate_targets(items, None), hidden_states.device))
