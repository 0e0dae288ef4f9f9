"""Tokenization, truncation and decision thresholds of a model trained with foldwise. Needs NumPy and tokenizers."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

SETTINGS_FILE = "processing.json"
PARAGRAPH_BREAK = re.compile(r"(?<=\S)[^\S\n]*\n\s*(?=\S)")
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class ProcessingSettings:
    """The content of `SETTINGS_FILE`."""

    labels: list[str]
    """The class or target name of each output."""
    is_classification: bool
    """Whether each row has exactly one class."""
    max_length: int
    long_texts: str
    """`ends`, `start` or `windows`."""
    window_overlap: float
    prefix_ids: list[int]
    middle_ids: list[int]
    suffix_ids: list[int]
    """The special tokens before the sequence, between the context and the text, and after the sequence."""
    paragraph_id: int | None
    """The token that marks a line break, if the model has one."""
    text_column: str
    context_columns: list[str]
    context_tokens: list[int]
    """The maximum token count of each context column. If empty, the columns share what the text leaves."""
    min_context_fraction: float
    divisors: list[float]
    """If not empty, the class with the highest ratio of probability to divisor is predicted."""
    class_levels: list[float]
    levels: list[list[float]]
    cut_points: list[list[float]]
    """If not empty, each target or the expected class level is rounded to `levels` at these points."""
    label_thresholds: list[float]
    """Not empty only for a multi-label model. A label is predicted if its probability is at least this."""


class Window(NamedTuple):
    """One input sequence of the network. A row's prediction is the weighted sum of its windows' predictions."""

    input_ids: list[int]
    text_start: int
    """The index of the text's first token after a context, or 0 without a context."""
    weight: float


