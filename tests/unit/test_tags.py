"""Viterbi decoding, entity F1 and the word rows that they work on."""

import tracemalloc
import unicodedata
from itertools import product

import numpy as np
import pandas as pd
import pytest
from seqeval.metrics import classification_report, f1_score
from seqeval.scheme import IOB2
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from foldwise.config.schema import PseudoLabelFilterConfig
from foldwise.config.training import EncodingConfig
from foldwise.core.columns import concat_member_inputs
from foldwise.core.dataset import Dataset
from foldwise.data.word_rows import find_words, split_into_word_rows
from foldwise.ensemble.features import FeatureExtractor
from foldwise.members.pseudo_label_filter import filter_pseudo_labels
from foldwise.members.word_features import count_word_features
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.word_alignment import MAX_POOLED_TOKENS
from foldwise.report.splits import EvaluationSplit
from foldwise.tasks.base import Predictions, Thresholds
from foldwise.tasks.scoring import Evaluator
from foldwise.tasks.tags import count_entities, decode_tags, entity_f1
from tests.support.entities import TASK, prepare_entities

EVALUATOR = Evaluator(TASK, "entity_f1")
ONE_HOT = np.eye(len(TASK.classes))
FAMILY = "\U0001f468\u200d\U0001f469\u200d\U0001f467"
FLAG = "\U0001f1ef\U0001f1f5"
# Each is one or more whole words.
PIECES = [
    *["Zo\u00eb", "Zoe\u0308", "\u0130zmir", "\ufb01n", "stra\u00dfe", "\u0939\u093f\u0928\u094d\u0926\u0940", "[SEP]"],
    *["\u5317\u4eac", "\U00020bb7", "\u304b\u3099", "\uc11c\uc6b8", unicodedata.normalize("NFD", "\uc11c\uc6b8")],
    *[FAMILY, FLAG, "\U0001f44d\U0001f3fd", "\u2764\ufe0f", ").", "don't", "\x07"],
]
GAPS = [" ", "  ", "\n", "\r\n", "\u00a0", "\u3000", "\u200b", ", ", "-"]


def make_word_rows(texts):
    return split_into_word_rows(pd.DataFrame({"id": list(map(str, range(len(texts)))), "text": texts}, dtype=str))


def sample_documents(rng, document_count):
    """Return word rows, and two arrays of valid one-hot tags that mostly agree."""
    frame = make_word_rows(["w " * length for length in rng.integers(1, 9, document_count)])
    scores = rng.random((len(frame), len(ONE_HOT)))
    tags = [TASK.decode(values, Thresholds(), frame) for values in (scores, scores * rng.uniform(0.5, 1, scores.shape))]
    return frame, *tags


def to_tag_lists(frame, one_hot_tags):
    tags = pd.Series(np.array(TASK.classes)[one_hot_tags.argmax(1)])
    return tags.groupby(frame["document"].to_numpy(int)).agg(list).tolist()


def sample_annotated_text(rng):
    text = rng.choice(["", " ", "\ufeff"]).item()
    entities = []
    for _ in range(rng.integers(1, 25)):
        piece = " ".join(rng.choice(PIECES, rng.integers(1, 4)))
        if rng.random() < 0.5:
            entities.append([len(text), len(text) + len(piece), rng.choice(TASK.entity_types).item()])
        text += piece + rng.choice(GAPS).item()
    return {"text": text, "entities": entities}


