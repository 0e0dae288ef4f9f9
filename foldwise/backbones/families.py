"""The registry of backbone families, by the `model_type` in their config.json, and default learning rates."""

from dataclasses import dataclass, field
from typing import Any

SMALL_MODEL_LR = 1e-4
HALF_BASE_MODEL_LR = 5e-5
BASE_MODEL_LR = 2e-5
LARGE_MODEL_LR = 1e-5
# The keys are exclusive upper bounds on layer_count * hidden_size**2.
LR_BY_SIZE_LIMIT = {3_000_000: SMALL_MODEL_LR, 5_000_000: HALF_BASE_MODEL_LR, 20_000_000: BASE_MODEL_LR}
CLASSIFIER_INPUT_SIZE = 384
LORA_LR_MULTIPLIER = 10
# The learning rate of a decoder's head, times its input size.
DECODER_HEAD_LR_SCALE = 0.3


@dataclass(frozen=True)
class LayerModuleNames:
    """The submodule paths in a post-norm transformer layer. The defaults are BERT's."""

    attention: str = "attention.self"
    projections: tuple[str, str, str] = ("query", "key", "value")
    after_attention: tuple[str, str, str] = (
        "attention.output.dense",
        "attention.output.dropout",
        "attention.output.LayerNorm",
    )
    """The dense layer, its dropout or an empty string, and the layer norm."""
    intermediate: str = "intermediate.dense"
    activation: str = "intermediate.intermediate_act_fn"
    after_intermediate: tuple[str, str, str] = ("output.dense", "output.dropout", "output.LayerNorm")


@dataclass(frozen=True)
class BackboneFamily:
    """Everything that differs between transformer architectures."""

    mlm_head: tuple[str, ...]
    """The modules of the MLM model that map hidden states to logits, in order. Empty if it has none."""
    layer: LayerModuleNames | None = None
    """If set, sequences are packed without padding and pass through `neural.packed.layers`."""
    is_causal: bool = False
    """Whether a token attends only to earlier ones. Such a model pools its last token, and pretrains on the next."""
    is_listed: bool = True
    """False for a model that runs only through its own `forward` method, on padded batches."""
    has_disentangled_attention: bool = False
    """Whether it has DeBERTa-v2's disentangled attention with relative positions."""
    has_rotary_layers: bool = False
    """Whether it has ModernBERT's layer layout: pre-norm, rotary position embeddings and a gated MLP."""
    has_unlimited_length: bool = False
    """Whether positions are relative in every model of the family."""
    positions_follow_pad: bool = False
    """Whether position ids start after the padding id, as in RoBERTa."""
    fp32_modules: str | None = None
    """The class name of the modules that overflow in half precision."""
    supports_gradient_checkpointing: bool = True
    """Whether it supports gradient checkpointing."""
    unused_parameters: tuple[str, ...] = ()
    """The parameters that get no gradient, which the optimizer therefore excludes."""
    config_overrides: dict[str, Any] = field(default_factory=dict)
    """Values that replace those in its config.json."""

    def get_first_position(self, config: dict[str, Any]) -> int:
        return config.get("pad_token_id", 1) + 1 if self.positions_follow_pad else 0

    def get_max_sequence_length(self, config: dict[str, Any]) -> int | None:
        """Return the maximum token count, or None if all positions are relative."""
        if self.has_unlimited_length or not config.get("position_biased_input", True):
            return None
        return config.get("max_position_embeddings", 512) - self.get_first_position(config)


def get_layer_count(config: dict[str, Any]) -> int:
    """Return the number of layers. DistilBERT and XLNet use different keys for sizes."""
    return config.get("n_layers") or config.get("n_layer") or config["num_hidden_layers"]


def get_hidden_size(config: dict[str, Any]) -> int:
    return config.get("dim") or config.get("d_model") or config["hidden_size"]


def get_default_lr(config: dict[str, Any]) -> float:
    """Return the learning rate for an encoder's size. Large encoders collapse at the value that small ones need."""
    size = get_layer_count(config) * get_hidden_size(config) ** 2
    return next((lr for limit, lr in LR_BY_SIZE_LIMIT.items() if size < limit), LARGE_MODEL_LR)


def scale_classifier_lr(classifier_lr: float, input_size: int) -> float:
    """Return the learning rate of a classification head, whose logits change more per step with more inputs."""
    return classifier_lr * min(1, CLASSIFIER_INPUT_SIZE / input_size)


_DISTILBERT_LAYER = LayerModuleNames(
    "attention",
    ("q_lin", "k_lin", "v_lin"),
    ("attention.out_lin", "", "sa_layer_norm"),
    "ffn.lin1",
    "ffn.activation",
    ("ffn.lin2", "ffn.dropout", "output_layer_norm"),
)
_ROBERTA = BackboneFamily(("lm_head",), LayerModuleNames(), positions_follow_pad=True)

# The encoder families.
FAMILIES = {
    "bert": BackboneFamily(("cls",), LayerModuleNames()),
    "distilbert": BackboneFamily(
        ("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector"), _DISTILBERT_LAYER
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "electra": BackboneFamily(("generator_predictions", "generator_lm_head"), LayerModuleNames()),
    "mpnet": BackboneFamily(("lm_head",), positions_follow_pad=True, supports_gradient_checkpointing=False),
    "xlnet": BackboneFamily(
        (),
        has_unlimited_length=True,
        supports_gradient_checkpointing=False,
        unused_parameters=("mask_emb", "r_s_bias", "seg_embed"),
        config_overrides={"use_mems_eval": False, "use_mems_train": False},
    ),
    "deberta": BackboneFamily(("cls",), fp32_modules="DisentangledSelfAttention"),
    "deberta-v2": BackboneFamily(
        ("cls",),
        LayerModuleNames(projections=("query_proj", "key_proj", "value_proj")),
        has_disentangled_attention=True,
    ),
    "modernbert": BackboneFamily(("head", "decoder"), has_rotary_layers=True),
}
# These have the layer of `neural.packed.decoder_layers`. SmolLM and SmolLM2 are of type llama.
DECODER_TYPES = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "smollm3")
DECODER_FAMILY = BackboneFamily(("lm_head",), is_causal=True)
GENERIC_FAMILY = BackboneFamily((), is_listed=False, config_overrides={"use_cache": False})
# Only the encoder of these is loaded.
ENCODER_DECODER_TYPES = ("t5", "mt5", "umt5")


def get_family(config: dict[str, Any]) -> BackboneFamily:
    """Return the family of the model with this config.json. EmbeddingGemma is a decoder without the causal mask."""
    is_causal = config.get("is_causal", True) and not config.get("use_bidirectional_attention")
    if config.get("model_type") in DECODER_TYPES and is_causal:
        return DECODER_FAMILY
    return FAMILIES.get(config.get("model_type", ""), GENERIC_FAMILY)
