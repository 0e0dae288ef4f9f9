"""Periodic checkpoints of a running training loop. On a CPU, a resumed loop gives a bit-identical result.

A resumed run repeats its deterministic setup, including the shuffle of all epochs, and then restores everything that
steps change. Each phase of a schedule has its own state file, so a finished phase repeats the steps after its last one.
"""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from foldwise.core import distributed
from foldwise.core.files import TEMPORARY_PREFIX, write_atomically
from foldwise.neural import hardware

logger = logging.getLogger(__name__)

# A schedule has up to two phases, so a kill loses less than ten minutes.
CHECKPOINT_INTERVAL_SECONDS = 270.0
# Processes must agree on when to save, and asking each other waits for the GPU.
DISTRIBUTED_STEPS_PER_CHECK = 10
STATE_DIRECTORY = f"{TEMPORARY_PREFIX}state"


class Stateful(Protocol):
    def get_state(self) -> Any:
        """Return tensors, Python scalars and containers of them. They may alias the live state."""

    def load_state(self, state: Any) -> None: ...


def get_state_path(output_directory: Path, name: str) -> Path:
    """Return the state file of the loop `name`, among those that train the model in `output_directory`."""
    return output_directory / STATE_DIRECTORY / f"{name}.pt"


def remove_states(output_directory: Path) -> None:
    if distributed.get_rank() == 0:
        shutil.rmtree(output_directory / STATE_DIRECTORY, ignore_errors=True)


def iter_resumable_steps(
    step_count: int, path: Path | None, setup: str, rng: np.random.Generator, components: Sequence[Stateful]
) -> Iterator[int]:
    """Restore the state in `path`, if any, then yield the indices of the remaining steps, and save between them.

    Args:
        path: The state file. With None, nothing is restored or saved.
        setup: Describes whatever the state's layout depends on. A state with another description is ignored.
        rng: With torch's generators, the only source of random numbers in a step.
        components: Everything else that a step changes. It must be the same in every process of the group.
    """
    if not path:
        yield from range(step_count)
        return
    components = [*components, _RandomState(rng)]
    first_step = _load_state(path, setup, components)
    deadline = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
    for step_index in range(first_step, step_count):
        if step_index > first_step and _is_due(deadline, step_index):
            state = {"setup": setup, "step": step_index, "components": [part.get_state() for part in components]}
            _save_state(state, path)
            deadline = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
        yield step_index


def _is_due(deadline: float, step_index: int) -> bool:
    if distributed.get_world_size() > 1 and step_index % DISTRIBUTED_STEPS_PER_CHECK:
        return False
    return any(distributed.all_gather_objects([time.monotonic() >= deadline]))


def _save_state(state: dict[str, Any], path: Path) -> None:
    if distributed.get_rank():
        return
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # Closing the archive hides the OSError of a full disk.
            raise error.__context__ or error from None


def _load_state(path: Path, setup: str, components: Sequence[Stateful]) -> int:
    """Return the number of steps that the restored state has taken, or 0 if there is none."""
    if not path.exists():
        return 0
    state = torch.load(path, "cpu", weights_only=True)
    if state["setup"] != setup:
        logger.info(f"The checkpoint is from {state['setup']}, but this run uses {setup}. Starting from step 1.")
        return 0
    for component, component_state in zip(components, state["components"], strict=True):
        component.load_state(component_state)
    logger.info(f"Resuming after step {state['step']}.")
    return state["step"]


class _RandomState:
    """The generators of every process in the group. torch's differ, because each process has its own dropout masks."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.uses_gpu = hardware.get_device().type == "cuda"

    def get_state(self) -> list[Any]:
        gpu_state = torch.cuda.get_rng_state() if self.uses_gpu else None
        return distributed.all_gather_objects([(self.rng.bit_generator.state, torch.get_rng_state(), gpu_state)])

    def load_state(self, state: list[Any]) -> None:
        self.rng.bit_generator.state, cpu_state, gpu_state = state[distributed.get_rank()]
        torch.set_rng_state(cpu_state)
        if self.uses_gpu:
            torch.cuda.set_rng_state(gpu_state)
