"""A pretrained transformers backbone as an encoder, with layer-wise learning rate decay and frozen layers."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import PreTrainedModel

from foldwise.backbones.families import get_family
from foldwise.config.training import EncodingConfig, OptimizerConfig, TrainingConfig
from foldwise.core.arrays import Arrays, IntArray
from foldwise.neural.batch_shape import BatchShape
from foldwise.neural.hardware import send_arrays, to_device
from foldwise.neural.modeling.encoder import Encoder, concat_token_ids, embed_tokens
from foldwise.neural.modeling.lora import LoraAdapter
from foldwise.neural.modeling.pretrained import save_pretrained
from foldwise.neural.packed import relative_attention
from foldwise.neural.packed.dropout import replace_dropout_modules
from foldwise.neural.packed.layers import PackedLayers
from foldwise.neural.packed.layout import PackedBatchLayout, build_padded_indices, get_packed_length
from foldwise.neural.tokenization.examples import NO_TYPE, Example, get_lengths, get_sequences
from foldwise.neural.tokenization.markers import TYPE, MarkerTokens

if TYPE_CHECKING:
    from foldwise.neural.fused.layers import FusedLayers

# Relative to a word embedding: the noise that separates new markers, and the scale of a span type's embedding.
MARKER_NOISE = 0.5
TYPE_EMBEDDING_SCALE = 0.5


class TransformerEncoder(Encoder):
    def __init__(self, backbone: PreTrainedModel, adapter: LoraAdapter | None = None) -> None:
        super().__init__()
        config = backbone.config.get_text_config()
        self.backbone = backbone
        self.adapter = adapter
        self.family = get_family(backbone.config.to_dict())
        if self.family.has_disentangled_attention:
            self.supports_packing = relative_attention.is_supported(config)
            self.supports_fusion = self.supports_packing and getattr(config, "share_att_key", False)
        else:
            self.supports_packing = bool(self.family.layer) and not getattr(config, "is_decoder", False)
            self.supports_fusion = self.supports_packing or self.family.has_rotary_layers
        self.supports_fusion = self.supports_fusion and not adapter
        self.hidden_size = config.hidden_size
        self.gradient_checkpointing = False
        self.fused_layers: FusedLayers | None = None
        self.first_position = self.family.get_first_position(config.to_dict())
        self.has_segments = getattr(config, "type_vocab_size", 0) > 1
        for name, parameter in backbone.named_parameters():
            if name.rpartition(".")[2] in self.family.unused_parameters:
                parameter.requires_grad_(False)
        for module in self._get_fp32_modules():
            module_class: type = type(module)
            module.__class__ = _create_fp32_class(module_class)
        replace_dropout_modules(backbone)

    @property
    def supports_packed_batches(self) -> bool:
        if self.fused_layers:
            return not self.fused_layers.attention.is_padded
        return self.supports_packing and self.backbone.device.type == "cpu"

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """Run the fused layers if they are set, or else the packed CPU layers, or else the transformers model."""
        device = self.backbone.device
        if self.fused_layers:
            shape = BatchShape.from_examples(examples)
            batch = send_arrays(self.collate_packed(examples, shape), device)
            return self.encode_packed(batch, shape)[: sum(map(len, examples))]
        lengths = get_lengths(examples)
        token_count = int(lengths.sum())
        if self.supports_packed_batches:
            tokens = self._index_tokens(examples, lengths, get_packed_length(token_count))
            embeddings = self._embed_packed(to_device(tokens, device))
            layout = PackedBatchLayout(lengths, self.backbone.config.num_attention_heads)
            return self.packed_layers(embeddings, layout, self.training and self.gradient_checkpointing)[:token_count]
        indices, mask = build_padded_indices(np.cumsum(lengths) - lengths, lengths)
        inputs = self._embed_words(to_device(self._index_tokens(examples, lengths, token_count)[:, indices], device))
        hidden_states = self.backbone(**inputs, attention_mask=to_device(mask, device).long()).last_hidden_state
        return hidden_states.flatten(0, 1).index_select(0, to_device(np.flatnonzero(mask), device))

    def collate_packed(self, examples: Sequence[Example], shape: BatchShape) -> Arrays:
        """Build the inputs of `encode_packed` on the host."""
        assert self.fused_layers
        lengths = get_lengths(examples)
        layout = self.fused_layers.build_layout(lengths, shape)
        return layout | {"tokens": self._index_tokens(examples, lengths, shape.token_count)}

    def encode_packed(self, batch: dict[str, Tensor], shape: BatchShape) -> Tensor:
        """Return `shape.token_count` x hidden size from the fused layers, without host synchronization."""
        assert self.fused_layers
        embeddings = self._embed_packed(batch["tokens"])
        return self.fused_layers(embeddings, batch, shape, self.training and self.gradient_checkpointing)

    def fuse_for_inference(self, dtype: torch.dtype) -> None:
        from foldwise.neural.fused.layers import create_fused_layers  # Requires Triton.

        self.fused_layers = create_fused_layers(self.backbone, self.layers, dtype)
        self.fused_layers.bind_weights()

    def _index_tokens(self, examples: Sequence[Example], lengths: IntArray, padded_count: int) -> IntArray:
        """Return rows of positions, segments, token ids and any span types. Padding repeats the last token."""
        token_ids = concat_token_ids(examples)
        positions = np.arange(token_ids.shape[1]) - (np.cumsum(lengths) - lengths).repeat(lengths)
        second_starts = np.array([part.second_segment_start or len(part) for part in get_sequences(examples)])
        tokens = np.vstack([positions + self.first_position, positions >= second_starts.repeat(lengths), token_ids])
        return tokens.take(np.arange(padded_count), axis=1, mode="clip")

    def _embed_words(self, tokens: Tensor) -> dict[str, Tensor]:
        if self.family.is_listed or len(tokens[2:]) > 1:
            inputs = {"inputs_embeds": embed_tokens(self.backbone.get_input_embeddings(), tokens[2:])}
        else:  # Not every model accepts embeddings.
            inputs = {"input_ids": tokens[2]}
        if self.has_segments:
            inputs["token_type_ids"] = tokens[1]
        return inputs

    def _embed_packed(self, tokens: Tensor) -> Tensor:
        backbone: Any = self.backbone
        inputs = self._embed_words(tokens[:, None])
        if not self.family.has_rotary_layers:  # Rotary positions are applied in attention.
            inputs["position_ids"] = tokens[:1]
        hidden_states = backbone.embeddings(input_ids=None, **inputs).squeeze(0)
        if hasattr(backbone, "embeddings_project"):  # ELECTRA's embeddings can be narrower than its layers.
            hidden_states = backbone.embeddings_project(hidden_states)
        return hidden_states

    @cached_property
    def packed_layers(self) -> PackedLayers:
        return PackedLayers(self.backbone, self.layers)

    @cached_property
    def layers(self) -> nn.ModuleList:
        """Empty if the model has no list of all layers, as when they share their weights."""
        layer_count = self.backbone.config.get_text_config().num_hidden_layers
        module_lists = (module for module in self.backbone.modules() if isinstance(module, nn.ModuleList))
        return next((modules for modules in module_lists if len(modules) == layer_count), nn.ModuleList())

    def get_learning_rates(self, config: OptimizerConfig) -> dict[nn.Parameter, float]:
        """Decay the learning rate from the top layer down. Embeddings and other shared parameters count as lowest."""
        group_count = min(config.layer_groups or len(self.layers), len(self.layers))
        depths = dict.fromkeys(self.backbone.parameters(), group_count)
        for index_from_top, layer in enumerate(reversed(self.layers)):
            depths |= dict.fromkeys(layer.parameters(), math.floor(index_from_top * group_count / len(self.layers)))
        return {parameter: config.lr * config.layer_decay**depth for parameter, depth in depths.items()}

    @torch.no_grad()
    def prepare_for_training(self, config: EncodingConfig | TrainingConfig) -> None:
        self.gradient_checkpointing = config.gradient_checkpointing
        self.is_thread_safe = self.supports_packing and not self.gradient_checkpointing
        if self.gradient_checkpointing:
            # For the transformers model's forward pass. The method's successor is missing from transformers 5.17.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self.backbone.gradient_checkpointing_enable({"use_reentrant": False})
            self.backbone.disable_input_require_grads()  # Otherwise frozen layers would run a backward pass.
        if not isinstance(config, TrainingConfig):
            return
        if config.frozen_layers:
            for parameter in set(self.parameters()) - set(self.layers[config.frozen_layers :].parameters()):
                parameter.requires_grad_(False)
        for module in self.layers[len(self.layers) - config.reinit_layers :].modules():
            if isinstance(module, nn.LayerNorm):
                module.reset_parameters()
                continue
            for parameter in module.parameters(recurse=False):
                parameter.normal_(std=self.backbone.config.initializer_range if parameter.ndim > 1 else 0)

    @torch.no_grad()
    def add_markers(self, markers: MarkerTokens, tokenizer: Tokenizer, parent: PreTrainedModel | None = None) -> None:
        """Initialize each marker near the words of its name.

        `parent` is the model that contains the backbone, if it has an MLM head that must be resized too.
        """
        config = self.backbone.config
        existing_names = self.adapter.manifest.markers if self.adapter else getattr(config, "foldwise_markers", None)
        if not markers.names or existing_names == markers.names:
            return
        if self.adapter:
            # The module is called, because Gemma's scales its rows.
            word_count = min(markers.first_id, config.get_text_config().vocab_size)
            words = self.backbone.get_input_embeddings()(torch.arange(word_count, device=self.backbone.device))
            self.adapter.set_markers(
                markers.names, markers.first_id, _draw_marker_embeddings(markers, tokenizer, words)
            )
            return
        # Some embedding tables have unused rows, and must not shrink.
        if (row_count := markers.first_id + len(markers.names)) > config.get_text_config().vocab_size:
            (parent or self.backbone).resize_token_embeddings(row_count, mean_resizing=False)
        table: Any = self.backbone.get_input_embeddings().weight
        table[markers.first_id : row_count] = _draw_marker_embeddings(markers, tokenizer, table[: markers.first_id])
        config.foldwise_markers = markers.names

    def bind_projections(self) -> None:
        """Prepare the packed CPU layers for inference, unless other models share the weights."""
        if self.supports_packing and self.supports_packed_batches and not self.adapter:
            self.packed_layers.bind_projections()

    def cast_weights(self, dtype: torch.dtype) -> None:
        if self.adapter:  # Its base model was loaded in `dtype`.
            return
        excluded = {submodule for module in self._get_fp32_modules() for submodule in module.modules()}
        for module in self.modules():
            if isinstance(module, nn.Linear) and module not in excluded:
                module.to(dtype)

    def save(self, directory: Path) -> None:
        if self.adapter:
            self.adapter.save(directory)
        else:
            save_pretrained(self.backbone, directory)

    @contextmanager
    def restrict_vocabulary(self, examples: Sequence[Example]) -> Iterator[None]:
        """Train only the embedding rows that these examples use.

        The others get no gradient and no weight decay, so the result is the same, but the optimizer
        no longer updates a table that can be most of the model.
        """
        table: Any = self.backbone.get_input_embeddings()
        if self.adapter or not can_restrict_vocabulary(self.backbone):
            yield
            return
        token_ids = concat_token_ids(examples)
        is_used = np.zeros(table.num_embeddings, bool)
        is_used[token_ids[token_ids != NO_TYPE]] = True
        is_used[self.backbone.config.pad_token_id or 0] = True
        compact = _CompactEmbedding(table, torch.as_tensor(is_used, device=table.weight.device))
        self.backbone.set_input_embeddings(compact)
        try:
            yield
        finally:
            with torch.no_grad():
                table.weight[torch.as_tensor(is_used)] = compact.weight.to(table.weight.device)
            self.backbone.set_input_embeddings(table.to(compact.weight.device))

    def _get_fp32_modules(self) -> list[nn.Module]:
        return [module for module in self.backbone.modules() if type(module).__name__ == self.family.fp32_modules]


def can_restrict_vocabulary(backbone: PreTrainedModel) -> bool:
    """Return whether the embedding table is a plain lookup that nothing else reads. Gemma's scales its rows."""
    return get_family(backbone.config.to_dict()).is_listed and type(backbone.get_input_embeddings()) is nn.Embedding


