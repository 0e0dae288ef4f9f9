"""External corpora: chunking, deduplication and weighted sampling."""

import pandas as pd
import pytest

from foldwise.config.data import DataConfig
from foldwise.config.plans import CorpusPlan
from foldwise.core.errors import UserError
from foldwise.data import corpus
from foldwise.data.chunking import DocumentChunker
from foldwise.data.corpus import build_external_corpus, build_mlm_corpus
from tests.support.tiny_models import make_essays, make_reviews


def build_corpus_texts(raw_directory, external, train=None, test=None, **corpus_settings):
    data = DataConfig(task="regression", train="x", text="text", target="y", external=external)
    plan = CorpusPlan(
        inputs={"text": "text"}, external=data.external, generated_weight=None, corpus=corpus_settings, seed=0
    )
    train = (make_reviews(30) if train is None else train)[["text"]]
    return build_external_corpus(plan, raw_directory, train, train[:0] if test is None else test)["text"].tolist()


def make_numbered_texts(name, count):
    return pd.DataFrame({"text": [f"{name} {number}" for number in range(count)]})


def test_external_corpus_has_no_labeled_or_duplicate_text(tmp_path, capsys):
    train = make_reviews(30)
    test = make_reviews(5, seed=1)
    new_rows = make_reviews(4, seed=2)
    pd.concat([train[:3], test.assign(text=test["text"].str.title() + " x"), new_rows, new_rows]).to_csv(
        tmp_path / "a.csv"
    )
    pd.concat([new_rows[:1], pd.DataFrame({"text": [" "], "id": "x"})]).to_json(
        tmp_path / "b.jsonl", orient="records", lines=True
    )
    assert build_corpus_texts(tmp_path, ["a.csv", "b.jsonl"], train, test) == new_rows["text"].tolist()
    assert "a.csv: of 16 texts, 0 are blank and 8 repeat or nearly repeat" in capsys.readouterr().err
    assert build_mlm_corpus(train, new_rows)["text"].tolist() == [*train["text"], *new_rows["text"]]


def test_external_corpus_mixes_tables_and_directories_by_weight(tmp_path):
    make_numbered_texts("a", 500).to_csv(tmp_path / "a.csv")
    make_numbered_texts("b", 500).rename(columns={"text": "body"}).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c/deep").mkdir(parents=True)
    for name in ("one.txt", "deep/two.TXT", "._one.txt", "picture.png"):
        (tmp_path / "c" / name).write_text(f"c {name}", "utf-16")
    sources = [{"path": "a.csv", "weight": 3}, {"path": "b.parquet", "text": "body"}, "c"]
    texts = build_corpus_texts(tmp_path, sources, size=102)
    assert pd.Series(texts).str[0].value_counts().to_dict() == {"a": 75, "b": 25, "c": 2}
    assert max(int(text[2:]) for text in texts[:75]) > 400
    with pytest.raises(UserError, match="takes all 1,002 external texts, so the corpus weights have no effect"):
        build_corpus_texts(tmp_path, sources)


def test_external_corpus_uses_encoding_and_columns_per_entry(tmp_path, capsys):
    (tmp_path / "a.csv").write_bytes("1,да\n2,нет\n".encode("koi8-r"))
    (tmp_path / "b").mkdir()
    (tmp_path / "b/one.txt").write_bytes("мир".encode("cp866"))
    sources = [{"path": "a.csv", "encoding": "koi8-r", "columns": ["id", "text"]}, {"path": "b", "encoding": "cp866"}]
    assert build_corpus_texts(tmp_path, sources) == ["да", "нет", "мир"]
    assert "for a corpus, encoding in its own entry" in capsys.readouterr().err


def test_corpus_sampler_memory_is_bounded_by_corpus_size(tmp_path, monkeypatch):
    buffered_row_counts = []
    keep_lowest_keys = corpus._CorpusSampler._keep_lowest_keys

    def record_buffer_size(sampler, buffer):
        buffered_row_counts.append(sum(map(len, buffer)))
        return keep_lowest_keys(sampler, buffer)

    monkeypatch.setattr(corpus, "HASH_CHUNK_SIZE", 200)
    monkeypatch.setattr(corpus._CorpusSampler, "_keep_lowest_keys", record_buffer_size)
    make_numbered_texts("a", 6000).to_csv(tmp_path / "a.csv")
    assert len(build_corpus_texts(tmp_path, "a.csv", size=50)) == 50
    assert max(buffered_row_counts) <= 50 + 200 + corpus.READ_CHUNK_SIZE


def test_document_chunker_splits_at_sentence_ends_to_training_lengths():
    sentences = make_reviews(400)["text"].tolist()
    training_texts = pd.Series([" ".join(sentences[start : start + 3 + start % 4]) for start in range(200)])
    document = " ".join(sentences)
    passages = list(DocumentChunker(training_texts).split_document(document))
    assert document.startswith(" ".join(passages))
    assert len(" ".join(passages)) > 0.98 * len(document)
    assert all(passage.endswith(".") for passage in passages)
    assert pd.Series(passages).str.len().mean() == pytest.approx(training_texts.str.len().mean(), rel=0.1)
    for unpunctuated_text in ("word " * 500, "字" * 2500):
        parts = list(DocumentChunker(training_texts).split_document(unpunctuated_text))
        assert 5 < len(parts) < 30
        assert max(map(len, parts)) < 1.3 * training_texts.str.len().max()


@pytest.mark.parametrize(("external", "message"), [("train.csv", "no text that is new"), ("empty", r"no \.txt file")])
def test_external_corpus_without_new_text_is_rejected(tmp_path, external, message):
    make_reviews(30).to_csv(tmp_path / "train.csv")
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match=message):
        build_corpus_texts(tmp_path, external)


def test_external_corpus_of_spans_is_sampled_and_deduplicated_by_document(tmp_path):
    train = make_essays(5)
    new_rows = make_essays(9, seed=1)
    pd.concat([train, new_rows, new_rows.assign(essay=new_rows["essay"] + "again")]).to_csv(tmp_path / "a.csv")
    inputs = {"text": "text", "spans": {"document": "essay", "column": "whole"}}
    plan = CorpusPlan(inputs=inputs, external=[{"path": "a.csv"}], generated_weight=None, corpus={"size": 6}, seed=0)
    train_inputs = train[["text"]].assign(
        document=train["essay"], document_text=train["whole"], type="", start=0, end=1
    )
    sizes = build_external_corpus(plan, tmp_path, train_inputs, train_inputs[:0]).groupby("document_text").size()
    assert len(sizes) == 6
    assert sizes.to_dict().items() <= new_rows.groupby("whole").size().to_dict().items()


def test_mlm_corpus_keeps_one_duplicate_document_per_missing_span_type():
    train = pd.DataFrame({"document": list("aabcdd"), "type": ["claim", "lead", "claim", "body", "lead", "body"]})
    train = train.assign(text="Good", document_text="Good film.", start=0, end=4).astype({"document_text": "category"})
    assert build_mlm_corpus(train, train[:0])["type"].tolist() == ["claim", "lead", "body"]
