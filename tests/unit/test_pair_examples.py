"""Tokenization of text pairs, and the models that pool each text."""

import numpy as np
import pandas as pd
import pytest
import torch

from foldwise.neural.batch_shape import BatchShape
from foldwise.neural.modeling.loading import load_backend_tokenizer
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.pairs import truncate_pair
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.neural.training.targets import WeightedTargets
from foldwise.tasks.preference import PreferenceTask
from foldwise.tasks.regression import RegressionTask
from tests.support.pairs import make_pairs, swap_texts, to_member_frame
from tests.support.tiny_models import VOCABULARY, save_backbone
from tests.support.training import make_training_config

FRAME = to_member_frame(make_pairs(12))
REGRESSION = RegressionTask(["y"])
PREFERENCE = PreferenceTask(["y"], ["a", "b", "tie"])


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("backbone"), layers=1)


def decode(token_ids):
    return " ".join(VOCABULARY[token_id] for token_id in token_ids)


def create_model(backbone, task, pair_encoding, frame=FRAME):
    fine_tuner = FineTuner("a", backbone, task, make_training_config(pair_encoding=pair_encoding))
    return fine_tuner.build_model().eval(), fine_tuner.build_examples(frame, "training")


@pytest.mark.parametrize("long_texts", ["ends", "start"])
def test_truncate_pair_is_fair_and_independent_of_order(long_texts):
    for first_length, second_length, max_tokens in np.random.default_rng(0).integers(0, 30, (300, 3)).tolist():
        texts = [list(range(first_length)), list(range(second_length))]
        truncated = truncate_pair(texts, max_tokens, long_texts)
        assert truncated == truncate_pair(texts[::-1], max_tokens, long_texts)[::-1]
        assert min(max_tokens - 1, first_length + second_length) <= sum(map(len, truncated)) <= max_tokens
        assert all(len(kept) >= min(len(text), max_tokens // 2) for kept, text in zip(truncated, texts, strict=True))


def test_symmetric_cross_encoder_gets_both_orders_after_context(backbone):
    builder = ExampleBuilder(load_backend_tokenizer(backbone), make_training_config(max_length=10), symmetric=True)
    frame = pd.DataFrame({"text": ["good ba be bi bo great"], "text_pair": ["bad"], "context_0": ["ca"]})
    examples = builder.build_examples(frame, first_row=5)
    assert [decode(example.input_ids) for example in examples] == [
        "[CLS] ca [SEP] good ba bo great [SEP] bad [SEP]",
        "[CLS] ca [SEP] bad [SEP] good ba bo great [SEP]",
    ]
    assert [example.second_segment_start for example in examples] == [8, 5]
    for example in examples:
        assert (example.spans, example.truncated) == (((5, 3, 10, 0.5),), True)
        texts = [decode(example.input_ids[span.start : span.stop]) for span in example.text_spans]
        assert texts == ["good ba bo great [SEP]", "bad [SEP]"]


@pytest.mark.parametrize("is_packed", [True, False])
@torch.no_grad()
def test_bi_encoder_starts_from_cosine_of_separately_encoded_texts(backbone, is_packed):
    single_model, _ = create_model(backbone, REGRESSION, "cross")
    first, second = (
        single_model.embed(create_model(backbone, REGRESSION, "cross", FRAME[name].to_frame("text"))[1])
        for name in ("text", "text_pair")
    )
    labels = 3 + 20 * torch.cosine_similarity(first, second).double().numpy()[:, None]
    model, examples = create_model(backbone, REGRESSION, "bi")
    model.encoder.supports_packing = is_packed
    model.initialize_head(examples, WeightedTargets(labels, np.ones(len(labels))))
    assert model.predict(examples).numpy() == pytest.approx(labels, abs=0.01 * labels.std())


@pytest.mark.parametrize("pair_encoding", ["cross", "bi"])
@torch.no_grad()
def test_preference_network_swaps_its_probabilities_with_the_texts(backbone, pair_encoding):
    model, examples = create_model(backbone, PREFERENCE, pair_encoding)
    _, swapped_examples = create_model(backbone, PREFERENCE, pair_encoding, swap_texts(FRAME, ("text", "text_pair")))
    values, swapped = (model.predict(items).view(len(FRAME), -1, 3).mean(1) for items in (examples, swapped_examples))
    torch.testing.assert_close(swapped[:, [1, 0, 2]], values)
    assert (values[:, 0] - values[:, 1]).abs().max() > 1e-3


@pytest.mark.parametrize(("task", "pair_encoding"), [(REGRESSION, "bi"), (PREFERENCE, "cross"), (PREFERENCE, "bi")])
def test_pair_targets_have_static_shapes_and_the_unpadded_loss(backbone, task, pair_encoding):
    model, examples = create_model(backbone, task, pair_encoding)
    labels = np.random.default_rng(0).dirichlet(np.ones(len(task.output_names)), len(FRAME))
    items = list(map(WeightedTargets(labels, np.ones(len(FRAME))).attach_targets, examples))
    shape = BatchShape.from_examples(examples)
    full, padded = (model.collate_targets(batch, shape) for batch in (items, items[:3]))
    assert {name: array.shape for name, array in padded.items()} == {name: array.shape for name, array in full.items()}
    batch = {name: torch.as_tensor(array) for name, array in padded.items()}
    torch.testing.assert_close(model.compute_loss(model.encoder(examples[:3]), batch), model(items[:3]))


def test_decoder_pools_last_token_of_each_text(backbone):
    builder = ExampleBuilder(load_backend_tokenizer(backbone), make_training_config())
    builder.pools_last_token = True
    (example,) = builder.build_examples(pd.DataFrame({"text": ["good ba"], "text_pair": ["bad"]}))
    assert [(span.start, span.stop) for span in example.text_spans] == [(3, 4), (5, 6)]
