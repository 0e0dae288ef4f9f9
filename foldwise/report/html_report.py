"""The HTML report: one self-contained file that needs neither a network nor scripts."""

from math import floor, isnan, log10
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from foldwise.config.members import BASELINE_KEY
from foldwise.core.columns import get_row_unit
from foldwise.core.files import write_atomically
from foldwise.core.progress import format_duration
from foldwise.report import diagnostics, entities, error_analysis
from foldwise.report.charts import Axis, Chart, Series
from foldwise.report.comparison import StageComparison
from foldwise.report.label_table import build_label_table
from foldwise.report.next_steps import NextStep
from foldwise.report.results import RunResults

DASH = "\N{EN DASH}"


def write_html_report(results: RunResults, next_steps: list[NextStep], path: Path) -> None:
    environment = Environment(
        loader=PackageLoader("foldwise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # The largest score gets four significant digits, and all others the same number of decimals.
    decimals = max(0, 3 - floor(log10(0.999 * results.scores.abs().max().max() or 0.1)))
    environment.filters |= {
        "score": lambda value: f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}"),
        "gain": lambda value: f"{value:+z,.{decimals}f}".replace("-", "\N{MINUS SIGN}"),
        "count": "{:,}".format,
        "percent": lambda fraction: DASH if isnan(fraction) else f"{fraction:.0%}",
        "duration": lambda seconds: DASH if seconds is None else format_duration(seconds),
    }
    environment.globals |= {"dash": DASH, "create_axis": Axis.from_values, "zip": zip}
    page = environment.get_template("report.html.jinja").render(_build_template_context(results), next_steps=next_steps)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _build_template_context(results: RunResults) -> dict[str, object]:
    splits = results.splits
    comparison = StageComparison(results)
    task = results.evaluator.task
    # Numeric predictions are discrete if cut points have rounded them.
    is_discrete = task.has_probabilities or not np.array_equal(*splits[0].final_predictions)
    label_tables = []
    if task.has_independent_labels:
        label_tables = [build_label_table(split, results.stack_result.final.thresholds) for split in splits]
    find_errors = entities.find_entity_errors if task.row_unit == "word" else error_analysis.find_largest_errors
    return {
        "run": results,
        "splits": splits,
        "stages": {stage: comparison.summarize_stage(stage) for stage in results.scores.index},
        "gains_over_baseline": comparison.compute_gains("final", BASELINE_KEY),
        "groups": [error_analysis.compute_group_scores(split) for split in splits if "group_name" in split.data.frame],
        "min_rows_per_group": error_analysis.MIN_ROWS_PER_GROUP,
        "better_models": comparison.find_better_models(),
        "validation_charts": _build_validation_charts(results),
        "loss_charts": _build_loss_charts(results),
        "confusion_matrices": diagnostics.build_confusion_matrices(splits) if is_discrete and not label_tables else [],
        "label_tables": label_tables,
        "calibration_chart": diagnostics.build_calibration_chart(splits) if task.has_probabilities else None,
        "residual_charts": {} if is_discrete else diagnostics.build_residual_charts(splits),
        # Showing the holdout's errors would leak them into the user's next run.
        "error_examples": find_errors(splits[0]),
        "entity_scores": {
            split.title: entities.compute_type_scores(split) for split in splits if task.row_unit == "word"
        },
        "row_unit": get_row_unit(splits[0].data.frame),
    }


def _build_validation_charts(results: RunResults) -> dict[str, Chart]:
    """Return a chart with one line per fold for each network that has scores of several epochs."""
    charts = {}
    for key, curve in results.validation_curves.items():
        scores = curve.scores.dropna()
        lines = [
            Series(f"fold {fold + 1}", rows["epoch"].to_numpy(int), rows["score"].to_numpy(), fold)
            for fold in scores["fold"].unique().tolist()
            if len(rows := scores[scores["fold"] == fold]) > 1
        ]
        if lines:
            charts[key] = Chart("epoch", results.evaluator.metric_name, lines)
    return charts


def _build_loss_charts(results: RunResults) -> dict[str, Chart]:
    """Return one chart per round, because a loss on soft labels is not comparable with one on gold labels."""
    charts: dict[str, Chart] = {}
    color_indices: dict[str, int] = {}
    for key, curve in results.loss_curves.items():
        role = results.roles[key]
        color_index = color_indices.setdefault(role.name, len(color_indices))
        chart = charts.setdefault(role.round, Chart("percent of steps", "training loss", []))
        chart.lines.append(Series(role.name, 100 * curve["progress"].to_numpy(), curve["loss"].to_numpy(), color_index))
    return charts
