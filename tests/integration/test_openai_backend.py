"""Generation through a mock server: retries, cancellation, API keys and provider differences."""

import json
import random
import signal
import subprocess
import time
from pathlib import Path
from threading import Barrier

import pandas as pd
import pytest

from foldwise.core.errors import UserError
from tests.support.generation import (
    PATHS,
    REQUEST_COUNT,
    WORDS,
    MockServer,
    make_completion,
    make_error,
    run_generation,
    run_mock_server,
    save_plan,
    start_stage_process,
)

API_KEY = "sk-Zq81mPw0/Lr4Tx7Vb2Nc"
SERVER_ERRORS = {
    "429": lambda server: make_error(429),
    "500": lambda server: make_error(500),
    "broken JSON": lambda server: (200, '{"choices": [{"mess'),
    "other JSON": lambda server: (200, '{"choices": []}'),
    "no body": lambda server: (200, ""),
    "disconnect": lambda server: "disconnect",
    "timeout": MockServer.stall,
}
SEED_REJECTIONS = {
    "gemini": (400, json.dumps([{"error": {"code": 400, "message": 'Unknown name "seed": Cannot find field.'}}])),
    "mistral": (422, json.dumps({"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]})),
}


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(monkeypatch):
    with run_mock_server(monkeypatch) as server:
        yield server


def test_openai_backend_sends_requests_concurrently(server):
    barrier = Barrier(3, timeout=10)
    server.script = lambda number, body: barrier.wait() and None
    assert len(server.generate(topics=3, answers=1, concurrency=3, retries=0)) == 3


@pytest.mark.parametrize("error_kind", SERVER_ERRORS)
def test_openai_backend_retries_and_keeps_finished_completions(server, error_kind):
    expected = server.generate()
    PATHS.completion_cache.unlink()
    server.bodies.clear()
    server.answered.clear()
    server.script = lambda number, body: SERVER_ERRORS[error_kind](server) if number > 6 else None
    with pytest.raises(UserError, match=r"on attempt 2 of 2.*replies so far are kept"):
        server.generate(retries=1, timeout=1 if error_kind == "timeout" else 30)

    # Only the first request fails, and its retry succeeds.
    first_request = len(server.bodies) + 1
    server.script = lambda number, body: SERVER_ERRORS[error_kind](server) if number == first_request else None
    pd.testing.assert_frame_equal(server.generate(timeout=1 if error_kind == "timeout" else 30), expected)
    assert len(server.answered) == len(set(server.answered)) == REQUEST_COUNT


def test_openai_backend_keeps_in_flight_completion_after_error(server):
    server.script = lambda number, body: time.sleep(0.3) if number == 1 else make_error(400)
    with pytest.raises(UserError, match="status 400"):
        server.generate()
    server.script = lambda number, body: None
    server.generate()
    assert len(server.answered) == REQUEST_COUNT


def test_openai_backend_honors_retry_after(server):
    server.script = lambda number, body: (*make_error(429), ("Retry-After", "0.4")) if number == 1 else None
    start = time.monotonic()
    server.generate()
    assert time.monotonic() - start > 0.4


@pytest.mark.parametrize("variable", [None, "LLM_KEY"])
def test_openai_backend_sends_only_key_variable(server, monkeypatch, unused_port, variable):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: ambient\nX-Other: ambient")
    for name in ("OPENAI_BASE_URL", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{unused_port}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("LLM_KEY", API_KEY + "\n")
    server.generate(key_variable=variable)
    assert "ambient" not in str(server.headers)
    assert {headers.get("authorization") for headers in server.headers} == {variable and f"Bearer {API_KEY}"}


@pytest.mark.parametrize("status", [400, 401, 500])
def test_openai_backend_redacts_echoed_api_key(server, monkeypatch, capfd, status):
    monkeypatch.setenv("LLM_KEY", API_KEY)
    echo = make_error(status, f"Bad key {API_KEY}, {API_KEY[:9]}***{API_KEY[-4:]} or {API_KEY.replace('/', '%2F')}")
    server.script = lambda number, body: make_completion(f"Why {API_KEY}?") if number == 1 else echo
    with pytest.raises(UserError) as error_info:
        server.generate(key_variable="LLM_KEY", topics=1)
    file_contents = [path.read_text() for path in Path().rglob("*") if path.is_file()]
    all_output = str([error_info.value, capfd.readouterr(), file_contents])
    assert API_KEY[3:9] not in all_output
    assert API_KEY[-4:] not in all_output


@pytest.mark.parametrize(("value", "message"), [("", "is not set"), ("two\nlines", "printable ASCII")])
def test_openai_backend_rejects_missing_or_malformed_api_key(server, monkeypatch, value, message):
    monkeypatch.setenv("LLM_KEY", value)
    with pytest.raises(UserError, match=f"LLM_KEY.*{message}"):
        server.generate(key_variable="LLM_KEY")


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (make_error(401), "denied access.*key_variable"),
        (make_error(404, "no such model"), r"no such model.*generate.model \('mock'\)"),
        ((307, "", ("Location", "/elsewhere")), "redirects"),
    ],
)
def test_openai_backend_stops_at_permanent_error(server, response, message):
    server.script = lambda number, body: response
    with pytest.raises(UserError, match=message):
        server.generate(topics=100, concurrency=2)
    assert len(server.bodies) <= 2


def test_openai_backend_raises_once_if_server_is_down(unused_port):
    with pytest.raises(UserError, match=r"gave no reply.*Check the server"):
        run_generation(url=f"http://127.0.0.1:{unused_port}/v1", model="mock", topics=1000)


def test_openai_backend_switches_to_max_completion_tokens(server):
    server.script = lambda number, body: make_error(400, "Use max_completion_tokens") if "max_tokens" in body else None
    server.generate(max_tokens=70)
    assert server.bodies[-1]["max_completion_tokens"] == 70


@pytest.mark.parametrize("provider", SEED_REJECTIONS)
def test_openai_backend_omits_rejected_seed(server, provider):
    def respond(number, body):
        if "seed" in body:
            return SEED_REJECTIONS[provider]
        return make_completion(" ".join(random.Random(number).sample(WORDS, 12)) + ".")

    server.script = respond
    assert len(server.generate(concurrency=1)) == 6
    assert ["seed" in body for body in server.bodies] == [True] + [False] * REQUEST_COUNT


@pytest.mark.parametrize("reason", ["abort", "error", "insufficient_system_resource"])
def test_openai_backend_retries_and_never_caches_aborted_completion(server, reason):
    server.script = lambda number, body: make_completion("Half of a", reason)
    with pytest.raises(UserError, match=f"finish_reason is '{reason}'.*attempt 2 of 2"):
        server.generate(retries=1)
    server.script = lambda number, body: None
    assert len(server.generate()) == 6
    assert len(server.answered) == REQUEST_COUNT
    assert "Half of a" not in PATHS.completion_cache.read_text()


def test_openai_backend_ends_on_ctrl_c_during_backoff(server):
    server.script = lambda number, body: (*make_error(429), ("Retry-After", "100")) if number == 3 else None
    save_plan(url=server.url, model="mock", concurrency=1)
    with start_stage_process(stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("status 429. Retrying" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert "Interrupted" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    server.generate()
    assert len(server.answered) == REQUEST_COUNT


def test_openai_backend_stops_at_retry_after_beyond_client_limit(server):
    server.script = lambda number, body: (*make_error(429), ("Retry-After", "3600"))
    with pytest.raises(UserError, match=r"status 429.*on attempt 1 of 6"):
        server.generate(concurrency=1)


def test_openai_backend_extends_backoff_after_rate_limit(server, monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.1)
    arrival_times = []

    def respond(number, body):
        arrival_times.append(time.monotonic())
        return make_error(429) if number == 1 else None

    server.script = respond
    server.generate(concurrency=1)
    assert arrival_times[1] - arrival_times[0] > 0.4


def test_openai_backend_cancels_retries_after_permanent_error(server):
    server.script = lambda number, body: (time.sleep(0.5) or make_error(500)) if number == 1 else make_error(401)
    with pytest.raises(UserError, match="denied access"):
        server.generate(concurrency=2)
    assert len(server.bodies) == 2
