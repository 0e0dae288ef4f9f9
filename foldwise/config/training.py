"""The hyperparameters of one neural network, which the top level, members and later sections share."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from foldwise.config.fields import (
    NonEmptyString,
    PositiveRatio,
    Precision,
    RatioBelowOne,
    UniqueStrings,
    as_list,
    build_choice_validator,
    build_field_error,
)
from foldwise.core.base_config import BaseConfig
from foldwise.core.custom_code import CustomCode

# The size of each pooling's output, as a multiple of the hidden size.
OUTPUT_MULTIPLIER_BY_POOLING = {"mean": 1, "first": 1, "last": 1, "first_last": 2, "mean_max": 2}
POOLINGS = (*OUTPUT_MULTIPLIER_BY_POOLING, "attention")
ALL_LINEAR = "all-linear"
TEXT_PLACEHOLDER = "{text}"


class OptimizerConfig(BaseConfig):
    """Training keys for the optimizer and the learning rate schedule. `mlm`, `auxiliary` and `student` accept them."""

    lr: PositiveFloat = 1e-4
    """The peak learning rate of the top layer. The defaults are for small, six-layer base, base and large encoders; a
    large encoder can collapse at a small one's learning rate. With `lora`, the default is ten times as high.
    Default: 1e-4, 5e-5, 2e-5 or 1e-5."""
    head_lr: PositiveFloat = 1e-3
    """The peak learning rate of an untrained head. The higher default is for a transformer that classifies, unless its
    pooling is `attention` or custom. It applies to a head with up to 384 inputs, and is inversely proportional to the
    input size above that. A decoder's default is 0.3 divided by the input size.
    Default: 1e-3, or 1e-2 (multi-label: 3e-3)."""
    epochs: PositiveInt = 3
    """The number of passes over the training rows. The last checkpoint is kept."""
    batch_size: PositiveInt = 16
    """Sequences (texts, documents or windows) per optimizer step, summed over devices and micro-batches."""
    warmup: RatioBelowOne = 0.1
    """The warmup ratio: the fraction of the steps over which the learning rate rises. It then decays linearly to 0."""
    layer_decay: PositiveRatio = 0.9
    """Layer-wise learning rate decay (LLRD): each layer's learning rate as a fraction of that of the layer above.
    Default: 0.9, or 1 for a decoder and with `lora`."""
    layer_groups: PositiveInt | None = None
    """The number of groups of layers. `layer_decay` applies once per group. Default: one per layer."""
    weight_decay: NonNegativeFloat = 0.01
    """The weight decay of the matrices of dense layers."""
    max_grad_norm: PositiveFloat = 1.0
    """The threshold for gradient clipping by norm."""
    dropout: RatioBelowOne = 0.0
    """The probability of every dropout in the backbone."""
    awp: RatioBelowOne = 0.0
    """Adversarial weight perturbation (AWP). Each dense matrix of the encoder is moved along the whole batch's gradient
    by this fraction of its norm, such as 3e-4, and the step uses the gradient at that point. It doubles the cost of a
    step. At 5e-3 MiniLM stops learning. 0 disables it."""
    awp_start: RatioBelowOne = 0.3
    """The fraction of the steps before AWP begins."""
    ema: RatioBelowOne = 0.0
    """The decay of an exponential moving average (EMA) of the weights, such as 0.99. The average replaces the weights
    after training. 0 disables it."""


class LoraConfig(BaseConfig):
    """Low-rank adaptation (LoRA). The backbone stays frozen, and each fold trains and saves a low-rank update of its
    linear layers. `lora: {}` selects the defaults.
    """

    r: PositiveInt = 16
    """The rank of the update."""
    alpha: PositiveInt | None = None
    """The update is scaled by `alpha` divided by `r`. Default: twice `r`."""
    dropout: RatioBelowOne = 0.0
    """The dropout probability of the update's input."""
    target_modules: Annotated[UniqueStrings, Field(min_length=1)] = [ALL_LINEAR]
    """The names of the layers to adapt, such as `[q_proj, v_proj]`. `all-linear` adapts every linear layer."""


