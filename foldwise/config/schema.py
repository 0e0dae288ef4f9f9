"""The top level of `params.yaml`, and its sections for members, pseudo-labeling, ensembling and distillation.

docs/settings.md is generated from the docstrings in this package. One that ends in `Default: X.` replaces the field's
default there, where planning or another key supplies the actual value.
"""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
)

from foldwise.backbones.word_vectors import RecurrentConfig
from foldwise.config.data import CorpusConfig, DataConfig
from foldwise.config.fields import (
    MetricChoice,
    Name,
    Names,
    NonEmptyString,
    PositiveRatio,
    RatioBelowOne,
    UniqueStrings,
    as_list,
    build_field_error,
    validate_unique,
)
from foldwise.config.generation import GenerateConfig
from foldwise.config.imports import ImportConfig
from foldwise.config.members import MemberKindConfig, get_public_kind_classes
from foldwise.config.training import AuxiliaryConfig, MlmConfig, OptimizerConfig, StudentConfig, TrainingConfig
from foldwise.core.base_config import BaseConfig

RECURRENT_LR = 2e-3
MAX_TOPICS = 200


class ModelConfig(TrainingConfig):
    """A pretrained encoder and its training keys."""

    backbone: NonEmptyString | None = None
    """The pretrained encoder, as a Hugging Face model name or a directory in `data/raw/`. It is optional only for a
    member with `vectors`. Default: required."""
    revision: NonEmptyString | None = None
    """A Hub branch, tag or commit. Default: a cached copy, or else the latest."""


class MemberConfig(ModelConfig, RecurrentConfig):
    """A member without `kind` is a neural network: a transformer if it has `backbone`, or a bidirectional recurrent
    network if it has `vectors`. It also accepts every training key.
    """

    vectors: UniqueStrings = []
    """Files of static word vectors in the text formats of GloVe, word2vec or fastText, optionally gzipped. Such a
    member's `lr` defaults to 2e-3. It inherits none from the top level, `auxiliary` or `student`, whose learning rates
    are for pretrained encoders."""
    mlm: MlmConfig = MlmConfig()
    """Overrides the `mlm` section. `mlm: {epochs: 0}` disables pretraining for this member."""
    auxiliary: AuxiliaryConfig = AuxiliaryConfig()
    """Overrides the `auxiliary` section."""
    student: StudentConfig = StudentConfig()
    """Overrides the `student` section."""

    def model_post_init(self, _: Any) -> None:
        # A randomly initialized network would barely train at the learning rate of a pretrained encoder.
        if self.vectors and "lr" not in self.model_fields_set:
            self.__dict__["lr"] = RECURRENT_LR
            self.model_fields_set.add("lr")


def get_member_config_class(entry: Any) -> type[BaseConfig] | None:
    """Return the class for an unvalidated entry of `members`, or None if its `kind` is unknown."""
    if isinstance(entry, dict) and "kind" in entry:
        return get_public_kind_classes().get(str(entry["kind"]))
    return MemberConfig


def _parse_member(entry: Any, info: ValidationInfo) -> BaseConfig:
    if config_class := get_member_config_class(entry):
        return config_class.model_validate(entry, context=info.context)
    raise build_field_error("unknown_kind")


AnyMemberConfig = Annotated[MemberConfig | MemberKindConfig, PlainValidator(_parse_member)]


class ProbeConfig(BaseConfig):
    """A linear model or support vector regression (SVR) on an encoder's embeddings. It needs `member` or `backbone`."""

    model: Literal["svr", "ridge", "logistic"]
    """`svr` or `ridge` for regression, and `logistic` for classification."""
    member: Name | None = None
    """The neural network member whose fine-tuned model of each fold computes the pooled embeddings. With several
    `seeds`, the first model does."""
    backbone: NonEmptyString | None = None
    """A frozen encoder that computes mean-pooled embeddings, once for all folds."""
    revision: NonEmptyString | None = None
    """A Hub branch, tag or commit of `backbone`. Default: a cached copy, or else the latest."""
    c: PositiveFloat = 1.0
    """The inverse regularization strength. A higher value fits the training rows more closely."""


class MetaPseudoLabelConfig(BaseConfig):
    """Meta Pseudo Labels: each fold's teacher continues to train on feedback from a temporary student."""

    epochs: PositiveInt = 1
    """The number of passes over the corpus."""
    lr_share: PositiveRatio = 0.1
    """The teacher's learning rate, as a fraction of its learning rate in fine-tuning."""
    feedback: PositiveFloat = 0.1
    """The weight of the student's standardized feedback, relative to the teacher's loss on gold labels."""


