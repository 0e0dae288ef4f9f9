"""Construction of one plan per stage from `params.yaml`."""

import logging
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal

from foldwise.backbones.families import LORA_LR_MULTIPLIER, get_hidden_size
from foldwise.config import plans
from foldwise.config.data import InputConfig
from foldwise.config.members import (
    BASELINE_KEY,
    FINETUNE_ROUND,
    MemberKindConfig,
    MemberRole,
    NetworkConfig,
    ResolvedProbeConfig,
    TfidfConfig,
)
from foldwise.config.schema import ModelConfig, PipelineConfig
from foldwise.config.training import EncodingConfig, MlmConfig, StudentScheduleConfig, TrainingConfig
from foldwise.core.custom_code import CustomCode
from foldwise.core.paths import ProjectPaths
from foldwise.planning.auxiliary import plan_auxiliary_training
from foldwise.planning.averaging import plan_averages
from foldwise.planning.experiments import plan_experiments
from foldwise.planning.generation import plan_generation
from foldwise.planning.graph_export import validate_pooling_export
from foldwise.planning.imports import plan_imports
from foldwise.planning.params_loader import ParamsSourceMap, read_params
from foldwise.planning.resolution import ResolvedModelConfig, resolve_model_config
from foldwise.planning.sources import inspect_backbone, resolve_backbone
from foldwise.planning.teaching import plan_pseudo_labels, resolve_exclusions
from foldwise.planning.unused_keys import validate_no_unused_keys
from foldwise.planning.validation import validate_data_config, validate_stage_config
from foldwise.tasks.kinds import TASK_CLASSES

logger = logging.getLogger(__name__)

# A kernel SVR's training time grows faster than the square of its row count.
MAX_SVR_ROWS = 20_000


def build_plans(paths: ProjectPaths) -> dict[str, plans.StagePlan]:
    """Validate the project's params.yaml, and return every plan by its stage script and arguments, joined by `/`."""
    params, source_map = read_params(paths)
    prepare_plan = plan_preparation(params, source_map)
    validate_stage_config(params, source_map)
    validate_no_unused_keys(params, source_map)
    import_plans = plan_imports(params, source_map, prepare_plan)
    classifier_lr = TASK_CLASSES[params.data.task].classifier_lr
    networks = {
        name: resolve_model_config(member, ["members", name], params, source_map, classifier_lr)
        for name, member in params.networks.items()
    }
    # Again, because a default that depends on the backbone can leave another key without effect.
    validate_no_unused_keys(params, source_map, {name: network.training for name, network in networks.items()})
    member_plans = [
        plans.MemberPlan(role=role, config=config, only_folds=prepare_plan.only_folds if config else [])
        for role, config in _iter_members(params, source_map, networks)
    ]
    trained_roles = [plan.role for plan in member_plans if plan.config]
    refit_roles = [role for role in trained_roles if role.stage == "refit"]
    mlm_plans = {name: _plan_mlm(name, networks.get(name), params, source_map) for name in params.members}
    with source_map.locate_errors(["average"]):
        average_roles = plan_averages(params, trained_roles, networks, mlm_plans)
    with source_map.locate_errors(["blend", "exclude"]):
        blend = resolve_exclusions(params.blend, member_plans, import_plans)
    with source_map.locate_errors(["generate"]):
        generation = plan_generation(params.generate, params.data, params.seed, paths) if params.generate else None
    distillation = _resolve_distillation(params, source_map)
    inputs = InputConfig.merge_configs(params.data)
    stage_plans: dict[str, plans.StagePlan] = {
        "prepare": prepare_plan,
        "generate": plans.GeneratePlan(generation=generation),
        "corpus": plan_corpus(params).model_copy(update={"retrieval": _resolve_retrieval(params, source_map)}),
        **{f"mlm/{name}": plan for name, plan in mlm_plans.items()},
        **{f"auxiliary/{name}": plan_auxiliary_training(name, networks.get(name), params) for name in params.members},
        **{"/".join(plan.role.stage_arguments): plan for plan in member_plans},
        **{"/".join(plan.role.stage_arguments): plan for plan in import_plans},
        **{f"pseudo_label/{name}": plan_pseudo_labels(name, params, member_plans) for name in params.rounds},
        "blend": plans.BlendPlan(
            metric=prepare_plan.metric,
            members=[role.key for role in trained_roles if role not in refit_roles]
            + [plan.role.key for plan in import_plans],
            blend=blend,
            only_folds=prepare_plan.only_folds,
        ),
        "stack": plans.StackPlan(stack=params.stack, inputs=inputs, seed=params.seed),
        "export": plans.ExportPlan(inputs=inputs, refit=refit_roles, average=average_roles),
        "distill": plans.DistillPlan(distillation=distillation),
        "evaluate": plans.EvaluationPlan(
            single_models=refit_roles + average_roles + ([distillation.role] if distillation else []),
            generates_text=bool(generation),
            seed=params.seed,
        ),
    }
    return stage_plans | {"report": plan_experiments(params, source_map, networks, stage_plans)}


