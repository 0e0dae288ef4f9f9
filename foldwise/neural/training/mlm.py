"""Masked language model (MLM) pretraining on the task's texts, also called task-adaptive pretraining.

The head runs only on the masked positions. On all tokens it would cost as much as a small encoder.
A decoder is pretrained on next-token prediction instead.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from foldwise.backbones.families import get_family
from foldwise.config.plans import ResolvedMlmConfig
from foldwise.core import distributed
from foldwise.core.arrays import Arrays, BoolArray, IntArray
from foldwise.core.errors import UserError
from foldwise.neural import hardware
from foldwise.neural.batch_shape import BatchShape, pad_rows, round_up
from foldwise.neural.modeling.loading import load_transformer
from foldwise.neural.modeling.lora import save_base_model
from foldwise.neural.modeling.pretrained import load_config, load_tokenizer
from foldwise.neural.modeling.trainable import TrainableModel
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import Example
from foldwise.neural.training.resumption import get_state_path, remove_states
from foldwise.neural.training.trainer import compute_mean_loss, seed_rngs, train_model

logger = logging.getLogger(__name__)

VALIDATION_FRACTION = 0.05
MAX_VALIDATION_EXAMPLES = 1000
IGNORE_INDEX = -100
# With a vocabulary of 256,000 tokens, this many rows of logits take 0.5 GB.
LOGIT_CHUNK_SIZE = 512


@dataclass(frozen=True, slots=True)
class MaskedExample:
    example: Example
    positions: IntArray
    labels: IntArray
    """The original token id at each of the `positions`."""

    def __len__(self) -> int:
        return len(self.example)

    @property
    def size(self) -> int:
        return len(self.positions)


class TokenMasker:
    """BERT's masking: of the selected tokens, 80% are masked, 10% are replaced at random and 10% are unchanged."""

    def __init__(self, tokenizer: Any, config: ResolvedMlmConfig, rng: np.random.Generator) -> None:
        self.mask_token_id = tokenizer.mask_token_id
        self.config = config
        self.rng = rng
        # The last entry applies to all markers.
        self.is_maskable_by_id = np.arange(len(tokenizer) + 1) < len(tokenizer)
        self.is_maskable_by_id[tokenizer.all_special_ids] = False
        self.replacement_ids = np.flatnonzero(self.is_maskable_by_id)

    def is_maskable(self, input_ids: IntArray) -> BoolArray:
        return self.is_maskable_by_id.take(input_ids, mode="clip")

    def __call__(self, example: Example) -> MaskedExample:
        input_ids = example.input_ids.copy()
        candidates = np.flatnonzero(self.is_maskable(input_ids))
        positions = candidates[self._sample_mask_positions(len(candidates))]
        labels = input_ids[positions]
        uniform = self.rng.random(len(positions))
        replacements = np.where(uniform < 0.9, self.rng.choice(self.replacement_ids, len(positions)), labels)
        input_ids[positions] = np.where(uniform < 0.8, self.mask_token_id, replacements)
        return MaskedExample(replace(example, input_ids=input_ids), positions, labels)

    def _sample_mask_positions(self, length: int) -> IntArray:
        """Return at least one position. Runs of sampled lengths are placed at random among the unmasked positions."""
        mask_count = max(1, int(length * self.config.mask_rate + self.rng.random()))
        run_lengths = self.rng.integers(*self.config.mask_run, mask_count, endpoint=True)
        run_ends = np.unique(run_lengths.cumsum().clip(max=mask_count))
        run_slots = self.rng.choice(length - mask_count + len(run_ends), len(run_ends), replace=False)
        unmasked_before = np.sort(run_slots) - np.arange(len(run_ends))
        return np.arange(mask_count) + unmasked_before.repeat(np.diff(run_ends, prepend=0))


class NextTokenLabeler(TokenMasker):
    """Labels each position with the next token, unless that is a special token or a marker. It masks nothing."""

    def __call__(self, example: Example) -> MaskedExample:
        positions = np.flatnonzero(self.is_maskable(example.input_ids[1:]))
        return MaskedExample(example, positions, example.input_ids[positions + 1])


