"""Batching, the model cache and the check of predictions."""

import gc
import weakref
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from foldwise.backbones.families import FAMILIES
from foldwise.core.errors import UserError
from foldwise.core.model_cache import ModelCache
from foldwise.neural import hardware
from foldwise.neural.inference import InferenceModel, load_cache_entry
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.tokenization.examples import batch_by_token_budget, get_row_indices
from tests.support.tiny_models import save_backbone
from tests.support.training import (
    REGRESSION_TASK,
    REVIEWS,
    TRAIN_DATA,
    build_examples,
    cross_fit_network,
    make_training_config,
    predict_member,
)


@pytest.fixture
def member_directory(backbone, tmp_path):
    cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, make_training_config(epochs=1, seeds=2), tmp_path / "m")
    return tmp_path / "m"


def get_cached_model(cache, directory):
    load = partial(load_cache_entry, directory, REGRESSION_TASK, make_training_config(), None, True)
    return cache.run_model(directory, load, lambda model: model)


@pytest.mark.parametrize("padded", [False, True])
def test_batch_by_token_budget_respects_budget_and_yields_each_example_once(backbone, padded):
    batches = list(batch_by_token_budget(build_examples(backbone), 40, padded))
    assert sorted(row for batch in batches for row in get_row_indices(batch)) == list(range(48))
    assert all((len(batch) * len(batch[0]) if padded else sum(map(len, batch))) <= 40 for batch in batches)
    assert all(len(first[-1]) >= len(second[0]) for first, second in pairwise(batches))


@pytest.mark.parametrize("family", ["bert", "roberta", "deberta-v2"])
def test_inference_model_matches_the_unprepared_model_on_one_text_and_on_a_batch(tmp_path, family):
    backbone = save_backbone(tmp_path / "backbone", family)
    examples = build_examples(backbone, REVIEWS[:8])
    model = SpanModel(backbone, REGRESSION_TASK, make_training_config()).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.3)  # At the initial scale, attention is almost uniform.
        expected = model.embed(examples).numpy()
    expected_bytes = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    inference_model = InferenceModel(model, make_training_config(), "test")
    assert inference_model.count_bytes() == expected_bytes
    np.testing.assert_allclose(inference_model.embed(examples), expected, atol=1e-5)
    np.testing.assert_allclose([inference_model.embed([example])[0] for example in examples], expected, atol=1e-5)


def test_member_rejects_non_finite_predictions(member_directory):
    path = member_directory / "fold1/head.safetensors"
    head = load_file(path)
    save_file(head | {"centre": head["centre"] * torch.nan}, path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)
    with pytest.raises(UserError, match="not finite"):
        predict_member(member_directory, REGRESSION_TASK, REVIEWS)


@pytest.mark.parametrize("failing_method", ["load", "predict"])
def test_model_cache_evicts_other_models_when_out_of_memory(backbone, member_directory, monkeypatch, failing_method):
    examples = build_examples(backbone)
    cache = ModelCache()
    other_cache = ModelCache()
    expected = get_cached_model(other_cache, member_directory / "fold0").predict(examples)
    other_model = weakref.ref(get_cached_model(other_cache, member_directory / "fold0").model)
    method = getattr(SpanModel, failing_method)

    def call_with_memory_limit(*arguments):
        if other_model():
            raise torch.OutOfMemoryError
        return method(*arguments)

    monkeypatch.setattr(SpanModel, failing_method, call_with_memory_limit)
    model = get_cached_model(cache, member_directory / "fold0")
    np.testing.assert_array_equal(model.predict(examples), expected)
    assert model.budget.max_tokens == hardware.CPU_TOKEN_BUDGET
    assert [entry.model for entry in cache.entries.values()] == [model]
    assert not other_cache.entries


def test_inference_raises_out_of_memory_at_minimum_token_budget(backbone, member_directory, monkeypatch):
    def run_out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(SpanModel, "predict", run_out_of_memory)
    model = InferenceModel.load(member_directory / "fold0", REGRESSION_TASK, make_training_config())
    with pytest.raises(torch.OutOfMemoryError):
        model.predict(build_examples(backbone))
    assert model.budget.max_tokens == 1


@pytest.mark.parametrize("family", FAMILIES)
def test_inference_model_releases_its_weights_without_garbage_collection(tmp_path, family, request):
    backbone = save_backbone(tmp_path / "backbone", family)
    gc.disable()
    request.addfinalizer(gc.enable)
    model = InferenceModel(SpanModel(backbone, REGRESSION_TASK, make_training_config()), make_training_config(), "test")
    model.predict(build_examples(backbone, REVIEWS[:2]))
    references = {name: weakref.ref(parameter) for name, parameter in model.model.named_parameters()}
    del model
    assert [name for name, reference in references.items() if reference() is not None] == []
