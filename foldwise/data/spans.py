"""Span parsing: from rows that name a document to each span's character offsets in it."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.data import SpanConfig
from foldwise.core.errors import Setting, UserError, format_names, format_suggestion
from foldwise.core.normalization import normalize_label
from foldwise.data.documents import list_text_files, read_document
from foldwise.data.span_alignment import ABSENT, EXACT, CharacterRange, SpanAlignment, align_spans, splits_word
from foldwise.data.tables import Table

logger = logging.getLogger(__name__)

MAX_SPAN_TYPES = 1000
# More mismatches than this are not typos: the documents or the offset convention are wrong.
MAX_ABSENT_FRACTION = 0.5
MAX_SPLIT_WORD_FRACTION = 0.2
MIN_MISMATCH_COUNT = 3
DIRECTORY_HINT = (
    "name its directory: in data.spans.folder for training, and with --documents or documents= for prediction."
)
# The match type of a span whose text is not at its offsets.
MOVED = "away from their offsets"


def read_spans(
    table: Table,
    config: SpanConfig,
    texts: list[str] | None,
    directories: list[Path],
    allowed_types: Sequence[str],
    encoding: str | None = None,
) -> pd.DataFrame:
    """Return `text` and the span columns of `core.columns`, with one row per row of `table`.

    Args:
        table: One span per row.
        config: The columns of `table` that describe a span.
        texts: Each span's text, or None if the spans have only offsets.
        directories: The directories that are searched for the documents.
        allowed_types: The span types of the training table. If empty, any type is accepted.
        encoding: The codec of the document files. None detects it.
    """
    names = [name.strip() for name in table.get_text_column(config.document, "data.spans.document")]
    if "" in names:
        location = table.format_location(names.index(""))
        raise UserError(f"{location}: column {config.document!r} is blank. Name the span's document.")
    rows_by_name: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows_by_name.setdefault(name, []).append(row)
    documents = {}
    if config.column:
        documents = _read_document_column(table, config.column, rows_by_name)
    elif config.folder:
        documents = _read_document_files(table, config, rows_by_name, directories, encoding)
    offsets = None
    if config.start and config.end:
        offsets = np.column_stack([table.get_numeric_column(name, "data.spans") for name in (config.start, config.end)])

    ranges = np.zeros((len(table), 2), int)
    match_types = np.empty(len(table), object)
    for name, rows in rows_by_name.items():
        span_texts = None if texts is None else [texts[row] for row in rows]
        alignment = _resolve_span_offsets(table, rows, documents.get(name), span_texts, offsets)
        documents[name], ranges[rows], match_types[rows] = alignment
    document_texts = [documents[name] for name in names]
    if texts is None:
        _check_offsets(table, document_texts, ranges)
    else:
        _check_match_types(table, match_types[[bool(text.strip()) for text in texts]].tolist())

    aligned_texts = [text[start:end] for text, (start, end) in zip(document_texts, ranges.tolist(), strict=True)]
    columns = {"text": aligned_texts, "document": names, "type": _read_span_types(table, config, allowed_types)}
    document_column = pd.Categorical(np.array(document_texts, object))
    return pd.DataFrame(columns, dtype=str).assign(document_text=document_column, start=ranges[:, 0], end=ranges[:, 1])


def get_document_directory(table_path: Path) -> Path:
    """Return the directory named after a table. In Kaggle's downloads, the documents of test.csv are in test/."""
    return table_path.with_name(table_path.name.partition(".")[0])


def _read_document_column(table: Table, column: str, rows_by_name: dict[str, list[int]]) -> dict[str, str]:
    cells = table.get_text_column(column, "data.spans.column")
    documents = {}
    for name, rows in rows_by_name.items():
        # A spreadsheet often has the document in its first row only.
        texts = {cells[row] for row in rows if cells[row].strip()}
        if len(texts) > 1:
            raise UserError(
                f"{table.format_location(rows[0])}: the rows of document {name!r} differ in column {column!r}. "
                "Give each document a unique name."
            )
        documents[name] = texts.pop() if texts else ""
    return documents


def _read_document_files(
    table: Table, config: SpanConfig, rows_by_name: dict[str, list[int]], directories: list[Path], encoding: str | None
) -> dict[str, str]:
    files_by_name: dict[str, list[Path]] = {}
    for directory in directories:
        for file in list_text_files(directory):
            relative_path = file.relative_to(directory)
            for name in {file.stem, file.name, relative_path.as_posix(), relative_path.with_suffix("").as_posix()}:
                files_by_name.setdefault(name, []).append(file)
    documents = {}
    for name, rows in rows_by_name.items():
        location = table.format_location(rows[0])
        if name not in files_by_name:
            search_path = f"in {format_names(map(str, directories))}" if directories else "beside it"
            raise UserError(f"{location}: there is no file {name}.txt {search_path}. Add it, or {DIRECTORY_HINT}")
        files = files_by_name[name]
        # The directory named after the table takes precedence, but only if the configuration lists it.
        table_directory = get_document_directory(table.path)
        if table_directory.name in map(os.path.basename, config.folder):
            files = [file for file in files if file.is_relative_to(table_directory)] or files
        texts = {read_document(file, encoding) for file in files}
        if len(texts) > 1:
            raise UserError(f"{location}: {name!r} could be {files[0]} or {files[1]}. Rename one, or {DIRECTORY_HINT}")
        documents[name] = texts.pop()
    return documents


