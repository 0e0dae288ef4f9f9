"""Prediction latency: a distilled model against OpenVINO's defaults, and three folds against `transformers.pipeline`.

This process uses foldwise as a library, so it does not call `configure_command`. `foldwise predict` does so itself.
"""

import subprocess
import sys
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from transformers import pipeline

from benchmarks.baselines import openvino_predict
from benchmarks.support.members import TASK, save_untrained_member, train_member
from benchmarks.support.timing import measure_interleaved, print_header, print_row, warm_up
from benchmarks.support.workloads import MINILM, generate_texts, prepare_backbone
from foldwise import Predictor
from foldwise.config.data import InputConfig
from foldwise.config.schema import DistillConfig
from foldwise.config.training import TrainingConfig
from foldwise.data.tables import read_table
from foldwise.ensemble.combiner import Combiner
from foldwise.ensemble.features import FeatureExtractor
from foldwise.inference.exported_model import ExportedModel
from foldwise.serving.onnx_export import export_graphs
from foldwise.tasks.scoring import Evaluator

BASELINE_TOKEN_BUDGETS = (256, 512, 1024, 2048)
WARMUP_TEXT_COUNT = 200
FOLD_COUNT = 3
COLUMN_NAMES = ("rows", "interface", "foldwise, s", "baseline", "baseline, s", "speedup")


class Case(StrEnum):
    API = "api"
    CLI = "cli"
    FOLDS = "folds"


def export_member(member_directory: Path, model_directory: Path) -> Path:
    combiner = Combiner({member_directory.name: 1.0})
    model = ExportedModel(Evaluator(TASK, "rmse"), combiner, InputConfig(text="text"), FeatureExtractor())
    model.save(model_directory, member_directory.parent)
    return model_directory


def export_synthetic_model(backbone: Path, scratch_directory: Path) -> Path:
    """Train `backbone` briefly on synthetic texts, export it as the `distill` stage does, and return its directory."""
    member_directory = scratch_directory / "distill"
    frame = pd.DataFrame({"text": generate_texts(backbone, "short", 500)})
    labels = frame["text"].str.count(r"\b0\b").to_numpy()[:, None].astype(float)
    train_member(backbone, TrainingConfig(max_length=256), frame, labels, member_directory)
    export_graphs(member_directory, TASK, frame, DistillConfig().int8_tolerance)
    return export_member(member_directory, scratch_directory / "model")


def tune_token_budget(baseline: openvino_predict.OpenVinoBaseline, texts: list[str]) -> None:
    """Set `baseline.token_budget` to the candidate that is fastest on `texts`."""

    def predict_with_budget(token_budget: int) -> None:
        baseline.token_budget = token_budget
        baseline.predict(texts)

    durations = measure_interleaved(*(partial(predict_with_budget, budget) for budget in BASELINE_TOKEN_BUDGETS))
    baseline.token_budget = BASELINE_TOKEN_BUDGETS[int(np.argmin(durations))]


def run_command(*arguments: object) -> None:
    subprocess.run(list(map(str, arguments)), check=True, capture_output=True)


def compare_calls(
    row_count: int, interface: str, call: Callable[[], object], baseline_name: str, baseline_call: Callable[[], object]
) -> None:
    seconds, baseline_seconds = measure_interleaved(call, baseline_call)
    cells = [f"{seconds:.3g}", baseline_name, f"{baseline_seconds:.3g}", f"{baseline_seconds / seconds:.2f}x"]
    print_row(f"{row_count:,}", f"`{interface}`", *cells)


