"""Training inside another program, whose logging and global library state are restored afterwards."""

__lazy_modules__ = ["accelerate.state", "torch"]

import gc
import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from accelerate.state import AcceleratorState, PartialState

from foldwise.core.command import GC_THRESHOLD, configure_logging


@contextmanager
def show_progress(verbose: bool) -> Iterator[None]:
    """With `verbose`, print messages and progress bars as a command does, unless the host has set a log level."""
    logger = logging.getLogger("foldwise")
    handlers = list(logger.handlers)
    level = logger.level
    propagate = logger.propagate
    if verbose and level == logging.NOTSET:
        configure_logging()
    try:
        yield
    finally:
        logger.handlers = handlers
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def defer_garbage_collection() -> Iterator[None]:
    """Detect reference cycles as rarely as a command does."""
    thresholds = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def isolate_training_state() -> Iterator[None]:
    """Restore the random generators and accelerate's singletons, which training overwrites."""
    states = [
        (state_class._shared_state, dict(state_class._shared_state)) for state_class in (AcceleratorState, PartialState)
    ]
    random_state = random.getstate()
    for state, _ in states:
        state.clear()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count())), torch.enable_grad():
            yield
    finally:
        random.setstate(random_state)
        for state, saved_state in states:
            state.clear()
            state.update(saved_state)
