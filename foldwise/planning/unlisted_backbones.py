"""A trial run of a backbone from no listed family, so that a model that cannot be trained fails before all training."""

__lazy_modules__ = ["torch", "transformers"]

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from foldwise.backbones.families import ENCODER_DECODER_TYPES, GENERIC_FAMILY, BackboneFamily
from foldwise.core.errors import UserError

MAX_UNCUT_LAYER_COUNT = 12
TRIAL_LAYER_COUNT = 4
# Relative to the norm of the hidden states. Rounding in fp32 causes about 1e-6.
MAX_RELATIVE_ERROR = 1e-3
TEXT_LENGTH = 7
PADDED_LENGTH = 16


def inspect_unlisted_backbone(name: str, directory: Path) -> tuple[BackboneFamily, dict[str, Any]]:
    """Return the properties of the model in `directory`, and its sizes under BERT's configuration keys.

    Raises `UserError` unless a text has the same hidden states alone and in a right-padded batch.
    """
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
        text_config = config.get_text_config()
        sizes = {"num_hidden_layers": text_config.num_hidden_layers, "hidden_size": text_config.hidden_size}
        sizes["max_position_embeddings"] = getattr(text_config, "max_position_embeddings", None)
        cut_deep_model(config)
        is_t5 = config.model_type in ENCODER_DECODER_TYPES
        model = (transformers.AutoModelForTextEncoding if is_t5 else transformers.AutoModel).from_pretrained(
            directory, config=config, dtype=torch.float32, trust_remote_code=False, use_kernels=False
        )
        alone, padded, continued = _encode_trial_texts(model, text_config.vocab_size)
        if alone.shape != (TEXT_LENGTH, sizes["hidden_size"]):
            raise ValueError(f"{TEXT_LENGTH} tokens give hidden states of shape {tuple(alone.shape)}")
    except Exception as error:  # Each architecture raises its own errors for inputs that it does not accept.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name} cannot encode a text with transformers' AutoModel ({cause}). Use a text model that this version "
            "of transformers loads without remote code."
        ) from None
    finally:
        transformers.logging.set_verbosity(verbosity)
    if not (error_ratio := float((padded - alone).norm() / alone.norm())) <= MAX_RELATIVE_ERROR:
        raise UserError(
            f"padding changes the hidden states of {name} by {error_ratio:.2%}, so a text's prediction would depend "
            "on the other texts in its batch. Choose another backbone."
        )
    position_table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    family = replace(
        GENERIC_FAMILY,
        is_causal=bool((continued - alone).norm() <= MAX_RELATIVE_ERROR / 100 * alone.norm()),
        has_unlimited_length=sizes["max_position_embeddings"] is None,
        positions_follow_pad=getattr(position_table, "padding_idx", None) is not None,
        supports_gradient_checkpointing=model.supports_gradient_checkpointing,
    )
    return family, sizes


def cut_deep_model(config: Any) -> None:
    """Reduce the layer count in a transformers configuration, so that a trial takes seconds."""
    text_config = config.get_text_config()
    if text_config.num_hidden_layers > MAX_UNCUT_LAYER_COUNT:
        text_config.num_hidden_layers = TRIAL_LAYER_COUNT


def _encode_trial_texts(model: Any, vocabulary_size: int) -> tuple[Any, Any, Any]:
    """Return a text's hidden states alone, before padding, and before more text."""
    long_text = vocabulary_size // 2 + torch.arange(PADDED_LENGTH)
    # As in training, padding repeats the last token.
    padded_text = long_text[torch.arange(PADDED_LENGTH).clamp(max=TEXT_LENGTH - 1)]
    mask = (torch.arange(PADDED_LENGTH) < torch.tensor([[TEXT_LENGTH], [PADDED_LENGTH]])).long()
    with torch.no_grad():
        alone = model(input_ids=long_text[None, :TEXT_LENGTH], attention_mask=mask[:1, :TEXT_LENGTH])
        batch = model(input_ids=torch.stack([padded_text, long_text]), attention_mask=mask)
    return alone.last_hidden_state[0], *batch.last_hidden_state[:, :TEXT_LENGTH]
