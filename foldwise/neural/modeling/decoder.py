"""A decoder-only language model as an encoder: packed sequences, no LM head, and no key-value cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from foldwise.config.training import EncodingConfig, TrainingConfig
from foldwise.core.arrays import IntArray
from foldwise.neural.hardware import to_device
from foldwise.neural.modeling.encoder import embed_tokens
from foldwise.neural.modeling.lora import LoraAdapter
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.packed.causal_attention import PaddedBlocks, SequenceViews
from foldwise.neural.packed.decoder_layers import Rotation, create_packed_layer_class
from foldwise.neural.packed.layout import PACKED_LENGTH_MULTIPLE
from foldwise.neural.sharding import shard_frozen_layers
from foldwise.neural.tokenization.examples import Example, get_lengths


class DecoderEncoder(TransformerEncoder):
    def __init__(self, backbone: PreTrainedModel, adapter: LoraAdapter | None = None) -> None:
        super().__init__(backbone, adapter)
        for layer in self.layers:
            layer_class: type = type(layer)
            layer.__class__ = create_packed_layer_class(layer_class)
        if adapter and adapter.base.is_for_sharding:
            shard_frozen_layers(self, self.layers)

    @property
    def supports_packed_batches(self) -> bool:
        return True

    def forward(self, examples: Sequence[Example]) -> Tensor:
        backbone: Any = self.backbone
        device = backbone.norm.weight.device
        lengths = get_lengths(examples)
        token_count = int(lengths.sum())
        # Half-precision CPU kernels are compiled per shape, so one more sequence rounds the token count up.
        padding_count = -token_count % PACKED_LENGTH_MULTIPLE if torch.is_autocast_enabled("cpu") else 0
        tokens = to_device(self._index_tokens(examples, lengths, token_count + padding_count), device)
        lengths = np.append(lengths, padding_count) if padding_count else lengths
        layout = SequenceViews(lengths) if device.type == "cpu" else PaddedBlocks(lengths, device)
        hidden_states = embed_tokens(backbone.get_input_embeddings(), tokens[2:])
        if hidden_states.dtype == torch.float16:  # The residual stream of a model trained in bf16 can overflow fp16.
            hidden_states = hidden_states.float()
        indices = to_device(_find_pooled_tokens(examples), device) if self.encodes_only_spans else None
        rotations = self._compute_rotations(hidden_states, tokens[:1])
        for layer, rotation in zip(self.layers, rotations, strict=False):
            hidden_states = layer(hidden_states, layout, rotation, indices if layer is self.layers[-1] else None)
        hidden_states = backbone.norm(hidden_states)
        if indices is None:
            return hidden_states[:token_count]
        return hidden_states.new_zeros(token_count, self.hidden_size).index_copy_(0, indices, hidden_states)

    def prepare_for_training(self, config: EncodingConfig | TrainingConfig) -> None:
        super().prepare_for_training(config)
        self.is_thread_safe = not (
            self.gradient_checkpointing or self.is_sharded or self.backbone.config.attention_dropout
        )

    def _compute_rotations(self, hidden_states: Tensor, positions: Tensor) -> list[Rotation]:
        """Return each layer's rotation. Gemma 3 has different frequencies in its local and global layers."""
        backbone: Any = self.backbone

        def compute_rotation(*layer_type: str) -> Rotation:
            cosines, sines = (table[0, :, None] for table in backbone.rotary_emb(hidden_states, positions, *layer_type))
            first_half, second_half = sines.chunk(2, 2)
            return cosines, torch.cat([-first_half, second_half], 2)

        if backbone.config.model_type != "gemma3_text":
            return [compute_rotation()] * len(self.layers)
        rotations = {layer_type: compute_rotation(layer_type) for layer_type in set(backbone.config.layer_types)}
        return [rotations[layer_type] for layer_type in backbone.config.layer_types]


def _find_pooled_tokens(examples: Sequence[Example]) -> IntArray:
    """Return the packed indices of the tokens in any span."""
    is_pooled = np.zeros(sum(map(len, examples)), bool)
    offset = 0
    for example in examples:
        for span in example.text_spans + (() if example.sequences else example.spans):
            is_pooled[offset + span.start : offset + span.stop] = True
        offset += len(example)
    return np.flatnonzero(is_pooled)
