"""The columns of the frames that stages exchange. All names are internal, so none conflicts with a user's column.

| columns                                   | in                                                      |
|-------------------------------------------|---------------------------------------------------------|
| id, text                                  | every frame                                             |
| text_pair                                 | text pairs. It is the second text                       |
| context_0, ...                            | tasks with context                                      |
| document, document_text, start, end, type | span tasks. `text` is `document_text[start:end]`        |
| document, document_text, start, end       | token classification, with `word_index`: each row is a  |
|                                           | word, and a document's words are consecutive, in order  |
| number_0, ..., category_0, ...            | training and test rows with user-supplied features      |
| fold, group, group_name, weight, topic    | training rows                                           |
"""

import numpy as np
import pandas as pd

PAIR_COLUMN = "text_pair"
CONTEXT_PREFIX = "context_"
NUMERIC_PREFIX = "number_"
CATEGORICAL_PREFIX = "category_"
SPAN_COLUMNS = ["document", "document_text", "start", "end", "type"]
WORD_INDEX = "word_index"
# The optional boolean columns of an output table, with what each says about the texts that it marks.
FLAG_DESCRIPTIONS = {
    "text_blank": "were blank",
    "text_truncated": "were longer than max_length, and were truncated",
}


def get_columns_with_prefix(frame: pd.DataFrame, prefix: str) -> list[str]:
    return [name for name in frame.columns if name.startswith(prefix)]


def has_spans(frame: pd.DataFrame) -> bool:
    return "document" in frame.columns


def has_words(frame: pd.DataFrame) -> bool:
    """Return whether the spans are all the words of their documents."""
    return WORD_INDEX in frame.columns


def get_row_unit(frame: pd.DataFrame) -> str:
    """Return what messages call the rows of `frame`."""
    return "words" if has_words(frame) else "rows"


def get_neighbor_codes(frame: pd.DataFrame, codes: np.ndarray, offset: int) -> np.ndarray:
    """Return the entry of `codes` for the word `offset` positions after each word, or -1 outside its document."""
    word_indices = frame[WORD_INDEX].to_numpy()
    rows = (np.arange(len(frame)) + offset).clip(0, len(frame) - 1)
    return np.where(word_indices[rows] == word_indices + offset, codes[rows], -1)


def has_pairs(frame: pd.DataFrame) -> bool:
    return PAIR_COLUMN in frame.columns


def get_text_columns(frame: pd.DataFrame) -> list[str]:
    return ["text", PAIR_COLUMN] if has_pairs(frame) else ["text"]


def is_text_only(frame: pd.DataFrame) -> bool:
    """Return whether `text` is the members' only input."""
    return not (has_spans(frame) or has_pairs(frame) or get_columns_with_prefix(frame, CONTEXT_PREFIX))


def select_member_inputs(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.filter(
        ["text", PAIR_COLUMN, *get_columns_with_prefix(frame, CONTEXT_PREFIX), *SPAN_COLUMNS, WORD_INDEX]
    )


def get_stacker_columns(frame: pd.DataFrame) -> list[str]:
    return [
        *get_columns_with_prefix(frame, NUMERIC_PREFIX),
        *get_columns_with_prefix(frame, CATEGORICAL_PREFIX),
        *get_columns_with_prefix(frame, "topic"),
    ]


def get_document_texts(frame: pd.DataFrame) -> pd.Series:
    """Return each row's document in a span task, a pair's texts joined in sorted order, and otherwise its text."""
    if has_pairs(frame):
        pairs = zip(frame["text"].tolist(), frame[PAIR_COLUMN].tolist(), strict=True)
        return pd.Series(["\n".join(sorted(pair)) for pair in pairs], frame.index, str)
    return frame["document_text" if has_spans(frame) else "text"]


def get_separate_texts(frame: pd.DataFrame) -> list[pd.Series]:
    """Return a pair's two columns, and otherwise only the result of `get_document_texts`."""
    return [frame["text"], frame[PAIR_COLUMN]] if has_pairs(frame) else [get_document_texts(frame)]


def prefix_span_types(spans: pd.DataFrame) -> pd.Series:
    """Return each span as `type: text`, or as `text` if it has no type."""
    return (spans["type"] + ": " + spans["text"]).where(spans["type"] != "", spans["text"])


def get_document_indices(frame: pd.DataFrame) -> np.ndarray:
    """Return each row's document index, in order of first appearance. Without spans, each row is one document."""
    return frame["document"].factorize()[0] if has_spans(frame) else np.arange(len(frame))


def get_whole_document_mask(frame: pd.DataFrame, row_mask: np.ndarray) -> np.ndarray:
    """Extend `row_mask` to all spans of the selected rows' documents, because a span is predicted with its document."""
    document_indices = get_document_indices(frame)
    return np.isin(document_indices, document_indices[row_mask])


def get_shard_mask(frame: pd.DataFrame, fold: int, fold_count: int) -> np.ndarray:
    """Return the mask of the rows in `fold`'s shard. Documents are assigned to shards round-robin."""
    return get_document_indices(frame) % fold_count == fold


def group_spans_by_document(frame: pd.DataFrame) -> list[np.ndarray]:
    """Return each document's row indices, sorted by position in its text and independent of the order of the rows."""
    if not len(frame):
        return []
    document_indices = get_document_indices(frame)
    type_ids = frame["type"].factorize(sort=True)[0]
    order = np.lexsort((type_ids, frame["end"].to_numpy(), frame["start"].to_numpy(), document_indices))
    return np.split(order, np.flatnonzero(np.diff(document_indices[order])) + 1)


def concat_member_inputs(*frames: pd.DataFrame) -> pd.DataFrame:
    """Concatenate the member inputs of `frames`. Documents of the same name in different frames stay distinct."""
    if has_spans(frames[0]):
        frames = tuple(frame.assign(document=f"{index} " + frame["document"]) for index, frame in enumerate(frames))
    return concat_frames(list(map(select_member_inputs, frames)))


def list_shared_text_columns(frame: pd.DataFrame) -> list[str]:
    """Return the columns that are categorical, because each span or word would otherwise store a copy of the text."""
    context_columns = get_columns_with_prefix(frame, CONTEXT_PREFIX) if has_words(frame) else []
    return ["document_text", *context_columns] if has_spans(frame) else []


def concat_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate rows. The columns of `list_shared_text_columns` stay categorical."""
    texts_by_column: dict[str, list[object]] = {name: [] for name in list_shared_text_columns(frames[0])}
    coded_frames = []
    for frame in frames:
        coded_columns = {}
        for name, texts in texts_by_column.items():
            codes, distinct_texts = frame[name].factorize()
            coded_columns[name] = codes + len(texts)
            texts += distinct_texts.tolist()
        coded_frames.append(frame.assign(**coded_columns))
    rows = pd.concat(coded_frames, ignore_index=True)
    for name, texts in texts_by_column.items():
        rows[name] = pd.Categorical(np.array(texts, object))[rows[name].to_numpy()]
    return rows