class EncodingConfig(BaseConfig):
    """Training keys for tokenization, truncation and memory use. They apply in every stage that runs the network."""

    max_length: Annotated[int, Field(ge=8)] | None = None
    """Tokens per sequence. Training logs the fraction of texts that are longer.
    Default: 512, or the backbone's limit if that is lower."""
    long_texts: Literal["ends", "start", "windows"] = "ends"
    """The truncation strategy for a text over `max_length`. `ends` keeps equal parts of its head and tail, `start` its
    head, and `windows` reads all of it in sliding windows. A truncated text is counted, and flagged in prediction.
    Documents of spans always use windows."""
    window_overlap: Annotated[float, Field(ge=0, le=0.9)] = 0.1
    """The minimum fraction of a window that holds the text around the part that it scores. Windows are always full."""
    span_encoding: Literal["joined", "markers", "types"] = "joined"
    """`joined` concatenates only the spans, each as `type: text` and a separator. `markers` reads the whole document,
    with a start and an end token per span type. `types` reads the whole document, and adds the type's embedding to each
    token of a span."""
    paragraph_token: bool = False
    """Whether consecutive line breaks become one special token. Most tokenizers drop them."""
    context_tokens: Annotated[list[NonNegativeInt], BeforeValidator(as_list)] = []
    """The maximum token count of each column in `data.context`. With 0, only the stacker's overlap features use the
    column. By default the columns share the part of `max_length` that the text does not use, and at least a quarter of
    `max_length`. Default: shared."""
    token_budget: PositiveInt | None = None
    """Tokens per micro-batch. A CPU holds one micro-batch per core in prediction, and up to four in training. Gradients
    accumulate over micro-batches, so lower this key, not `batch_size`, to save memory.
    Default: 2,048 on a CPU; on a GPU 8,192, or 32,768 for prediction."""
    precision: Precision = "auto"
    """The mixed precision type. `auto` is bf16 where the hardware supports it, fp16 on older GPUs, and fp32 elsewhere.
    The trained weights, the head and the loss are always fp32."""
    gradient_checkpointing: bool = False
    """Whether each layer is recomputed in the backward pass to save memory."""
    lora: LoraConfig | None = None
    """Trains a low-rank adapter instead of all weights. The frozen weights are held in the type of `precision`."""
    quantization: Literal["nf4"] | None = None
    """With `lora`, holds the frozen linear layers in 4 bits (QLoRA). It needs the `quantization` extra."""


def _validate_template(template: str) -> str:
    if template.count(TEXT_PLACEHOLDER) != 1:
        raise build_field_error("invalid_template")
    return template


def _validate_class_weights(value: object) -> object:
    if value not in (None, "balanced") and not isinstance(value, dict):
        raise build_field_error("invalid_class_weights")
    return value


class TrainingConfig(OptimizerConfig, EncodingConfig):
    """The training keys are those in this table and the next two. At the top level they are defaults for every neural
    network, and in a member they override those defaults.
    """

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 42
    """The random seed. At the top level it also seeds the fold split."""
    seeds: PositiveInt = 1
    """Seed averaging: the number of models per fold, whose predictions are averaged."""
    pooling: Annotated[str | CustomCode, build_choice_validator(*POOLINGS)] = "mean"
    """How token embeddings are pooled into the head's input. `first` is CLS pooling, and `last` takes the token
    that closes the text. Default: `mean`, or `last` for a decoder."""
    template: Annotated[str, AfterValidator(_validate_template)] | None = None
    """For a decoder, an instruction around the input, which replaces `{text}`. It may contain the tokenizer's special
    tokens, and is never truncated. Default: the input and an end token."""
    pool_context: bool = False
    """Whether pooling covers the context as well as the text. Self-attention always covers both. `first` and
    `first_last` always use the ends of the sequence."""
    pair_encoding: Literal["cross", "bi"] = "cross"
    """How a text pair is encoded. A `cross` encoder reads both texts in one sequence of `max_length`. A `bi` encoder
    reads each in its own, and starts from the backbone's cosine similarity or, for preferences, scores each text."""
    document_vector: bool = False
    """Whether the head also gets the mean embedding of the document's spans, or of the window's spans if the document
    needs several windows."""
    loss: Annotated[str | CustomCode, build_choice_validator("auto", "focal")] = "auto"
    """The loss function. `auto` is soft cross-entropy for classification, the sum of the labels' binary cross-entropies
    for multi-label classification, and squared error on standardized targets for regression."""
    focal_gamma: PositiveFloat = 2.0
    """The focusing parameter of focal loss. A higher value down-weights easy rows more."""
    class_weights: Annotated[
        dict[NonEmptyString, PositiveFloat] | Literal["balanced"] | None, BeforeValidator(_validate_class_weights)
    ] = None
    """`balanced`, or weights such as `{spam: 3}`, for rows with gold labels. Like focal loss, class weights bias the
    probabilities; `blend.match_priors` corrects that. Not for multi-label tasks."""
    frozen_layers: NonNegativeInt = 0
    """The number of bottom layers to freeze, along with the embeddings, including those of span markers."""
    reinit_layers: NonNegativeInt = 0
    """The number of top layers to reinitialize with random weights."""