def _draw_marker_embeddings(markers: MarkerTokens, tokenizer: Tokenizer, words: Tensor) -> Tensor:
    """Return markers x embedding size in fp32. `words` has the embeddings of the tokenizer's vocabulary."""
    mean = words.mean(0)
    std = words.std(0)
    rows = []
    for name in markers.names:
        name_embedding = words[tokenizer.encode(name, add_special_tokens=False).ids].float().mean(0)
        row = name_embedding + MARKER_NOISE * std * torch.randn_like(name_embedding)
        rows.append(TYPE_EMBEDDING_SCALE * (row - mean) if name.startswith(TYPE) else row)
    return torch.stack(rows)


@cache
def _create_fp32_class(base: type[nn.Module]) -> type[nn.Module]:
    """Return a subclass without autocast. A wrapper on the instance would keep its weights in a reference cycle."""

    def forward(self: nn.Module, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        with torch.autocast(hidden_states.device.type, enabled=False):
            return base.forward(self, hidden_states.float(), *arguments, **options)

    return type(base.__name__, (base,), {"forward": forward})


class _CompactEmbedding(nn.Embedding):
    row_by_token_id: Tensor
    is_used: Tensor

    def __init__(self, table: nn.Embedding, is_used: Tensor) -> None:
        row_by_token_id = is_used.cumsum(0) - 1
        weight = table.weight.detach()[is_used]
        padding_index = None if table.padding_idx is None else int(row_by_token_id[table.padding_idx])
        is_frozen = not table.weight.requires_grad
        super().__init__(len(weight), table.embedding_dim, padding_index, _weight=weight, _freeze=is_frozen)
        self.register_buffer("row_by_token_id", row_by_token_id, persistent=False)
        self.register_buffer("is_used", is_used, persistent=False)
        self.full_weight = table.weight.detach()  # Not a buffer, so it stays off the device and out of checkpoints.

    def forward(self, input: Tensor) -> Tensor:
        """In evaluation mode, `input` may have any token, because validation rows are not among the examples."""
        if self.training:
            return super().forward(self.row_by_token_id[input])
        trained = super().forward(self.row_by_token_id[input].clamp(min=0))
        untrained = self.full_weight[input.to(self.full_weight.device)].to(input.device)
        return trained.where(self.is_used[input][..., None], untrained)
