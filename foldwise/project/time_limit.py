"""Binary search for the best candidate plan whose estimated time is within a limit."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache

import pandas as pd

from foldwise.core.errors import UserError
from foldwise.core.progress import format_duration

# A plan is chosen only if it would still fit at this multiple of its estimate.
SAFETY_FACTOR = 1.15
# The minimum that an error suggests must still suffice when the next measurement is slower.
MINIMUM_MARGIN = 1.1


def parse_time_limit(value: str | float | timedelta) -> float:
    """Return the seconds of a duration such as "90s", "30m" or "1h30m". A number is in seconds."""
    try:
        duration = pd.Timedelta(value, "s") if isinstance(value, int | float) else pd.Timedelta(value)
        seconds = duration.total_seconds()
    except (ValueError, TypeError, OverflowError):
        seconds = 0
    if not seconds >= 1 or (isinstance(value, str) and value.strip().isdigit()):
        raise UserError(f"--time-limit must be a duration with a unit, such as 90s, 30m or 1h30m, got {value!r}.")
    return seconds


def select_within_limit[Candidate](
    candidates: Sequence[Candidate],
    estimate_seconds: Callable[[Candidate], float],
    time_limit: float,
    start_time: float | None,
) -> tuple[Candidate, float]:
    """Return the last of `candidates` that fits, and its estimate. The search measures few, so it downloads few.

    Args:
        candidates: In ascending order of time.
        start_time: The value of `time.perf_counter` at which the limit began, or None if it begins after the search.
    """
    get_estimate = cache(estimate_seconds)

    def compute_required_seconds(candidate: Candidate) -> float:
        seconds = SAFETY_FACTOR * get_estimate(candidate)
        return seconds if start_time is None else seconds + time.perf_counter() - start_time

    fitting_count = bisect_right(candidates, time_limit, key=compute_required_seconds)
    # The rest of the search may have used up the time that a candidate had left.
    for candidate in reversed(candidates[:fitting_count]):
        if compute_required_seconds(candidate) <= time_limit:
            return candidate, get_estimate(candidate)
    minimum = MINIMUM_MARGIN * compute_required_seconds(candidates[0])
    suggestion = f"{10 * math.ceil(minimum / 10)}s" if minimum < 300 else f"{math.ceil(minimum / 60)}m"
    raise UserError(
        f"--time-limit must be at least {suggestion} for this data on this machine, got {format_duration(time_limit)}. "
        "Raise it, or use fewer training and test rows."
    )
