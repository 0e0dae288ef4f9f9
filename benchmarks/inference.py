"""Inference throughput of a member in PyTorch, against other runtimes of the same network, tokenization included."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import torch
import typer
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from benchmarks.baselines.openvino_predict import OpenVinoBaseline, Runtime
from benchmarks.support.members import TASK, configure_shared_process, train_member
from benchmarks.support.timing import measure_interleaved, print_header, print_row, warm_up
from benchmarks.support.workloads import MINILM, TEXTS_HELP, load_texts, prepare_backbone
from foldwise.config.training import TrainingConfig
from foldwise.members.base import load_member
from foldwise.neural.hardware import DTYPES, detect_native_precision
from foldwise.serving.onnx_export import ONNX_FILE, export_graphs

# Per model: its max_length, and the text count of each length distribution.
WORKLOADS = {
    MINILM: (512, {"short": 512, "mixed": 128, "passages": 64}),
    "DeBERTa-v3-xsmall": (1024, {"essays": 8}),
}
BASELINE_TOKEN_BUDGET = 1024
PIPELINE_BATCH_SIZES = (1, 32)

PredictFunction = Callable[[list[str]], object]


def create_targets(backbone: Path, member_directory: Path, max_length: int) -> dict[str, PredictFunction]:
    """Save a member in `member_directory`, and return each implementation's prediction function by name."""
    frame = pd.DataFrame({"text": ["a b", "c d e", "f", "g h i j"]})
    train_member(backbone, TrainingConfig(max_length=max_length, epochs=1), frame, np.eye(4, 1), member_directory)
    member = load_member(member_directory, TASK)
    export_graphs(member_directory, TASK, frame, int8_tolerance=0)
    tokenizer = AutoTokenizer.from_pretrained(backbone)
    fp32_model = AutoModelForSequenceClassification.from_pretrained(backbone, dtype=torch.float32)
    half_model = AutoModelForSequenceClassification.from_pretrained(backbone, dtype=DTYPES[detect_native_precision()])

    targets: dict[str, PredictFunction] = {"foldwise": lambda texts: member.predict(pd.DataFrame({"text": texts}))}
    for suffix, model in {"": fp32_model, ", half": half_model}.items():
        classifier = pipeline(
            "text-classification", model, tokenizer=tokenizer, truncation=True, max_length=max_length, device="cpu"
        )
        for batch_size in PIPELINE_BATCH_SIZES:
            targets[f"pipeline {batch_size}{suffix}"] = partial(classifier, batch_size=batch_size)

    @torch.inference_mode()
    def run_half_model(batch: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [half_model(**{name: torch.as_tensor(array) for name, array in batch.items()}).logits.float().numpy()]

    runtimes: dict[str, Runtime | None] = {"sorted PyTorch, half": run_half_model, "OpenVINO": None}
    if find_spec("onnxruntime"):
        from onnxruntime import InferenceSession  # type: ignore[import-not-found, import-untyped, unused-ignore]

        runtimes["ONNX Runtime"] = partial(InferenceSession(member_directory / ONNX_FILE).run, None)
    for name, runtime in runtimes.items():
        targets[name] = OpenVinoBaseline(member_directory, BASELINE_TOKEN_BUDGET, runtime).predict
    return targets


def compare_targets(distribution_name: str, targets: dict[str, PredictFunction], texts: list[str]) -> None:
    """Print one row with each implementation's texts per second, and foldwise's speedups."""
    calls = [partial(predict, texts) for predict in targets.values()]
    warm_up(*calls)
    throughputs = dict(zip(targets, len(texts) / np.array(measure_interleaved(*calls, time_budget=20)), strict=True))
    baseline_throughputs = [
        max(throughputs[f"pipeline {batch_size}"] for batch_size in PIPELINE_BATCH_SIZES),
        max(throughput for name, throughput in throughputs.items() if name.startswith("pipeline")),
        throughputs["OpenVINO"],
    ]
    print_row(
        distribution_name,
        *(f"{throughput:,.{1 if throughput < 100 else 0}f}" for throughput in throughputs.values()),
        *(f"{throughputs['foldwise'] / throughput:.2f}x" for throughput in baseline_throughputs),
    )


def main(texts: Annotated[list[str] | None, typer.Option(help=TEXTS_HELP)] = None) -> None:
    configure_shared_process()
    with TemporaryDirectory() as scratch_directory:
        for index, (model_name, (max_length, text_counts)) in enumerate(WORKLOADS.items()):
            backbone = prepare_backbone(Path(scratch_directory), model_name)
            targets = create_targets(backbone, Path(scratch_directory, f"member{index}"), max_length)
            if index == 0:
                print_header("texts/s", *targets, "speedup over fp32 pipeline", "over any pipeline", "over OpenVINO")
            for distribution_name, text_count in text_counts.items():
                batch = load_texts(model_name, backbone, distribution_name, text_count, texts or [])
                compare_targets(distribution_name, targets, batch)


if __name__ == "__main__":
    typer.run(main)
