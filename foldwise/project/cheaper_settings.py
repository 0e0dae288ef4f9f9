"""The offer that `foldwise check` makes for a long plan: changes to params.yaml, each with the time that remains."""

from collections.abc import Iterator, Mapping
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from foldwise.config.schema import PipelineConfig
from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.planning.params_loader import resolve_dotted_key
from foldwise.planning.plan_builder import build_plans
from foldwise.project.cost_estimate import CostEstimator
from foldwise.project.params_editor import ParamsEditor

# A change is offered only if it saves this fraction of the time.
MIN_SAVING = 0.1
REDUCED_VALUES = {"epochs": 2, "folds": 2, "max_length": 256}


def find_cheaper_settings(
    paths: ProjectPaths, params: PipelineConfig, estimator: CostEstimator, seconds: float
) -> Iterator[tuple[dict[str, Any], float]]:
    """Yield changes by dotted key, each with the seconds after it and all earlier ones. `seconds` is before any."""
    text = paths.params.read_text("utf-8")
    with TemporaryDirectory() as directory:
        trial_paths = copy(paths)
        trial_paths.params = Path(directory, paths.params.name)
        for changes in _list_changes(params):
            trial_text = _apply_changes(text, changes)
            trial_paths.params.write_text(trial_text, "utf-8")
            try:
                trial_seconds = estimator.estimate_seconds(build_plans(trial_paths))
            except UserError:  # Another key depends on the old value.
                continue
            if trial_seconds <= (1 - MIN_SAVING) * seconds:
                text = trial_text
                seconds = trial_seconds
                yield changes, seconds


def _list_changes(params: PipelineConfig) -> list[dict[str, Any]]:
    """Return the changes in ascending order of the score that they are expected to lose."""
    networks = params.networks
    mlm_names = [name for name, member in networks.items() if "epochs" in member.mlm.model_fields_set]
    changes: list[dict[str, Any]] = [
        {"rounds": {}},
        {f"members.{name}.mlm.epochs": 0 for name in mlm_names}
        | ({"mlm.epochs": 0} if len(mlm_names) < len(networks) else {}),
    ]
    for key, value in REDUCED_VALUES.items():
        if key == "folds" and (params.only_folds or params.imports):  # They refer to the current split.
            continue
        sections = [
            (f"members.{name}.{key}", member) if key in member.model_fields_set else (key, params)
            for name, member in networks.items()
        ]
        changes.append({name: value for name, section in sections if (getattr(section, key) or value + 1) > value})
    return list(filter(None, changes))


def _apply_changes(text: str, changes: Mapping[str, Any]) -> str:
    editor = ParamsEditor(text)
    for dotted_key, value in changes.items():
        section, key = resolve_dotted_key(editor.values, dotted_key)
        section[key] = value
    return editor.dump_yaml()
