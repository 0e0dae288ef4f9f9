"""The memory budget, locking and eviction of `ModelCache`."""

import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from foldwise.core.model_cache import CacheEntry, ModelCache, evict_device


class FakeModel:
    is_running = False

    def run(self):
        assert not self.is_running
        self.is_running = True
        time.sleep(0.001)  # Lets other threads run.
        self.is_running = False


class FakeLoader:
    """Loads models whose name is their size, and records the loads and the peak number of live models."""

    def __init__(self, is_resident_by_default=True, device="cpu"):
        self.create_entry = partial(CacheEntry, is_resident_by_default=is_resident_by_default, device=device)
        self.loaded_sizes = []
        self.live_models = weakref.WeakSet()
        self.peak_model_count = 0

    def load_entry(self, size):
        model = FakeModel()
        self.loaded_sizes.append(size)
        self.live_models.add(model)
        self.peak_model_count = max(self.peak_model_count, len(self.live_models))
        time.sleep(0.001)
        return self.create_entry(model, size)

    def run_models(self, cache, sizes):
        for size in sizes:
            cache.run_model(Path(str(size)), partial(self.load_entry, size), FakeModel.run)


@pytest.mark.parametrize(
    ("memory_budget", "is_resident_by_default", "expected_reloads"),
    [(None, True, []), (None, False, [5, 7, 3]), (15, False, []), (8, True, [7]), (0, True, [5, 7, 3])],
)
def test_model_cache_reloads_only_models_that_do_not_fit(memory_budget, is_resident_by_default, expected_reloads):
    loader = FakeLoader(is_resident_by_default)
    loader.run_models(ModelCache(memory_budget=memory_budget), [5, 7, 3] * 2)
    assert loader.loaded_sizes == [5, 7, 3, *expected_reloads]


def test_model_cache_loads_once_and_streams_one_model_at_a_time_across_threads():
    cache = ModelCache(memory_budget=5)
    loader = FakeLoader()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(loader.run_models, [cache] * 8, [[5, 7, 9, 5]] * 8))
    assert loader.loaded_sizes.count(5) == 1
    assert loader.peak_model_count == 2


def test_model_cache_stays_usable_after_a_failed_load():
    cache = ModelCache()
    with pytest.raises(FileNotFoundError):
        cache.run_model(Path("5"), Path("missing").read_bytes, FakeModel.run)
    FakeLoader().run_models(cache, [5])
    assert cache.resident_bytes == 5


def test_evict_device_keeps_the_active_model_and_other_devices():
    caches = [ModelCache(), ModelCache()]
    FakeLoader(device="cuda:0").run_models(caches[0], [1, 2])
    FakeLoader(device="cuda:1").run_models(caches[1], [4])
    active_model = caches[0].entries[Path("2")].model
    assert evict_device("cuda:0", active_model)
    assert [cache.resident_bytes for cache in caches] == [2, 4]
    assert not evict_device("cuda:0", active_model)
