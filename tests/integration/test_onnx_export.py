"""`foldwise export --format onnx`, run in a process that cannot import foldwise."""

import numpy as np
import pytest

from foldwise import Predictor
from foldwise.tasks.base import Thresholds
from tests.support.cli import run_cli
from tests.support.single_models import TEXTS, TWO_TARGETS, run_without_foldwise, save_single_model

# onnxruntime has no build for every supported Python, so ONNX's reference implementation runs the graph.
SCRIPT = """
from onnx.reference import ReferenceEvaluator
from text_processing import TextProcessor

session = ReferenceEvaluator("model.onnx")
processor = TextProcessor.load(".")
values = processor.predict(lambda inputs: session.run(None, inputs)[0], arguments)
result = [values.tolist(), processor.apply_thresholds(values).tolist()]
"""


def export_and_predict(model, rows, directory):
    run_cli("export", model, "--format", "onnx", "-o", directory)
    return *run_without_foldwise(SCRIPT, rows, directory), Predictor.load(model).predict(rows)


def test_onnx_export_matches_predictor_with_windows_and_ordinal_levels(tmp_path):
    thresholds = Thresholds(levels=[[1.0, 2.0], [3.0, 4.0]], cut_points=[[100.0], [100.0]])
    model = save_single_model(tmp_path, task=TWO_TARGETS, thresholds=thresholds, long_texts="windows")
    _, levels, expected = export_and_predict(model, TEXTS, tmp_path / "export")
    assert levels == expected[TWO_TARGETS.targets].to_numpy().tolist()
    assert len(np.unique(levels)) > 2


def test_onnx_export_matches_predictor_with_context(tmp_path):
    model = save_single_model(tmp_path, context=["title", "prompt"], pooling="mean_max", paragraph_token=True)
    rows = [{"text": text, "title": TEXTS[index - 1], "prompt": TEXTS[index - 3]} for index, text in enumerate(TEXTS)]
    values, labels, expected = export_and_predict(model, rows, tmp_path / "export")
    assert np.array(values) == pytest.approx(expected.filter(like="prob_").to_numpy(), abs=1e-5)
    assert labels == expected["stars"].tolist()
