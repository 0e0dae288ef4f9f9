"""Chat completions from an OpenAI-compatible server.

The client retries timeouts, connection errors and the statuses 408, 409, 429 and 5xx, with exponential backoff and
`Retry-After`. This module retries only a response with status 200 whose body is not a finished completion.
"""

import json
import logging
import os
import re
from concurrent.futures import CancelledError
from threading import Event, Thread
from typing import Any
from urllib.parse import urlsplit

import openai

from foldwise.config.generation import ResolvedGenerateConfig
from foldwise.core.errors import UserError
from foldwise.generation.cache import Completion, CompletionCallback, CompletionRequest

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 5.0
# The backoff after an invalid body, which equals the client's after an error status.
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 8.0
# Most rate limits apply per minute, which is longer than all the client's backoffs together.
RATE_LIMIT_BACKOFF_FACTOR = 6
# Redact any word that contains this many consecutive characters of the API key.
MIN_REDACTED_LENGTH = 6
# Values of finish_reason for a completion that the server aborted: vLLM's, Mistral's and OpenRouter's, and DeepSeek's.
FAILED_REASONS = ("abort", "error", "insufficient_system_resource")
# Mistral reports a full context window as model_length.
TRUNCATED_REASONS = ("length", "model_length")
TIMEOUT_MESSAGE = "did not reply in time (see generate.timeout)"


class _InvalidResponseError(Exception):
    """A response with status 200 that contains no finished completion."""


