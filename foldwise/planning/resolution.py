"""Resolution of a network's settings against its backbone: size-dependent defaults, and the backbone's limits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from foldwise.backbones.families import (
    DECODER_HEAD_LR_SCALE,
    LORA_LR_MULTIPLIER,
    BackboneFamily,
    get_default_lr,
    get_hidden_size,
    get_layer_count,
    scale_classifier_lr,
)
from foldwise.backbones.resolver import BackboneReference
from foldwise.backbones.word_vectors import WordVectorReference
from foldwise.config.schema import MemberConfig, ModelConfig
from foldwise.config.training import OUTPUT_MULTIPLIER_BY_POOLING, EncodingConfig, TrainingConfig
from foldwise.core.custom_code import CustomCode
from foldwise.planning.adapters import find_adapter_violations
from foldwise.planning.params_loader import MISSING_KEY_MESSAGE, KeyPath, ParamsSourceMap
from foldwise.planning.sources import inspect_backbone, resolve_backbone, resolve_word_vectors

DEFAULT_MAX_LENGTH = 512
MIN_TEXT_TOKENS = 8
MAX_SEPARATOR_TOKENS = 2
# A recurrent member ignores these keys at the top level, and must not set them.
TRANSFORMER_KEYS = (
    "frozen_layers",
    "reinit_layers",
    "gradient_checkpointing",
    "layer_groups",
    "layer_decay",
    "lora",
    "quantization",
    "template",
)


@dataclass(frozen=True)
class ResolvedModelConfig:
    initial_weights: BackboneReference | WordVectorReference
    training: TrainingConfig
    supports_mlm: bool
    length_limit: int | None
    """The largest valid `max_length`, if there is one."""
    is_causal: bool

    @property
    def backbone(self) -> BackboneReference:
        assert isinstance(self.initial_weights, BackboneReference), "only a member can have vectors"
        return self.initial_weights


def resolve_model_config(
    network: ModelConfig,
    key_path: KeyPath,
    defaults: EncodingConfig,
    source_map: ParamsSourceMap,
    classifier_lr: float | None = None,
) -> ResolvedModelConfig:
    """Pin the network's initial weights, and merge and validate its training keys.

    Args:
        network: The section at `key_path` in params.yaml.
        defaults: The top-level keys that `network` inherits.
        classifier_lr: That of the task, which replaces the default `head_lr`.
    """

    def get_key_path(key: str) -> KeyPath:
        return [*key_path, key] if key in network.model_fields_set else [key]

    initial_weights: BackboneReference | WordVectorReference
    if isinstance(network, MemberConfig) and network.vectors:
        with source_map.locate_errors([*key_path, "vectors"]):
            initial_weights = resolve_word_vectors(network, source_map.paths)
        ignored_keys = TrainingConfig(**{key: TrainingConfig.model_fields[key].default for key in TRANSFORMER_KEYS})
        training = TrainingConfig.merge_configs(defaults, network, ignored_keys)
        length_limit = None
        supports_mlm = False
        is_causal = False
        violations = []
    elif network.backbone:
        with source_map.locate_errors([*key_path, "backbone"]):
            initial_weights = resolve_backbone(network.backbone, network.revision, source_map.paths)
            family, config = inspect_backbone(initial_weights, source_map.paths)
        training = _apply_backbone_defaults(
            TrainingConfig.merge_configs(defaults, network), family, config, classifier_lr
        )
        is_causal = family.is_causal
        length_limit = family.get_max_sequence_length(config)
        supports_mlm = bool(family.mlm_head)
        violations = list(_find_limit_violations(initial_weights.name, family, config, training))
        violations += find_adapter_violations(initial_weights, source_map.paths, training)
    else:
        raise source_map.build_error([*key_path, "backbone"], MISSING_KEY_MESSAGE)

    max_length = training.max_length or min(DEFAULT_MAX_LENGTH, length_limit or DEFAULT_MAX_LENGTH)
    budgets = training.context_tokens
    required_length = sum(budgets) + MAX_SEPARATOR_TOKENS * len(budgets) + MIN_TEXT_TOKENS
    if required_length > max_length:
        message = f"{budgets} needs {required_length} tokens with separators and text, but max_length is {max_length}"
        violations.append(("context_tokens", f"{message}. Reduce context_tokens or increase max_length"))
    for key, message in violations:
        raise source_map.build_error(get_key_path(key), f"{message} for {key_path[-1]}.")
    for key in ("pooling", "loss"):
        if isinstance(custom_code := getattr(training, key), CustomCode):
            with source_map.locate_errors(get_key_path(key)):
                custom_code.load()
    training = TrainingConfig.merge_configs(training, EncodingConfig(max_length=max_length))
    return ResolvedModelConfig(initial_weights, training, supports_mlm, length_limit, is_causal)


def _apply_backbone_defaults(
    training: TrainingConfig, family: BackboneFamily, config: dict[str, Any], classifier_lr: float | None
) -> TrainingConfig:
    """Fill in the keys that `training` does not set, and whose defaults depend on the backbone."""
    defaults: dict[str, Any] = {"lr": get_default_lr(config) * (LORA_LR_MULTIPLIER if training.lora else 1)}
    if family.is_causal or training.lora:
        defaults["layer_decay"] = 1.0
    if family.is_causal:
        defaults["pooling"] = "last"
    training = TrainingConfig.merge_configs(TrainingConfig(**defaults), training)
    multiplier = OUTPUT_MULTIPLIER_BY_POOLING.get(str(training.pooling))
    input_size = get_hidden_size(config) * (multiplier or 1) * (1 + training.document_vector)
    if family.is_causal:  # A decoder's hidden states are several times as large as an encoder's.
        head_lr = DECODER_HEAD_LR_SCALE / input_size
    elif classifier_lr and multiplier:
        head_lr = scale_classifier_lr(classifier_lr, input_size)
    else:  # A pooling with trainable parameters shares `head_lr`, and scores worse at a classifier's learning rate.
        return training
    return TrainingConfig.merge_configs(TrainingConfig(head_lr=head_lr), training)


def _find_limit_violations(
    name: str, family: BackboneFamily, config: dict[str, Any], training: TrainingConfig
) -> Iterator[tuple[str, str]]:
    """Yield the key and the message for each setting that the backbone `name` does not support."""
    layer_count = get_layer_count(config)
    if training.template and not family.is_causal:
        yield "template", f"only a decoder takes a template, and {name} is an encoder. Set it to null"
    if family.is_causal and training.pooling == "first":
        yield "pooling", f"{name} is a decoder, whose first token does not see the text. Set it to last"
    if training.reinit_layers and (family.is_causal or not family.is_listed):
        yield "reinit_layers", f"{name}'s family does not support it. Set it to 0"
    if training.frozen_layers and not family.is_listed:
        yield "frozen_layers", f"{name}'s family does not support it. Set it to 0"
    if training.gradient_checkpointing and not family.supports_gradient_checkpointing:
        yield "gradient_checkpointing", f"{name}'s family does not support it. Set it to false"
    limits = {
        "max_length": (family.get_max_sequence_length(config), "maximum sequence length"),
        "frozen_layers": (layer_count, "layer count"),
        "layer_groups": (layer_count, "layer count"),
        "reinit_layers": (layer_count - training.frozen_layers, "number of unfrozen layers"),
    }
    for key, (limit, description) in limits.items():
        value = getattr(training, key)
        if value and limit is not None and value > limit:
            yield key, f"must be at most {limit}, the {description} of {name}, got {value}. Reduce it"
