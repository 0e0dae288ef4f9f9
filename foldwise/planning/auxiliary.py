"""Planning of the `auxiliary` stage, which trains each neural network once on `data.auxiliary`."""

from foldwise.config.members import MemberRole, NetworkConfig
from foldwise.config.plans import MemberPlan
from foldwise.config.schema import PipelineConfig
from foldwise.config.training import TrainingConfig
from foldwise.planning.resolution import ResolvedModelConfig


def plan_auxiliary_training(name: str, network: ResolvedModelConfig | None, params: PipelineConfig) -> MemberPlan:
    """Return the plan for the member `name`. `network` is None unless it is a neural network."""
    role = MemberRole(stage="auxiliary", round="auxiliary", name=name)
    if not (network and params.uses_auxiliary_data(name)):
        return MemberPlan(role=role, config=None)
    # All seeds of all folds start from this one model.
    training = TrainingConfig.merge_configs(
        network.training, params.get_auxiliary_config(name), TrainingConfig(seeds=1)
    )
    return MemberPlan(role=role, config=NetworkConfig(training=training))