class PseudoLabelFilterConfig(BaseConfig):
    """The filters that select pseudo-labels for the students."""

    keep_confident: PositiveRatio = 1.0
    """Confidence filtering: the fraction of the rows to keep, most confident first. Classification only."""
    keep_agreed: PositiveRatio = 1.0
    """Agreement filtering: the fraction of the rows to keep, lowest disagreement between teachers first. It applies in
    rounds with at least two teachers."""
    share_per_fold: bool = False
    """Whether each fold's student trains on a different shard of the corpus. Without `meta`, the fold's teachers
    predict only that shard."""


class PseudoLabelConfig(PseudoLabelFilterConfig):
    """How teachers label the corpus. Both filters apply within each predicted class, so a rare class keeps its
    fraction of the rows.
    """

    teachers: dict[NonEmptyString, PositiveFloat] = {}
    """The fixed weights of the models that teach, such as `{e5: 2, probe/svr: 1, baseline: 0.5}`. Where `rounds` names
    a student round as the teacher, all its students teach. Default: all neural networks, equally weighted."""
    meta: MetaPseudoLabelConfig | None = None
    """Enables Meta Pseudo Labels. `{}` uses the defaults."""


class BlendConfig(BaseConfig):
    """The weighted average of the members' predictions."""

    baseline: bool = True
    """Whether the blend and the stacker may use the tf-idf baseline. It is scored either way."""
    exclude: UniqueStrings = []
    """Models that teach and are scored, but stay out of the blend, the stacker and `models/final`, such as a teacher
    that is too slow to serve. A member's name covers its students and its probes too. A key such as `finetune/e5` or
    `probe/svr` is one model."""
    min_weight: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The smallest step of the weight search. A member with a lower weight would not justify its inference time."""
    negative: bool = False
    """Whether weights may be negative, down to -0.5. Not for multi-label tasks."""
    per_target: bool = False
    """Whether each target, or each label of a multi-label task, has separate weights."""
    match_priors: bool = False
    """Prior correction: whether probabilities are rescaled so that their means on the training rows equal the class
    frequencies. Not for multi-label tasks."""


class StackConfig(BaseConfig):
    """The stacker: LightGBM on the members' out-of-fold (OOF) predictions and on features of the text.

    The features besides the predictions are:

    | condition | features |
    |---|---|
    | always | Lengths, and counts of words, of punctuation and of words that are not in an English dictionary |
    | `data.context` | Words copied from the context; per column, shared word 2-, 3- and 5-grams and quoted passages |
    | text pairs | Those features per text, and their differences; shared words, n-grams and numbers |
    | `data.spans` | Type, position and length; the document's counts |
    | `data.spans` | The mean, minimum, maximum and spread of the document's predictions; those of adjacent spans |
    | topics | The topic, and the mean and standard deviation of its training rows' labels |
    | `data.numbers`, `data.categories` | Those columns. A category that did not occur in training is a missing value |

    A nearest-centroid classifier on tf-idf features assigns the topics. For training rows it is fitted on the other
    folds.
    """

    trees: NonNegativeInt = 200
    """LightGBM's `num_iterations`: the number of trees per target or class. Above 10 classes, only the most frequent
    get trees. 0 disables stacking."""
    leaves: Annotated[int, Field(ge=2, le=4096)] = 4
    """LightGBM's `num_leaves`."""
    start: Literal["auto", "blend", "mean"] = "auto"
    """LightGBM's `init_score`: the `blend`, or the `mean` of the targets, which uses the members only as features.
    `mean` is better when a member's bias differs between folds, as on unseen prompts. `auto` fits both, and selects one
    by the rule that selects the final model."""
    lr: PositiveFloat | None = None
    """LightGBM's `learning_rate`. Default: 0.02, or 0.08 from the mean."""
    feature_share: PositiveRatio | None = None
    """LightGBM's `feature_fraction`: the fraction of the features that each tree may use.
    Default: 1, or 0.4 from the mean."""
    topics: Annotated[int, Field(ge=2, le=MAX_TOPICS)] | None = None
    """The number of topics to find by k-means clustering of the training texts. Alternatively, set `data.topic`."""


class DistillConfig(ModelConfig):
    """Knowledge distillation of the final model into one network. The stage is skipped without this section. It also
    accepts every training key except `seeds` and `class_weights`.
    """

    passes: PositiveInt = 2
    """The epochs over the corpus and the chunks of long texts, at twice `batch_size`. The `epochs` on the training rows
    follow."""
    gold_weight: RatioBelowOne = 0.5
    """The weight of the gold label in a training row's soft target, below 1. The remainder goes to the final model's
    out-of-fold prediction."""
    int8_tolerance: RatioBelowOne = 0.05
    """The maximum root mean square change in predictions from int8 quantization, as a fraction of their standard
    deviation. 0 disables the int8 model."""

    def model_post_init(self, _: Any) -> None:
        # Marking these defaults as explicit makes them override the top-level keys.
        self.model_fields_set.update(["seeds", "class_weights"])