def plan_preparation(params: PipelineConfig, source_map: ParamsSourceMap) -> plans.PreparePlan:
    """Validate the `data` section and return the plan of `prepare`. This downloads no backbone."""
    validate_data_config(params, source_map)
    sections = [params, *params.networks.values(), *filter(None, [params.distill])]
    class_weights = [section.class_weights for section in sections if isinstance(section.class_weights, dict)]
    return plans.PreparePlan(
        data=params.data.model_copy(update={"external": []}),
        folds=params.folds,
        only_folds=sorted(fold_number - 1 for fold_number in params.only_folds),
        seed=params.seed,
        metric=params.metric or TASK_CLASSES[params.data.task].default_metric,
        weighted_classes=sorted(set().union(*class_weights)),
        balances_classes=any(section.class_weights == "balanced" for section in sections),
        max_training_rows=MAX_SVR_ROWS if any(probe.model == "svr" for probe in params.probes.values()) else None,
    )


def plan_corpus(params: PipelineConfig) -> plans.CorpusPlan:
    """Return the plan of `corpus` without retrieval, which would download a backbone."""
    return plans.CorpusPlan(
        inputs=InputConfig.merge_configs(params.data, InputConfig(id=None, numbers=[], categories=[])),
        row_unit=TASK_CLASSES[params.data.task].row_unit,
        external=params.data.external,
        generated_weight=params.generate.weight if params.generate else None,
        corpus=params.corpus,
        seed=params.seed,
    )


def _iter_members(
    params: PipelineConfig, source_map: ParamsSourceMap, networks: dict[str, ResolvedModelConfig]
) -> Iterator[tuple[MemberRole, MemberKindConfig | None]]:
    """Yield the role of every member stage in dvc.yaml, with its configuration unless the stage is disabled."""
    configs = {
        name: NetworkConfig(training=network.training, starts_from_auxiliary=params.uses_auxiliary_data(name))
        for name, network in networks.items()
    }
    yield MemberRole(stage="baseline", round=BASELINE_KEY), TfidfConfig()
    for name, member in sorted(params.members.items()):
        role = MemberRole(stage="finetune", round=FINETUNE_ROUND, name=name, parent=BASELINE_KEY)
        yield role, member if isinstance(member, MemberKindConfig) else configs[name]
    for name in sorted(params.probes):
        role = MemberRole(stage="probe", round="probe", name=name, parent=BASELINE_KEY)
        yield role, _resolve_probe(name, params, source_map)
    for round_name, teacher_round in params.rounds.items():
        for name in sorted(params.students):
            role = MemberRole(stage="student", round=round_name, name=name, parent=f"{teacher_round}/{name}")
            student = params.get_student_config(name)
            training = TrainingConfig.merge_configs(networks[name].training, student)
            schedule = StudentScheduleConfig.merge_configs(student)
            config = configs[name].model_copy(update={"training": training, "schedule": schedule})
            yield role, config if params.trains_students else None
    for name in sorted(params.members):
        role = MemberRole(stage="refit", round="refit", name=name, parent=f"{FINETUNE_ROUND}/{name}")
        is_enabled = name in params.refit and not params.only_folds
        yield role, configs[name] if is_enabled else None


