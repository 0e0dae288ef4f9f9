"""Bottom-k sampling of external corpora: streamed, chunked, deduplicated against labeled text, and mixed by weight.

A text's sampling key is a hash of the text. Only the lowest keys are therefore held in memory, duplicates get the
same key, and removing one text does not reshuffle the others.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.config.data import ExternalCorpusConfig
from foldwise.config.fields import as_list
from foldwise.config.plans import CorpusPlan
from foldwise.core import columns
from foldwise.core.allocation import allocate_max_min_fair
from foldwise.core.errors import Setting, UserError
from foldwise.core.progress import create_progress_bar
from foldwise.data.chunking import DocumentChunker
from foldwise.data.documents import list_text_files, read_document
from foldwise.data.duplicates import compute_duplicate_keys, hash_texts
from foldwise.data.inputs import INPUT_READERS
from foldwise.data.known_texts import HASH_CHUNK_SIZE, NearDuplicateIndex

logger = logging.getLogger(__name__)

READ_CHUNK_SIZE = 200

# Maps the training texts and the candidates to each candidate's rank. The lowest ranks are kept.
Ranking = Callable[[pd.Series, pd.Series], np.ndarray]


class _Source(NamedTuple):
    path: Path
    weight: float
    chunks: Iterable[pd.DataFrame]


def build_external_corpus(
    plan: CorpusPlan,
    raw_directory: Path,
    train: pd.DataFrame,
    test: pd.DataFrame,
    ranking: Ranking | None = None,
    generated_path: Path | None = None,
) -> pd.DataFrame:
    """Return at most `corpus.size` external texts or documents, as member inputs with new ids.

    Args:
        plan: The corpora, their weights and the size limit.
        raw_directory: The directory that the corpus paths are relative to.
        train: The member inputs of the training rows. Their near duplicates are dropped.
        test: The member inputs of the test rows. Their near duplicates are dropped too.
        ranking: Selects among the sampled candidates, if there is a retriever.
        generated_path: The Parquet file of generated texts, which is one more corpus.
    """
    span_types = sorted(set(train.get("type", [])))
    sources = [
        _Source(raw_directory / corpus.path, corpus.weight, _read_corpus(corpus, plan, raw_directory, span_types))
        for corpus in plan.external
    ]
    if plan.generated_weight and generated_path:
        generated_rows = columns.select_member_inputs(pd.read_parquet(generated_path))
        sources.append(_Source(generated_path, plan.generated_weight, [generated_rows]))
    if not sources:
        return _assign_ids(train.iloc[:0])
    sampler = _CorpusSampler(plan, train, test)
    weights = [source.weight for source in sources]
    rows = columns.concat_frames(
        [sampler.sample_rows(source).assign(source=index) for index, source in enumerate(sources)]
    )
    rows = rows[rows["source"] == rows.groupby("sampling_key")["source"].transform("min")]
    if rows.empty:
        raise UserError(Setting("data.external"), " contains no text that is new. Name another corpus, or none.")
    text_count = rows["sampling_key"].nunique()
    if text_count < plan.corpus.size and (plan.corpus.retriever or len(set(weights)) > 1):
        unused_setting = "corpus.retriever has" if plan.corpus.retriever else "the corpus weights have"
        raise UserError(
            f"params.yaml: corpus.size={plan.corpus.size} takes all {text_count:,} external texts, "
            f"so {unused_setting} no effect. Lower it."
        )

    rows = _mix_sources(rows, sampler.sample_size, weights)
    if ranking:
        candidates = rows.drop_duplicates("sampling_key")
        ranks = ranking(columns.get_document_texts(train).drop_duplicates(), columns.get_document_texts(candidates))
        rows = rows.assign(sampling_key=rows["sampling_key"].map(pd.Series(ranks, candidates["sampling_key"])))
        rows = _mix_sources(rows, plan.corpus.size, weights)
    for index, source in enumerate(sources):
        logger.info(f"{source.path}: kept {rows['sampling_key'][rows['source'] == index].nunique():,} texts.")
    return _assign_ids(rows)


def build_mlm_corpus(train: pd.DataFrame, external: pd.DataFrame) -> pd.DataFrame:
    """Return each distinct text once. A context is a separate text: repeated before every answer, it is memorized."""
    if columns.has_spans(train):
        first_documents = train["document"].groupby(np.array(compute_duplicate_keys(train), object)).transform("first")
        is_first = train["document"] == first_documents
        # A duplicate stays if it has a new span type, because MLM adds marker tokens for the types in this corpus.
        new_type_rows = train[~train["type"].isin(train["type"][is_first])].drop_duplicates("type")
        rows = train[is_first | train["document"].isin(new_type_rows["document"])]
        return columns.concat_member_inputs(rows, external)[["text", *columns.SPAN_COLUMNS]]
    rows = columns.concat_member_inputs(train, external)
    text_columns = [*columns.get_text_columns(rows), *columns.get_columns_with_prefix(rows, columns.CONTEXT_PREFIX)]
    texts = pd.concat([rows[name] for name in text_columns]).to_frame("text")
    keys = pd.Index(compute_duplicate_keys(texts))
    return texts[(keys != "") & ~keys.duplicated()]


def _read_corpus(
    corpus: ExternalCorpusConfig, plan: CorpusPlan, raw_directory: Path, span_types: list[str]
) -> Iterator[pd.DataFrame]:
    path = raw_directory / corpus.path
    reader = INPUT_READERS[plan.row_unit].from_table_path(path, plan.inputs, raw_directory, span_types)
    reader = reader.with_format(path, corpus.encoding, corpus.columns)
    if path.is_dir():
        yield from _read_directory(path, corpus, plan)
        return
    reader = replace(reader, inputs=plan.inputs.model_copy(update={"text": corpus.text or plan.inputs.text}))
    for table in reader.read_chunks(path, READ_CHUNK_SIZE):
        for name in as_list(corpus.text):
            table.get_text_column(name, "data.external")  # A column that the user named has no fallback.
        yield columns.select_member_inputs(reader.read_inputs(table, None))


def _read_directory(path: Path, corpus: ExternalCorpusConfig, plan: CorpusPlan) -> Iterator[pd.DataFrame]:
    if not plan.inputs.is_text_only:
        raise UserError(
            f"{path} is a directory of text files, but this task has pairs, spans or context. Use a table with those."
        )
    if corpus.text:
        raise UserError(Setting("data.external"), f": {path} is a directory, which has no columns. Remove its `text`.")
    files = list_text_files(path)
    if not files:
        raise UserError(f"{path} contains no .txt file. Name each table in it with ", Setting("data.external"), ".")
    for start in range(0, len(files), READ_CHUNK_SIZE):
        texts = [read_document(file, corpus.encoding) for file in files[start : start + READ_CHUNK_SIZE]]
        yield pd.DataFrame({"text": texts}, dtype=str)


class _CorpusSampler:
    def __init__(self, plan: CorpusPlan, train: pd.DataFrame, test: pd.DataFrame) -> None:
        self.seed = plan.seed
        self.empty_rows = train.iloc[:0].assign(sampling_key=np.empty(0, np.uint64))
        self.sample_size = plan.corpus.size * (plan.corpus.candidates if plan.corpus.retriever else 1)
        self.duplicate_index = NearDuplicateIndex.from_frames(train, test)
        splits_documents = plan.corpus.cut and plan.inputs.is_text_only
        self.chunker = DocumentChunker(train["text"]) if splits_documents else None

    def sample_rows(self, source: _Source) -> pd.DataFrame:
        """Return the rows with the lowest sampling keys, in the corpus's order."""
        buffer = [self.empty_rows]
        buffered_row_count = 0
        counts: Counter[str] = Counter()
        with create_progress_bar(str(source.path), None, "text") as bar:
            for chunk in source.chunks:
                buffer.append(self._drop_known_texts(self._split_documents(chunk), counts))
                bar.update(len(chunk))
                buffered_row_count += len(buffer[-1])
                if buffered_row_count > max(self.sample_size, HASH_CHUNK_SIZE):
                    buffer = [self._keep_lowest_keys(buffer)]
                    buffered_row_count = 0
        logger.info(
            f"{source.path}: of {counts['texts']:,} texts, {counts['blank']:,} are blank "
            f"and {counts['duplicates']:,} repeat or nearly repeat training or test text."
        )
        return self._keep_lowest_keys(buffer)

    def _split_documents(self, rows: pd.DataFrame) -> pd.DataFrame:
        if not self.chunker:
            return rows
        passages = [passage for text in rows["text"] for passage in self.chunker.split_document(text)]
        return pd.DataFrame({"text": passages}, dtype=str)

    def _drop_known_texts(self, rows: pd.DataFrame, counts: Counter[str]) -> pd.DataFrame:
        """Return the new, non-blank rows with their sampling keys, and add the dropped texts to `counts`."""
        document_indices = columns.get_document_indices(rows)
        first_rows = rows.iloc[np.unique(document_indices, return_index=True)[1]]
        duplicate_keys = compute_duplicate_keys(first_rows)
        blank_mask = np.array([not key for key in duplicate_keys], bool)
        duplicate_mask = self.duplicate_index.find_duplicate_rows(first_rows) & ~blank_mask
        counts.update(texts=len(first_rows), blank=int(blank_mask.sum()), duplicates=int(duplicate_mask.sum()))
        sampling_keys = hash_texts([f"{self.seed} {key}" for key in duplicate_keys])
        keep_mask = ~blank_mask & ~duplicate_mask & ~pd.Index(sampling_keys).duplicated()
        return rows.assign(sampling_key=sampling_keys[document_indices])[keep_mask[document_indices]]

    def _keep_lowest_keys(self, buffer: list[pd.DataFrame]) -> pd.DataFrame:
        rows = columns.concat_frames(buffer)
        if not columns.has_spans(rows):
            rows = rows.drop_duplicates("sampling_key")
        return rows[rows["sampling_key"].isin(np.unique(rows["sampling_key"])[: self.sample_size])]


def _mix_sources(rows: pd.DataFrame, text_count: int, weights: list[float]) -> pd.DataFrame:
    """Keep each source's lowest keys, up to its weighted quota of `text_count`."""
    keys_by_source = [np.unique(rows["sampling_key"][rows["source"] == source]) for source in range(len(weights))]
    quotas = allocate_max_min_fair(text_count, list(map(len, keys_by_source)), weights)
    selected_keys = [keys[:quota] for keys, quota in zip(keys_by_source, quotas, strict=True)]
    return rows[rows["sampling_key"].isin(np.concatenate(selected_keys))]


def _assign_ids(rows: pd.DataFrame) -> pd.DataFrame:
    """Number the rows and documents, because different corpora may use the same ids."""
    inputs = columns.concat_frames([columns.select_member_inputs(rows)])
    if columns.has_spans(rows) and len(rows):
        inputs["document"] = rows["sampling_key"].factorize()[0].astype(str)
    return inputs.assign(id=inputs.index.astype(str))
