"""Live losses and validation scores in TensorBoard, through accelerate's tracker, if FOLDWISE_TENSORBOARD is set.

Like logging, it is write-only: training code passes predictions in, and gets neither labels nor scores back.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldwise.core import distributed
from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.environment import read_env_path
from foldwise.core.errors import UserError

TENSORBOARD_ENV_VAR = "FOLDWISE_TENSORBOARD"

# Maps the indices of training rows and their predictions to scores by metric name.
ValidationScorer = Callable[[IntArray, FloatArray], dict[str, float]]


@dataclass
class _Run:
    directory: Path
    name: str
    description: str
    score_rows: ValidationScorer | None
    cleanup: ExitStack

    @cached_property
    def tracker(self) -> Any:
        """Started on first use, so that a member without a neural network never imports torch."""
        import_module("accelerate").PartialState()  # The tracker's logger requires it.
        tracker = import_module("accelerate.tracking").TensorBoardTracker(self.name, self.directory)
        tracker.main_process_only = False  # Each fold's process group has a writer.
        tracker.start()
        self.cleanup.callback(tracker.finish)
        return tracker


_current_run: ContextVar[_Run | None] = ContextVar("tracked_run", default=None)


@contextmanager
def track_run(description: str, key: str, score_rows: ValidationScorer | None = None) -> Iterator[None]:
    """Send what this block logs to one TensorBoard run. Its name includes `key`, so only a resumed run continues it."""
    directory = read_env_path(TENSORBOARD_ENV_VAR)
    if directory and not find_spec("tensorboard"):
        raise UserError(f"{TENSORBOARD_ENV_VAR} is set, but TensorBoard is missing. Run `pip install tensorboard`.")
    with ExitStack() as cleanup:
        if directory and distributed.get_rank() == 0:
            name = Path(os.environ.get("DVC_EXP_NAME", ""), f"{description} ({key[:8]})")
            token = _current_run.set(_Run(directory, str(name), description, score_rows, cleanup))
            cleanup.callback(_current_run.reset, token)
        yield


def is_enabled() -> bool:
    return bool(os.environ.get(TENSORBOARD_ENV_VAR))


def log_loss(description: str, loss: float, step: int) -> None:
    """Log under what `description` adds to the run's, such as the seed and the phase."""
    if run := _current_run.get():
        phase = description.removeprefix(run.description).strip(", ")
        run.tracker.log({f"loss/{phase or 'training'}": loss}, step)


def log_validation(rows: IntArray, values: FloatArray, epoch: int, suffix: str = "") -> None:
    """Log the score of `values` (rows x outputs) on the training rows with the indices `rows`."""
    if (run := _current_run.get()) and run.score_rows:
        scores = run.score_rows(rows, values)
        run.tracker.log({f"validation/{name}{suffix}": score for name, score in scores.items()}, epoch)
