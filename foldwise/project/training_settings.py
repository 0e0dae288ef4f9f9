"""The training settings of a new params.yaml: the defaults or a candidate plan, and then the user's keys."""

# Imported on first use, because only the choice of default backbones needs torch.
__lazy_modules__ = ["foldwise.neural.hardware"]

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from foldwise.config.fields import as_list
from foldwise.config.members import NetworkConfig
from foldwise.config.plans import MemberPlan
from foldwise.config.schema import PipelineConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.paths import ProjectPaths
from foldwise.neural.hardware import get_device
from foldwise.planning.params_loader import read_params
from foldwise.planning.plan_builder import build_plans
from foldwise.planning.resolution import DEFAULT_MAX_LENGTH
from foldwise.project import scaffold
from foldwise.project.defaults import DatasetSize, InitialConfig, choose_initial_config
from foldwise.project.params_editor import ParamsEditor
from foldwise.project.presets import Candidate
from foldwise.tasks.kinds import TASK_CLASSES

# A candidate leaves a key unchanged if the user passed one of these, which the change would disable or contradict.
DEPENDENT_KEYS = {
    "folds": ("only_folds", "fold", "imports"),
    "only_folds": ("refit", "distill", "imports"),
    "stack": ("numbers", "categories", "topic"),
    "rounds": ("students", "student", "pseudo_label", "generate"),
    "max_length": ("context_tokens", "long_texts", "spans"),
}


@dataclass(frozen=True)
class TrainingSettings:
    paths: ProjectPaths
    template: str
    """The text of params.yaml with its `data` section and metric."""
    dataset_size: DatasetSize
    user_backbones: InitialConfig | None
    overrides: dict[str, Any]
    """The user's keys, which take precedence."""
    is_recipe: bool

    def write_params(self, candidate: Candidate | None) -> tuple[ParamsEditor, dict[str, str]]:
        """Write params.yaml, and return it with a description of its members, folds and training."""
        params = ParamsEditor(self.template)
        choices = {}
        if not self.is_recipe and (self.user_backbones or "members" in self.overrides):
            params.update(self.dataset_size.epoch_overrides)
        if "members" in self.overrides:
            choices["members"] = self._use_given_members(params)
        elif self.user_backbones:
            choices["members"] = self._add_members(params, self.user_backbones)
        elif candidate:
            choices["members"] = self._add_members(params, candidate.choose_backbones(self.dataset_size))
        elif not self.is_recipe:
            config = choose_initial_config(get_device().type == "cuda", self.dataset_size)
            choices["members"] = self._add_members(params, config)
        if candidate:
            params.update(self._build_candidate_settings(params.values["data"], candidate))
        params.update({"folds": min(params.values["folds"], self.dataset_size.max_fold_count)})
        self._apply_overrides(params)
        scaffold.write_files(self.paths.root, {scaffold.PARAMS_FILE: params.dump_yaml()})
        return params, choices | _describe_training(read_params(self.paths)[0])

    def _add_members(self, params: ParamsEditor, config: InitialConfig) -> str:
        members: dict[str, dict[str, Any]] = {name: {"backbone": value} for name, value in config.backbones.items()}
        data = params.values["data"]
        is_pair = len(as_list(data["text"])) == 2
        bi_encoders = config.choose_bi_encoder(TASK_CLASSES[data["task"]].compares_texts) if is_pair else {}
        uses_lora = self.overrides.get("lora") is not None
        for name, lr in config.learning_rates.items():
            if lr != config.overrides["lr"] and "lr" not in self.overrides and not uses_lora:
                members[name]["lr"] = lr
        params.update(config.overrides | {"members": members | bi_encoders, "students": list(members)[-1:]})
        if uses_lora:  # The chosen learning rates are for full fine-tuning, and `plan` has LoRA's.
            params.remove("lr")
        for probe in params.values.get("probes", {}).values():
            if "member" in probe:
                probe["member"] = next(iter(members))
        bi_encoder_text = "".join(f", and {member['backbone']} as a bi-encoder" for member in bi_encoders.values())
        return f"{', '.join(config.backbones.values())} ({config.reason}){bi_encoder_text}"

    def _use_given_members(self, params: ParamsEditor) -> str:
        """The last neural network is the student, and each backbone gets its default learning rate."""
        members = self.overrides["members"]
        params.update({"students": [name for name, member in members.items() if "kind" not in member][-1:]})
        if not self.is_recipe:
            params.remove("lr")
        return f"{', '.join(members)} (as you asked)"

    def _build_candidate_settings(self, data: dict[str, Any], candidate: Candidate) -> dict[str, Any]:
        members = self.overrides.get("members", {}).values()
        user_keys = {key for section in (self.overrides, data, *members) for key in section}
        settings = {
            key: value
            for key, value in candidate.build_settings(self.dataset_size).items()
            if key not in self.overrides and user_keys.isdisjoint(DEPENDENT_KEYS.get(key, ()))
        }
        # Shorter windows save no time, because they still cover the whole text.
        uses_windows = TASK_CLASSES[data["task"]].row_unit == "word"
        if "max_length" in settings and (uses_windows or settings["max_length"] >= self._max_length):
            del settings["max_length"]
        return settings

    @cached_property
    def _max_length(self) -> int:
        """The members' shortest `max_length` without a candidate, which the user's backbone may limit."""
        if not (self.user_backbones or "members" in self.overrides):
            return DEFAULT_MAX_LENGTH
        self.write_params(None)
        configs = [plan.config for plan in build_plans(self.paths).values() if isinstance(plan, MemberPlan)]
        return min(config.training.max_length or 0 for config in configs if isinstance(config, NetworkConfig))

    def _apply_overrides(self, params: ParamsEditor) -> None:
        """Set the user's keys, and remove the inferred keys that they leave without effect."""
        params.update(self.overrides)
        networks = [member for member in params.values["members"].values() if "kind" not in member]
        for key in TrainingConfig.model_fields.keys() - self.overrides.keys() - {"seed"}:
            if networks and all(key in member for member in networks):
                params.remove(key)
        if networks and "mlm" not in self.overrides and all(map(_sets_mlm_epochs, networks)):
            params.values.get("mlm", {}).pop("epochs", None)
        if not params.values["rounds"] and "students" not in self.overrides:
            params.update({"students": []})


def _sets_mlm_epochs(member: dict[str, Any]) -> bool:
    return isinstance(member.get("mlm"), dict) and "epochs" in member["mlm"]


def _describe_training(config: PipelineConfig) -> dict[str, str]:
    folds = str(config.folds)
    if config.data.group:
        folds += f", grouped by {config.data.group!r}"
    if config.only_folds:
        folds += f", of which only {config.only_folds} are trained and scored"
    values = config.model_dump(include={"lr", "epochs", "max_length"}, exclude_unset=True, exclude_none=True)
    training = [f"{key} {value:g}" for key, value in values.items()]
    training.append("MLM on" if config.mlm.epochs else "MLM off")
    if config.has_corpus and not config.rounds:
        training.append("pseudo-labeling off")
    return {"folds": folds, "training": ", ".join(training)}
