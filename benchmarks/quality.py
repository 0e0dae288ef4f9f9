"""A project's holdout score against the Hugging Face Trainer and AutoGluon, on the same rows and backbone.

Each baseline is installed in a separate virtual environment. It gets the first neural member's lr, epochs, batch_size
and max_length, but no unlabeled text, which neither baseline can use.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.support.timing import measure_seconds, print_header, print_row
from foldwise.config.members import NetworkConfig
from foldwise.config.plans import MemberPlan
from foldwise.config.schema import MemberConfig
from foldwise.core.columns import get_text_columns
from foldwise.core.dataset import Dataset
from foldwise.core.files import read_json, write_json
from foldwise.core.paths import ProjectPaths
from foldwise.core.store import RETRAIN_ENV_VAR
from foldwise.ensemble.stack import StackResult
from foldwise.neural import hardware
from foldwise.planning.params_loader import read_params
from foldwise.planning.sources import resolve_backbone
from foldwise.tasks.base import Thresholds
from foldwise.tasks.scoring import Evaluator

SCRIPTS_DIRECTORY = Path(__file__).parent / "baselines"
ENVIRONMENTS_DIRECTORY = Path(".scratch/peers")
REQUIREMENTS = {
    "trainer": ["transformers[torch]", "pandas", "pyarrow"],
    "autogluon": ["autogluon.multimodal", "pyarrow"],
}
# If the metric has a threshold, this fraction of the training rows is withheld from a baseline to tune it.
TUNING_FRACTION = 0.1


class HoldoutResult(NamedTuple):
    score: float
    seconds: float


def install_baseline(baseline_name: str, environments_directory: Path, base_interpreter: str) -> Path:
    """Create or update the baseline's virtual environment, and return its interpreter."""
    environment_directory = environments_directory / baseline_name
    interpreter = environment_directory / "bin" / "python"
    if not interpreter.exists():
        subprocess.check_call([base_interpreter, "-m", "venv", environment_directory])
    subprocess.check_call([interpreter, "-m", "pip", "install", "-q", *REQUIREMENTS[baseline_name]])
    return interpreter


def read_neural_members(paths: ProjectPaths) -> dict[str, MemberConfig]:
    pipeline_config, _ = read_params(paths)
    return {name: member for name, member in pipeline_config.members.items() if isinstance(member, MemberConfig)}


def build_job(paths: ProjectPaths, evaluator: Evaluator) -> dict[str, object]:
    """Return the hyperparameters that the baseline scripts read from job.json."""
    member_name, member = next(iter(read_neural_members(paths).items()))
    network_config = MemberPlan.load(paths.get_plan_path("finetune", member_name)).config
    assert isinstance(network_config, NetworkConfig)
    assert member.backbone
    backbone = resolve_backbone(member.backbone, member.revision, paths)
    return network_config.training.model_dump(include={"lr", "epochs", "batch_size", "max_length"}) | {
        "backbone": str(backbone.get_directory(paths.raw).absolute()),
        "metric": evaluator.metric_name,
        "class_count": len(evaluator.task.classes),
        "is_multilabel": evaluator.task.activation == "sigmoid",
        "bf16": hardware.detect_native_precision() == "bf16",
        "use_cpu": hardware.get_device().type == "cpu",
    }


