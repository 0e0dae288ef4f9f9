"""The tables that `dvc plots` renders. They contain none of the user's text, so they can be committed."""

from pathlib import Path

import pandas as pd

from foldwise.report.results import RunResults


def write_plots(results: RunResults, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    scores = results.scores.rename_axis("stage").reset_index().melt("stage", var_name="split", value_name="score")
    scores["stage"] += " (" + scores.pop("split") + ")"
    mean_curve = pd.DataFrame(columns=["progress", "loss"])
    if curves := [curve for key, curve in results.loss_curves.items() if results.roles[key].stage == "finetune"]:
        mean_curve = pd.concat(curves).groupby("progress", as_index=False)[["loss"]].mean()
    tables = {"scores": scores.dropna(), "finetune_loss": mean_curve, "validation": _build_validation_table(results)}
    for name, table in tables.items():
        table.to_csv(output_directory / f"{name}.csv", index=False, float_format="%.4f", lineterminator="\n")


def _build_validation_table(results: RunResults) -> pd.DataFrame:
    rows = [
        (key, fold + 1, epoch, score)
        for key, curve in results.validation_curves.items()
        for fold, epoch, score in curve.scores[["fold", "epoch", "score"]].dropna().itertuples(index=False)
    ]
    return pd.DataFrame(rows, columns=["member", "fold", "epoch", "score"])
