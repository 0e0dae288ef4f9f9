"""Loading a transformers checkpoint and its tokenizer, with checks that reject an incomplete or mismatched one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Literal

import torch
from safetensors import SafetensorError
from tokenizers.processors import TemplateProcessing
from transformers import (
    CONFIG_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.utils.logging import EmptyTqdm, set_tqdm_hook

from foldwise.backbones.families import ENCODER_DECODER_TYPES, get_family
from foldwise.core.errors import UserError, format_names
from foldwise.core.files import read_json, write_json
from foldwise.neural.log_levels import suppress_log_warnings

# transformers quotes this model type in the error with which it rejects a fine-tuned checkpoint.
FINE_TUNED_MODEL_TYPE = "foldwise checkpoint: convert its model with 'foldwise export --format transformers'"
ENCODER_TYPE_KEY = "encoder_type"


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hide transformers' warnings and progress bars in this block, such as each fold's table of missing weights."""
    with suppress_log_warnings("transformers"):
        previous_hook = set_tqdm_hook(lambda _, arguments, options: EmptyTqdm(*arguments, **options))
        try:
            yield
        finally:
            set_tqdm_hook(previous_hook)


@silence_transformers()
def load_pretrained(
    directory: Path,
    dropout: float,
    auto_class: Any = AutoModel,
    dtype: torch.dtype | Literal["auto"] = torch.float32,
    **options: Any,
) -> tuple[PreTrainedModel, list[str]]:
    """Return the model, and the names of the parameters outside its encoder that the checkpoint lacks.

    Args:
        dtype: Trained weights need fp32, or small updates would be rounded away. "auto" is the type in the files.
        options: Further arguments of `from_pretrained`.
    """
    try:
        config = load_config(directory)
        family = get_family(config.to_dict())
        text_config = config.get_text_config()
        # Each family has different keys for dropout, and reads them only during construction.
        dropout_keys = [
            key
            for key, value in text_config.to_dict().items()
            if ("dropout" in key or key.endswith("pdrop")) and type(value) in (int, float)
        ]
        text_config.update(dict.fromkeys(dropout_keys, dropout) | family.config_overrides)
        config.dtype = None
        model, loading_info = get_auto_class(config, auto_class).from_pretrained(
            directory,
            config=config,
            dtype=torch.float32 if family.fp32_modules else dtype,
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,  # On a GPU, the default downloads kernels from the Hub and runs them.
            **options,
        )
    except torch.OutOfMemoryError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError, UnpicklingError) as error:
        raise UserError(f"{directory} cannot be loaded ({error}). Fetch or copy the model again.") from None
    if hasattr(model.base_model, "pooler") and family.is_listed:  # Some other models call it unconditionally.
        model.base_model.pooler = None
    encoder_parameters = {
        parameter for name, parameter in model.base_model.named_parameters() if not name.startswith("pooler.")
    }
    missing = {name: parameter for name, parameter in model.named_parameters() if name in loading_info["missing_keys"]}
    if missing_in_encoder := [name for name, parameter in missing.items() if parameter in encoder_parameters]:
        raise UserError(
            f"{directory} lacks the encoder weights {format_names(missing_in_encoder, max_count=3)}, which would be "
            "initialized at random. Save the model with save_pretrained, without a wrapper around it."
        )
    return model, list(missing)


def get_auto_class(config: PreTrainedConfig, default: Any = AutoModel) -> Any:
    return AutoModelForTextEncoding if config.model_type in ENCODER_DECODER_TYPES else default


@silence_transformers()
def save_pretrained(model: PreTrainedModel, directory: Path) -> None:
    # transformers silently writes only on global rank 0, but each fold's process group has a writer.
    vars(model)["should_save_on_this_rank"] = lambda _: True
    model.save_pretrained(directory)


def mark_as_fine_tuned(directory: Path) -> None:
    """Make transformers reject a checkpoint, which it would load with an empty vocabulary and a random head."""
    config = read_json(directory / "config.json")
    config |= {"model_type": FINE_TUNED_MODEL_TYPE, ENCODER_TYPE_KEY: config["model_type"]}
    write_json(directory / "config.json", config)


def load_config(directory: Path) -> PreTrainedConfig:
    settings = PreTrainedConfig.get_config_dict(directory)[0]
    if settings.get("model_type") != FINE_TUNED_MODEL_TYPE:
        return AutoConfig.from_pretrained(directory, trust_remote_code=False)
    settings["model_type"] = settings.pop(ENCODER_TYPE_KEY)
    return CONFIG_MAPPING[settings["model_type"]].from_dict(settings)


@silence_transformers()
def load_tokenizer(directory: Path) -> Any:
    """Return the checkpoint's fast tokenizer, after checking its size against the model's vocabulary."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    except Exception as error:  # tokenizers raises the base class.
        raise UserError(f"{directory}: the tokenizer cannot be loaded ({error}). Fetch or copy it again.") from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(
            f"{directory}: its {type(tokenizer).__name__} is written in Python, and cannot be exported as "
            "tokenizer.json. Choose a backbone that has that file."
        )
    config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    marker_count = len(getattr(config, "foldwise_markers", []))
    vocabulary_size = config.get_text_config().vocab_size
    # No text produces a special token, so it needs no embedding. Gemma 3's image token has none.
    added_tokens = tokenizer.added_tokens_decoder.items()
    token_count = len(tokenizer) - sum(token.special and index >= vocabulary_size for index, token in added_tokens)
    if not (vocabulary_size - marker_count) / 2 < token_count <= vocabulary_size:
        raise UserError(
            f"{directory}: the tokenizer has {len(tokenizer)} tokens but the model has {vocabulary_size}. "
            "Save the model's own tokenizer beside it."
        )
    _add_end_token(tokenizer, directory)
    return tokenizer


def _add_end_token(tokenizer: Any, directory: Path) -> None:
    """Make a decoder's tokenizer close each text, so that a blank text has a token and a pair has a separator."""
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    pair = backend.encode("a", "a")
    first_start = pair.sequence_ids.index(0)
    if pair.sequence_ids[-1] is None and None in pair.sequence_ids[first_start : pair.sequence_ids.index(1)]:
        return
    if tokenizer.eos_token is None:
        raise UserError(f"{directory}: the tokenizer has no end token. Set eos_token in tokenizer_config.json.")
    special_tokens = [
        {"id": "start", "ids": pair.ids[:first_start], "tokens": pair.tokens[:first_start]},
        {"id": "end", "ids": [tokenizer.eos_token_id], "tokens": [tokenizer.eos_token]},
    ]
    backend.post_processor = TemplateProcessing("start $A end", "start $A end $B:0 end", special_tokens)
