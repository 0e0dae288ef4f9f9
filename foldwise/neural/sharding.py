"""Fully sharded data parallelism (FSDP) for the frozen layers of a LoRA decoder, when `accelerate launch` enables it.

The adapter and the head stay replicated, so the training loop all-reduces and saves them as it does without sharding.
Every pass through a sharded layer is a collective operation, but processes have different numbers of micro-batches. So
a process that has finished runs empty passes until all have.
"""

__lazy_modules__ = ["torch.distributed.device_mesh", "torch.distributed.fsdp"]

import numpy as np
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from foldwise.core import distributed
from foldwise.neural import hardware
from foldwise.neural.modeling.encoder import Encoder
from foldwise.neural.tokenization.examples import Example, Span

_EMPTY_BATCH = [Example(np.zeros(1, np.int32), (Span(0, 0, 1),))]


def shard_frozen_layers(encoder: Encoder, layers: nn.ModuleList) -> None:
    """Move this process's shard of each layer's frozen weights to its device. The other weights are not moved."""
    # Not `Accelerator.prepare`, which would shard the adapter too, and reduce its gradient in every micro-batch.
    frozen = {parameter for parameter in layers.parameters() if not parameter.requires_grad}
    mesh = init_device_mesh(hardware.get_device().type, (distributed.get_world_size(),))
    replicated = set(encoder.parameters()) - frozen
    for module in [*layers, encoder]:
        fully_shard(module, mesh=mesh, reshard_after_forward=True, ignored_params=replicated)
    encoder.register_forward_pre_hook(_announce_pass, prepend=True)
    encoder.is_sharded = True


def join_remaining_passes(encoder: Encoder, with_backward: bool) -> None:
    """Take part in the other processes' passes through `encoder`, until each has called this function."""
    while encoder.is_sharded and any(distributed.all_gather_objects([False])):
        with torch.set_grad_enabled(with_backward):
            hidden_states = encoder(_EMPTY_BATCH)
        if with_backward:
            (0 * hidden_states.sum()).backward()


def _announce_pass(_: nn.Module, arguments: tuple) -> None:
    """Tell the processes in `join_remaining_passes` that this one has another micro-batch."""
    if arguments[0][0] is not _EMPTY_BATCH[0]:
        distributed.all_gather_objects([True])
