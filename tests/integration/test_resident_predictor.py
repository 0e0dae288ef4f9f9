"""A loaded `Predictor`: its memory budget, device and thread safety, and the HTTP service in the documentation."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from foldwise import Predictor, UserError
from foldwise.cli import app
from foldwise.members import linear
from foldwise.neural import hardware
from foldwise.neural.inference import InferenceModel
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.serving import openvino_runtime
from tests.support.project import ROOT

FIXTURES = ROOT / "tests/fixtures/format1"
# It has a baseline, a network with two seeds, and a probe.
BLEND = FIXTURES / "context/blend"
THREAD_COUNT = 6


def read_rows(model_directory):
    return pd.read_csv(model_directory.parent / "input.csv")


def predict_concurrently(predict, inputs):
    barrier = Barrier(len(inputs))

    def predict_after_barrier(rows):
        barrier.wait()
        return predict(rows)

    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(predict_after_barrier, inputs))


@pytest.fixture
def loads(monkeypatch):
    """The arguments of each load of a network, of a fold's arrays or of a graph."""
    calls = []
    for owner, name in [(InferenceModel, "load"), (linear, "load_fold_arrays"), (openvino_runtime, "compile_graph")]:
        load = getattr(owner, name)

        def record_load(*arguments, load=load):
            calls.append(tuple(argument for argument in arguments if isinstance(argument, Path | int | str)))
            return load(*arguments)

        monkeypatch.setattr(owner, name, record_load)
    return calls


@pytest.fixture
def _mock_two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)


def test_memory_budget_is_shared_by_all_members_and_does_not_change_predictions(loads):
    rows = read_rows(BLEND)
    predictor = Predictor.load(BLEND, memory_budget=2**30)
    expected = predictor.predict(rows)
    model_count = len(loads)
    assert model_count == 2 + 4 + 3
    total_bytes = predictor.members["baseline"].cache.resident_bytes
    for memory_budget, expected_reload_count in [(total_bytes, 0), (total_bytes - 1, 1), (0, model_count)]:
        predictor = pickle.loads(pickle.dumps(Predictor.load(BLEND, memory_budget=memory_budget)))
        predictor.predict(rows)
        loads.clear()
        pd.testing.assert_frame_equal(predictor.predict(rows), expected, check_exact=True)
        assert len(loads) == expected_reload_count


def test_streamed_network_is_released_before_the_next_is_loaded(monkeypatch):
    references = []
    load = SpanModel.load

    def load_after_release(*arguments):
        assert not any(reference() is not None for reference in references)
        model = load(*arguments)
        references.extend(map(weakref.ref, model.parameters()))
        return model

    monkeypatch.setattr(SpanModel, "load", load_after_release)
    Predictor.load(BLEND, memory_budget=0).predict(read_rows(BLEND))
    assert references


@pytest.mark.parametrize(
    ("name", "memory_budget"),
    [
        ("context/blend", 2**30),
        ("regression/stack", 2**30),
        ("regression/distilled", 2**30),
        ("custom/final", 2**30),
        ("custom/final", 0),
    ],
)
def test_concurrent_first_calls_equal_sequential_calls(loads, name, memory_budget):
    rows = read_rows(FIXTURES / name)
    inputs = [pd.concat([rows[index:]] * 8) if index % 2 else rows[index : index + 1] for index in range(THREAD_COUNT)]
    predictor = Predictor.load(FIXTURES / name, trust_code=True, memory_budget=memory_budget)
    results = predict_concurrently(predictor.predict, inputs)
    assert (len(loads) == len(set(loads))) == (memory_budget > 0)
    sequential_predictor = Predictor.load(FIXTURES / name, trust_code=True)
    for result, batch in zip(results, inputs, strict=True):
        pd.testing.assert_frame_equal(result, sequential_predictor.predict(batch), check_exact=True)


def test_concurrent_calls_keep_the_model_and_free_the_budget_after_the_directory_is_deleted(tmp_path):
    directory = shutil.copytree(BLEND, tmp_path / "model")
    predictor = Predictor.load(directory, memory_budget=2**30)
    rows = read_rows(BLEND)
    expected = predictor.predict(rows)
    cache = predictor.members["baseline"].cache
    expected_bytes = cache.resident_bytes
    shutil.rmtree(directory)
    for result in predict_concurrently(predictor.predict, [rows] * THREAD_COUNT):
        pd.testing.assert_frame_equal(result, expected, check_exact=True)
    assert cache.resident_bytes == expected_bytes


