"""`foldwise check`: a dry run that validates the settings and data, and estimates the cost. It writes nothing."""

# Imported on first use, so that an error in the data is reported before torch loads.
__lazy_modules__ = [
    "foldwise.neural.hardware",
    "foldwise.project.cheaper_settings",
    "foldwise.project.cost_estimate",
    "foldwise.project.memory_estimate",
    "foldwise.project.network_profile",
]

import shutil
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from foldwise.config.members import FINETUNE_ROUND
from foldwise.config.plans import CorpusPlan, ImportPlan, PreparePlan
from foldwise.core.columns import WORD_INDEX, get_document_indices, has_spans, has_words
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.core.progress import format_duration
from foldwise.data.duplicates import compute_duplicate_keys
from foldwise.data.prepare import PreparedData
from foldwise.neural.hardware import get_device
from foldwise.planning.params_loader import read_params
from foldwise.planning.plan_builder import build_plans
from foldwise.project import version_pin
from foldwise.project.cheaper_settings import find_cheaper_settings
from foldwise.project.cost_estimate import CostEstimator, StageCost
from foldwise.project.memory_estimate import estimate_training_bytes, get_usable_device_bytes, suggest_memory_settings
from foldwise.project.network_profile import NetworkProfile
from foldwise.project.project_data import load_project_data
from foldwise.project.scaffold import EXAMPLE_STAGE
from foldwise.project.timing import Overhead
from foldwise.tasks.base import Task

LONG_PLAN_SECONDS = 30 * 60
MAX_DISPLAYED_CLASSES = 12
MAX_UNKNOWN_TOKEN_FRACTION = 0.1


def check_project(paths: ProjectPaths) -> None:
    """Print statistics of the data and the estimated cost of each stage. Raise `UserError` if a stage would."""
    startup_seconds = time.process_time()  # The duration of the imports so far.
    params, _ = read_params(paths)
    version_pin.check_pin(paths.root)
    uses_example = version_pin.is_source_checkout(paths.root) and params.data.train.startswith(f"{EXAMPLE_STAGE}/")
    if uses_example and not (paths.raw / EXAMPLE_STAGE).is_dir():
        raise UserError(f"the example's data is not built yet. Run `dvc repro {EXAMPLE_STAGE}`, which takes seconds.")
    plans = build_plans(paths)
    prepare_plan = plans["prepare"]
    corpus_plan = plans["corpus"]
    assert isinstance(prepare_plan, PreparePlan)
    assert isinstance(corpus_plan, CorpusPlan)
    import_plans = [plan for plan in plans.values() if isinstance(plan, ImportPlan)]
    data = load_project_data(prepare_plan, corpus_plan, paths.raw, import_plans)
    prepared = data.prepared
    _print_row_counts(prepare_plan, prepared, data.external)
    _print_labels(prepared.task, prepared.train)

    overhead = Overhead.measure(startup_seconds, uses_dvc=True)
    estimator = CostEstimator(data, paths.raw, overhead)
    profiles = estimator.profile_networks(plans)
    if profiles:
        _print_networks(profiles.values())
        _print_memory(profile for key, profile in profiles.items() if key.startswith((FINETUNE_ROUND, "distill")))
    costs = estimator.estimate_stage_costs(plans)
    _print_costs(costs, shutil.disk_usage(paths.root).free)
    if (seconds := sum(cost.seconds for cost in costs)) > LONG_PLAN_SECONDS:
        _print_cheaper_settings(list(find_cheaper_settings(paths, params, estimator, seconds)))
    if _print_vocabulary_coverage(profiles.values()):
        print("Settings and data are valid, but replace those backbones before you run: dvc repro")
    else:
        print("Settings and data are valid. Next: dvc repro")


def _print_row_counts(plan: PreparePlan, prepared: PreparedData, external: pd.DataFrame) -> None:
    train = prepared.train
    test = prepared.test
    word_count = f" ({len(train):,} words)" if has_words(train.frame) else ""
    if word_count:
        train = _summarize_documents(train)
        test = _summarize_documents(test)
    keys = pd.Series(compute_duplicate_keys(train.frame))
    if has_spans(train.frame):
        keys += " " + train.frame[["start", "end"]].astype(str).agg(" ".join, axis=1).to_numpy()
    repeat_count = (keys.duplicated() & (keys != "")).sum()
    label_counts = pd.DataFrame(train.values).groupby(keys).nunique().drop("", errors="ignore")
    conflict_count = (label_counts > 1).any(axis=1).sum()
    rows = [
        ["task", f"{prepared.task.kind}, scored by {plan.metric}"],
        ["train", f"{len(train):,} labeled rows{word_count}, {(keys == '').sum():,} with a blank text"],
        ["duplicates", f"rows that repeat a text: {repeat_count:,}; texts with differing labels: {conflict_count:,}"],
        ["test", f"{len(test):,} rows, {test.labeled_mask.sum():,} scored as a holdout"],
        ["external", f"{len(external):,} new texts"],
    ]
    _print_table(["Data", ""], rows, text_column_count=2)


def _summarize_documents(words: Dataset) -> Dataset:
    """Return one row per document, with its text and the number of its words that have each tag."""
    first_words = words.frame[words.frame[WORD_INDEX] == 0]
    tag_counts = pd.DataFrame(words.values).groupby(get_document_indices(words.frame)).sum(min_count=1)
    return Dataset(pd.DataFrame({"text": first_words["document_text"].tolist()}, dtype=str), tag_counts.to_numpy())


