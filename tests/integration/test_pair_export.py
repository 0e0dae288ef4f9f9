"""`foldwise export` of models that read text pairs."""

import re

import numpy as np
import pytest

from foldwise import Predictor
from foldwise.tasks.preference import PreferenceTask
from foldwise.tasks.regression import RegressionTask
from tests.support.cli import run_cli
from tests.support.single_models import TEXTS, run_without_foldwise, save_single_model

SCRIPT = """
from onnx.reference import ReferenceEvaluator
from pair_processing import PairProcessor

session = ReferenceEvaluator("model.onnx")
result = PairProcessor.load(".").predict(lambda inputs: session.run(None, inputs)[0], arguments).tolist()
"""
ROWS = [{"a": text, "b": TEXTS[index - 2], "prompt": TEXTS[index - 3]} for index, text in enumerate(TEXTS)]


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (RegressionTask(["y"], symmetric=True), {}),
        (RegressionTask(["y"]), {"pair_encoding": "bi", "context": ["prompt"], "long_texts": "start"}),
        (PreferenceTask(["y"], ["a", "b", "tie"]), {"context": ["prompt"], "pooling": "first_last"}),
    ],
    ids=["symmetric cross", "bi", "preference"],
)
def test_onnx_export_of_pair_model_matches_predictor(tmp_path, task, settings):
    model = save_single_model(tmp_path, task=task, text=["a", "b"], **settings)
    run_cli("export", model, "--format", "onnx", "-o", tmp_path / "export")
    expected = Predictor.load(model).predict(ROWS)[task.output_names].to_numpy()
    assert np.array(run_without_foldwise(SCRIPT, ROWS, tmp_path / "export")) == pytest.approx(expected, abs=1e-4)
    assert expected.std(0).min() > 1e-3
    assert re.search(r'PairProcessor.load.*"a": "...", "b"', (tmp_path / "export/README.md").read_text(), re.DOTALL)


def test_transformers_export_rejects_pair_model(tmp_path):
    model = save_single_model(tmp_path, text=["a", "b"])
    output = run_cli("export", model, "--format", "transformers", "-o", tmp_path / "export", succeeds=False)
    assert "reads text pairs, and this format reads one text per row. Use --format onnx." in output