def train_tokenizer(kind, texts):
    if kind == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer_class = trainers.WordPieceTrainer
    else:
        tokenizer = Tokenizer(models.BPE(unk_token="[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel() if kind == "bytes" else pre_tokenizers.Metaspace()
        trainer_class = trainers.BpeTrainer
    if kind == "metaspace":  # As in SentencePiece.
        tokenizer.normalizer = normalizers.Replace(Regex("[\\s\u200b\ufeff]+"), " ")
    trainer = trainer_class(vocab_size=150, special_tokens=["<s>", "</s>", "[UNK]"], show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.BertProcessing(("</s>", 1), ("<s>", 0))
    return tokenizer


def test_decode_tags_finds_best_valid_sequence_of_each_document():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 5, 150)
    scores = rng.dirichlet([0.8, 0.4, 0.4, 0.4, 0.4], lengths.sum()) + 1e-6
    word_indices = np.concatenate([np.arange(length) for length in lengths])
    expected = []
    for document_scores in np.split(scores, lengths.cumsum()[:-1]):
        paths = np.array(list(product(range(5), repeat=len(document_scores))))
        previous = np.pad(paths, ((0, 0), (1, 0)))[:, :-1]
        paths = paths[((paths % 2 == 1) | (paths == 0) | (previous == paths) | (previous == paths - 1)).all(1)]
        expected += paths[document_scores[np.arange(len(document_scores)), paths].prod(1).argmax()].tolist()
    assert decode_tags(scores, word_indices == 0).tolist() == expected
    assert (scores.argmax(1) != expected).mean() > 0.2


def test_entity_f1_equals_seqeval():
    frame, y_true, y_pred = sample_documents(np.random.default_rng(0), 200)
    tag_lists = [to_tag_lists(frame, tags) for tags in (y_true, y_pred)]
    assert 0.2 < entity_f1(y_true, y_pred) < 0.9
    assert entity_f1(y_true, y_pred) == pytest.approx(f1_score(*tag_lists))
    report = classification_report(*tag_lists, output_dict=True, mode="strict", scheme=IOB2)
    assert entity_f1(y_true, y_pred) == pytest.approx(report["micro avg"]["f1-score"])
    for name, true_count, predicted_count, correct_count in zip(
        TASK.entity_types, *count_entities(y_true, y_pred), strict=True
    ):
        assert report[name]["support"] == true_count
        assert report[name]["precision"] == pytest.approx(correct_count / predicted_count)
    assert entity_f1(ONE_HOT[[0, 0]], ONE_HOT[[0, 0]]) == 0


def test_score_rows_equals_seqeval_on_resampled_documents():
    rng = np.random.default_rng(1)
    frame, y_true, y_pred = sample_documents(rng, 60)
    split = EvaluationSplit("cv", EVALUATOR, Dataset(frame, y_true), None)
    multiplicities = rng.integers(4, size=60)
    row_indices = np.arange(len(frame)).repeat(multiplicities[frame["document"].to_numpy(int)])
    tag_lists = [pd.Series(to_tag_lists(frame, tags)).repeat(multiplicities).tolist() for tags in (y_true, y_pred)]
    assert split.score_rows(Predictions(y_pred, y_pred), row_indices) == pytest.approx(f1_score(*tag_lists))


def test_tune_thresholds_corrects_bias_towards_outside_tag():
    frame, y_true, _ = sample_documents(np.random.default_rng(2), 30)
    values = 0.3 * y_true + 0.7 * ONE_HOT[0]
    assert not EVALUATOR.apply_thresholds(values, Thresholds(), frame)[:, 1:].any()
    thresholds = EVALUATOR.tune_thresholds(y_true, values, frame)
    np.testing.assert_array_equal(EVALUATOR.apply_thresholds(values, thresholds, frame), y_true)


@pytest.mark.parametrize(
    ("entity_count", "scores", "expected_divisor"),
    [
        (10_000, {1.0: 0.60, 1.5: 0.597, 2.2: 0.58}, 1.5),
        (100, {1.0: 0.60, 1.5: 0.597, 2.2: 0.58}, 2.2),
        (100, {1.0: 0.60, 2.2: 0.60, 5.0: 0.60}, 2.2),
        (100, {1.0: 1.0, 1.5: 1.0}, 1.0),
        (100, {1.0: 0.0, 1.5: 0.0}, 1.0),
    ],
)
def test_select_thresholds_prefers_recall_within_one_standard_error(entity_count, scores, expected_divisor):
    candidates = [Thresholds([divisor]) for divisor in scores]
    y_true = ONE_HOT[[1] * entity_count]
    thresholds = EVALUATOR.task.select_thresholds(y_true, candidates, -np.array(list(scores.values())))
    assert thresholds.divisors == [expected_divisor]


@pytest.mark.parametrize(
    "words",
    [
        ["Zoe\u0308", "'", "s", "caf\u00e9", "_2b", "(", "https://a.org/b?c=1", ")", "."],
        ["\u6211", "\u5728", "iPhone", "\u4e0a", "\u304b\u3099", "\uc11c", "\u1109\u1165", "\u0e01\u0e34"],
        ["hi", FAMILY, FAMILY, FLAG, FLAG, "\U0001f44d\U0001f3fd", "1\ufe0f\u20e3", "!", "\u0939\u093f\u0928\u094d"],
    ],
)
def test_find_words_splits_at_punctuation_and_scripts_but_not_inside_characters(words):
    text = "".join(words).replace("scaf", "s caf").replace("_", "\u200b_")
    assert [text[start:end] for start, end in find_words(text)] == words


@pytest.mark.parametrize("kind", ["wordpiece", "bytes", "metaspace"])
def test_entity_offsets_survive_unicode_tokenization_and_windows(tmp_path, kind):
    rng = np.random.default_rng(len(kind))
    rows = pd.DataFrame([sample_annotated_text(rng) for _ in range(25)])
    train = prepare_entities(tmp_path, rows).train
    tokenizer = train_tokenizer(kind, rows["text"].tolist())
    examples = ExampleBuilder(tokenizer, EncodingConfig(max_length=24)).build_examples(train.frame)
    assert len(examples) > 2 * len(rows)

    # This model is right only for a word whose span holds that word's tokens, and no others.
    values = np.zeros_like(train.values)
    words = train.frame["text"].tolist()
    for example in examples:
        for row, start, stop, weight in example.spans:
            assert 0 < start < stop < len(example)
            tokens = "".join(map(tokenizer.id_to_token, example.input_ids[start:stop]))
            expected = "".join(tokenizer.encode(words[row], add_special_tokens=False).tokens)
            is_aligned = tokens.lstrip("\u0120\u2581") == expected.lstrip("\u0120\u2581") or not expected
            values[row] += weight * train.values[row] * is_aligned
    np.testing.assert_allclose(values, train.values)

    predictions = Predictions(values, TASK.decode(values, Thresholds(), train.frame))
    entities = TASK.aggregate_output(pd.DataFrame(TASK.build_output_columns(predictions)), train.frame)
    assert entities.to_numpy().tolist() == [
        [str(row.Index), start, end, label, 1.0, row.text[start:end]]
        for row in rows.itertuples()
        for start, end, label in row.entities
    ]


def test_example_builder_gives_a_token_to_a_document_without_tokens():
    builder = ExampleBuilder(train_tokenizer("wordpiece", ["a"]), EncodingConfig(max_length=8))
    (example,) = builder.build_examples(make_word_rows(["\x07\x07"]))
    assert [(span.start, span.stop) for span in example.spans] == [(1, 2), (1, 2)]


def test_example_builder_pools_only_first_tokens_of_long_word():
    text = f"a http://{'a/' * 100} a"
    builder = ExampleBuilder(train_tokenizer("wordpiece", [text]), EncodingConfig(max_length=512))
    (example,) = builder.build_examples(make_word_rows([text]))
    assert len(example) > 200
    assert [span.stop - span.start for span in example.spans] == [1, MAX_POOLED_TOKENS, 1]


def test_word_features_depend_on_own_document_only():
    texts = ["In Paris", "x", "Rome , NY 2"]
    alone = make_word_rows(texts[1:2])
    together = make_word_rows(texts)
    assert (count_word_features(together, 2**12)[2] != count_word_features(alone, 2**12)).nnz == 0
    features = [FeatureExtractor().transform(frame).drop(columns="document") for frame in (together, alone)]
    np.testing.assert_array_equal(features[0].iloc[2], features[1].iloc[0])
    np.testing.assert_array_equal(features[0]["next word capitalized"], [1, np.nan, np.nan, 0, 1, 0, np.nan])


def test_filter_pseudo_labels_ranks_documents_by_least_confident_word_within_rarest_tag():
    confidences = np.array([0.99, 0.6, 0.8, 0.8, 0.99, 0.5, 0.55, 0.6])[:, None]
    soft_labels = confidences * ONE_HOT[[0, 0, 0, 0, 0, 1, 0, 1]] + (1 - confidences) / 5
    config = PseudoLabelFilterConfig(keep_confident=0.5)
    keep_mask = filter_pseudo_labels(TASK, soft_labels[None], soft_labels, np.ones(8, bool), config, np.arange(8) // 2)
    assert np.flatnonzero(keep_mask).tolist() == [2, 3, 6, 7]


def test_concat_member_inputs_does_not_copy_a_document_per_word():
    frame = make_word_rows(["word " * 2000, "b"])
    tracemalloc.start()
    rows = concat_member_inputs(frame, frame[::-1])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 500 * len(rows)
    assert rows["document_text"].iloc[[0, 2000, 2001, -1]].str.len().tolist() == [10_000, 1, 1, 10_000]


def test_word_rows_do_not_copy_context_per_word(tmp_path):
    texts = pd.DataFrame({"id": ["0", "1"], "text": ["word " * 500, "b"], "context_0": ["c" * 2000, "d"]})
    words = split_into_word_rows(texts)
    Dataset(words, np.zeros((len(words), 1))).save(tmp_path / "words.parquet")
    rows = concat_member_inputs(words[:0], Dataset.load(tmp_path / "words.parquet").frame, words[-1:])
    assert all(frame.memory_usage(deep=True).sum() < 200 * len(frame) for frame in (words, rows))
    assert rows["context_0"].iloc[[0, 499, 500, 501]].str.len().tolist() == [2000, 2000, 1, 1]
