"""The embeddings of span markers, span types and the paragraph token."""

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from foldwise.backbones.families import FAMILIES
from foldwise.config.plans import ResolvedMlmConfig
from foldwise.neural.training import mlm
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.tasks.regression import RegressionTask
from tests.support.tiny_models import VOCABULARY, save_backbone
from tests.support.training import REGRESSION_TASK, make_training_config

SPAN_TASK = RegressionTask(["score"], span_types=["bad", "good"])


def make_span_frame(span_type):
    row = {"text": "be", "document": "d", "document_text": "ba be bi", "start": 3, "end": 5, "type": span_type}
    return pd.DataFrame([row])


@pytest.mark.parametrize("span_encoding", ["markers", "types"])
@pytest.mark.parametrize("family", FAMILIES)
def test_span_embedding_depends_on_span_type(tmp_path, family, span_encoding):
    config = make_training_config(span_encoding=span_encoding)
    fine_tuner = FineTuner("m", save_backbone(tmp_path, family), SPAN_TASK, config)
    model = fine_tuner.build_model()
    bad, good = (model.embed(fine_tuner.build_examples(make_span_frame(name), "test")) for name in SPAN_TASK.span_types)
    assert (bad - good).norm() > 0.05 * good.norm()


@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.mlm_head])
def test_marker_embeddings_are_distinct_and_pass_from_mlm_to_fine_tuning(tmp_path, family):
    options = {"span_encoding": "markers", "paragraph_token": True}
    first_id = len(VOCABULARY)
    frames = [make_span_frame(name).assign(document=f"{name}{index}") for name in ("bad", "good") for index in range(4)]
    backbone = save_backbone(tmp_path / "backbone", family)
    mlm.pretrain_encoder(
        "m", backbone, pd.concat(frames), make_training_config(ResolvedMlmConfig, **options), tmp_path / "mlm"
    )
    saved = next(
        weight for weight in load_file(tmp_path / "mlm/model.safetensors").values() if len(weight) == first_id + 5
    )
    model = FineTuner("m", tmp_path / "mlm", SPAN_TASK, make_training_config(**options)).build_model()
    torch.testing.assert_close(model.encoder.backbone.get_input_embeddings().weight, saved, atol=0, rtol=0)
    assert torch.pdist(saved[first_id:]).min() > 0.2 * torch.pdist(saved[:first_id]).median()


def test_add_markers_does_not_shrink_embedding_table(tmp_path):
    backbone = save_backbone(tmp_path, vocab_size=len(VOCABULARY) + 9)
    model = FineTuner("m", backbone, REGRESSION_TASK, make_training_config(paragraph_token=True)).build_model()
    assert len(model.encoder.backbone.get_input_embeddings().weight) == len(VOCABULARY) + 9
