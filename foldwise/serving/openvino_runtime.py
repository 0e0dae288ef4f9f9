"""Inference on an exported graph in OpenVINO. Imports no torch."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import openvino

from foldwise.core.arrays import FloatArray, IntArray
from foldwise.core.model_cache import CacheEntry, ModelCache
from foldwise.core.progress import create_progress_bar
from foldwise.members.manifest import MemberManifest
from foldwise.members.neural_base import BaseNeuralMember
from foldwise.neural.tokenization.examples import (
    Example,
    Span,
    aggregate_by_row,
    batch_by_token_budget,
    get_lengths,
    get_spans,
)
from foldwise.serving.openvino_compile import LATENCY, THROUGHPUT, compile_graph
from foldwise.tasks.base import Task

# The tokens per batch. Each batch runs on one core, and must fit in its cache.
MAX_TOKEN_BUDGET = 1024
# A small input is split further, which pads less and keeps all cores busy, until the cost per batch dominates.
MIN_TOKEN_BUDGET = 256
MIN_BATCHES_PER_REQUEST = 2


def pad_batch(examples: Sequence[Example]) -> dict[str, IntArray]:
    """Return the graph's inputs, each examples x tokens."""
    lengths = get_lengths(examples)
    mask = np.arange(lengths.max()) < lengths[:, None]
    input_ids = np.zeros(mask.shape, np.int64)
    input_ids[mask] = np.concatenate([example.input_ids for example in examples])
    return {"input_ids": input_ids, "attention_mask": mask.astype(np.int64)}


class OpenVinoSession:
    """The inference requests of a compiled graph. It is not thread-safe: `ModelCache` serializes its calls."""

    def __init__(self, graph: openvino.CompiledModel) -> None:
        request_count = 2 * graph.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self.requests = [graph.create_infer_request() for _ in range(request_count)]

    def predict(self, examples: Sequence[Example]) -> FloatArray:
        """Return rows x outputs, ordered by row index."""
        token_count = sum(map(len, examples))
        token_budget = token_count // (MIN_BATCHES_PER_REQUEST * len(self.requests))
        token_budget = min(max(token_budget, MIN_TOKEN_BUDGET), MAX_TOKEN_BUDGET)
        batches = list(batch_by_token_budget(examples, token_budget, padded=True))
        for request in self.requests:
            request.wait()  # An interrupted call leaves its requests running.
        if len(batches) == 1:  # A synchronous request saves two thread switches.
            return aggregate_by_row([(get_spans(batches[0]), self.requests[0].infer(pad_batch(batches[0]))[0])])
        results: list[tuple[list[Span], FloatArray]] = []
        # Requests are polled round-robin, without callbacks: OpenVINO can deadlock when it frees a Python callback.
        with create_progress_bar("predict", token_count, "token") as bar:
            for step, request in zip(range(len(batches) + len(self.requests)), cycle(self.requests), strict=False):
                if (completed := step - len(self.requests)) >= 0:
                    request.wait()
                    results.append((get_spans(batches[completed]), request.get_output_tensor().data.copy()))
                    bar.update(sum(map(len, batches[completed])))
                if step < len(batches):
                    request.start_async(pad_batch(batches[step]))
        return aggregate_by_row(results)


class OpenVinoMember(BaseNeuralMember):
    def __init__(
        self,
        directory: Path,
        task: Task,
        manifest: MemberManifest,
        graph: Future[openvino.CompiledModel] | None,
        cache: ModelCache | None = None,
    ) -> None:
        """`graph` is compiled for throughput. It serves inputs of any size, so that a command compiles only once."""
        super().__init__(directory, task, manifest, cache)
        self.graph = graph
        self.graph_path = directory / str(manifest.graph)

    def predict_examples(self, examples: Iterable[Example], folds: Sequence[int]) -> FloatArray:
        examples = list(examples)
        is_one_batch = len(examples) == 1 or len(examples) * max(map(len, examples)) <= MIN_TOKEN_BUDGET
        hint = LATENCY if is_one_batch and not self.graph else THROUGHPUT
        load = partial(self._load_session, hint)
        return self.cache.run_model(self.graph_path / hint, load, lambda session: session.predict(examples))[None]

    def _load_session(self, hint: str) -> CacheEntry[OpenVinoSession]:
        precision = self.training_config.precision
        graph = self.graph.result() if self.graph else compile_graph(self.graph_path, precision, hint)
        # The weights are in the graph's file, or in its .bin or .data file.
        paths = [self.graph_path, self.graph_path.with_suffix(".bin"), Path(f"{self.graph_path}.data")]
        byte_count = sum(path.stat().st_size for path in paths if path.exists())
        return CacheEntry(OpenVinoSession(graph), byte_count, is_resident_by_default=True)
