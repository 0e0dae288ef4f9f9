"""A thread-safe cache of loaded models under a memory budget.

Every call reads all models in the same order, so LRU eviction would never give a hit. Instead, the models that fit
stay resident, and the others are streamed: loaded, used and released, one at a time.
"""

__lazy_modules__ = ["psutil"]

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakSet

import psutil

# The free memory that the system reports ignores a container's limit.
MAX_CACHING_RSS_BYTES = 4 * 2**30

_caches: "WeakSet[ModelCache]" = WeakSet()
# Guards `_caches`, and writes to their entries. It is never held while a model loads or runs.
_entries_lock = Lock()


@dataclass(frozen=True)
class CacheEntry[Model]:
    model: Model
    byte_count: int
    is_resident_by_default: bool
    """Whether the model stays loaded if there is no memory budget."""
    device: str = "cpu"
    lock: AbstractContextManager[bool] = field(default_factory=Lock)


class ModelCache:
    """The loaded models of one `Predictor`, or of one member that is used by itself.

    Args:
        device: "cpu" or "cuda:N", for the neural networks. None selects a GPU if there is one.
        memory_budget: The maximum total bytes of the resident models. With None, each entry decides.
    """

    def __init__(self, device: str | None = None, memory_budget: float | None = None) -> None:
        self.device = device
        self.memory_budget = memory_budget
        self.entries: dict[Path, CacheEntry[Any]] = {}
        """The resident models. Writers replace the dict, so readers need no lock."""
        self._load_lock = Lock()
        with _entries_lock:
            _caches.add(self)

    @property
    def resident_bytes(self) -> int:
        return sum(entry.byte_count for entry in self.entries.values())

    def run_model[Model, Result](
        self, path: Path, load: Callable[[], CacheEntry[Model]], function: Callable[[Model], Result]
    ) -> Result:
        """Call `function` with exclusive access to the model at `path`. Neither callback may use this cache."""
        entry = self.entries.get(path)
        if entry is None:
            with self._load_lock:
                entry = self.entries.get(path) or load()
                if path not in self.entries and not self._admit_entry(path, entry):
                    try:
                        return function(entry.model)
                    finally:
                        del entry  # Before the next thread loads its model.
        with entry.lock:
            return function(entry.model)

    def evict_directory(self, directory: Path) -> None:
        """Release the models that were loaded from within `directory`."""
        with _entries_lock:
            self.entries = {path: entry for path, entry in self.entries.items() if not path.is_relative_to(directory)}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the settings without the models."""
        return type(self), (self.device, self.memory_budget)

    def _admit_entry(self, path: Path, entry: CacheEntry[Any]) -> bool:
        """Make `entry` resident if it fits, and return whether it does."""
        with _entries_lock:
            if self.memory_budget is None:
                fits = entry.is_resident_by_default
            else:
                fits = self.resident_bytes + entry.byte_count <= self.memory_budget
            if fits:
                self.entries = self.entries | {path: entry}
            return fits


def evict_device(device: str, active_model: object) -> bool:
    """Release the models on `device` in all caches, except `active_model`. Return whether there were any."""
    has_evicted = False
    with _entries_lock:
        for cache in _caches:
            entries = cache.entries
            cache.entries = {
                path: entry for path, entry in entries.items() if entry.device != device or entry.model is active_model
            }
            has_evicted |= len(cache.entries) < len(entries)
    return has_evicted


def is_host_memory_mostly_free() -> bool:
    memory = psutil.virtual_memory()
    return memory.available > memory.total / 2 and psutil.Process().memory_info().rss < MAX_CACHING_RSS_BYTES
