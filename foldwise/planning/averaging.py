"""Planning of `average`, which requires that all models of a member start training from the same weights."""

from collections.abc import Iterator, Mapping, Sequence

from foldwise.backbones.word_vectors import WordVectorReference
from foldwise.config.members import AVERAGE_ROUND, FINETUNE_ROUND, MemberRole
from foldwise.config.plans import MlmPlan
from foldwise.config.schema import PipelineConfig
from foldwise.config.training import OUTPUT_MULTIPLIER_BY_POOLING
from foldwise.core.errors import UserError, format_names, format_suggestion
from foldwise.planning.resolution import ResolvedModelConfig


def plan_averages(
    params: PipelineConfig,
    trained_roles: Sequence[MemberRole],
    networks: Mapping[str, ResolvedModelConfig],
    mlm_plans: Mapping[str, MlmPlan],
) -> list[MemberRole]:
    """Return the role of each model in `params.average`, or raise `UserError` if one cannot be averaged.

    Args:
        trained_roles: The roles of the enabled member stages.
        networks: The neural network members, by name.
        mlm_plans: The plan of each member's `mlm` stage, by name.
    """
    parents = {
        role.key.removeprefix(f"{FINETUNE_ROUND}/"): role
        for role in trained_roles
        if role.stage in ("finetune", "student") and role.name in networks
    }
    if params.average and AVERAGE_ROUND in params.rounds:
        raise UserError(f"its scores would overwrite those of the round {AVERAGE_ROUND!r}. Rename that round.")
    roles = []
    for entry in sorted(params.average):
        round_name, _, name = entry.rpartition("/")
        if round_name in params.rounds and not params.trains_students:
            raise UserError(
                f"{entry!r} is not trained, because there is no unlabeled text. Set data.external, or list {name!r}."
            )
        if entry not in parents:
            hint = format_suggestion(entry, parents)
            raise UserError(f"must name a neural network member, or a student as ROUND/MEMBER, got {entry!r}. {hint}")
        if round_name in params.average:
            raise UserError(f"{entry!r} would be saved inside {round_name!r}. Rename the round or the member.")
        has_mlm = bool(mlm_plans[name].pretraining)
        if causes := list(_find_random_weights(networks[name], has_mlm, params.uses_auxiliary_data(name))):
            raise UserError(
                f"{entry!r} cannot be averaged, because each fold initializes some weights with different random "
                f"values: {'; '.join(causes)}. For a single model with the current settings, use refit: [{name}]."
            )
        roles.append(MemberRole(stage="average", round=AVERAGE_ROUND, name=entry, parent=parents[entry].key))
    return roles


def _find_random_weights(network: ResolvedModelConfig, has_mlm: bool, has_auxiliary: bool) -> Iterator[str]:
    """Yield each setting that adds randomly initialized weights, with its fix. The linear head starts at zero."""
    training = network.training
    if isinstance(network.initial_weights, WordVectorReference):
        yield "the recurrent layers (set `backbone` instead of `vectors`)"
        return
    if has_auxiliary:  # That one run draws all random weights.
        return
    if training.reinit_layers:
        yield f"the layers of reinit_layers: {training.reinit_layers} (set it to 0)"
    if str(training.pooling) not in OUTPUT_MULTIPLIER_BY_POOLING:
        choices = format_names(OUTPUT_MULTIPLIER_BY_POOLING)
        yield f"any parameters of pooling: {training.pooling} (choose from {choices})"
    if has_mlm:  # MLM adds the marker tokens once, and all folds start from its checkpoint.
        return
    mlm_hint = ", or enable MLM, which adds them before the folds diverge" if network.supports_mlm else ""
    if training.span_encoding != "joined":
        yield f"the embeddings of span_encoding: {training.span_encoding} (set it to joined{mlm_hint})"
    if training.paragraph_token:
        yield f"the embeddings of paragraph_token: true (set it to false{mlm_hint})"
