"""Tokenization and truncation of text pairs for a model trained with foldwise. Needs NumPy and tokenizers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from foldwise.exporting.standalone.text_processing import TextProcessor, Window


@dataclass(frozen=True)
class PairSettings:
    """The key `pair` of processing.json."""

    second_column: str
    is_bi_encoder: bool
    symmetric: bool
    """Whether a cross-encoder's predictions for both orders are averaged."""
    pools_each_text: bool
    pools_context: bool
    pools_last_token: bool


class PairInput(NamedTuple):
    """One input of the network: one sequence, or a bi-encoder's two, and the token ranges to pool."""

    windows: list[Window]
    pooled_ranges: list[tuple[int, int]]


class PairProcessor(TextProcessor):
    """Converts text pairs to the network's inputs, and its outputs to predictions, as foldwise does."""

    def __init__(self, tokenizer: Tokenizer, settings: Mapping[str, Any]) -> None:
        super().__init__(tokenizer, {key: value for key, value in settings.items() if key != "pair"})
        self.pair = PairSettings(**settings["pair"])

    def predict(
        self, run_graph: Callable[[dict[str, np.ndarray]], np.ndarray], rows: Sequence[Any], batch_size: int = 16
    ) -> np.ndarray:
        """Return rows x outputs before thresholds. Each row is a dict with both text columns and any context."""
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}.")
        items = [(index, item) for index, row in enumerate(rows) for item in self.encode_pair(row)]
        items.sort(key=lambda item: max(len(window.input_ids) for window in item[1].windows))
        values = np.zeros((len(rows), len(self.settings.labels)))
        for start in range(0, len(items), batch_size):
            batch = items[start : start + batch_size]
            for (index, item), output in zip(
                batch, run_graph(self.pad_pairs([item for _, item in batch])), strict=True
            ):
                values[index] += item.windows[0].weight * output
        return values

    def encode_pair(self, row: Mapping[str, str]) -> list[PairInput]:
        """Return one input, or one per order for a symmetric cross-encoder."""
        settings = self.settings
        columns = [settings.text_column, self.pair.second_column, *settings.context_columns]
        if not isinstance(row, Mapping) or any(name not in row for name in columns):
            raise ValueError(f"each row must be a dict with the keys {columns}.")
        if self.pair.is_bi_encoder:
            windows = [self.encode_row({**row, settings.text_column: row[name]})[0] for name in columns[:2]]
            return [PairInput(windows, [self._get_range(item.input_ids, item.text_start) for item in windows])]
        first, second, *fields = (self._tokenize_text(row[name]) for name in columns)
        available_tokens = settings.max_length - len(settings.prefix_ids) - len(settings.suffix_ids)
        context = self._join_context(fields, len(first) + len(second) + len(settings.middle_ids), available_tokens)
        prefix = settings.prefix_ids + context
        total = available_tokens - len(context) - len(settings.middle_ids)
        # Each text gets half of the tokens, plus what the other leaves.
        texts = [
            self._split_text(text, max(0, total // 2, total - len(other)))[0][0]
            for text, other in ((first, second), (second, first))
        ]
        steps = (1, -1) if self.pair.symmetric else (1,)
        inputs = []
        for step in steps:
            left, right = texts[::step]
            input_ids = prefix + left + settings.middle_ids + right + settings.suffix_ids
            boundary = len(prefix) + len(left) + len(settings.middle_ids)
            ranges = [(len(prefix), boundary), (boundary, len(input_ids))][::step]
            if not self.pair.pools_each_text:
                ranges = [self._get_range(input_ids, len(prefix) if context else 0)]
            elif self.pair.pools_last_token:
                ranges = [(stop - 1, stop) for _, stop in ranges]
            inputs.append(PairInput([Window(input_ids, boundary, 1 / len(steps))], ranges))
        return inputs

    def pad_pairs(self, items: Sequence[PairInput]) -> dict[str, np.ndarray]:
        """Return the inputs of model.onnx."""
        windows = [window for item in items for window in item.windows]
        padded = self.pad_windows(windows)
        shape = (len(items), len(items[0].windows))
        segment_starts = [window.text_start or len(window.input_ids) for window in windows]
        return {
            "input_ids": padded["input_ids"].reshape(*shape, -1),
            "attention_mask": padded["attention_mask"].reshape(*shape, -1),
            "segment_start": np.array(segment_starts, np.int64).reshape(shape),
            "pooled_ranges": np.array([item.pooled_ranges for item in items], np.int64),
        }

    def _get_range(self, input_ids: list[int], text_start: int) -> tuple[int, int]:
        """Return the tokens to pool in a sequence whose context, if it has one, ends at `text_start`."""
        start = 0 if self.pair.pools_context else text_start
        return len(input_ids) - 1 if self.pair.pools_last_token else start, len(input_ids)