def _plan_mlm(
    name: str, network: ResolvedModelConfig | None, params: PipelineConfig, source_map: ParamsSourceMap
) -> plans.MlmPlan:
    if not network:
        return plans.MlmPlan(name=name, backbone=None)
    overrides = params.networks[name].mlm
    mlm = MlmConfig.merge_configs(params.mlm, overrides)
    if network.training.lora:
        mlm = MlmConfig.merge_configs(MlmConfig(lr=MlmConfig().lr * LORA_LR_MULTIPLIER, layer_decay=1), mlm)
    if network.is_causal:
        for key in sorted(overrides.model_fields_set & {"mask_rate", "mask_run"}):
            message = f"{name} is a decoder, which masks no tokens, so this key has no effect. Remove it."
            raise source_map.build_error(["members", name, "mlm", key], message)
        if not overrides.model_fields_set:
            if mlm.epochs and params.mlm.model_fields_set:
                logger.info(f"{name} skips pretraining, because it is a decoder without its own `mlm` section.")
            return plans.MlmPlan(name=name, backbone=network.initial_weights)
    if mlm.epochs and not network.supports_mlm:
        if overrides.model_fields_set:
            message = f"{name}'s architecture does not support MLM. Remove this section."
            raise source_map.build_error(["members", name, "mlm"], message)
        logger.info(f"{name} skips MLM, which its architecture does not support.")
    if not (mlm.epochs and network.supports_mlm):
        return plans.MlmPlan(name=name, backbone=network.initial_weights)
    # MLM reads each context as a separate text.
    encoding = EncodingConfig.merge_configs(network.training, EncodingConfig(context_tokens=[]))
    if params.data.has_span_rows:  # Documents are read whole, as in fine-tuning.
        encoding = EncodingConfig.merge_configs(encoding, EncodingConfig(long_texts="windows"))
    pretraining = plans.ResolvedMlmConfig(**dict(mlm), **dict(encoding), seed=network.training.seed)
    return plans.MlmPlan(name=name, backbone=network.initial_weights, pretraining=pretraining)


def _resolve_probe(name: str, params: PipelineConfig, source_map: ParamsSourceMap) -> ResolvedProbeConfig:
    probe = params.probes[name]
    if probe.member:
        return ResolvedProbeConfig(model=probe.model, c=probe.c, member_key=f"{FINETUNE_ROUND}/{probe.member}")
    # The encoder is frozen, so no optimizer setting may enter its plan.
    pair_encoding: Literal["cross", "bi"] = "bi" if params.data.has_pairs else "cross"
    model_config = ModelConfig(backbone=probe.backbone, revision=probe.revision, pair_encoding=pair_encoding)
    encoder = resolve_model_config(model_config, ["probes", name], EncodingConfig.merge_configs(params), source_map)
    return ResolvedProbeConfig(model=probe.model, c=probe.c, backbone=encoder.backbone, training=encoder.training)


def _resolve_retrieval(params: PipelineConfig, source_map: ParamsSourceMap) -> plans.RetrievalConfig | None:
    name = params.corpus.retriever
    if not name:
        return None
    with source_map.locate_errors(["corpus", "retriever"]):
        inspect_backbone(resolve_backbone(name, None, source_map.paths), source_map.paths)
    encoder = resolve_model_config(ModelConfig(backbone=name), ["corpus"], EncodingConfig(), source_map)
    return plans.RetrievalConfig(backbone=encoder.backbone, training=encoder.training)


def _resolve_distillation(params: PipelineConfig, source_map: ParamsSourceMap) -> plans.ResolvedDistillConfig | None:
    distill = params.distill
    if not distill or params.only_folds:
        return None
    if not all(map(find_spec, ["nncf", "onnxscript", "openvino"])):
        message = "the ONNX export needs foldwise's `distill` extra. Reinstall foldwise with [distill]."
        raise source_map.build_error(["distill"], message)
    classifier_lr = TASK_CLASSES[params.data.task].classifier_lr
    student = resolve_model_config(distill, ["distill"], params, source_map, classifier_lr)
    if student.is_causal or student.training.lora:
        message = (
            "must be an encoder without `lora`, because it is exported as an ONNX graph. To teach a decoder or an "
            "adapter, list it in `students`."
        )
        raise source_map.build_error(["distill"], message)
    if not params.data.has_plain_text_rows:
        logger.warning(
            "distill: a model with pairs, spans, tags or context gets no ONNX or int8 graph, and predicts in PyTorch."
        )
    elif isinstance(pooling := student.training.pooling, CustomCode):
        hidden_size = get_hidden_size(inspect_backbone(student.backbone, source_map.paths)[1])
        with source_map.locate_errors(["distill", "pooling"] if "pooling" in distill.model_fields_set else ["pooling"]):
            validate_pooling_export(pooling, hidden_size)
    return plans.ResolvedDistillConfig(
        role=MemberRole(stage="distill", round="distill", parent="final"),
        backbone=student.backbone,
        training=student.training,
        passes=distill.passes,
        gold_weight=distill.gold_weight,
        int8_tolerance=distill.int8_tolerance,
    )
