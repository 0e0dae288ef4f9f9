"""The completion cache: an append-only log, so that no request is sent twice."""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from threading import Lock
from typing import Literal

from foldwise.config.generation import ResolvedGenerateConfig
from foldwise.core.progress import create_progress_bar

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompletionRequest:
    prompt: str
    seed: int


@dataclass(frozen=True)
class Completion:
    text: str
    status: Literal["whole", "cut", "refused"] = "whole"
    """`cut` means truncated at `max_tokens`. The cache file stores these values."""


CompletionCallback = Callable[[CompletionRequest, Completion], None]
# A backend passes each completion to the callback as soon as it is finished, in any order and from any thread.
CompletionBackend = Callable[[list[CompletionRequest], CompletionCallback], None]


class CompletionCache:
    """Returns completions from the log at `path`, and requests the missing ones from `backend`."""

    def __init__(self, config: ResolvedGenerateConfig, backend: CompletionBackend, path: Path) -> None:
        self.path = path
        self._backend = backend
        self._lock = Lock()
        origin = config.backbone.version if config.backbone else config.url
        self._key_prefix = [origin, config.model, config.max_tokens, config.temperature, config.extra_body]
        self._completions: dict[str, Completion] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with suppress(ValueError, TypeError):  # An entry that a crash truncated is requested again.
                key, text, status = json.loads(line)
                self._completions[key] = Completion(text, status)

    def get_completions(self, requests: list[CompletionRequest], description: str) -> list[Completion]:
        """Return one completion per request. `description` labels the progress bar and the messages."""
        misses = [request for request in dict.fromkeys(requests) if self._compute_key(request) not in self._completions]
        if hit_count := len(requests) - len(misses):
            logger.info(f"{description}: {hit_count:,} of {len(requests):,} replies are cached in {self.path}.")
        with create_progress_bar(description, len(misses), "reply") as bar:

            def store_completion(request: CompletionRequest, completion: Completion) -> None:
                key = self._compute_key(request)
                with self._lock, self.path.open("a", encoding="ascii") as log:
                    # The line break comes first, to separate this entry from a truncated one.
                    log.write("\n" + json.dumps([key, *astuple(completion)]))
                    self._completions[key] = completion
                    bar.update()

            if misses:
                self._backend(misses, store_completion)
        return [self._completions[self._compute_key(request)] for request in requests]

    def _compute_key(self, request: CompletionRequest) -> str:
        return hashlib.sha256(json.dumps([*self._key_prefix, *astuple(request)]).encode()).hexdigest()
