"""Wall-clock and peak memory measurement, and Markdown table output."""

import resource
import sys
import time
from collections.abc import Callable
from statistics import median

import numpy as np

MAX_ROUNDS = 5
# Calls of a few milliseconds get further rounds, because the median of five is too noisy.
MIN_SECONDS_PER_COMPARISON = 2
SECONDS_PER_COMPARISON = 40


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_interleaved(*functions: Callable[[], object], time_budget: float = SECONDS_PER_COMPARISON) -> list[float]:
    """Return each function's median seconds over round-robin calls. No round starts after `time_budget` seconds."""
    rounds: list[list[float]] = []
    while (len(rounds) < MAX_ROUNDS or np.sum(rounds) < MIN_SECONDS_PER_COMPARISON) and np.sum(rounds) < time_budget:
        rounds.append(list(map(measure_seconds, functions)))
    return [median(durations) for durations in zip(*rounds, strict=True)]


def warm_up(*functions: Callable[[], object]) -> None:
    """Call each function once, so that model loading and per-shape kernel compilation are not timed."""
    for function in functions:
        function()


def get_peak_gigabytes(rusage_target: int) -> float:
    """Return the peak resident set size of `resource.RUSAGE_SELF` or `resource.RUSAGE_CHILDREN`."""
    return resource.getrusage(rusage_target).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*column_names: str) -> None:
    print_row(*column_names)
    print_row("---", *["---:"] * (len(column_names) - 1))