def run_baseline(
    baseline_name: str, interpreter: Path, paths: ProjectPaths, evaluator: Evaluator, lr: float | None = None
) -> HoldoutResult:
    """Train a baseline on the project's prepared rows, and score it on the labeled test rows.

    `lr` replaces the member's learning rate.
    """
    labeled_data = Dataset.load(paths.train)
    test_data = Dataset.load(paths.test)
    holdout_data = test_data[test_data.labeled_mask]
    has_thresholds = evaluator.tune_thresholds(labeled_data.values, labeled_data.values) != Thresholds()
    tuning_mask = np.random.default_rng(0).random(len(labeled_data)) < TUNING_FRACTION * has_thresholds
    train_data = labeled_data[~tuning_mask]
    splits = {"test": holdout_data}
    if has_thresholds:
        splits["tuning"] = labeled_data[tuning_mask]
    if evaluator.task.classes:
        mean = 0.0
        std = 1.0
        labels = list(train_data.values) if evaluator.task.activation == "sigmoid" else train_data.values.argmax(1)
    else:
        mean = float(train_data.values.mean())
        std = float(train_data.values.std())
        labels = (train_data.values[:, 0] - mean) / std
    text_columns = get_text_columns(train_data.frame)
    with TemporaryDirectory() as temporary_directory:
        job_directory = Path(temporary_directory)
        train_frame = train_data.frame[text_columns].reset_index(drop=True).assign(label=labels)
        train_frame.to_parquet(job_directory / "train.parquet")
        for name, split in splits.items():
            split.frame[text_columns].to_parquet(job_directory / f"{name}.parquet", index=False)
        job = build_job(paths, evaluator) | {"prediction_splits": list(splits)}
        write_json(job_directory / "job.json", job | {"lr": lr} if lr else job)
        command = [interpreter, SCRIPTS_DIRECTORY / f"{baseline_name}_fit.py", job_directory]
        seconds = measure_seconds(lambda: subprocess.check_call(command, cwd=paths.root, stdout=sys.stderr))
        predictions = {name: mean + std * np.load(job_directory / f"{name}.npy") for name in splits}
    thresholds = Thresholds()
    if has_thresholds:
        thresholds = evaluator.tune_thresholds(splits["tuning"].values, predictions["tuning"])
    hard_predictions = evaluator.apply_thresholds(predictions["test"], thresholds)
    return HoldoutResult(evaluator.score(holdout_data.values, predictions["test"], hard_predictions), seconds)


def run_foldwise(paths: ProjectPaths, overrides: str) -> HoldoutResult:
    """Rerun every stage with the space-separated `KEY=VALUE` pairs in `overrides`, and then restore params.yaml."""
    original_params = paths.params.read_bytes()
    options = [f"--set-param={override}" for override in overrides.split()]
    command = ["dvc", "exp", "run", *options, "--force"] if options else ["dvc", "repro", "--force"]
    environment = os.environ | {RETRAIN_ENV_VAR: "1"}
    try:
        seconds = measure_seconds(
            lambda: subprocess.check_call(command, cwd=paths.root, env=environment, stdout=sys.stderr)
        )
    finally:
        paths.params.write_bytes(original_params)
    return HoldoutResult(read_json(paths.scores)["holdout"]["final"], seconds)


def print_result(name: str, result: HoldoutResult) -> None:
    print_row(name, f"{result.score:.4f}", f"{result.seconds / 60:.1f}")


def main(
    project: Annotated[
        Path, typer.Argument(help="A project with texts or pairs, one target and a holdout. It is rerun.")
    ],
    baselines: Annotated[
        str, typer.Option("--baselines", "--peers", help="Comma-separated baselines to run.")
    ] = ",".join(REQUIREMENTS),
    quicker: Annotated[
        list[str] | None, typer.Option(help="Also run foldwise with these overrides, such as 'folds=2 mlm.epochs=0'.")
    ] = None,
    baseline_lr: Annotated[
        list[float] | None, typer.Option(help="Run the baselines with this learning rate instead. Repeatable.")
    ] = None,
    environments: Annotated[Path, typer.Option(help="Where the baselines are installed.")] = ENVIRONMENTS_DIRECTORY,
    autogluon_python: Annotated[str, typer.Option(help="AutoGluon 1.6 needs Python 3.13 or older.")] = "python3.13",
) -> None:
    paths = ProjectPaths(project.absolute())
    backbones = sorted({str(member.backbone) for member in read_neural_members(paths).values()})
    if len(backbones) != 1:
        raise SystemExit(f"{paths.params}: members must share one backbone, which the baselines get, got {backbones}.")
    if "autogluon" in baselines and read_params(paths)[0].data.task == "multilabel":
        raise SystemExit("AutoGluon has no multi-label task. Pass --baselines trainer.")
    base_interpreters = {"trainer": sys.executable, "autogluon": autogluon_python}
    interpreters = {
        name: install_baseline(name, environments.absolute(), base_interpreters[name]) for name in baselines.split(",")
    }
    # The run without overrides comes last, so that the project's outputs match its params.yaml afterwards.
    foldwise_results = {overrides: run_foldwise(paths, overrides) for overrides in [*(quicker or []), ""]}
    evaluator = StackResult.load(paths.stack).evaluator
    print_header("", f"holdout {evaluator.metric_name}", "minutes")
    for overrides, result in foldwise_results.items():
        print_result(f"foldwise {overrides}".strip(), result)
    for name, interpreter in interpreters.items():
        for lr in baseline_lr or [None]:
            print_result(f"{name}, lr {lr:g}" if lr else name, run_baseline(name, interpreter, paths, evaluator, lr))


if __name__ == "__main__":
    typer.run(main)
