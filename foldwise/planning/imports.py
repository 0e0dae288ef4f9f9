"""Planning of `imports`. The files' contents are validated later, against the prepared data."""

from foldwise.config.imports import IMPORTED_ROUND, ImportConfig
from foldwise.config.members import BASELINE_KEY, MemberRole
from foldwise.config.plans import ImportPlan, PreparePlan
from foldwise.config.schema import PipelineConfig
from foldwise.planning.params_loader import MISSING_KEY_MESSAGE, ParamsSourceMap
from foldwise.planning.sections import validate_task_keys
from foldwise.planning.sources import resolve_raw_path

MODEL_KEYS = {"model", "trust_code"}


def plan_imports(params: PipelineConfig, source_map: ParamsSourceMap, prepare_plan: PreparePlan) -> list[ImportPlan]:
    """Validate `params.imports`, and return the plan of each entry."""
    if params.imports and IMPORTED_ROUND in params.rounds:
        message = "its scores would overwrite those of `imports`. Rename this round."
        raise source_map.build_error(["rounds", IMPORTED_ROUND], message)
    for name, config in params.imports.items():
        _validate_keys(name, config, source_map)
        if config.oof:
            _validate_prediction_import(name, params, source_map)
    return [plan_import(name, config, prepare_plan) for name, config in sorted(params.imports.items())]


def plan_import(name: str, config: ImportConfig, prepare_plan: PreparePlan) -> ImportPlan:
    role = MemberRole(stage="imports", round=IMPORTED_ROUND, name=name, parent=BASELINE_KEY)
    return ImportPlan(role=role, config=config, data=prepare_plan.data, only_folds=prepare_plan.only_folds)


def _validate_keys(name: str, config: ImportConfig, source_map: ParamsSourceMap) -> None:
    if bool(config.model) == bool(config.oof):
        raise source_map.build_error(["imports", name], "must have exactly one of `model` and `oof`.")
    for key, value in config:
        if value and (key in MODEL_KEYS) != bool(config.model):
            message = f"this key has no effect with `{'model' if config.model else 'oof'}`. Remove it."
            raise source_map.build_error(["imports", name, key], message)
        if value and key in ("model", "oof", "test"):
            with source_map.locate_errors(["imports", name, key]):
                resolve_raw_path(value, source_map.paths)


def _validate_prediction_import(name: str, params: PipelineConfig, source_map: ParamsSourceMap) -> None:
    config = params.imports[name]
    validate_task_keys(params.data.task, {("imports", name): config}, source_map)
    if not params.data.test:
        message = "imported predictions cover only the rows of data.test, which is not set. Set it."
        raise source_map.build_error(["imports", name, "oof"], message)
    if not config.test:
        raise source_map.build_error(["imports", name, "test"], MISSING_KEY_MESSAGE)
    key = f"{IMPORTED_ROUND}/{name}"
    if params.distill and key not in params.blend.exclude:
        message = (
            f"the final model must label new texts, but {key} has predictions of the test rows only. "
            "List it in blend.exclude, or remove this section."
        )
        raise source_map.build_error(["distill"], message)
