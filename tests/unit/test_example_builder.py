"""Tokenization of rows into examples, with WordPiece, byte-level BPE and Unigram tokenizers."""

from collections import defaultdict
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from foldwise.config.training import TrainingConfig
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import NO_TYPE, aggregate_by_row, get_spans
from foldwise.neural.tokenization.markers import END, PARAGRAPH, START, TYPE
from tests.support.tiny_models import VOCABULARY
from tests.support.training import build_examples

WORDS = ["the", "the", "cat", "café", "naïve", "🙂", "[SEP]", "</s>", "start", "claim", "unbelievable", "漢字", "a."]
GAPS = [" ", " ", "  ", "\n\n"]
TYPES = ["claim", "lead"]
KINDS = ["wordpiece", "bytes", "unigram"]


@cache
def train_tokenizer(kind):
    """Return a tokenizer like BERT's, RoBERTa's, or DeBERTa-v3's, whose offsets include a word's leading space."""
    options = {"vocab_size": 60, "special_tokens": ["[CLS]", "[SEP]", "[UNK]"], "show_progress": False}
    if kind == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        trainer = trainers.WordPieceTrainer(**options)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
    elif kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(**options)
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        tokenizer = Tokenizer(models.Unigram())
        trainer = trainers.UnigramTrainer(**options, unk_token="[UNK]")
        tokenizer.normalizer = normalizers.Replace("\n", " ")
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.decoder = decoders.Metaspace()
    tokenizer.train_from_iterator([gap.join([*WORDS, "lead:"]) for gap in GAPS], trainer)
    processor_class = processors.RobertaProcessing if kind == "bytes" else processors.BertProcessing
    tokenizer.post_processor = processor_class(("[SEP]", 1), ("[CLS]", 0))
    return tokenizer


def create_builder(kind="wordpiece", **options):
    return ExampleBuilder(train_tokenizer(kind), TrainingConfig(**{"max_length": 24} | options), TYPES)


def decode_characters(builder, tokens):
    """Decode without whitespace or separators, since a Unigram vocabulary has a piece for a literal one."""
    text = builder.tokenizer.decode([token for token in tokens if token < builder.markers.first_id])
    return "".join(text.split()).replace("[SEP]", "")


def get_pooled_tokens(examples):
    """Return each row's tokens, over all its windows."""
    tokens = defaultdict(list)
    for example in examples:
        for span in example.spans:
            tokens[span.row] += example.input_ids[span.start : span.stop].tolist()
    return tokens


@st.composite
def draw_span_table(draw):
    """Spans may be empty, repeat, nest and overlap, and come in any order."""
    rows = []
    for document in range(draw(st.integers(1, 3))):
        parts = draw(st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(GAPS)), min_size=1, max_size=30))
        text = "".join(map("".join, parts))
        starts = np.cumsum([0, *(len(word + gap) for word, gap in parts)])
        for _ in range(draw(st.integers(1, 5))):
            first = draw(st.integers(0, len(parts) - 1))
            span_text = text[starts[first] : starts[draw(st.integers(first, len(parts)))]].rstrip()
            rows.append(
                [
                    span_text,
                    str(document),
                    text,
                    starts[first],
                    starts[first] + len(span_text),
                    draw(st.sampled_from(TYPES)),
                ]
            )
    return pd.DataFrame(
        draw(st.permutations(rows)), columns=["text", "document", "document_text", "start", "end", "type"]
    )


