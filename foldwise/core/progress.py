"""Durations, and progress bars on standard error that appear only if the `foldwise` logger is enabled for INFO."""

import logging
import sys

from tqdm import tqdm

from foldwise.core import distributed

logger = logging.getLogger(__name__)


def create_progress_bar(description: str, total: int | None, unit: str) -> tqdm:
    """Return a bar that stays hidden for the first two seconds, and updates rarely in a log file."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        disable=distributed.get_rank() > 0 or not logger.isEnabledFor(logging.INFO),
        delay=2,
        mininterval=0.5 if sys.stderr.isatty() or "ipykernel" in sys.modules else 15,
        leave=False,
        smoothing=0.1,
    )


def format_duration(seconds: float) -> str:
    """Return a duration such as "<1 s", "12 s", "3.5 min" or "1.2 h"."""
    if seconds < 1:
        return "<1 s"
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"
