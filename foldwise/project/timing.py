"""Timers for the cost estimates, and the fixed costs of running stages on this machine."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from foldwise.core.files import hash_paths

MAX_REPEAT_COUNT = 3
MIN_TIMED_SECONDS = 0.3
TIMED_FILE_BYTES = 2**23
# Relative to importing torch and transformers: the start-up of a stage without them, and DVC's work per stage.
STAGE_STARTUP_RATIO = 0.25
# How often a checkpoint's size is written and hashed: saving, storing and exporting it, and then DVC's cache.
IN_PROCESS_COPY_COUNT = 3
DVC_COPY_COUNT = 7


@dataclass(frozen=True)
class Overhead:
    """The seconds that do not depend on the amount of text."""

    import_seconds: float = 0
    """Importing torch and transformers."""
    stage_seconds: float = 0
    """Starting any stage."""
    torch_stage_seconds: float = 0
    """What a stage that imports torch takes in addition."""
    seconds_per_checkpoint_byte: float = 0

    @classmethod
    def measure(cls, startup_seconds: float, uses_dvc: bool) -> Self:
        """Measure it for one process per stage, or for a single process that has imported everything already.

        Args:
            startup_seconds: The duration of this process's imports so far, which must not include torch.
        """
        start_time = time.perf_counter()
        for name in ("foldwise.members.kinds.network", "foldwise.members.kinds.tfidf"):
            import_module(name)
        import_seconds = startup_seconds + time.perf_counter() - start_time
        seconds_per_byte = measure_seconds(_write_and_hash_file) / TIMED_FILE_BYTES
        if not uses_dvc:
            return cls(import_seconds, 0, 0, IN_PROCESS_COPY_COUNT * seconds_per_byte)
        stage_seconds = STAGE_STARTUP_RATIO * import_seconds
        return cls(import_seconds, stage_seconds, import_seconds - stage_seconds, DVC_COPY_COUNT * seconds_per_byte)


class MeasurementCache:
    """Shares measurements between the estimates of several plans for the same data."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def get_or_measure[Result](self, key: Hashable, measure: Callable[[], Result]) -> Result:
        if key not in self._results:
            self._results[key] = measure()
        return self._results[key]


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the mean duration of a call after a warm-up call. The minimum would hide other load on the machine."""
    function()
    start_time = time.perf_counter()
    call_count = 0
    elapsed_seconds = 0.0
    while call_count < MAX_REPEAT_COUNT and elapsed_seconds < MIN_TIMED_SECONDS:
        function()
        call_count += 1
        elapsed_seconds = time.perf_counter() - start_time
    return elapsed_seconds / call_count


def _write_and_hash_file() -> None:
    with TemporaryDirectory() as directory:
        path = Path(directory, "weights")
        path.write_bytes(bytes(TIMED_FILE_BYTES))
        hash_paths([path])