class MlmConfig(OptimizerConfig):
    """Masked language modeling (MLM) before fine-tuning, also called task-adaptive pretraining. From the member it
    takes only `seed`, `precision`, `token_budget`, `gradient_checkpointing` and the keys that shape sequences. It
    accepts every optimizer key and inherits none from the top level, so tuning those never repeats pretraining.
    """

    lr: PositiveFloat = 3e-5
    """The peak learning rate of the top layer."""
    epochs: NonNegativeInt = 1
    """The number of passes over the MLM corpus. 0 disables pretraining. A decoder pretrains on next-token prediction,
    and only if it has its own `mlm` section."""
    batch_size: PositiveInt = 32
    """Sequences per optimizer step."""
    mask_rate: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The masking probability: the fraction of the tokens to predict. Span markers are never masked."""
    mask_run: tuple[PositiveInt, PositiveInt] = (1, 1)
    """The minimum and maximum number of consecutive tokens that are masked together. Span masking is `[3, 15]` with a
    `mask_rate` of 0.45."""
    head_epochs: PositiveInt = 1
    """If the checkpoint has no trained MLM head, the epochs for which one is first trained with the encoder frozen."""


class AuxiliaryConfig(OptimizerConfig):
    """Training on `data.auxiliary`. It accepts every optimizer key, such as `lr`, to override the member's."""

    epochs: NonNegativeInt = 3
    """The number of passes over the auxiliary rows. 0 disables this training. Default: the member's."""


class StudentScheduleConfig(BaseConfig):
    """How a student combines pseudo-labeled rows and rows with gold labels."""

    schedule: Literal["concat", "two_stage"] = "concat"
    """`concat` shuffles pseudo-labeled and gold rows together for `epochs`. `two_stage` trains on the pseudo-labeled
    rows first, and then on the gold rows."""
    pseudo_epochs: PositiveInt = 2
    """The epochs of the first stage of `two_stage`."""
    pseudo_weight: PositiveFloat = 1.0
    """The sample weight of a pseudo-labeled row relative to a gold row, under `concat`."""
    gold_epochs: NonNegativeInt = 0
    """The epochs on the gold rows alone that follow `concat`."""
    gold_lr_share: PositiveRatio = 1.0
    """The learning rates of the last stage on the gold rows alone, as a fraction of those of the stage before it."""
    gold_weight: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The weight of the gold label in a training row's loss. The remainder goes to the soft label from the teachers
    of the same fold. Below 1, rounds run even without unlabeled text."""
    temperature: PositiveFloat = 1.0
    """The distillation temperature. In the loss on soft labels, it divides the logits of both teacher and student, so
    the student's probabilities stay calibrated. Not for regression."""
    sharpening: PositiveFloat = 1.0
    """Multiplies each pseudo-label's distance from the mean pseudo-label, in logits for probabilities. A value such
    as 1.2 undoes a teacher's shrinkage toward the mean."""
    noise: RatioBelowOne = 0.0
    """Input noise, as in noisy student training: the fraction of a pseudo-labeled text's tokens that are replaced with
    other tokens of that text."""


class StudentConfig(OptimizerConfig, StudentScheduleConfig):
    """How students train. It also accepts every optimizer key, such as `lr` and `dropout`, to override the member's."""
