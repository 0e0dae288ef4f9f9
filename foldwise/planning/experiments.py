"""The `dvc exp run -S` overrides that the report can suggest.

Each is applied to a copy of params.yaml and validated here, because the report can read neither that file nor the
rules between its keys.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from foldwise.config import plans
from foldwise.config.members import BASELINE_KEY, NetworkConfig, ResolvedProbeConfig
from foldwise.config.schema import PipelineConfig
from foldwise.core.errors import UserError
from foldwise.planning.params_loader import ParamsSourceMap, resolve_dotted_key, validate_params
from foldwise.planning.resolution import ResolvedModelConfig
from foldwise.planning.unused_keys import find_unused_keys
from foldwise.planning.validation import validate_stage_config

LR_DIVISOR = 3
# By dotted key, the new value, or None to remove the key.
Changes = dict[str, Any]


def plan_experiments(
    params: PipelineConfig,
    source_map: ParamsSourceMap,
    networks: Mapping[str, ResolvedModelConfig],
    stage_plans: Mapping[str, plans.StagePlan],
) -> plans.ReportPlan:
    """`stage_plans` holds the plans of all other stages."""
    member_plans = [plan for plan in stage_plans.values() if isinstance(plan, plans.MemberPlan) and plan.config]
    adjustments = {
        plan.role.key: {
            adjustment: overrides
            for adjustment, changes in _list_adjustments(plan, networks[plan.role.name], stage_plans).items()
            if (overrides := _build_overrides(changes, source_map))
        }
        for plan in member_plans
        if isinstance(plan.config, NetworkConfig) and plan.role.stage != "refit"
    }
    required_keys = set(_iter_required_keys(stage_plans))
    removals = [
        plans.StageRemoval(member_keys=keys, overrides=overrides)
        for keys, changes in _iter_removals(params, member_plans)
        if keys and required_keys.isdisjoint(keys) and (overrides := _build_overrides(changes, source_map))
    ]
    stack_overrides = _build_overrides({"stack.trees": 0}, source_map) if params.stack.trees else []
    return plans.ReportPlan(adjustments=adjustments, removals=removals, stack_removal=stack_overrides)


def _list_adjustments(
    plan: plans.MemberPlan, network: ResolvedModelConfig, stage_plans: Mapping[str, plans.StagePlan]
) -> dict[plans.Adjustment, Changes]:
    assert isinstance(plan.config, NetworkConfig)
    training = plan.config.training
    member = f"members.{plan.role.name}"
    section = f"{member}.student" if plan.role.stage == "student" else member
    adjustments: dict[plans.Adjustment, Changes] = {
        "more_epochs": {f"{section}.epochs": 2 * training.epochs},
        "fewer_epochs": {f"{section}.epochs": training.epochs - 1},
        "lower_lr": {f"{section}.lr": _reduce_lr(training.lr)},
    }
    if plan.role.stage == "student":  # It shares its encoding and its MLM checkpoint with the member.
        return adjustments
    assert training.max_length
    max_length = min(2 * training.max_length, network.length_limit or 2 * training.max_length)
    adjustments["longer_texts"] = {f"{member}.max_length": max_length}
    if max_length == training.max_length:
        adjustments["longer_texts"] = {f"{member}.long_texts": "windows"}
    mlm_plan = stage_plans[f"mlm/{plan.role.name}"]
    if isinstance(mlm_plan, plans.MlmPlan) and mlm_plan.pretraining:
        adjustments["lower_mlm_lr"] = {f"{member}.mlm.lr": _reduce_lr(mlm_plan.pretraining.lr)}
    return adjustments


def _reduce_lr(learning_rate: float) -> float:
    return float(f"{learning_rate / LR_DIVISOR:.1g}")


def _iter_required_keys(stage_plans: Mapping[str, plans.StagePlan]) -> Iterator[str | None]:
    """Yield the members that another model is derived from, or that `blend.exclude` relies on."""
    for plan in stage_plans.values():
        match plan:
            case plans.PseudoLabelPlan():
                yield from plan.teachers
            case plans.BlendPlan() if plan.blend.exclude:
                yield from plan.blend.exclude
                # One candidate besides the baseline must remain.
                yield next(key for key in plan.members if key not in [BASELINE_KEY, *plan.blend.exclude])
            case plans.EvaluationPlan():
                yield from (role.parent for role in plan.single_models)
            case plans.MemberPlan(config=ResolvedProbeConfig(member_key=member_key)):
                yield member_key


def _iter_removals(params: PipelineConfig, member_plans: list[plans.MemberPlan]) -> Iterator[tuple[list[str], Changes]]:
    """For each network, probe and round, yield the keys of the members that it trains, and its removal."""
    roles = [plan.role for plan in member_plans]
    for name in params.networks:
        changes: Changes = {f"members.{name}": None}
        if name in params.students:
            changes["students"] = [student for student in params.students if student != name]
        if name in params.pseudo_label.teachers:
            changes[f"pseudo_label.teachers.{name}"] = None
        yield [role.key for role in roles if role.name == name and role.stage in ("finetune", "student")], changes
    for name in params.probes:
        yield [role.key for role in roles if role.name == name and role.stage == "probe"], {f"probes.{name}": None}
    for name in params.rounds:
        yield [role.key for role in roles if role.round == name], {f"rounds.{name}": None}


def _build_overrides(changes: Changes, source_map: ParamsSourceMap) -> list[str]:
    """Return `changes` in Hydra's syntax, extended so that no key is left without effect. Empty if they are invalid."""
    content = source_map.load_content()
    overrides = [_apply_change(content, key, value) for key, value in changes.items()]
    try:
        params = validate_params(content, source_map)
        validate_stage_config(params, source_map)
    except UserError:
        return []
    for key_path, _ in find_unused_keys(params):
        unused_key = ".".join(map(str, key_path))
        if unused_key in changes:
            return []
        for key, value in changes.items():
            if key.startswith("members.") and key.split(".", 2)[2:] == [unused_key]:
                # No other member inherits this default, so it is changed instead of being overridden.
                return _build_overrides({unused_key: value}, source_map)
        return _build_overrides(changes | {unused_key: None}, source_map)
    return overrides


def _apply_change(content: dict[str, Any], key: str, value: Any) -> str:
    """Edit the parsed params.yaml in place, and return the override that has the same effect."""
    section, name = resolve_dotted_key(content, key)
    if value is None:
        del section[name]
        return f"~{key}"
    prefix = "" if name in section else "++"
    section[name] = value
    return f"{prefix}{key}={json.dumps(value, separators=(',', ':')) if isinstance(value, list) else value}"
