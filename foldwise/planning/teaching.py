"""Planning of knowledge distillation in rounds: which models teach, and which are kept out of the final model."""

from collections.abc import Mapping, Sequence

from foldwise.config.members import BASELINE_KEY, FINETUNE_ROUND, NetworkConfig, ResolvedProbeConfig
from foldwise.config.plans import ImportPlan, MemberPlan, PseudoLabelPlan
from foldwise.config.schema import BlendConfig, PipelineConfig, PseudoLabelFilterConfig
from foldwise.core.errors import UserError, format_suggestion
from foldwise.planning.params_loader import ParamsSourceMap


def validate_teaching(params: PipelineConfig, source_map: ParamsSourceMap) -> None:
    """Validate the teachers' names, and that every student has soft labels to learn from."""
    teachers = params.pseudo_label.teachers
    teacher_keys = _get_teacher_keys(params)
    for name in teachers:
        if name not in teacher_keys:
            message = f"{name!r} is not a member, baseline or probe/NAME. {format_suggestion(name, teacher_keys)}"
            raise source_map.build_error(["pseudo_label", "teachers"], message)
    if params.pseudo_label.meta and teachers and teachers.keys().isdisjoint(params.networks):
        message = "needs a neural network in pseudo_label.teachers. Add one, or remove this key."
        raise source_map.build_error(["pseudo_label", "meta"], message)
    if params.rounds and params.trains_students and not params.has_corpus:
        for name in params.students:
            if params.get_student_config(name).gold_weight == 1:
                message = f"{name} gets no soft labels, because there is no unlabeled text and its gold_weight is 1. "
                raise source_map.build_error(["students"], message, "Lower its gold_weight, or remove it here.")


def plan_pseudo_labels(round_name: str, params: PipelineConfig, member_plans: Sequence[MemberPlan]) -> PseudoLabelPlan:
    """Use fixed teacher weights, because weights tuned on CV scores would leak each fold's labels to its students."""
    teacher_round = params.rounds[round_name]
    if not params.trains_students:
        weights = {}
    elif teacher_round == FINETUNE_ROUND:
        teacher_keys = _get_teacher_keys(params)
        weights_by_name = params.pseudo_label.teachers or dict.fromkeys(params.networks, 1.0)
        weights = {teacher_keys[name]: weight for name, weight in weights_by_name.items()}
    else:
        weights = {f"{teacher_round}/{name}": 1.0 for name in params.students}
    teacher_plans = [plan for plan in member_plans if plan.role.key in weights]
    networks = {plan.role.key: plan.config for plan in teacher_plans if isinstance(plan.config, NetworkConfig)}
    return PseudoLabelPlan(
        round=round_name,
        teachers={key: weights[key] / sum(weights.values()) for key in sorted(weights)},
        selection=PseudoLabelFilterConfig.merge_configs(params.pseudo_label),
        meta=params.pseudo_label.meta,
        meta_teachers=networks if params.pseudo_label.meta else {},
        probes={plan.role.key: plan for plan in teacher_plans if plan.role.stage == "probe"},
        labels_training_rows=params.mixes_teacher_labels,
    )


def resolve_exclusions(
    blend: BlendConfig, member_plans: Sequence[MemberPlan], import_plans: Sequence[ImportPlan]
) -> BlendConfig:
    """Return `blend` with the key of every model that an entry of `exclude` refers to."""
    names_by_key = {
        plan.role.key: _list_names(plan) for plan in member_plans if plan.config and plan.role.stage != "refit"
    }
    names_by_key |= {plan.role.key: {plan.role.key} for plan in import_plans}
    del names_by_key[BASELINE_KEY]
    known_names = sorted(set().union(*names_by_key.values()))
    for name in blend.exclude:
        if name == BASELINE_KEY and name not in known_names:
            raise UserError("the baseline has its own key. Set blend.baseline: false instead.")
        if name not in known_names:
            raise UserError(f"{name!r} is not a trained model. {format_suggestion(name, known_names)}")
    excluded_keys = [key for key, names in names_by_key.items() if not names.isdisjoint(blend.exclude)]
    if len(excluded_keys) == len(names_by_key):
        raise UserError("leaves no member for the final model. Add a smaller member, and list it in `students`.")
    return blend.model_copy(update={"exclude": excluded_keys})


def _list_names(plan: MemberPlan) -> set[str]:
    """Return the model's key, and the name of the entry in `members` whose network it runs."""
    if isinstance(plan.config, ResolvedProbeConfig):
        member_key = plan.config.member_key
        return {plan.role.key, member_key.removeprefix(f"{FINETUNE_ROUND}/")} if member_key else {plan.role.key}
    return {plan.role.key, plan.role.name}


def _get_teacher_keys(params: PipelineConfig) -> Mapping[str, str]:
    """Return the key of each model that may teach the first round, by its name in `pseudo_label.teachers`."""
    keys = [BASELINE_KEY, *(f"probe/{name}" for name in params.probes)]
    return {key: key for key in keys} | {name: f"{FINETUNE_ROUND}/{name}" for name in params.members}
