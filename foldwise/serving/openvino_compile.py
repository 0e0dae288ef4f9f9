"""Compilation of a graph in OpenVINO, the fastest CPU runtime for it."""

from pathlib import Path

import openvino

from foldwise.serving.int8_convolution import convert_dense_layers, is_convolution_faster

# One batch per core scales far better than all cores on one batch, but leaves cores idle if there is only one batch.
THROUGHPUT = "THROUGHPUT"
LATENCY = "LATENCY"


def compile_graph(path: Path, precision: str, performance_hint: str = THROUGHPUT) -> openvino.CompiledModel:
    options = {"PERFORMANCE_HINT": performance_hint}
    if precision == "fp32":
        options["INFERENCE_PRECISION_HINT"] = "f32"
    core = openvino.Core()
    model = core.read_model(path)
    if is_convolution_faster():
        convert_dense_layers(model)
    return core.compile_model(model, "CPU", options)
