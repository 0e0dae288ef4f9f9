"""A bidirectional LSTM or GRU over a meta-embedding: a learned softmax mixture of several static word vector files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from foldwise.config.training import OptimizerConfig
from foldwise.core.files import read_json, write_json
from foldwise.neural.checkpoints import RECURRENT_CONFIG_FILE
from foldwise.neural.modeling.encoder import Encoder, concat_token_ids, embed_tokens
from foldwise.neural.packed.layout import build_padded_indices
from foldwise.neural.tokenization.examples import Example, get_lengths
from foldwise.neural.tokenization.markers import MarkerTokens

WEIGHTS_FILE = "recurrent.safetensors"
CELLS = {"lstm": nn.LSTM, "gru": nn.GRU}
# The few mixing logits must move far within a few hundred steps.
MIXING_LR_MULTIPLIER = 10


class MetaEmbedding(nn.Module):
    """Sums the files' frozen vectors in one space, so that no other layer can absorb a file's mixing weight.

    Checkpoints store the attribute names `words`, `turns`, `logits` and `own`.
    """

    words: Tensor
    """The word vectors: words x the concatenated dimensions of all files."""
    turns: Tensor
    """One fixed rotation per file, from those dimensions into the shared space."""
    file_indices: Tensor
    """The file of each dimension."""

    def __init__(self, word_vectors: Tensor, sizes: list[int], added_token_count: int) -> None:
        super().__init__()
        self.register_buffer("words", word_vectors)
        self.register_buffer("turns", torch.cat([nn.init.orthogonal_(torch.empty(size, max(sizes))) for size in sizes]))
        self.register_buffer("file_indices", torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)), False)
        self.logits = nn.Parameter(torch.zeros(len(sizes)))
        # The unknown token, the special tokens and the markers follow the words, and have trained embeddings.
        self.own = nn.Embedding(added_token_count, max(sizes))

    def forward(self, input_ids: Tensor) -> Tensor:
        mixing_weights = self.logits.softmax(0)
        added_ids = input_ids - len(self.words)
        # The weights have unit norm. Otherwise, selecting a single file would also scale up all inputs.
        scales = (mixing_weights / mixing_weights.norm())[self.file_indices] * self.turns.shape[1] ** 0.5
        embeddings = (self.words[input_ids.clamp(max=len(self.words) - 1)] * scales) @ self.turns
        return torch.where(added_ids[..., None] < 0, embeddings, self.own(added_ids.clamp(min=0)))


class RecurrentEncoder(Encoder):
    def __init__(self, config: dict, word_vectors: Tensor, dropout: float) -> None:
        super().__init__()
        self.config = config
        self.hidden_size = 2 * config["width"]
        self.vectors = MetaEmbedding(word_vectors, config["sizes"], config["own_tokens"])
        self.dropout = nn.Dropout(dropout)
        self.cell = CELLS[config["cell"]](max(config["sizes"]), config["width"], batch_first=True, bidirectional=True)

    def forward(self, examples: Sequence[Example]) -> Tensor:
        lengths = get_lengths(examples)
        device = self.vectors.words.device
        indices, attention_mask = build_padded_indices(np.cumsum(lengths) - lengths, lengths)
        token_ids = torch.as_tensor(concat_token_ids(examples)[:, indices], device=device)
        with torch.autocast(device.type, enabled=False):
            inputs = self.dropout(embed_tokens(self.vectors, token_ids))
            packed = pack_padded_sequence(inputs, torch.as_tensor(lengths), batch_first=True, enforce_sorted=False)
            hidden_states = pad_packed_sequence(self.cell(packed)[0], batch_first=True)[0]
        return hidden_states[torch.as_tensor(attention_mask, device=device)]

    def get_learning_rates(self, config: OptimizerConfig) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.parameters(), config.lr) | {self.vectors.logits: MIXING_LR_MULTIPLIER * config.lr}

    def add_markers(self, markers: MarkerTokens, tokenizer: Tokenizer) -> None:
        self.config["own_tokens"] = markers.first_id + len(markers.names) - len(self.vectors.words)
        self.vectors.own = nn.Embedding(self.config["own_tokens"], self.vectors.own.embedding_dim)

    def save(self, directory: Path) -> None:
        mixing_weights = dict(zip(self.config["files"], self.vectors.logits.softmax(0).tolist(), strict=True))
        write_json(directory / RECURRENT_CONFIG_FILE, self.config | {"vector_weights": mixing_weights})
        save_file({name: tensor.clone() for name, tensor in self.state_dict().items()}, directory / WEIGHTS_FILE)

    @classmethod
    def load(cls, directory: Path, dropout: float) -> Self:
        """Load a checkpoint. An initial one has only the word vectors, so each fold and seed initializes the rest."""
        state_dict = load_file(directory / WEIGHTS_FILE)
        encoder = cls(read_json(directory / RECURRENT_CONFIG_FILE), state_dict["vectors.words"], dropout)
        encoder.load_state_dict(state_dict, strict=len(state_dict) > 1)
        return encoder