def test_predict_results_share_no_column_index():
    predictor = Predictor.load(FIXTURES / "regression/distilled")
    first, second = (predictor.predict(["good"]).columns for _ in range(2))
    assert first.array is not second.array
    first.name = "renamed"
    assert predictor.predict(["good"]).columns.name is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "device must be 'cpu', 'cuda' or 'cuda:N'.* got 'gpu'"),
        ({"device": "cuda:-1"}, "device must be"),
        ({"device": 0}, "device must be"),
        ({"device": "cuda:99"}, "device 'cuda:99' is not available"),
        ({"memory_budget": -1}, "memory_budget must be a number of bytes that is at least 0, got -1"),
        ({"memory_budget": "2GB"}, "memory_budget must be"),
        ({"memory_budget": True}, "memory_budget must be"),
        ({"memory_budget": float("nan")}, "memory_budget must be"),
    ],
)
def test_load_rejects_an_invalid_device_or_memory_budget(options, message):
    with pytest.raises(UserError, match=message):
        Predictor.load(BLEND, **options)


@pytest.mark.usefixtures("_mock_two_gpus")
def test_load_resolves_the_gpu_index_and_rejects_one_that_is_too_high():
    for device, expected in [("cuda", "cuda:1"), ("cuda:0", "cuda:0")]:
        assert Predictor.load(BLEND, device=device).members["baseline"].cache.device == expected
    with pytest.raises(UserError, match="the GPU index must be below 2, got 2"):
        Predictor.load(BLEND, device="cuda:2")


def test_cpu_device_applies_to_worker_threads_and_not_to_the_caller(request, monkeypatch):
    rows = pd.concat([read_rows(BLEND)] * 4)
    expected = Predictor.load(BLEND).predict(rows)
    request.getfixturevalue("_mock_two_gpus")
    monkeypatch.setattr(hardware, "CPU_TOKEN_BUDGET", 64)
    monkeypatch.setattr("foldwise.neural.worker_pool.get_core_count", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    devices = set()
    predict = SpanModel.predict
    monkeypatch.setattr(SpanModel, "predict", lambda *args: devices.add(hardware.get_device().type) or predict(*args))
    pd.testing.assert_frame_equal(Predictor.load(BLEND, device="cpu").predict(rows), expected, atol=0.02)
    assert devices == {"cpu"}
    assert hardware.get_device() == torch.device("cuda:1")


@pytest.mark.parametrize(("device", "expected_exit_code"), [("cpu", 0), ("cuda:99", 1)])
def test_predict_command_takes_a_device(tmp_path, device, expected_exit_code):
    paths = [FIXTURES / "regression/distilled", FIXTURES / "regression/input.csv", "-o", tmp_path / "output.csv"]
    result = CliRunner().invoke(app, ["predict", *map(str, paths), "--device", device])
    assert result.exit_code == expected_exit_code
    assert ("is not available" in result.output) == bool(expected_exit_code)
    assert (tmp_path / "output.csv").exists() != bool(expected_exit_code)


def post_json(port, content):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}", json.dumps(content).encode(), 60) as response:
        return json.load(response)


def wait_until_serving(server, port):
    while server.poll() is None:
        try:
            return post_json(port, [])
        except URLError as error:
            if not isinstance(error.reason, ConnectionRefusedError):
                raise
            time.sleep(0.1)
    pytest.fail(f"the service exited with status {server.returncode}")


def test_documented_http_service_returns_the_predictions(tmp_path, unused_port):
    section = (ROOT / "docs/shipping.md").read_text().partition("### An HTTP service")[2]
    source = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    assert len([line for line in source.splitlines() if line]) == 10
    assert '"127.0.0.1", 8000' in source
    model_directory = shutil.copytree(FIXTURES / "regression/distilled", tmp_path / "models/final")
    texts = ["good great fine", "bad awful"]
    with subprocess.Popen([sys.executable, "-c", source.replace("8000", str(unused_port))], cwd=tmp_path) as server:
        try:
            wait_until_serving(server, unused_port)
            with pytest.raises(HTTPError, match="500"):
                post_json(unused_port, "not a list")
            records = post_json(unused_port, texts)
        finally:
            server.terminate()
    pd.testing.assert_frame_equal(pd.DataFrame(records), Predictor.load(model_directory).predict(texts))
