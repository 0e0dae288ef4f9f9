"""Tokenization of rows into examples: texts, texts after their context, pairs, and documents with spans."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

from foldwise.config.training import TEXT_PLACEHOLDER, EncodingConfig, TrainingConfig
from foldwise.core import columns
from foldwise.core.allocation import allocate_max_min_fair
from foldwise.core.arrays import IntArray
from foldwise.core.errors import UserError
from foldwise.neural.tokenization.examples import NO_TYPE, Example, Span
from foldwise.neural.tokenization.markers import END, PARAGRAPH, START, TYPE, MarkerTokens
from foldwise.neural.tokenization.pairs import concat_sequences, truncate_pair, truncate_text
from foldwise.neural.tokenization.windows import Window, split_into_windows
from foldwise.neural.tokenization.word_alignment import find_word_tokens, separate_words

CHARACTERS_PER_CHUNK = 200_000
MIN_TEXTS_PER_CHUNK = 64
PARAGRAPH_BREAK = re.compile(r"(?<=\S)[^\S\n]*\n\s*(?=\S)")
# Without `context_tokens`, the context gets the tokens that the text leaves, and at least this fraction.
MIN_CONTEXT_FRACTION = 0.25
MIN_TOKENS_IN_TEMPLATE = 8
TokenIds = list[int]


class TokenizedDocument(NamedTuple):
    """A whole text or document, before it is truncated or split into windows."""

    input_ids: TokenIds
    spans: list[Span]
    span_type_ids: IntArray | None = None


@dataclass(frozen=True)
class SpecialTokenTemplate:
    """The special tokens around one text, and between two."""

    prefix: TokenIds
    middle: TokenIds
    suffix: TokenIds
    separator: int
    has_segments: bool

    @classmethod
    def from_tokenizer(cls, tokenizer: Tokenizer) -> Self:
        pair = tokenizer.encode("a", "a")
        first, second = (np.flatnonzero(np.array(pair.sequence_ids) == index) for index in (0, 1))
        middle = pair.ids[first[-1] + 1 : second[0]]
        suffix = pair.ids[second[-1] + 1 :]
        return cls(pair.ids[: first[0]], middle, suffix, suffix[0], pair.type_ids[second[0]] == 1)

    def with_instruction(self, tokenizer: Tokenizer, instruction: str) -> Self:
        """Add the text around the placeholder. Any text after it replaces the end token, so that it is pooled."""
        tokenizer.encode_special_tokens = False
        before, after = instruction.split(TEXT_PLACEHOLDER)
        # A space belongs to the next word's token, and would otherwise become a token that rarely precedes a word.
        prefix, suffix = (tokenizer.encode(text, add_special_tokens=False).ids for text in (before.rstrip(" "), after))
        has_start_token = prefix[: len(self.prefix)] == self.prefix
        return replace(self, prefix=prefix if has_start_token else self.prefix + prefix, suffix=suffix or self.suffix)


class ExampleBuilder:
    """Turns off the padding and truncation of `tokenizer`, and applies those of `config` itself."""

    def __init__(
        self, tokenizer: Tokenizer, config: EncodingConfig, span_types: Sequence[str] = (), symmetric: bool = False
    ) -> None:
        """With `symmetric`, a cross-encoder gets each pair in both orders."""
        assert config.max_length, "planning resolves max_length"
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.template = SpecialTokenTemplate.from_tokenizer(tokenizer)
        instruction = config.template if isinstance(config, TrainingConfig) else None
        if instruction:
            self.template = self.template.with_instruction(tokenizer, instruction)
        tokenizer.encode_special_tokens = True  # A literal "[SEP]" in a text stays text.
        self.tokenizer = tokenizer
        self.config = config
        self.symmetric = symmetric
        self.is_bi_encoder = isinstance(config, TrainingConfig) and config.pair_encoding == "bi"
        self.markers = MarkerTokens.from_tokenizer(tokenizer, config, span_types)
        self.available_tokens = config.max_length - len(self.template.prefix) - len(self.template.suffix)
        if instruction and self.available_tokens < MIN_TOKENS_IN_TEMPLATE:
            raise UserError(
                f"params.yaml: template has {config.max_length - self.available_tokens} tokens, but max_length is "
                f"{config.max_length}. Shorten template or increase max_length."
            )
        pooling = config.pooling if isinstance(config, TrainingConfig) else "mean"
        self.pools_context = pooling in ("first", "first_last") or getattr(config, "pool_context", False)
        # The "first" token of a whole text is its CLS, which XLNet puts last.
        self.pools_last_token = pooling == "last" or (pooling == "first" and not self.template.prefix)

    def build_examples(self, frame: pd.DataFrame, first_row: int = 0) -> list[Example]:
        """Tokenize a prepared table. In the examples' spans, its rows are numbered from `first_row`."""
        return list(self.iter_examples(frame, first_row))

    def iter_examples(self, frame: pd.DataFrame, first_row: int = 0) -> Iterator[Example]:
        """Yield the examples of `build_examples` while later rows are still being tokenized."""
        has_spans = columns.has_spans(frame)
        contexts = self._tokenize_contexts(frame)
        if columns.has_pairs(frame):
            pairs = zip(
                *(self._tokenize_texts(frame[name].tolist()) for name in columns.get_text_columns(frame)), strict=True
            )
            for row, pair in enumerate(pairs):
                yield from self._encode_pair(first_row + row, pair, [column[row] for column in contexts])
            return
        tokenize = self._tokenize_span_documents if has_spans else self._tokenize_text_rows
        if columns.has_words(frame):
            tokenize = self._tokenize_word_documents
        for document in tokenize(frame, first_row):
            row = document.spans[0].row - first_row
            yield from self._split_document(document, [column[row] for column in contexts], has_spans)

    def _encode_pair(self, row: int, texts: Sequence[TokenIds], fields: list[TokenIds]) -> Iterator[Example]:
        if self.is_bi_encoder:
            documents = [TokenizedDocument(text, [Span(row, 0, len(text))]) for text in texts]
            yield concat_sequences(*(next(self._split_document(document, fields, False)) for document in documents))
            return
        template = self.template
        pair_length = sum(map(len, texts)) + len(template.middle)
        context, context_truncated = self._join_context(fields, pair_length) if fields else ([], False)
        prefix = template.prefix + context
        max_tokens = self.available_tokens - len(context)
        texts = truncate_pair(texts, max_tokens - len(template.middle), self.config.long_texts)
        steps = (1, -1) if self.symmetric else (1,)
        for step in steps:
            left, right = texts[::step]
            input_ids = np.array(prefix + left + template.middle + right + template.suffix, np.int32)
            boundary = len(prefix) + len(left) + len(template.middle)
            # Each text's span includes the separator after it, so that an empty text has a token to pool.
            ranges = [(len(prefix), boundary), (boundary, len(input_ids))][::step]
            text_spans = tuple(Span(row, stop - 1 if self.pools_last_token else start, stop) for start, stop in ranges)
            span = Span(row, self._get_pooling_start(input_ids, context), len(input_ids), 1 / len(steps))
            segment_start = boundary if template.has_segments else 0
            yield Example(
                input_ids, (span,), None, segment_start, pair_length > max_tokens, context_truncated, text_spans
            )

    def _get_pooling_start(self, input_ids: IntArray, context: TokenIds) -> int:
        """Return the index of the first token that is pooled when a whole sequence is scored."""
        if self.pools_last_token:
            return len(input_ids) - 1
        return len(self.template.prefix) + len(context) if context and not self.pools_context else 0

    def _split_document(
        self, document: TokenizedDocument, fields: list[TokenIds], has_spans: bool
    ) -> Iterator[Example]:
        template = self.template
        body = document.input_ids
        context, context_truncated = self._join_context(fields, len(body)) if fields else ([], False)
        prefix = template.prefix + context
        max_tokens = self.available_tokens - len(context)
        second_segment_start = len(prefix) if context and template.has_segments else 0
        uses_windows = has_spans or self.config.long_texts == "windows"
        truncated = not uses_windows and len(body) > max_tokens
        if truncated:
            body = truncate_text(body, max_tokens, self.config.long_texts)
        windows: Iterable[Window] = [(0, max_tokens, document.spans)]
        if uses_windows:
            windows = split_into_windows(len(body), document.spans, max_tokens, self.config.window_overlap)
        for start, stop, spans in windows:
            input_ids = np.array(prefix + body[start:stop] + template.suffix, np.int32)
            if has_spans:
                shift = len(prefix) - start
                shifted = tuple(Span(row, first + shift, end + shift, weight) for row, first, end, weight in spans)
            else:
                first = self._get_pooling_start(input_ids, context)
                # The span includes the closing token, so that an empty text has a token to pool.
                shifted = (Span(spans[0].row, first, len(input_ids), spans[0].weight),)
            type_ids = document.span_type_ids
            if type_ids is not None:
                type_ids = np.pad(type_ids[start:stop], (len(prefix), len(template.suffix)), constant_values=NO_TYPE)
            yield Example(input_ids, shifted, type_ids, second_segment_start, truncated, context_truncated)

    def _tokenize_contexts(self, frame: pd.DataFrame) -> list[list[TokenIds]]:
        """Return each row's tokens per context column with a nonzero budget. Equal texts are tokenized once."""
        contexts = []
        for index, name in enumerate(columns.get_columns_with_prefix(frame, columns.CONTEXT_PREFIX)):
            if not self.config.context_tokens or self.config.context_tokens[index]:
                codes, distinct_texts = frame[name].factorize()
                token_ids = list(self._tokenize_texts(list(distinct_texts)))
                contexts.append([token_ids[code] for code in codes.tolist()])
        return contexts

    def _join_context(self, fields: list[TokenIds], text_length: int) -> tuple[TokenIds, bool]:
        """Return one row's context fields with separators, and whether any field was truncated."""
        lengths = list(map(len, fields))
        max_tokens = max(self.available_tokens - text_length, int(self.available_tokens * MIN_CONTEXT_FRACTION))
        max_tokens -= len(fields) - 1 + len(self.template.middle)
        budgets = list(filter(None, self.config.context_tokens)) or allocate_max_min_fair(max(0, max_tokens), lengths)
        context: TokenIds = []
        for field, budget in zip(fields, budgets, strict=True):
            context += [*field[:budget], self.template.separator]
        is_truncated = any(map(int.__gt__, lengths, budgets))
        return (context[:-1] + self.template.middle)[: self.available_tokens - 1], is_truncated

    def _tokenize_text_rows(self, frame: pd.DataFrame, first_row: int) -> Iterator[TokenizedDocument]:
        for row, input_ids in enumerate(self._tokenize_texts(frame["text"].tolist()), first_row):
            yield TokenizedDocument(input_ids, [Span(row, 0, len(input_ids))])

    def _tokenize_word_documents(self, frame: pd.DataFrame, first_row: int) -> Iterator[TokenizedDocument]:
        first_words = np.flatnonzero(frame[columns.WORD_INDEX] == 0)
        row_ranges = list(pairwise([*first_words.tolist(), len(frame)]))
        all_offsets = frame[["start", "end"]].to_numpy()
        documents = [
            separate_words(text, all_offsets[start:stop])
            for text, (start, stop) in zip(frame["document_text"].iloc[first_words].tolist(), row_ranges, strict=True)
        ]
        encodings = self._tokenize_with_offsets([text for text, _ in documents])
        for (start, stop), (_, word_offsets), (input_ids, offsets) in zip(
            row_ranges, documents, encodings, strict=True
        ):
            starts, stops = find_word_tokens(word_offsets, offsets)
            spans = list(map(Span, range(first_row + start, first_row + stop), starts.tolist(), stops.tolist()))
            yield TokenizedDocument(input_ids or [self.template.separator], spans)

    def _tokenize_span_documents(self, frame: pd.DataFrame, first_row: int) -> Iterator[TokenizedDocument]:
        documents = columns.group_spans_by_document(frame)
        if self.config.span_encoding == "joined":
            typed_texts = columns.prefix_span_types(frame).tolist()
            ids_by_row = [[*input_ids, self.template.separator] for input_ids in self._tokenize_texts(typed_texts)]
            for rows in documents:
                stops = list(accumulate(len(ids_by_row[row]) for row in rows))
                spans = list(map(Span, (rows + first_row).tolist(), [0, *stops], stops))
                yield TokenizedDocument([token_id for row in rows for token_id in ids_by_row[row]], spans)
            return
        texts = frame["document_text"].iloc[[rows[0] for rows in documents]].tolist()
        span_types = frame["type"].to_numpy()
        character_ranges = frame[["start", "end"]].to_numpy()
        mark_spans = self._insert_markers if self.config.span_encoding == "markers" else self._add_span_type_ids
        for rows, (input_ids, offsets) in zip(documents, self._tokenize_with_offsets(texts), strict=True):
            # Tokens are matched by overlap, since tokenizers differ on whether offsets include a word's leading space.
            span_starts, span_ends = character_ranges[rows].T
            starts = np.searchsorted(offsets[:, 1], span_starts, "right")
            stops = np.where(span_starts < span_ends, np.searchsorted(offsets[:, 0], span_ends), starts)
            spans = list(map(Span, (rows + first_row).tolist(), starts.tolist(), np.maximum(starts, stops).tolist()))
            yield mark_spans(input_ids, spans, span_types[rows].tolist())

    def _insert_markers(self, input_ids: TokenIds, spans: list[Span], span_types: list[str]) -> TokenizedDocument:
        """Enclose each span in marker tokens. Where spans meet, the earlier one closes before the later one opens."""
        markers = [(span.start, index, 0, START) for index, span in enumerate(spans)]
        markers += [(span.stop, index, 1, END) for index, span in enumerate(spans)]
        markers.sort()
        marker_ids = [self.markers.get_token_id(kind, span_types[index]) for _, index, _, kind in markers]
        marked_ids = np.insert(np.array(input_ids, int), [offset for offset, *_ in markers], marker_ids)
        positions = {(index, kind): offset + shift for shift, (offset, index, _, kind) in enumerate(markers)}
        spans = [Span(span.row, positions[index, START], positions[index, END] + 1) for index, span in enumerate(spans)]
        return TokenizedDocument(marked_ids.tolist(), spans)

    def _add_span_type_ids(self, input_ids: TokenIds, spans: list[Span], span_types: list[str]) -> TokenizedDocument:
        """Give each token the type of its innermost span. A span with no token gets one at the document's end."""
        for index, span in enumerate(spans):
            if span.start == span.stop:
                spans[index] = Span(span.row, len(input_ids), len(input_ids) + 1)
                input_ids.append(self.template.separator)
        type_ids = np.full(len(input_ids), NO_TYPE, np.int32)
        for span, name in sorted(zip(spans, span_types, strict=True), key=lambda pair: pair[0].start - pair[0].stop):
            type_ids[span.start : span.stop] = self.markers.get_token_id(TYPE, name)
        return TokenizedDocument(input_ids, spans, type_ids)

    def _tokenize_texts(self, texts: list[str]) -> Iterator[TokenIds]:
        if self.config.paragraph_token:
            return (input_ids for input_ids, _ in self._tokenize_with_offsets(texts))
        return (encoding.ids for encoding in _iter_encodings(self.tokenizer.encode_batch_fast, texts))

    def _tokenize_with_offsets(self, texts: list[str]) -> Iterator[tuple[TokenIds, IntArray]]:
        for text, encoding in zip(texts, _iter_encodings(self.tokenizer.encode_batch, texts), strict=True):
            input_ids = encoding.ids
            offsets = np.array(encoding.offsets, int).reshape(-1, 2)
            if self.config.paragraph_token and (breaks := [match.start() for match in PARAGRAPH_BREAK.finditer(text)]):
                indices = np.searchsorted(offsets[:, 1], breaks, "right")
                input_ids = np.insert(np.array(input_ids, int), indices, self.markers.get_token_id(PARAGRAPH)).tolist()
                offsets = np.insert(offsets, indices, np.array(breaks)[:, None], axis=0)
            yield input_ids, offsets


def _iter_encodings(encode_batch: Callable[..., list[Any]], texts: list[str]) -> Iterator[Any]:
    """Tokenize one chunk ahead on a second thread, which releases the GIL while it does."""
    encode = partial(encode_batch, add_special_tokens=False)
    chunk_size = max(MIN_TEXTS_PER_CHUNK, CHARACTERS_PER_CHUNK * len(texts) // (1 + sum(map(len, texts))))
    encodings = encode(texts[:chunk_size])
    with ThreadPoolExecutor(1) as pool:
        for start in range(chunk_size, len(texts), chunk_size):
            pending = pool.submit(encode, texts[start : start + chunk_size])
            yield from encodings
            encodings = pending.result()
    yield from encodings
