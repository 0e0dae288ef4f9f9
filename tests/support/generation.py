"""A scriptable OpenAI-compatible server on the loopback interface, and helpers that run the `generate` stage."""

import json
import os
import random
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Lock, Thread

import pandas as pd

from foldwise.config.data import DataConfig
from foldwise.config.generation import GenerateConfig
from foldwise.config.plans import GeneratePlan
from foldwise.core.paths import ProjectPaths
from foldwise.planning.generation import plan_generation
from stages import generate as stage

# The tests run in a temporary working directory.
PATHS = ProjectPaths(Path())
ROOT = Path(__file__).parents[2]
WORDS = [f"{onset}{rhyme}" for onset in "klmnprstvw" for rhyme in ("ak", "el", "im", "on", "ut")]
# Two topics, their two source texts, and three answers to each.
REQUEST_COUNT = 10


def make_completion(text, reason="stop", **message):
    return 200, json.dumps({"choices": [{"message": {"content": text, **message}, "finish_reason": reason}]})


def make_error(status, message="no", **fields):
    return status, json.dumps({"error": {"message": message, **fields}})


def get_prompt(body):
    return body["messages"][0]["content"]


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.bodies.append(body)
            self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
            number = len(self.server.bodies)
        if (response := self.server.script(number, body)) == "disconnect":
            return
        if not response:
            self.server.answered.append((get_prompt(body), body["seed"]))
            response = make_completion(" ".join(random.Random(body["seed"]).sample(WORDS, 12)) + ".")
        status, content, *headers = response
        self.send_response(status)
        for name, value in [("Content-Type", "application/json"), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content.encode())

    def log_message(self, *_):
        pass


class MockServer(ThreadingHTTPServer):
    """`script` maps a request's number and body to a response, or to None for a valid completion."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies = []
        self.headers = []
        self.answered = []
        self.lock = Lock()
        self.closing = Event()
        self.script = lambda number, body: None

    def handle_error(self, *_):
        """Ignore client disconnects, which the tests cause."""

    def stall(self):
        self.closing.wait(30)
        return "disconnect"

    def generate(self, data=None, **settings):
        return run_generation(data, **{"url": self.url, "model": "mock"} | settings)


@contextmanager
def run_mock_server(monkeypatch):
    """Yield a running server, with the backoffs shortened to milliseconds."""
    monkeypatch.setattr("foldwise.generation.openai_backend.INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    with MockServer() as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def save_plan(data=None, seed=1, **settings):
    data = DataConfig(task="regression", train="train.csv", text="text", target="score", **data or {})
    generation = plan_generation(GenerateConfig(**{"topics": 2, "answers": 3} | settings), data, seed, PATHS)
    GeneratePlan(generation=generation).save(PATHS.get_plan_path("generate"))


def run_generation(data=None, **settings):
    save_plan(data, **settings)
    stage.main(PATHS)
    return pd.read_parquet(PATHS.generated_corpus)


def start_stage_process(**options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "-m", "stages.generate"], env=environment, **options)
