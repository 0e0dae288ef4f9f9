"""The plan of each stage. A plan holds only the settings that its stage uses, so that no other setting reruns it."""

from typing import Literal

from foldwise.backbones.resolver import BackboneReference
from foldwise.backbones.word_vectors import WordVectorReference
from foldwise.config.data import CorpusConfig, DataConfig, ExternalCorpusConfig, InputConfig
from foldwise.config.fields import MetricChoice
from foldwise.config.generation import ResolvedGenerateConfig
from foldwise.config.imports import ImportConfig
from foldwise.config.members import AnyKindConfig, MemberRole, NetworkConfig
from foldwise.config.schema import BlendConfig, MetaPseudoLabelConfig, PseudoLabelFilterConfig, StackConfig
from foldwise.config.training import EncodingConfig, MlmConfig, TrainingConfig
from foldwise.core.base_config import BaseConfig
from foldwise.tasks.base import RowUnit


class StagePlan(BaseConfig):
    """Fold indices in plans count from 0. An empty `only_folds` stands for all folds."""


class PreparePlan(StagePlan):
    data: DataConfig
    folds: int
    seed: int
    metric: MetricChoice
    only_folds: list[int] = []
    weighted_classes: list[str] = []
    """The classes in `class_weights`, which can be validated only against the data."""
    balances_classes: bool = False
    """Whether a network has `class_weights: balanced`."""
    max_training_rows: int | None = None
    """The limit per fold if a probe is a kernel SVR."""


class GeneratePlan(StagePlan):
    generation: ResolvedGenerateConfig | None


class RetrievalConfig(BaseConfig):
    backbone: BackboneReference
    training: TrainingConfig


class CorpusPlan(StagePlan):
    inputs: InputConfig
    row_unit: RowUnit = "input"
    external: list[ExternalCorpusConfig]
    generated_weight: float | None
    corpus: CorpusConfig
    retrieval: RetrievalConfig | None = None
    seed: int


class ResolvedMlmConfig(EncodingConfig, MlmConfig):
    seed: int


class MlmPlan(StagePlan):
    name: str
    backbone: BackboneReference | WordVectorReference | None
    """None if the member is not a neural network."""
    pretraining: ResolvedMlmConfig | None = None


class MemberPlan(StagePlan):
    """The plan of the stages `baseline`, `auxiliary`, `finetune`, `probe`, `student` and `refit`."""

    role: MemberRole
    config: AnyKindConfig | None
    """None if the stage is disabled."""
    only_folds: list[int] = []


class ImportPlan(StagePlan):
    role: MemberRole
    config: ImportConfig
    data: DataConfig
    only_folds: list[int] = []


class PseudoLabelPlan(StagePlan):
    round: str
    teachers: dict[str, float]
    """Member keys and their weights, which sum to one. Empty if the round is skipped."""
    selection: PseudoLabelFilterConfig
    meta: MetaPseudoLabelConfig | None
    meta_teachers: dict[str, NetworkConfig] = {}
    """The teachers that `meta` continues to train, by key."""
    probes: dict[str, MemberPlan] = {}
    """The teachers that are probes, by key."""
    labels_training_rows: bool = False


class BlendPlan(StagePlan):
    metric: MetricChoice
    members: list[str]
    """The keys of all trained members. Directories are never listed, because a removed member's outputs remain."""
    blend: BlendConfig
    only_folds: list[int] = []


class StackPlan(StagePlan):
    stack: StackConfig
    inputs: InputConfig = InputConfig()
    seed: int


class ExportPlan(StagePlan):
    inputs: InputConfig
    refit: list[MemberRole]
    average: list[MemberRole]


class ResolvedDistillConfig(BaseConfig):
    role: MemberRole
    backbone: BackboneReference
    training: TrainingConfig
    passes: int
    gold_weight: float
    int8_tolerance: float


class DistillPlan(StagePlan):
    distillation: ResolvedDistillConfig | None


class EvaluationPlan(StagePlan):
    """The plan of the stages `evaluate` and `report`."""

    single_models: list[MemberRole]
    """The refitted, averaged and distilled models, which have seen all rows and are scored on the holdout only."""
    generates_text: bool
    seed: int


Adjustment = Literal["more_epochs", "fewer_epochs", "lower_lr", "longer_texts", "lower_mlm_lr"]


class StageRemoval(BaseConfig):
    member_keys: list[str]
    """The members that `overrides` remove. No other model is derived from them."""
    overrides: list[str]


class ReportPlan(StagePlan):
    """The experiments that the report can suggest, as values of `dvc exp run -S`."""

    adjustments: dict[str, dict[Adjustment, list[str]]]
    """By the key of each network. An adjustment that the settings do not allow is absent."""
    removals: list[StageRemoval]
    stack_removal: list[str]
    """Empty if stacking is off."""