class OpenAiBackend:
    def __init__(self, config: ResolvedGenerateConfig) -> None:
        self.config = config
        self._api_key = ""
        self._max_tokens_field = "max_tokens"
        self._sends_seed = True
        self._logged_failures: set[str] = set()
        self._stop_event = Event()

    def __call__(self, requests: list[CompletionRequest], callback: CompletionCallback) -> None:
        """Send `requests` concurrently. After an error, wait for those in flight, whose completions are paid for."""
        self._api_key = _read_api_key(self.config.key_variable)
        self._stop_event = Event()
        pending_requests = iter(requests)
        errors: list[Exception] = []

        def process_requests() -> None:
            try:
                for request in pending_requests:
                    callback(request, self._request_completion(client, request))
            except Exception as error:
                errors.append(error)  # Before the event is set, so the first error is never a cancellation.
                self._stop_event.set()

        # The client's backoff cannot be interrupted. Daemon threads let Ctrl-C end the process without waiting for it.
        threads = [Thread(target=process_requests, daemon=True) for _ in range(self.config.concurrency)]
        with self._create_client() as client:
            try:
                for thread in threads:
                    thread.start()
                for thread in threads:
                    thread.join()
            finally:
                self._stop_event.set()
        if errors:
            raise errors[0]

    def _create_client(self) -> openai.OpenAI:
        url = str(self.config.url)
        timeout = self.config.timeout
        # OPENAI_LOG would print the server's responses without redaction.
        logging.getLogger("openai").setLevel(logging.ERROR)
        # A redirect or, for a loopback address, a proxy would send the prompts to a host that the user did not name.
        is_loopback = re.fullmatch(r"localhost|127(\.\d+){3}|::1", urlsplit(url).hostname or "")
        http_client = openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_loopback)
        # The client reads keys, ids and whole headers from these variables, and has no option to disable that.
        saved_variables = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
        try:
            return openai.OpenAI(
                base_url=url,
                api_key=self._api_key or "never sent",
                max_retries=self.config.retries,
                on_retry=self._handle_retry,
                timeout=openai.Timeout(timeout, connect=min(timeout, CONNECT_TIMEOUT_SECONDS)),
                http_client=http_client,
            )
        finally:
            os.environ.update(saved_variables)

    def _handle_retry(self, event: openai.RetryEvent) -> None:
        """Run before each of the client's backoffs: log the failure, and extend the backoff for a rate limit."""
        messages = {"timeout": TIMEOUT_MESSAGE, "connection": "gave no reply"}
        self._log_retry(messages.get(event.reason, f"answered with status {event.status_code}"))
        is_rate_limit = event.status_code == 429 and event.delay_source == "backoff"
        self._wait_or_cancel((RATE_LIMIT_BACKOFF_FACTOR - 1) * event.planned_delay if is_rate_limit else 0)

    def _log_retry(self, failure: str) -> None:
        if failure not in self._logged_failures and not self._stop_event.is_set():
            self._logged_failures.add(failure)
            logger.warning(f"{self.config.url} {failure}. Retrying.")

    def _wait_or_cancel(self, delay_seconds: float) -> None:
        if self._stop_event.wait(delay_seconds):
            raise CancelledError  # The only exception that the client propagates from `on_retry`.

    def _request_completion(self, client: openai.OpenAI, request: CompletionRequest) -> Completion:
        attempt_count = 0
        self._wait_or_cancel(0)
        while True:
            try:
                return self._send_request(client, request)
            except _InvalidResponseError as error:
                attempt_count += 1
                if attempt_count > self.config.retries:
                    raise self._create_retry_error(str(error), attempt_count) from None
                self._log_retry(str(error))
                self._wait_or_cancel(min(INITIAL_BACKOFF_SECONDS * 2 ** (attempt_count - 1), MAX_BACKOFF_SECONDS))
            except openai.APIError as error:
                raise self._convert_api_error(error) from None

    def _send_request(self, client: openai.OpenAI, request: CompletionRequest) -> Completion:
        # Other threads can change these while the request is in flight.
        max_tokens_field = self._max_tokens_field
        sends_seed = self._sends_seed
        try:
            response = client.chat.completions.with_raw_response.create(
                model=self.config.model,
                messages=[{"role": "user", "content": request.prompt}],
                temperature=self.config.temperature,
                seed=request.seed if sends_seed else openai.omit,
                extra_body={max_tokens_field: self.config.max_tokens} | json.loads(self.config.extra_body),
                extra_headers={} if self._api_key else {"Authorization": openai.omit},
            )
        except openai.APIStatusError as error:
            if error.code in ("content_filter", "content_policy_violation"):
                return Completion("", "refused")
            body = error.response.text  # error.message omits a body that is not in OpenAI's error format.
            # Some servers accept only the old field name, and some models only the new one.
            if error.status_code == 400 and max_tokens_field == "max_tokens" and "max_completion_tokens" in body:
                self._max_tokens_field = "max_completion_tokens"
            # Gemini answers an unknown field with 400, and Mistral with 422. The seed is optional.
            elif error.status_code in (400, 422) and sends_seed and "seed" in body:
                self._sends_seed = False
            else:
                raise
            return self._send_request(client, request)
        return self._parse_response(response.content)

    def _parse_response(self, body: bytes) -> Completion:
        try:
            choice = json.loads(body)["choices"][0]
            reason = choice.get("finish_reason")
            if reason in FAILED_REASONS:
                raise _InvalidResponseError(f"aborted a reply (finish_reason is {reason!r})")
            message = choice["message"]
            if message.get("refusal") or reason == "content_filter":
                return Completion("", "refused")
            # JSON can encode a lone surrogate, which UTF-8 cannot.
            text = (message.get("content") or "").encode(errors="ignore").decode()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _InvalidResponseError("sent a response that is not a chat completion") from None
        # Servers that check no key are often given a dummy, such as "none", which is also a word.
        if len(self._api_key) > MIN_REDACTED_LENGTH:
            text = text.replace(self._api_key, "***")
        return Completion(text, "cut" if reason in TRUNCATED_REASONS else "whole")

    def _convert_api_error(self, error: openai.APIError) -> UserError:
        attempt_count = int(error.request.headers.get("x-stainless-retry-count", self.config.retries)) + 1
        if isinstance(error, openai.APITimeoutError):
            return self._create_retry_error(TIMEOUT_MESSAGE, attempt_count)
        if not isinstance(error, openai.APIStatusError):
            cause = self._redact_api_key(error.__cause__ or error)
            return self._create_retry_error(f"gave no reply ({cause})", attempt_count)
        status = error.status_code
        if status in (401, 403):  # The server's message is omitted, because it often quotes the key.
            variable = self.config.key_variable
            hint = f"Check the key in {variable}" if variable else "Name the key's variable in generate.key_variable"
            return self._create_error(f"denied access (status {status})", hint)
        if status < 400:
            return self._create_error(f"redirects elsewhere (status {status})", "Set generate.url to the final address")
        detail: Any = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        failure = f"answered with status {status}" + (f" ({self._redact_api_key(detail)})" if detail else "")
        if status in (408, 409, 429) or status >= 500:
            return self._create_retry_error(failure, attempt_count)
        setting = "generate.url, which usually ends in /v1" if status in (404, 405) else "generate.max_tokens"
        return self._create_error(failure, f"Check generate.model ({self.config.model!r}) and {setting}")

    def _create_retry_error(self, failure: str, attempt_count: int) -> UserError:
        return self._create_error(
            f"{failure}, on attempt {attempt_count} of {self.config.retries + 1}",
            "Check the server and generate.url, then rerun the command",
        )

    def _create_error(self, failure: str, hint: str) -> UserError:
        return UserError(f"{self.config.url} {failure}. {hint}. The replies so far are kept.")

    def _redact_api_key(self, message: object) -> str:
        """Return a short line without the words that contain part of the key, which servers echo escaped or masked."""
        key = self._api_key
        start_count = max(len(key) - MIN_REDACTED_LENGTH, 0) + 1 if key else 0
        fragments = [key[start : start + MIN_REDACTED_LENGTH] for start in range(start_count)]
        words = ["***" if any(part in word for part in fragments) else word for word in str(message).split()[:60]]
        return "".join(filter(str.isprintable, " ".join(words)))[:300]


def _read_api_key(variable: str | None) -> str:
    if not variable:
        return ""
    api_key = os.environ.get(variable, "").strip()
    if not api_key:
        raise UserError(f"params.yaml: generate.key_variable names {variable}, which is not set. Export the key in it.")
    if not re.fullmatch(r"[!-~]+", api_key):  # The HTTP library's error would quote the key.
        raise UserError(f"{variable} must contain only printable ASCII without spaces. Export the key again.")
    return api_key