class TextProcessor:
    """Converts rows to the network's inputs, and its outputs to predictions, as foldwise does."""

    def __init__(self, tokenizer: Tokenizer, settings: Mapping[str, Any]) -> None:
        self.settings = ProcessingSettings(**settings)
        definition = json.loads(tokenizer.to_str()) | {"padding": None, "truncation": None}
        private_tokenizer: Any = Tokenizer.from_str(json.dumps(definition))
        # With encode_special_tokens, a literal "[SEP]" in a text stays text.
        if not hasattr(private_tokenizer, "compile"):  # Before tokenizers 1.0.
            private_tokenizer.encode_special_tokens = True
            self._encode_text = private_tokenizer.encode
        elif self.settings.paragraph_id is None:
            self._encode_text = partial(private_tokenizer.compile().encode, encode_special_tokens=True)
        else:
            raise RuntimeError("this model needs token offsets, which tokenizers 1.0 lacks. Install 'tokenizers<1'.")

    @classmethod
    def load(cls, directory: str | Path) -> "TextProcessor":
        tokenizer = Tokenizer.from_file(str(Path(directory, "tokenizer.json")))
        return cls(tokenizer, json.loads(Path(directory, SETTINGS_FILE).read_bytes()))

    def predict(
        self, run_graph: Callable[[dict[str, np.ndarray]], np.ndarray], rows: Sequence[Any], batch_size: int = 16
    ) -> np.ndarray:
        """Return rows x outputs of probabilities or target values, before thresholds.

        Args:
            run_graph: Maps the inputs of model.onnx, by name, to its output.
            rows: Texts, or dicts with the text column and the context columns.
            batch_size: The maximum number of sequences in one call of `run_graph`.
        """
        if isinstance(rows, str | Mapping):
            raise TypeError(f"rows must be a list, got {type(rows).__name__}. For one row, pass [row].")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}.")
        items = [(index, window) for index, row in enumerate(rows) for window in self.encode_row(row)]
        items.sort(key=lambda item: len(item[1].input_ids))
        values = np.zeros((len(rows), len(self.settings.labels)))
        for start in range(0, len(items), batch_size):
            batch = items[start : start + batch_size]
            outputs = run_graph(self.pad_windows([window for _, window in batch]))
            for (index, window), output in zip(batch, outputs, strict=True):
                values[index] += window.weight * output
        return values

    def apply_thresholds(self, values: np.ndarray) -> np.ndarray:
        """Map the result of `predict` to class names, to 0 or 1 per label, or to targets rounded to any levels."""
        settings = self.settings
        if settings.label_thresholds:
            return (values >= np.array(settings.label_thresholds)).astype(int)
        if not settings.is_classification:
            return self._round_to_levels(values) if settings.cut_points else values
        if settings.cut_points:
            class_levels = np.array(settings.class_levels)
            scores = self._round_to_levels(values @ class_levels[:, None]) == class_levels
        else:
            scores = values / np.array(settings.divisors or 1.0)
        return np.array(settings.labels, object)[scores.argmax(1)]

    def encode_row(self, row: str | Mapping[str, str]) -> list[Window]:
        """Return one window, or several for a long text under `long_texts: windows`."""
        settings = self.settings
        columns = [settings.text_column, *settings.context_columns]
        cells = row if isinstance(row, Mapping) else {settings.text_column: row}
        if missing_columns := [name for name in columns if name not in cells]:
            raise ValueError(f"each row must be a dict with the keys {columns}, but {missing_columns} is missing.")
        body, *fields = (self._tokenize_text(cells[name]) for name in columns)
        available_tokens = settings.max_length - len(settings.prefix_ids) - len(settings.suffix_ids)
        context = self._join_context(fields, len(body), available_tokens)
        prefix = settings.prefix_ids + context
        return [
            Window(prefix + token_ids + settings.suffix_ids, len(prefix) if context else 0, weight)
            for token_ids, weight in self._split_text(body, available_tokens - len(context))
        ]

    def pad_windows(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        """Return the inputs of model.onnx."""
        lengths = np.array([len(window.input_ids) for window in windows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        inputs = {"input_ids": np.zeros(mask.shape, np.int64), "attention_mask": mask.astype(np.int64)}
        inputs["input_ids"][mask] = np.concatenate([window.input_ids for window in windows])
        if self.settings.context_columns:
            inputs["text_start"] = np.array([window.text_start for window in windows], np.int64)
        return inputs

    def _tokenize_text(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"a text must be a str, got {type(text).__name__}. For a missing text, pass ''.")
        text = LONE_SURROGATE.sub("\ufffd", text)
        encoding = self._encode_text(text, add_special_tokens=False)
        if self.settings.paragraph_id is None:
            return encoding.ids
        breaks = [match.start() for match in PARAGRAPH_BREAK.finditer(text)]
        indices = np.searchsorted([end for _, end in encoding.offsets], breaks, "right")
        return np.insert(np.array(encoding.ids, int), indices, self.settings.paragraph_id).tolist()

    def _join_context(self, fields: list[list[int]], text_length: int, available_tokens: int) -> list[int]:
        settings = self.settings
        if not fields:
            return []
        budgets = settings.context_tokens
        if not budgets:
            total = max(available_tokens - text_length, int(available_tokens * settings.min_context_fraction))
            total = max(0, total - len(fields) + 1 - len(settings.middle_ids))
            budgets = [0] * len(fields)
            # Max-min fairness: the shortest field first, and its surplus goes to the others.
            for position, index in enumerate(sorted(range(len(fields)), key=lambda index: len(fields[index]))):
                budgets[index] = min(len(fields[index]), round(total / (len(fields) - position)))
                total -= budgets[index]
        context = []
        for field, budget in zip(fields, budgets, strict=True):
            context += [*field[:budget], settings.suffix_ids[0]]
        return (context[:-1] + settings.middle_ids)[: available_tokens - 1]

    def _split_text(self, token_ids: list[int], max_tokens: int) -> list[tuple[list[int], float]]:
        """Return the parts of at most `max_tokens` tokens that the network reads, each with its weight."""
        length = len(token_ids)
        if length <= max_tokens or self.settings.long_texts == "start":
            return [(token_ids[:max_tokens], 1.0)]
        if self.settings.long_texts == "ends":
            tail_length = max_tokens // 2
            return [(token_ids[: max_tokens - tail_length] + token_ids[length - tail_length :], 1.0)]
        window_count = math.ceil(length / max(1, int(max_tokens * (1 - self.settings.window_overlap))))
        parts = []
        for index in range(window_count):
            # A full window is centered on each of `window_count` equal chunks.
            chunk_start = length * index // window_count
            chunk_stop = length * (index + 1) // window_count
            start = min(max(0, (chunk_start + chunk_stop - max_tokens + 1) // 2), length - max_tokens)
            parts.append((token_ids[start : start + max_tokens], (chunk_stop - chunk_start) / length))
        return parts

    def _round_to_levels(self, values: np.ndarray) -> np.ndarray:
        columns = zip(values.T, self.settings.levels, self.settings.cut_points, strict=True)
        return np.column_stack(
            [np.array(levels)[np.searchsorted(cut_points, column, "right")] for column, levels, cut_points in columns]
        )
