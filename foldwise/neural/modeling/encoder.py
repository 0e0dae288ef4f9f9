"""The encoder interface that the training loop and the heads use: examples in, one hidden state per token out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from foldwise.config.training import EncodingConfig, OptimizerConfig, TrainingConfig
from foldwise.core.arrays import IntArray
from foldwise.neural.tokenization.examples import NO_TYPE, Example
from foldwise.neural.tokenization.markers import MarkerTokens

if TYPE_CHECKING:
    from foldwise.neural.modeling.lora import LoraAdapter


class Encoder(nn.Module, ABC):
    """A subclass sets `hidden_size` and implements the abstract methods. The other methods are optional."""

    hidden_size: int
    is_thread_safe = False
    """Whether all its random numbers come from `neural.packed.dropout`, and none is drawn again for recomputation."""
    encodes_only_spans = False
    """Set by a model that reads only the tokens of the examples' spans. The other hidden states may then be zero."""
    is_sharded = False
    """Whether each call is a collective operation. See `neural.sharding`."""
    adapter: "LoraAdapter | None" = None

    @abstractmethod
    def forward(self, examples: Sequence[Example]) -> Tensor:
        """Return the packed hidden states of all examples, tokens x hidden size."""

    @abstractmethod
    def get_learning_rates(self, config: OptimizerConfig) -> dict[nn.Parameter, float]:
        """Return each parameter's peak learning rate."""

    @abstractmethod
    def add_markers(self, markers: MarkerTokens, tokenizer: Tokenizer) -> None:
        """Add an embedding for each marker token, unless pretraining has added them."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write a checkpoint that `load_encoder` can read."""

    def prepare_for_training(self, config: EncodingConfig | TrainingConfig) -> None:
        """Apply the options that affect only training, such as gradient checkpointing and frozen layers."""

    @property
    def supports_packed_batches(self) -> bool:
        """Whether the cost of a batch depends on its token count alone, and not on its padded size."""
        return False

    def cast_weights(self, dtype: torch.dtype) -> None:
        """Cast, once before inference, the weights that autocast would cast for every batch."""

    @contextmanager
    def restrict_vocabulary(self, examples: Sequence[Example]) -> Iterator[None]:
        """Allow optimizations for a block in which the encoder receives only the tokens of `examples`."""
        yield


def concat_token_ids(examples: Sequence[Example]) -> IntArray:
    """Return 1 x tokens with the packed input ids, or 2 x tokens if the examples also have span type ids."""
    input_ids = np.concatenate([example.input_ids for example in examples], dtype=np.int64)
    span_type_ids = [example.span_type_ids for example in examples if example.span_type_ids is not None]
    return np.stack([input_ids, np.concatenate(span_type_ids)]) if span_type_ids else input_ids[None]


def embed_tokens(embedding: nn.Module, token_ids: Tensor) -> Tensor:
    """Embed the ids of `concat_token_ids`. The embedding of a span's type is added to each of its tokens."""
    if len(token_ids) == 1:
        return embedding(token_ids[0])
    input_ids, span_type_ids = token_ids
    has_type = span_type_ids != NO_TYPE
    return embedding(input_ids) + embedding(span_type_ids.where(has_type, input_ids)) * has_type[..., None]
