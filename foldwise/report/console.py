"""The score table and the warnings that a run prints when it ends."""

import logging
from math import isnan

from rich import box
from rich.console import Console
from rich.table import Column, Table

from foldwise.core.columns import get_row_unit
from foldwise.report.results import RunResults

logger = logging.getLogger(__name__)


def print_summary(results: RunResults, locations: dict[str, str]) -> None:
    """Print the scores, and then each output's location in `locations` after its title."""
    evaluator = results.evaluator
    unit = get_row_unit(results.splits[0].data.frame)
    table = Table(
        f"{evaluator.metric_name} ({'higher' if evaluator.metric.higher_is_better else 'lower'} is better)",
        *(Column(f"{split.title}, {len(split.data):,} {unit}", justify="right") for split in results.splits),
        box=box.SIMPLE_HEAD,
    )
    for stage, scores in results.scores.iterrows():
        table.add_row(str(stage), *map(_format_score, scores), style="bold" if stage == "final" else None)

    console = Console(highlight=False, markup=False, soft_wrap=True, quiet=not logger.isEnabledFor(logging.INFO))
    console.print(table)
    for warning in results.warnings:
        console.print(warning, style="yellow")
    for key, weights in results.vector_weights.items():
        mean_weights = ", ".join(f"{name} {weight:.2f}" for name, weight in weights["mean"].items())
        console.print(f"{key} word vector weights, averaged over the folds: {mean_weights}.")
    for title, location in locations.items():
        console.print(f"{title:<12} {location}")


def _format_score(score: float) -> str:
    if isnan(score):
        return "-"
    return f"{score:.4f}" if abs(score) >= 0.01 else f"{score:.3g}"
