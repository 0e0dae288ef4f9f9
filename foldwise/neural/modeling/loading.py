"""Loading the encoder and the tokenizer of a checkpoint, which is either a transformer or a recurrent network."""

from pathlib import Path
from typing import Any, cast

from tokenizers import Tokenizer
from transformers import AutoModel, PreTrainedModel

from foldwise.backbones.families import DECODER_FAMILY, get_family
from foldwise.config.training import EncodingConfig
from foldwise.neural.checkpoints import RECURRENT_CONFIG_FILE
from foldwise.neural.modeling import recurrent
from foldwise.neural.modeling.decoder import DecoderEncoder
from foldwise.neural.modeling.encoder import Encoder
from foldwise.neural.modeling.lora import LoraAdapter, load_frozen_base
from foldwise.neural.modeling.pretrained import load_pretrained, load_tokenizer
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.tokenization.examples import TOKENIZER_FILE


def load_encoder(directory: Path, dropout: float, config: EncodingConfig | None = None) -> Encoder:
    """Load the checkpoint in `directory`. If `config` has `lora`, only an adapter is trainable."""
    if (directory / RECURRENT_CONFIG_FILE).exists():
        return recurrent.RecurrentEncoder.load(directory, dropout)
    return load_transformer(directory, dropout, config)[0]


def load_transformer(
    directory: Path, dropout: float, config: EncodingConfig | None, auto_class: Any = AutoModel
) -> tuple[TransformerEncoder, PreTrainedModel, list[str]]:
    """Return the encoder, followed by the results of `load_pretrained`, whose model contains that encoder."""
    adapter = None
    if config and config.lora:
        base = load_frozen_base(directory, dropout, config, auto_class)
        model = base.copy_model()
        missing_names = base.missing_names
        adapter = LoraAdapter(cast(PreTrainedModel, model.base_model), base, config.lora, directory)
    else:
        model, missing_names = load_pretrained(directory, dropout, auto_class)
    return create_encoder(cast(PreTrainedModel, model.base_model), adapter), model, missing_names


def create_encoder(backbone: PreTrainedModel, adapter: LoraAdapter | None = None) -> TransformerEncoder:
    is_decoder = get_family(backbone.config.to_dict()) is DECODER_FAMILY
    return (DecoderEncoder if is_decoder else TransformerEncoder)(backbone, adapter)


def load_backend_tokenizer(directory: Path) -> Tokenizer:
    if (directory / RECURRENT_CONFIG_FILE).exists():
        return Tokenizer.from_file(str(directory / TOKENIZER_FILE))
    return load_tokenizer(directory).backend_tokenizer
