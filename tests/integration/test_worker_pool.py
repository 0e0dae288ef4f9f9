"""Data parallel training and inference in CPU worker threads."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from foldwise.neural import worker_pool
from foldwise.neural.modeling.pooling import POOLINGS
from foldwise.neural.modeling.span_model import SpanModel
from tests.support.decoders import save_tiny_model
from tests.support.tiny_models import save_backbone
from tests.support.training import (
    REGRESSION_TASK,
    TRAIN_DATA,
    build_examples,
    cross_fit_network,
    make_training_config,
    train_on_gold_labels,
)


@pytest.fixture
def set_core_count(monkeypatch):
    monkeypatch.setattr(worker_pool, "MIN_TOKENS_PER_WORKER", 1)
    monkeypatch.setattr(worker_pool, "MIN_TOKENS_PER_ADAPTER_WORKER", 1)
    previous_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous_count)


def test_worker_threads_match_one_core_and_repeat_with_dropout(tmp_path, set_core_count):
    backbone = save_backbone(tmp_path / "backbone", "deberta-v2")

    def compute_oof(core_count, name, dropout):
        set_core_count(core_count)
        config = make_training_config(epochs=2, batch_size=12, dropout=dropout, awp=0.01, token_budget=32, lr=1e-3)
        return cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, config, tmp_path / name).values

    np.testing.assert_allclose(compute_oof(1, "one", 0), compute_oof(4, "four", 0), atol=1e-4)
    np.testing.assert_array_equal(compute_oof(4, "first", 0.2), compute_oof(4, "second", 0.2))


def test_worker_threads_match_one_core_for_a_lora_decoder(tmp_path, set_core_count):
    backbone = save_tiny_model(tmp_path / "backbone")
    config = make_training_config(epochs=2, batch_size=12, lr=1e-3, lora={}, pooling="last")
    predictions = []
    for core_count in (1, 2):
        set_core_count(core_count)
        directory = tmp_path / str(core_count)
        predictions.append(cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, config, directory).values)
    np.testing.assert_allclose(*predictions, atol=1e-3)


def test_worker_threads_do_not_modify_os_environ(backbone, tmp_path, set_core_count, monkeypatch):
    """Threads that clear and restore it concurrently, as accelerate's `AutocastKwargs` does, lose its content."""
    set_core_count(4)
    callers = set()
    unsetenv = os.unsetenv
    monkeypatch.setattr(os, "unsetenv", lambda name: callers.add(threading.current_thread()) or unsetenv(name))
    cross_fit_network(
        backbone, REGRESSION_TASK, TRAIN_DATA, make_training_config(epochs=1, batch_size=12), tmp_path / "m"
    )
    assert callers <= {threading.current_thread()}


def test_worker_pool_divides_cores_without_affecting_other_threads(set_core_count):
    set_core_count(6)
    pool = worker_pool.CpuWorkerPool()
    shards = pool.split_batch(["a" * length for length in range(1, 21)])
    assert sorted(sum(map(len, shard)) for shard in shards) == [69, 70, 71]
    assert len(pool.split_batch(["a" * 500, *"a" * 19])) == 1
    assert list(pool.map(lambda _: torch.get_num_threads(), shards)) == [2, 2, 2]
    with ThreadPoolExecutor() as executor:
        assert executor.submit(torch.get_num_threads).result() == torch.get_num_threads() == 6


def test_concurrent_worker_pools_keep_the_core_count(set_core_count):
    set_core_count(4)

    def start_pool(_):
        pool = worker_pool.CpuWorkerPool()
        list(pool.map(str, range(4)))
        return pool.core_count

    for _ in range(10):
        with ThreadPoolExecutor(8) as executor:
            assert set(executor.map(start_pool, range(8))) == {4}


def test_custom_pooling_trains_in_calling_thread(backbone, set_core_count, monkeypatch):
    class CustomPooling:
        def load(self):
            return POOLINGS["mean"]

    monkeypatch.setattr("foldwise.neural.modeling.head.CustomCode", CustomPooling)
    set_core_count(4)
    config = make_training_config(epochs=1, batch_size=24)
    for pooling, uses_workers in [("mean", True), (CustomPooling(), False)]:
        model = SpanModel(backbone, REGRESSION_TASK, config.model_copy(update={"pooling": pooling}))
        model.encoder.prepare_for_training(config)
        callers = set()
        model.head.pool.register_forward_hook(lambda *_, callers=callers: callers.add(threading.current_thread()))
        train_on_gold_labels(model, build_examples(backbone), config)
        assert (callers != {threading.current_thread()}) == uses_workers