def compare_distilled(
    model: Path,
    ensemble: Path | None,
    texts: list[str],
    row_counts: list[int],
    cases: set[Case],
    scratch_directory: Path,
) -> None:
    predictor = Predictor.load(model)
    (member,) = predictor.members.values()
    text_column = predictor.model.inputs.text
    assert text_column, "the model must read a text column, not spans"
    baseline = openvino_predict.OpenVinoBaseline(member.directory, BASELINE_TOKEN_BUDGETS[0])
    tune_token_budget(baseline, texts[:WARMUP_TEXT_COUNT])
    # foldwise compiles one graph for a single batch, and another for several.
    warm_up(partial(predictor.predict, texts[:1]), partial(predictor.predict, texts[:WARMUP_TEXT_COUNT]))
    print(f"foldwise runs {member.manifest.graph}. The baseline's best token budget is {baseline.token_budget}.\n")
    print_header(*COLUMN_NAMES)

    input_path = scratch_directory / "input.csv"
    output_path = scratch_directory / "output.csv"
    executable = Path(sys.executable).with_name("foldwise")
    run_cli = partial(run_command, executable, "predict", model, input_path, "-o", output_path)
    run_ensemble_cli = partial(run_command, executable, "predict", ensemble, input_path, "-o", output_path)
    script_arguments = [member.directory, baseline.token_budget, input_path, output_path]
    run_script = partial(run_command, sys.executable, "-m", openvino_predict.__name__, *script_arguments)
    for row_count in row_counts:
        batch = [texts[row % len(texts)] for row in range(row_count)]
        pd.DataFrame({text_column: batch}).to_csv(input_path, index=False)
        if Case.CLI in cases:
            compare_calls(row_count, "foldwise predict", run_cli, "OpenVINO", run_script)
        if Case.API in cases:
            call_api = partial(predictor.predict, batch)
            compare_calls(row_count, "Predictor.predict", call_api, "OpenVINO", partial(baseline.predict, batch))
        if ensemble:
            compare_calls(row_count, "foldwise predict", run_cli, "the ensemble", run_ensemble_cli)


def compare_folds(backbone: Path, text: str, scratch_directory: Path) -> None:
    """Compare one row through a loaded member with one call of a loaded pipeline per fold."""
    member_directory = scratch_directory / "folds"
    save_untrained_member(backbone, TrainingConfig(max_length=256), member_directory, FOLD_COUNT)
    predictor = Predictor.load(export_member(member_directory, scratch_directory / "folds_model"), device="cpu")
    classifiers = [pipeline("text-classification", str(backbone), device="cpu") for _ in range(FOLD_COUNT)]

    def call_pipelines() -> list[object]:
        return [classifier([text]) for classifier in classifiers]

    call_api = partial(predictor.predict, [text])
    warm_up(call_api, call_pipelines)
    compare_calls(1, "Predictor.predict", call_api, f"{FOLD_COUNT} pipelines, for {FOLD_COUNT} folds", call_pipelines)


def main(
    model: Annotated[Path | None, typer.Option(help="A models/distilled/ directory. Synthetic by default.")] = None,
    texts: Annotated[Path | None, typer.Option(help="A table of texts, repeated as needed.")] = None,
    column: Annotated[str | None, typer.Option(help="The column of --texts. By default, the model's.")] = None,
    ensemble: Annotated[Path | None, typer.Option(help="A models/final/ directory to compare with.")] = None,
    rows: Annotated[str, typer.Option(help="Comma-separated input row counts.")] = "1,100,100000",
    case: Annotated[list[Case] | None, typer.Option(help="A comparison to run. Repeatable. All by default.")] = None,
) -> None:
    row_counts = list(map(int, rows.split(",")))
    cases = set(case or Case)
    with TemporaryDirectory() as temporary_directory:
        scratch_directory = Path(temporary_directory)
        backbone = prepare_backbone(scratch_directory, MINILM)
        if texts:
            column = column or (Predictor.load(model).model.inputs.text if model else None) or "text"
            all_texts = read_table(texts, [column]).get_text_column(column)
        else:
            all_texts = generate_texts(backbone, "short", max(row_counts))
        if cases == {Case.FOLDS}:
            print_header(*COLUMN_NAMES)
        else:
            model = model or export_synthetic_model(backbone, scratch_directory)
            compare_distilled(model, ensemble, all_texts, row_counts, cases, scratch_directory)
        if Case.FOLDS in cases:
            compare_folds(backbone, all_texts[0], scratch_directory)


if __name__ == "__main__":
    typer.run(main)
