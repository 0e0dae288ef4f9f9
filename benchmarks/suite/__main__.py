"""Run variants of the settings on the suite's tasks, and compare each with the first by paired intervals."""

import os
import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer
from ruamel.yaml import YAML

from benchmarks.quality import ENVIRONMENTS_DIRECTORY, install_baseline
from benchmarks.suite.datasets import TASKS
from benchmarks.suite.runs import Replicate
from benchmarks.suite.tables import VariantResults, print_stage_table, print_variant_table

DEFAULT_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"


def parse_settings(text: str) -> dict[str, Any]:
    """Parse the content of a YAML flow mapping. Unlike PyYAML, ruamel.yaml reads `1e-4` as a number."""
    return YAML(typ="safe").load(f"{{{text}}}")


def main(
    data_directory: Annotated[Path, typer.Argument(help="The data sets, in the layout of docs/results.md.")],
    variant: Annotated[
        list[str] | None,
        typer.Option(help="A name and arguments of foldwise.fit, such as 'no-mlm: {mlm: {epochs: 0}}'. Repeatable."),
    ] = None,
    common: Annotated[str, typer.Option(help="Arguments for every variant, such as 'folds: 3, epochs: 2'.")] = "",
    task: Annotated[list[str] | None, typer.Option(help=f"Repeatable. Default: {', '.join(TASKS)}.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Samples per task.")] = 3,
    holdout: Annotated[bool, typer.Option(help="Compare on the holdout. Choose settings without it, on CV.")] = False,
    baseline: Annotated[
        list[str] | None, typer.Option(help="trainer or autogluon, set up like the first variant. Repeatable.")
    ] = None,
    baseline_lr: Annotated[list[float], typer.Option(help="The baselines' learning rate. Repeatable.")] = [1e-4],  # noqa: B006
    timed: Annotated[bool, typer.Option(help="Reuse no model of another variant, so that times compare.")] = False,
    autogluon_python: Annotated[str, typer.Option(help="AutoGluon 1.6 needs Python 3.13 or older.")] = "python3.13",
    output_directory: Annotated[Path, typer.Option(help="Use a new one after a code change.")] = Path(".scratch/suite"),
) -> None:
    if unknown_names := set(task or []) - TASKS.keys():
        raise typer.BadParameter(f"expected one of {', '.join(TASKS)}, got {min(unknown_names)}.", param_hint="--task")
    if baseline and not holdout:
        raise typer.BadParameter("a baseline has no CV score. Add --holdout.", param_hint="--baseline")
    variants = {}
    for name, overrides in parse_settings(", ".join(variant or ["default"])).items():
        settings = parse_settings(common) | (overrides or {})
        variants[name] = settings if "members" in settings else {"backbone": DEFAULT_BACKBONE} | settings
    interpreters = {name: Path(sys.executable) for name in baseline or []}
    if "autogluon" in interpreters:
        interpreters["autogluon"] = install_baseline("autogluon", ENVIRONMENTS_DIRECTORY.absolute(), autogluon_python)
    output_directory = output_directory.absolute()
    os.environ.setdefault("FOLDWISE_STORE", str(output_directory / "store"))
    if timed:
        os.environ["FOLDWISE_RETRAIN"] = "1"

    results: dict[str, VariantResults] = defaultdict(lambda: defaultdict(list))
    for seed in range(seeds):
        for task_name in task or TASKS:
            replicate = Replicate(task_name, seed, data_directory, output_directory, holdout)
            for name, settings in variants.items():
                results[name][task_name].append(replicate.run_variant(name, settings))
            for name, interpreter in interpreters.items():
                for lr in baseline_lr if name in TASKS[task_name].baselines else []:
                    result = replicate.run_baseline(name, interpreter, lr, next(iter(variants)))
                    results[f"{name}, lr {lr:g}"][task_name].append(result)
    split = "holdout" if holdout else "cv"
    for name in variants:
        print_stage_table(name, results[name], split)
    if len(results) > 1:
        print_variant_table(results, split)


if __name__ == "__main__":
    typer.run(main)
