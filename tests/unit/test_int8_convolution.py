"""The rewrite of int8 dense layers as convolutions."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from foldwise.serving.int8_convolution import convert_dense_layers, is_convolution_faster, openvino

MEMBER_DIRECTORY = Path(__file__).parents[1] / "fixtures/format1/regression/distilled/members/distill"


def count_node_types(model):
    return Counter(node.get_type_name() for node in model.get_ordered_ops())


def test_convert_dense_layers_computes_the_same_function():
    core = openvino.Core()
    original = core.read_model(MEMBER_DIRECTORY / "model.int8.xml")
    converted = original.clone()
    convert_dense_layers(converted)
    removed_count = count_node_types(original)["MatMul"] - count_node_types(converted)["MatMul"]
    assert count_node_types(converted)["Convolution"] == removed_count >= 6
    options = {"INFERENCE_PRECISION_HINT": "f32"}
    input_ids = np.random.default_rng(0).integers(5, 40, (7, 9))
    inputs = {"input_ids": input_ids, "attention_mask": (np.arange(9) < np.arange(3, 10)[:, None]).astype(np.int64)}
    expected, actual = (core.compile_model(model, "CPU", options)(inputs)[0] for model in (original, converted))
    assert (np.abs(actual - expected) < 0.05 * expected.std(0)).all()


def test_convert_dense_layers_leaves_a_float_graph_unchanged():
    model = openvino.Core().read_model(MEMBER_DIRECTORY / "model.onnx")
    expected = count_node_types(model)
    convert_dense_layers(model)
    assert count_node_types(model) == expected


@pytest.mark.parametrize(
    ("extensions", "expected"),
    [(["X86_V3"], True), (["AVX2"], True), (["X86_V3", "X86_V4"], False), (["AVX2", "AVX512F"], False), ([], False)],
)
def test_is_convolution_faster_only_with_avx2_and_no_avx512(monkeypatch, extensions, expected):
    monkeypatch.setattr(np, "show_config", lambda _: {"SIMD Extensions": {"found": extensions}})
    assert is_convolution_faster() == expected