class MaskedLanguageModel(TrainableModel):
    auto_class: Any = AutoModelForMaskedLM

    def __init__(self, checkpoint_directory: Path, config: ResolvedMlmConfig, builder: ExampleBuilder) -> None:
        super().__init__()
        encoder, model, missing_names = load_transformer(checkpoint_directory, config.dropout, config, self.auto_class)
        self.encoder: TransformerEncoder = encoder
        self.encoder.add_markers(builder.markers, builder.tokenizer, model)
        self.encoder.prepare_for_training(config)
        self.head = nn.Sequential(*(getattr(model, name) for name in self.encoder.family.mlm_head))
        self.is_head_untrained = bool(missing_names)
        for parameter in map(model.get_parameter, missing_names):  # With an adapter, the rest of the head is frozen.
            parameter.data = parameter.data.float()
            parameter.requires_grad_(True)
        self.mask_rate = config.mask_rate
        self.decoder: Any = [model.get_output_embeddings()]  # In a list, so it is not registered twice.

    @torch.no_grad()
    def initialize_decoder_bias(self, input_ids: IntArray) -> None:
        """Set the bias to the log unigram frequencies, which the encoder would otherwise have to learn."""
        bias = self.decoder[0].bias
        if bias is None:
            return
        counts = np.bincount(input_ids, minlength=len(bias))
        bias.copy_(torch.as_tensor(np.log((counts + 0.1) / len(input_ids))))

    def collate_targets(self, items: Sequence[MaskedExample], shape: BatchShape | None) -> Arrays:
        # Masking rounds each sequence's count up by at most one.
        max_count = round_up(int(shape.token_count * self.mask_rate) + shape.sequence_count + 1, 8) if shape else None
        starts = np.cumsum([0, *map(len, items[:-1])])
        positions = np.concatenate([start + item.positions for start, item in zip(starts, items, strict=True)])
        labels = np.concatenate([item.labels for item in items], dtype=np.int64)
        return {"positions": pad_rows(positions, max_count), "labels": pad_rows(labels, max_count, IGNORE_INDEX)}

    def compute_loss(self, hidden_states: Tensor, batch: dict[str, Tensor]) -> Tensor:
        logits = self.head(hidden_states.index_select(0, batch["positions"])).float()
        return cross_entropy(logits, batch["labels"], ignore_index=IGNORE_INDEX, reduction="sum")


class CausalLanguageModel(MaskedLanguageModel):
    auto_class = AutoModelForCausalLM

    def compute_loss(self, hidden_states: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """Keep no logits for the backward pass, which recomputes them one chunk at a time."""
        states = hidden_states.index_select(0, batch["positions"])
        chunks = zip(states.split(LOGIT_CHUNK_SIZE), batch["labels"].split(LOGIT_CHUNK_SIZE), strict=True)
        return torch.stack(
            [checkpoint(self._compute_chunk_loss, *chunk, use_reentrant=False) for chunk in chunks]
        ).sum()

    def _compute_chunk_loss(self, hidden_states: Tensor, labels: Tensor) -> Tensor:
        logits = self.head(hidden_states).float()
        if softcap := getattr(self.encoder.backbone.config, "final_logit_softcapping", None):
            logits = (logits / softcap).tanh() * softcap
        return cross_entropy(logits, labels, reduction="sum")


def pretrain_encoder(
    name: str, initial_checkpoint: Path, corpus: pd.DataFrame, config: ResolvedMlmConfig, output_directory: Path
) -> dict[str, Any]:
    """Save the adapted encoder, and return the held-out losses "before", "head_trained" (if any) and "after"."""
    if config.lora:  # On a GPU without bf16, `auto` would load the frozen weights in fp32.
        config = hardware.resolve_precision(config)
    rng = seed_rngs(config.seed)
    tokenizer = load_tokenizer(initial_checkpoint)
    model_config = load_config(initial_checkpoint)
    is_causal = get_family(model_config.to_dict()).is_causal
    masker = (NextTokenLabeler if is_causal else TokenMasker)(tokenizer, config, rng)
    builder = ExampleBuilder(tokenizer.backend_tokenizer, config, sorted(set(corpus.get("type", []))))
    examples = builder.build_examples(corpus)
    examples = [examples[index] for index in rng.permutation(len(examples))]
    # A decoder does not predict the first token.
    examples = [example for example in examples if masker.is_maskable(example.input_ids[is_causal:]).any()]
    if len(examples) < 2:
        raise UserError(f"{name}'s vocabulary contains no word of your texts. Choose a backbone for their language.")
    validation_count = int(np.clip(len(examples) * VALIDATION_FRACTION, 1, MAX_VALIDATION_EXAMPLES))
    model = (CausalLanguageModel if is_causal else MaskedLanguageModel)(initial_checkpoint, config, builder)
    # The validation examples are masked once, so that each measurement predicts the same tokens.
    measure_loss = partial(compute_mean_loss, model, list(map(masker, examples[:validation_count])), config)
    examples = examples[validation_count:]

    losses = {"before": measure_loss()}
    if model.is_head_untrained:
        logger.info(f"mlm/{name}: the checkpoint has no trained MLM head. Training one first, with the encoder frozen.")
        input_ids = np.concatenate([example.input_ids for example in examples])
        model.initialize_decoder_bias(input_ids[masker.is_maskable(input_ids)])
        trainable = nn.ParameterList(parameter for parameter in model.encoder.parameters() if parameter.requires_grad)
        trainable.requires_grad_(False)
        head_config = config.model_copy(update={"epochs": config.head_epochs})
        train_model(
            model, examples, masker, head_config, rng, f"mlm/{name}, head", get_state_path(output_directory, "head")
        )
        trainable.requires_grad_(True)
        losses["head_trained"] = measure_loss()
    train_model(model, examples, masker, config, rng, f"mlm/{name}", get_state_path(output_directory, "encoder"))
    losses["after"] = measure_loss()
    summary = ", ".join(f"{phase.replace('_', ' ')} {loss:.3f}" for phase, loss in losses.items())
    logger.info(f"mlm/{name}: held-out loss {summary}")
    if distributed.get_rank() == 0:
        tokenizer.save_pretrained(output_directory)
        model.encoder.save(output_directory)
        if config.lora:
            model_config.save_pretrained(output_directory)  # For `load_tokenizer`.
            save_base_model(initial_checkpoint, output_directory)
        remove_states(output_directory)
    return losses
