"""The options of `foldwise init`."""

from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from foldwise.config.data import validate_format_options
from foldwise.config.fields import as_list
from foldwise.core.custom_code import CUSTOM_PREFIX
from foldwise.core.errors import UserError, format_names, format_suggestion
from foldwise.project.presets import PRESETS
from foldwise.project.time_limit import parse_time_limit
from foldwise.tasks.kinds import TASK_CLASSES
from foldwise.tasks.metrics import METRICS


@dataclass(frozen=True)
class InputFiles:
    train: Path | None = None
    test: Path | None = None
    external: list[Path] = field(default_factory=list)


@dataclass(frozen=True)
class InitOptions:
    files: InputFiles = InputFiles()
    data: dict[str, Any] = field(default_factory=dict)
    """The keys of the `data` section that the user passed as options."""
    metric: str | None = None
    backbones: list[str] = field(default_factory=list)
    recipe: str | None = None
    preset: str | None = None
    time_limit: str | float | timedelta | None = None
    params: dict[str, Any] = field(default_factory=dict)
    """Other keys of params.yaml, which override the inferred ones. A `Path` in them or in `data` is copied."""

    def validate(self, has_custom_code: bool) -> None:
        """Raise for the errors that can be detected without reading a file."""
        if not self.files.train and (self.files.test or self.files.external or self.data or self.metric):
            raise UserError("the options that describe data require a training table. Add --train FILE.")
        _validate_choice("preset", self.preset, list(PRESETS))
        if self.time_limit is not None:
            parse_time_limit(self.time_limit)
            if not self.files.train:
                raise UserError("--time-limit measures the speed on your data. Add --train FILE.")
        if self.recipe and (self.preset or self.time_limit):
            raise UserError("--recipe has its own plan, which --preset and --time-limit would replace. Omit one.")
        validate_format_options(self.data.get("encoding"), self.data.get("columns", []))
        _validate_choice("task", self.data.get("task"), list(TASK_CLASSES))
        if not (has_custom_code and str(self.metric).startswith(CUSTOM_PREFIX)):
            _validate_choice("metric", self.metric, list(METRICS))
        members = self.params.get("members", {})
        if not isinstance(members, dict) or not all(isinstance(member, dict) for member in members.values()):
            raise UserError(f"members must map names to settings, as in {{'a': {{'backbone': ...}}}}, got {members!r}.")
        if len(texts := as_list(self.data.get("text"))) > 2:
            raise UserError(
                f"--text takes one column or a pair, got {format_names(texts)}. "
                "List the others in data.context in params.yaml afterwards."
            )
        for option, key in [("--text", "text"), ("--target", "target"), ("--class", "classes")]:
            names = as_list(self.data.get(key))
            if len(set(names)) < len(names) or "" in names:
                raise UserError(f"{option}: names must be unique and not empty, got {names}.")


def _validate_choice(option: str, value: str | None, choices: list[str]) -> None:
    if value and value not in choices:
        raise UserError(f"--{option}: there is no {option} {value!r}. {format_suggestion(value, choices)}")