class PipelineConfig(TrainingConfig):
    """The settings of a foldwise project. An unknown key is an error, and so is a key that would have no effect, such
    as a top-level `lr` that every member overrides. A disabled stage may keep its section.
    """

    folds: Annotated[int, Field(ge=2)] = 4
    """The number of cross-validation folds, stratified by class, by label or by quantile of the target."""
    only_folds: Annotated[list[PositiveInt], BeforeValidator(as_list), AfterValidator(validate_unique)] = []
    """The folds to train, counted from 1, for a quick experiment. The later stages use only these folds' models and
    rows, and `refit` and `distill` are skipped. Default: all."""
    metric: MetricChoice | None = None
    """The evaluation metric. Regression: `rmse` (averaged over targets), `mae`, `pearson`, `spearman`, `qwk` (quadratic
    weighted kappa). Classification: `log_loss`, `accuracy`, `f1`, `macro_f1`, `auc`, `qwk`, `map_at_3`.
    Preference: `log_loss`, `accuracy`, `macro_f1`, `auc`.
    Multi-label: `log_loss`, `auc`, `micro_f1`, `macro_f1`.
    Default: `rmse` or `log_loss`."""
    data: DataConfig
    """The input files and their columns."""
    corpus: CorpusConfig = CorpusConfig()
    """The sampling of unlabeled text."""
    generate: GenerateConfig | None = None
    """Synthetic text from a language model."""
    members: Annotated[dict[Name, AnyMemberConfig], Field(min_length=1)]
    """The ensemble's base models by name, of which at least one must be a neural network. A name starts with a letter,
    and contains only letters, digits, `_` and `-`."""
    probes: dict[Name, ProbeConfig] = {}
    """Models on embeddings, by name."""
    imports: dict[Name, ImportConfig] = {}
    """Members that were trained elsewhere, by name."""
    rounds: dict[Name, Name]
    """Each pseudo-labeling (self-training) round and the round that teaches it:
    `{student1: finetune, student2: student1}`, or `{}`. Rounds are skipped if there is no unlabeled text, unless
    `student.gold_weight` is below 1."""
    students: Names
    """The neural network members that are retrained in each round."""
    mlm: MlmConfig = MlmConfig()
    """Masked language modeling before fine-tuning."""
    auxiliary: AuxiliaryConfig = AuxiliaryConfig()
    """The training on `data.auxiliary`, between MLM and fine-tuning."""
    pseudo_label: PseudoLabelConfig = PseudoLabelConfig()
    """The teachers and the filters of pseudo-labeling."""
    student: StudentConfig = StudentConfig()
    """The training of students."""
    blend: BlendConfig = BlendConfig()
    """The weighted average of the members."""
    stack: StackConfig = StackConfig()
    """The LightGBM stacker."""
    refit: Names = []
    """The neural network members to train again on all rows, each as a single model."""
    average: UniqueStrings = []
    """Weight averaging (a model soup): the transformer members, or students such as `student1/minilm`, whose models of
    all trained folds and seeds are averaged into a single model. They must start from the same weights, which excludes
    `reinit_layers`, `attention` and custom pooling, and, without MLM, span markers, span types and the paragraph
    token."""
    distill: DistillConfig | None = None
    """Knowledge distillation into a single model."""

    @property
    def networks(self) -> dict[str, MemberConfig]:
        """The members that are neural networks. Only they can be pretrained, be students or be refitted."""
        return {name: member for name, member in self.members.items() if isinstance(member, MemberConfig)}

    @property
    def has_corpus(self) -> bool:
        return bool(self.data.external or self.generate)

    @property
    def mixes_teacher_labels(self) -> bool:
        """Whether a student needs its teachers' soft labels for the training rows."""
        return any(self.get_student_config(name).gold_weight < 1 for name in self.students)

    @property
    def trains_students(self) -> bool:
        return self.has_corpus or self.mixes_teacher_labels

    def get_student_config(self, name: str) -> StudentConfig:
        """Return the `student` section with the overrides of the member `name` applied."""
        return StudentConfig.merge_configs(self.student, self._get_recurrent_lr(name), self.networks[name].student)

    def get_auxiliary_config(self, name: str) -> AuxiliaryConfig:
        """Return the `auxiliary` section with the overrides of the member `name` applied."""
        overrides = self.networks[name].auxiliary
        return AuxiliaryConfig.merge_configs(self.auxiliary, self._get_recurrent_lr(name), overrides)

    def uses_auxiliary_data(self, name: str) -> bool:
        return bool(self.data.auxiliary and self.get_auxiliary_config(name).epochs)

    def _get_recurrent_lr(self, name: str) -> OptimizerConfig:
        """Return a recurrent member's own `lr`, which overrides that of a top-level section."""
        member = self.networks[name]
        return OptimizerConfig(lr=member.lr) if member.vectors else OptimizerConfig()
