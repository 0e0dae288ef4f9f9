"""Token masking and masked language model pretraining."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

from foldwise.backbones.families import FAMILIES
from foldwise.config.plans import ResolvedMlmConfig
from foldwise.neural.modeling.loading import load_backend_tokenizer
from foldwise.neural.modeling.pretrained import load_pretrained, load_tokenizer
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import Example
from foldwise.neural.training import mlm
from foldwise.neural.training.parameter_groups import build_parameter_groups
from foldwise.neural.training.trainer import seed_rngs, train_model
from tests.support.tiny_models import VOCABULARY, save_backbone
from tests.support.training import (
    REVIEWS,
    build_examples,
    make_training_config,
)


def create_masker(backbone, **changes):
    return mlm.TokenMasker(load_tokenizer(backbone), make_training_config(ResolvedMlmConfig, **changes), seed_rngs(0))


@pytest.mark.parametrize("mask_rate", [1e-9, 1 - 1e-9])
def test_token_masker_skips_special_tokens_and_selects_at_least_one(backbone, mask_rate):
    (example,) = build_examples(backbone, pd.DataFrame({"text": ["good"]}))
    masked = create_masker(backbone, mask_rate=mask_rate)(example)
    assert masked.positions.tolist() == [1]
    assert masked.labels.tolist() == [VOCABULARY.index("good")]


def test_token_masker_masks_runs_at_mask_rate_and_skips_markers(backbone):
    masker = create_masker(backbone, mask_rate=0.4, mask_run=(3, 15))
    positions = masker(Example(np.full(2000, 20))).positions
    run_lengths = np.diff(np.flatnonzero(np.diff(positions, prepend=-9, append=9999) > 1))
    assert len(set(positions)) == 800
    assert np.sort(run_lengths)[1] >= 3
    assert run_lengths.mean() == pytest.approx(9, abs=1.5)
    masked = masker(Example(np.tile([20, len(VOCABULARY), len(VOCABULARY) + 3], 300)))
    assert set(masked.positions % 3) == {0}
    assert (masked.example.input_ids[::3] < len(VOCABULARY)).all()


@pytest.mark.parametrize(("has_head", "expected_lr"), [(False, 0.03), (True, 0.01)])
def test_mlm_head_uses_head_lr_only_if_untrained(tmp_path, has_head, expected_lr):
    backbone = save_backbone(tmp_path, mlm_head=has_head)
    config = make_training_config(ResolvedMlmConfig)
    model = mlm.MaskedLanguageModel(backbone, config, ExampleBuilder(load_backend_tokenizer(backbone), config))
    groups = build_parameter_groups(model, config)
    learning_rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    assert learning_rates[model.head[0].predictions.transform.dense.weight] == expected_lr


@pytest.mark.parametrize("has_head", [False, True])
@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.mlm_head])
def test_pretrain_trains_untrained_head_first_with_frozen_encoder(tmp_path, monkeypatch, family, has_head):
    backbone = save_backbone(tmp_path / "backbone", family, mlm_head=has_head)
    initial = load_pretrained(backbone, 0.0)[0].state_dict()
    state_dicts = []

    def train_and_record(model, *arguments):
        train_model(model, *arguments)
        state_dicts.append(copy.deepcopy(model.encoder.backbone.state_dict()))

    monkeypatch.setattr(mlm, "train_model", train_and_record)
    losses = mlm.pretrain_encoder("m", backbone, REVIEWS, make_training_config(ResolvedMlmConfig), tmp_path / "mlm")
    has_changed = [any(not torch.equal(state[name], initial[name]) for name in initial) for state in state_dicts]
    assert has_changed == ([True] if has_head else [False, True])
    assert ("head_trained" in losses) != has_head
    torch.testing.assert_close(load_pretrained(tmp_path / "mlm", 0.0)[0].state_dict(), state_dicts[-1], atol=0, rtol=0)
