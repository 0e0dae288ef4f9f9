"""The scores of an exported model that lies in its project, for the model card of `foldwise export`."""

import logging
from pathlib import Path

import yaml

from foldwise.config.members import AVERAGE_ROUND
from foldwise.core.files import read_json
from foldwise.core.paths import ProjectPaths

logger = logging.getLogger(__name__)


def read_model_scores(model_directory: Path) -> dict[str, float]:
    """Return the model's score by split, or nothing if it is not a scored output of a project."""
    directory = model_directory.resolve()
    for root in directory.parents:
        paths = ProjectPaths(root)
        if not (key_parts := _get_key_parts(paths, directory)) or not paths.scores.is_file():
            continue
        if _has_outdated_scores(root):
            logger.warning(f"{paths.scores} is older than the models, so the model card omits it. Run `dvc repro`.")
            return {}
        scores = read_json(paths.scores)
        for name in key_parts:
            scores = {split: tree[name] for split, tree in scores.items() if isinstance(tree, dict) and name in tree}
        return scores
    return {}


def _get_key_parts(paths: ProjectPaths, model_directory: Path) -> list[str]:
    """Return the path of the model's score within a split of scores.json, or nothing if no stage writes the model."""
    rounds = {paths.final: "final", paths.distilled: "distill", paths.refit: "refit", paths.averaged: AVERAGE_ROUND}
    for directory, round_name in rounds.items():
        if model_directory.is_relative_to(directory):
            return [round_name, *model_directory.relative_to(directory).parts]
    return []


def _has_outdated_scores(root: Path) -> bool:
    """Return whether dvc.lock records a model that was rebuilt after the stages that score it last ran."""
    lock_path = root / "dvc.lock"
    stages = yaml.safe_load(lock_path.read_bytes())["stages"] if lock_path.is_file() else {}
    output_hashes = {output["path"]: output.get("md5") for stage in stages.values() for output in stage.get("outs", [])}
    inputs = [entry for name in ("predict", "evaluate") for entry in stages.get(name, {}).get("deps", [])]
    return any(output_hashes.get(entry["path"], entry.get("md5")) != entry.get("md5") for entry in inputs)