@pytest.mark.parametrize("encoding", ["joined", "markers", "types"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(draw_span_table(), st.booleans())
def test_spans_get_one_prediction_each_and_pool_exactly_their_tokens(kind, encoding, frame, paragraphs):
    builder = create_builder(kind, span_encoding=encoding, paragraph_token=paragraphs)
    examples = builder.build_examples(frame)
    assert max(map(len, examples)) <= 24
    assert all(0 < span.start < span.stop < len(example) for example in examples for span in example.spans)
    spans = get_spans(examples)
    scores = aggregate_by_row([(spans, np.array([[span.row + 1.0] for span in spans]))])
    np.testing.assert_allclose(scores[:, 0], np.arange(len(frame)) + 1)

    for row, tokens in get_pooled_tokens(examples).items():
        text, name = frame.loc[row, ["text", "type"]]
        assert decode_characters(builder, tokens) == "".join(
            (f"{name}:{text}" if encoding == "joined" else text).split()
        ).replace("[SEP]", "")
        if encoding == "markers":
            assert (tokens[0], tokens[-1]) == (
                builder.markers.get_token_id(START, name),
                builder.markers.get_token_id(END, name),
            )


@pytest.mark.parametrize("encoding", ["joined", "markers", "types"])
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(draw_span_table())
def test_sequences_do_not_depend_on_row_order(encoding, frame):
    forwards, backwards = (create_builder(span_encoding=encoding).build_examples(rows) for rows in (frame, frame[::-1]))
    assert sorted(e.input_ids.tolist() for e in forwards) == sorted(e.input_ids.tolist() for e in backwards)


def test_span_type_ids_come_from_innermost_span():
    rows = {"document": "d", "document_text": "a a a a", "text": "", "start": [2, 0], "end": [3, 5], "type": TYPES}
    builder = create_builder(span_encoding="types")
    claim, lead = (builder.markers.get_token_id(TYPE, name) for name in TYPES)
    assert builder.build_examples(pd.DataFrame(rows))[0].span_type_ids.tolist() == [
        NO_TYPE,
        lead,
        claim,
        lead,
        NO_TYPE,
        NO_TYPE,
    ]


def test_windows_overlap_and_cover_whole_text():
    frame = pd.DataFrame({"text": ["a " * 70 + "."]})
    (example,) = create_builder().build_examples(frame)
    windows = create_builder(long_texts="windows").build_examples(frame)
    assert (example.truncated, any(window.truncated for window in windows)) == (True, False)
    assert windows[-1].input_ids[-2] == train_tokenizer("wordpiece").token_to_id(".")
    assert sum(len(window) - 2 for window in windows) > 80
    assert sum(span.weight for span in get_spans(windows)) == pytest.approx(1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("budgets", [[], [3, 4]])
def test_long_context_does_not_truncate_text(kind, budgets):
    frame = pd.DataFrame({"text": ["cat"], "context_0": ["a"], "context_1": ["the " * 99]})
    builder = create_builder(kind, context_tokens=budgets)
    (example,) = builder.build_examples(frame)
    assert (example.truncated, example.context_truncated) == (False, True)
    assert len(example) < 20 if budgets else len(example) == 24
    assert decode_characters(builder, get_pooled_tokens([example])[0]) == "cat"
    assert decode_characters(builder, example.input_ids).startswith("at")
    assert example.second_segment_start == (0 if kind == "bytes" else example.spans[0].start)


def test_pool_context_includes_context_and_zero_budget_omits_it():
    frame = pd.DataFrame({"text": ["cat"], "context_0": ["the"]})
    assert (
        decode_characters(
            create_builder(), get_pooled_tokens(create_builder(pool_context=True).build_examples(frame))[0]
        )
        == "thecat"
    )
    assert (
        decode_characters(create_builder(), create_builder(context_tokens=[0]).build_examples(frame)[0].input_ids)
        == "cat"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_paragraph_token_appears_only_between_paragraphs(kind):
    builder = create_builder(kind, paragraph_token=True)
    one, two = builder.build_examples(pd.DataFrame({"text": ["\nthe cat\n", "the \r\n\r\ncat"]}))
    (index,) = np.flatnonzero(two.input_ids == builder.markers.get_token_id(PARAGRAPH))
    assert builder.markers.get_token_id(PARAGRAPH) not in one.input_ids
    assert decode_characters(builder, two.input_ids[:index]) == "the"


def test_first_token_pooling_selects_trailing_cls():
    tokenizer = Tokenizer.from_str(train_tokenizer("unigram").to_str())
    specials = [("[CLS]", 0), ("[SEP]", 1)]
    tokenizer.post_processor = processors.TemplateProcessing("$A [SEP] [CLS]", "$A [SEP] $B [SEP] [CLS]", specials)
    examples = ExampleBuilder(tokenizer, TrainingConfig(max_length=24, pooling="first")).build_examples(
        pd.DataFrame({"text": ["the cat"]})
    )
    assert get_pooled_tokens(examples) == {0: [0]}


@pytest.mark.parametrize(
    ("changes", "expected"), [({}, "good ba be bi bo bad"), ({"long_texts": "start"}, "good ba be bi bi bo")]
)
def test_truncation_removes_middle_by_default(backbone, changes, expected):
    (example,) = build_examples(backbone, pd.DataFrame({"text": ["good ba be bi bi bo bad"]}), max_length=8, **changes)
    assert " ".join(VOCABULARY[token_id] for token_id in example.input_ids) == f"[CLS] {expected} [SEP]"


def test_literal_special_tokens_stay_text_and_truncation_is_flagged(backbone):
    literal, long = build_examples(backbone, pd.DataFrame({"text": ["[SEP]", "good " * 9]}), max_length=8)
    assert [VOCABULARY[token_id] for token_id in literal.input_ids] == ["[CLS]", "[", "sep", "]", "[SEP]"]
    assert (literal.truncated, long.truncated, len(long)) == (False, True, 8)
