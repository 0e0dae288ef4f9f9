"""Counting optimizer steps, and interrupting training at a given step."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from foldwise.neural.training.trainer import Trainer


@contextmanager
def count_steps(max_count=None):
    """Yield an object whose `count` is the number of steps so far. One beyond `max_count` raises InterruptedError."""
    counter = SimpleNamespace(count=0)
    take_step = Trainer.step

    def step(trainer, items):
        if counter.count == max_count:
            raise InterruptedError
        take_step(trainer, items)
        counter.count += 1

    with patch.object(Trainer, "step", step):
        yield counter
