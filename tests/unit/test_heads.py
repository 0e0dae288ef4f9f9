"""Pooling layers, prediction heads and their losses."""

from typing import get_args

import numpy as np
import pytest
import torch

from foldwise.neural.modeling.head import HEAD_BY_ACTIVATION, focal_loss
from foldwise.neural.modeling.pooling import POOLINGS
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.tokenization.examples import Example, Span
from foldwise.neural.training.targets import WeightedTargets
from foldwise.tasks.base import Activation
from foldwise.tasks.classification import ClassificationTask
from tests.support.training import REGRESSION_TASK, build_examples, make_training_config, train_on_gold_labels


def test_head_registry_covers_every_activation():
    assert set(HEAD_BY_ACTIVATION) == set(get_args(Activation))


def test_poolings_ignore_padding():
    hidden_states = torch.tensor([[[1.0], [5.0], [3.0], [99.0]]])
    mask = torch.tensor([[True, True, True, False]])
    pooled = {name: pooling_class(1)(hidden_states, mask)[0].tolist() for name, pooling_class in POOLINGS.items()}
    expected = {"mean": [3], "first": [1], "last": [3], "first_last": [1, 3], "mean_max": [3, 5], "attention": [3]}
    assert pooled == expected


def test_attention_pooling_learns_nonuniform_weights(backbone):
    config = make_training_config(pooling="attention")
    model = train_on_gold_labels(SpanModel(backbone, REGRESSION_TASK, config), build_examples(backbone), config)
    hidden_states = torch.randn(1, 5, 16)
    pooled = model.head.pool(hidden_states, torch.ones(1, 5, dtype=torch.bool))
    assert (pooled - hidden_states.mean(1)).abs().max() > 0.01


def test_document_vector_is_mean_of_spans_in_same_sequence(backbone):
    examples = [Example(np.arange(5, 15), (Span(0, 0, 3), Span(1, 3, 9))), Example(np.arange(9), (Span(2, 0, 9),))]
    model = SpanModel(backbone, REGRESSION_TASK, make_training_config(document_vector=True))
    spans, documents = model.embed(examples).chunk(2, 1)
    torch.testing.assert_close(documents, torch.stack([spans[:2].mean(0), spans[:2].mean(0), spans[2]]))


def test_focal_loss_discounts_confident_rows():
    logits = torch.tensor([[0.9, 0.1], [0.2, 0.8]]).log()
    targets = torch.tensor([[1.0, 0], [1, 0]])
    expected = [-0.01 * np.log(0.9), -0.64 * np.log(0.2)]
    assert focal_loss(logits, targets, 2).tolist() == pytest.approx(expected, rel=1e-4)


def test_class_weights_distinguish_classes_that_differ_in_case():
    task = ClassificationTask(["y"], ["CO", "Co"])
    targets = WeightedTargets.from_labels(task, make_training_config(class_weights={"Co": 3}), np.eye(2))
    assert targets.weights.tolist() == [0.5, 1.5]