def _resolve_span_offsets(
    table: Table, rows: list[int], document: str | None, texts: list[str] | None, offsets: np.ndarray | None
) -> SpanAlignment:
    """Align the `rows` of one document. `texts` has one entry per row, and `offsets` is all table rows x 2."""
    if document is None:
        assert texts is not None
        parts = [text.strip() for text in texts]
        ends = np.cumsum([len(part) + 1 for part in parts]) - 1
        ranges = [(end - len(part), end) for part, end in zip(parts, ends.tolist(), strict=True)]
        return SpanAlignment(" ".join(parts), ranges, [EXACT] * len(rows))
    if offsets is None:
        assert texts is not None
        return align_spans(document, texts)
    explicit_ranges = [_strip_range(document, *offsets[row]) for row in rows]
    if texts is None and None in explicit_ranges:
        row = rows[explicit_ranges.index(None)]
        raise UserError(
            f"{table.format_location(row)}: the offsets must be ascending integers from 0 to the document's length, "
            f"{len(document)}, got {offsets[row, 0]:.10g} and {offsets[row, 1]:.10g}. "
            "Count a line break as one character."
        )
    ranges = [explicit_range or (0, 0) for explicit_range in explicit_ranges]
    match_types = [EXACT] * len(rows)
    # Where the offsets and the text disagree, the text is matched, and the offsets select among its occurrences.
    mismatches = [index for index, text in enumerate(texts or []) if document[slice(*ranges[index])] != text.strip()]
    if texts and mismatches:
        expected_starts = np.nan_to_num(offsets[rows][mismatches, 0]).tolist()
        document, new_ranges, new_types = align_spans(document, [texts[index] for index in mismatches], expected_starts)
        for index, new_range, match_type in zip(mismatches, new_ranges, new_types, strict=True):
            ranges[index] = new_range
            match_types[index] = ABSENT if match_type == ABSENT else MOVED
    return SpanAlignment(document, ranges, match_types)


def _strip_range(document: str, start: float, end: float) -> CharacterRange | None:
    """Return the range without outer whitespace, which some tokenizers attach to the next word, or None if invalid."""
    if not (0 <= start <= end <= len(document) and start.is_integer() and end.is_integer()):
        return None
    text = document[int(start) : int(end)].lstrip()
    stripped_start = int(end) - len(text)
    return stripped_start, stripped_start + len(text.rstrip())


def _check_offsets(table: Table, documents: list[str], ranges: np.ndarray) -> None:
    split_rows = [row for row, offsets in enumerate(ranges.tolist()) if splits_word(documents[row], *offsets)]
    if len(split_rows) >= max(MIN_MISMATCH_COUNT, MAX_SPLIT_WORD_FRACTION * len(table)):
        raise UserError(
            f"{table.format_location(split_rows[0])}: this span and {len(split_rows) - 1} others begin or end inside a "
            "word. Count characters from 0, with a line break as one and the end excluded, or name the column of the "
            "spans' text with ",
            Setting("data.text"),
            ".",
        )


def _check_match_types(table: Table, match_types: list[str]) -> None:
    counts = Counter(match_types)
    if counts[ABSENT] >= max(MIN_MISMATCH_COUNT, MAX_ABSENT_FRACTION * len(match_types)):
        raise UserError(
            f"{table.path}: {counts[ABSENT]} of {len(match_types)} spans are not in their documents. "
            "Check that the documents belong to this table."
        )
    if counts.keys() - {EXACT}:
        summary = ", ".join(f"{count:,} {match_type}" for match_type, count in counts.most_common())
        absent_note = " Missing spans are appended to their document." if counts[ABSENT] else ""
        logger.warning(f"{table.path}: spans found: {summary}.{absent_note}")


def _read_span_types(table: Table, config: SpanConfig, allowed_types: Sequence[str]) -> list[str]:
    if not config.type:
        return [""] * len(table)
    types = list(map(normalize_label, table.get_text_column(config.type, "data.spans.type")))
    distinct_types = dict.fromkeys(types)
    if len(distinct_types) > MAX_SPAN_TYPES:
        raise UserError(
            f"{table.path}: column {config.type!r} has {len(distinct_types)} types, and the limit is {MAX_SPAN_TYPES}. "
            "Check data.spans.type in params.yaml."
        )
    for name in distinct_types:
        if allowed_types and name not in allowed_types:
            raise UserError(
                f"{table.format_location(types.index(name))}: no training span has the type {name!r}. "
                f"{format_suggestion(name, allowed_types)}"
            )
    return types
