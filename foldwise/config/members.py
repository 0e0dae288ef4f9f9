"""The configuration class of each member kind, and a trained member's role in the pipeline."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, PositiveFloat, SerializeAsAny

from foldwise.backbones.resolver import BackboneReference
from foldwise.config.training import StudentScheduleConfig, TrainingConfig
from foldwise.core.base_config import BaseConfig

AVERAGE_ROUND = "average"
BASELINE_KEY = "baseline"
FINETUNE_ROUND = "finetune"


class MemberRole(BaseConfig):
    """The stage that trains a member, and the model that it is compared with."""

    stage: Literal["baseline", "auxiliary", "finetune", "probe", "student", "refit", "distill", "average", "imports"]
    """The stage script that trains it, or `average` for a weight average, which `export` computes."""
    round: str
    """The stage, or for a student its key in `rounds`."""
    name: str = ""
    """Its key in `members`, `probes` or `imports`, or its entry in `average`. Empty if the stage has one model."""
    parent: str | None = None
    """The key of the model that it is meant to improve on."""

    @property
    def key(self) -> str:
        """Its name in scores and paths, such as `student1/minilm`."""
        return f"{self.round}/{self.name}" if self.name else self.round

    @property
    def stage_arguments(self) -> list[str]:
        """The stage script, followed by its arguments."""
        if self.stage == "average":
            return ["export"]
        return [self.stage, *([self.round] if self.stage == "student" else []), *filter(None, [self.name])]


class MemberKindConfig(BaseConfig):
    """The settings for the trainer in `foldwise.members.kinds.KIND`.

    To register a kind, define a direct subclass in this module, with the kind's name as the default of `kind`.
    """

    is_public: ClassVar[bool] = True
    """Whether an entry of `members` in params.yaml may have this `kind`. Otherwise planning builds the object."""

    kind: str
    """Selects this kind of member. Default: required."""


class TfidfConfig(MemberKindConfig):
    """A linear model on tf-idf features of word and character n-grams, like the baseline."""

    kind: Literal["tfidf"] = "tfidf"
    c: PositiveFloat = 1.0
    """The inverse regularization strength, relative to the baseline's."""


class NetworkConfig(MemberKindConfig):
    """A neural network with all defaults and overrides applied."""

    is_public = False

    kind: Literal["network"] = "network"
    training: TrainingConfig
    schedule: StudentScheduleConfig | None = None
    """How pseudo-labeled rows are used. None if there are none."""
    starts_from_auxiliary: bool = False
    """Whether training continues from the member's model of the auxiliary rows."""
    pseudo_batch_multiple: int = 1
    """Multiplies `batch_size` in the first phase of the `two_stage` schedule."""


class ResolvedProbeConfig(MemberKindConfig):
    """An entry of `probes` with its encoder resolved."""

    is_public = False

    kind: Literal["probe"] = "probe"
    model: str
    c: float
    member_key: str | None = None
    """The fine-tuned member whose fold models compute the embeddings."""
    backbone: BackboneReference | None = None
    """The frozen encoder that computes them otherwise."""
    training: TrainingConfig | None = None
    """How the frozen encoder reads text."""


def get_kind_config_classes() -> dict[str, type[MemberKindConfig]]:
    return {subclass.model_fields["kind"].default: subclass for subclass in MemberKindConfig.__subclasses__()}


def get_public_kind_classes() -> dict[str, type[MemberKindConfig]]:
    """Return the classes of the kinds that params.yaml may name."""
    return {kind: subclass for kind, subclass in get_kind_config_classes().items() if subclass.is_public}


def _parse_kind_config(value: Any) -> Any:
    return get_kind_config_classes()[value["kind"]].model_validate(value) if isinstance(value, dict) else value


AnyKindConfig = Annotated[SerializeAsAny[MemberKindConfig], BeforeValidator(_parse_kind_config)]