def _print_labels(task: Task, train_data: Dataset) -> None:
    """Print the label distribution, overall and per fold."""
    labels = train_data.values
    if task.classes:
        _print_class_counts(task.classes, labels)
        rarest_class = int(np.nansum(labels, 0).argmin())
        _print_folds(train_data, rarest_class, f"fraction of {task.classes[rarest_class]}", ".1%")
        return
    statistics = pd.DataFrame(labels, columns=task.targets).agg(["min", "mean", "max"]).T
    statistics["std"] = np.nanstd(labels, 0)
    rows = [[name, *(f"{value:.4g}" for value in values)] for name, *values in statistics.itertuples()]
    _print_table(["Target", *statistics.columns], rows)
    _print_folds(train_data, 0, f"mean {task.targets[0]}", ".4g")


def _print_class_counts(classes: Sequence[str], labels: np.ndarray) -> None:
    class_counts = list(zip(classes, np.nansum(labels, 0), strict=True))
    if len(class_counts) > MAX_DISPLAYED_CLASSES:
        # The most frequent classes and the rarest one keep their rows.
        class_counts.sort(key=lambda entry: -entry[1])
        merged = slice(MAX_DISPLAYED_CLASSES - 2, -1)
        merged_counts = [count for _, count in class_counts[merged]]
        class_counts[merged] = [(f"({len(merged_counts)} others)", sum(merged_counts))]
    rows = [[name, f"{count:,.0f}", f"{count / len(labels):.1%}"] for name, count in class_counts]
    _print_table(["Class", "rows", "fraction"], rows)


def _print_folds(train_data: Dataset, output_index: int, header: str, number_format: str) -> None:
    rows = []
    for fold in range(train_data.fold_count):
        fold_data = train_data[train_data.fold_ids == fold]
        group_count = fold_data.frame["group"].nunique()
        mean = pd.Series(fold_data.values[:, output_index]).mean()  # pandas skips blank cells.
        rows.append([str(fold + 1), f"{len(fold_data):,}", f"{group_count:,}", format(mean, number_format)])
    _print_table(["Fold", "rows", "groups", header], rows)


def _print_networks(profiles: Iterable[NetworkProfile]) -> None:
    rows = [
        [
            profile.name,
            f"{profile.encoder.parameter_count / 1e6:,.1f}M",
            *(f"{length:,.0f}" for length in np.percentile(profile.token_lengths, [50, 95, 100])),
            str(profile.training_config.max_length),
            f"{np.greater(profile.token_lengths, profile.training_config.max_length or np.inf).mean():.1%}",
        ]
        for profile in profiles
    ]
    _print_table(["Member", "parameters", "median tokens", "95%", "max", "max_length", "over"], rows)


def _print_memory(profiles: Iterable[NetworkProfile]) -> None:
    """Print each transformer's peak memory in training, and the settings that would make it fit."""
    usable_bytes = get_usable_device_bytes()
    rows = []
    warnings = []
    for profile in profiles:
        size = profile.encoder.size
        config = profile.training_config
        if not size:
            continue
        lengths = np.minimum(profile.token_lengths, config.max_length or np.inf)
        arguments = size, config, (float(lengths.mean()), float(lengths.max()))
        rows.append([profile.name, decimal(int(estimate_training_bytes(*arguments)))])
        if advice := suggest_memory_settings(*arguments, usable_bytes):
            warnings.append(f"warning: {profile.name} needs more than {decimal(int(usable_bytes))}. {advice}")
    if rows:
        _print_table(["Memory of", "in training"], rows)
    for warning in warnings:
        print(warning)


def _print_costs(costs: list[StageCost], free_bytes: int) -> None:
    total = StageCost("total", sum(cost.seconds for cost in costs), sum(cost.disk_bytes for cost in costs))
    rows = [
        [stage, format_duration(seconds) if seconds else "", decimal(int(disk_bytes)) if disk_bytes else ""]
        for stage, seconds, disk_bytes in [*costs, total]
    ]
    _print_table(["Stage", "time", "disk"], rows)
    print(f"These estimates are for a first run on this {get_device().type.upper()}. Other load changes them.")
    if total.disk_bytes > free_bytes:
        print(f"Only {decimal(free_bytes)} of disk is free. Free some space, or use fewer folds or members.")


def _print_cheaper_settings(offers: list[tuple[dict[str, Any], float]]) -> None:
    if offers:
        print("\nFor a shorter run, set these in params.yaml. The first ones usually lose the least score.")
        rows = [
            [", ".join(f"{key}: {value}" for key, value in changes.items()), format_duration(seconds)]
            for changes, seconds in offers
        ]
        _print_table(["With those above", "total"], rows)
    print("`foldwise init --time-limit 15m` creates a project with a plan that fits a limit.")


def _print_vocabulary_coverage(profiles: Iterable[NetworkProfile]) -> int:
    """Print each pretrained tokenizer's fraction of unknown tokens, and return the number of warnings."""
    fractions = [
        (profile.name, profile.unknown_token_fraction)
        for profile in profiles
        if profile.unknown_token_fraction is not None
    ]
    if fractions:
        print()
        _print_table(["Backbone of", "unknown tokens"], [[name, f"{fraction:.1%}"] for name, fraction in fractions])
    excessive_fractions = [(name, fraction) for name, fraction in fractions if fraction > MAX_UNKNOWN_TOKEN_FRACTION]
    for name, fraction in excessive_fractions:
        print(
            f"warning: {fraction:.0%} of the training tokens are unknown ([UNK]) to the backbone of {name}, "
            "which does not cover this script or vocabulary. Use a multilingual backbone, such as "
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
        )
    return len(excessive_fractions)


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int = 1) -> None:
    """Print a table whose first `text_column_count` columns are left-aligned, and the others right-aligned."""
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_column_count else "right")
    for row in rows:
        table.add_row(*row)
    # The user's names are printed literally, even if they look like markup.
    Console(markup=False, emoji=False, highlight=False).print(table, "")
