"""Fine-tuning on soft targets, with optional token noise, for a fold model, a student, a refit or a distilled model."""

import logging
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.config.training import TrainingConfig
from foldwise.core import columns, distributed
from foldwise.core.arrays import FloatArray
from foldwise.core.files import write_atomically, write_json
from foldwise.neural import hardware
from foldwise.neural.checkpoints import LOSSES_FILE, get_checkpoint_directories
from foldwise.neural.modeling.loading import load_backend_tokenizer
from foldwise.neural.modeling.lora import FrozenBase, save_base_model
from foldwise.neural.modeling.pair_model import get_model_class
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import TOKENIZER_FILE, Example, get_row_indices
from foldwise.neural.training.resumption import get_state_path, remove_states
from foldwise.neural.training.targets import LabeledExample, WeightedTargets
from foldwise.neural.training.trainer import seed_rngs, train_model
from foldwise.neural.training.validation import ValidationRecorder, ValidationSample
from foldwise.tasks.base import Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingPhase:
    """One run of the training loop, with a new optimizer and learning rate schedule."""

    name: str
    examples: list[Example]
    epochs: int
    token_noise: FloatArray | None = None
    """Per row, the fraction of its tokens to replace."""
    batch_multiple: int = 1
    lr_share: float = 1.0
    """Multiplies `lr` and `head_lr`."""


def scale_learning_rates(config: TrainingConfig, factor: float) -> TrainingConfig:
    return config.model_copy(update={"lr": factor * config.lr, "head_lr": factor * config.head_lr})


class FineTuner:
    """Fine-tunes `initial_checkpoint` on soft targets, or continues from the model in `auxiliary_member`."""

    def __init__(
        self,
        member_key: str,
        initial_checkpoint: Path,
        task: Task,
        training_config: TrainingConfig,
        auxiliary_member: Path | None = None,
    ) -> None:
        self.member_key = member_key
        self.initial_checkpoint = initial_checkpoint
        self.auxiliary_member = auxiliary_member
        self.task = task
        self.training_config = hardware.resolve_precision(training_config)
        tokenizer = load_backend_tokenizer(initial_checkpoint)
        self.example_builder = ExampleBuilder(tokenizer, self.training_config, task.span_types, task.symmetric)
        self.frozen_base: FrozenBase | None = None
        """Keeps an adapter's base model loaded from one fold to the next."""

    def build_examples(self, frame: pd.DataFrame, source_name: str, first_row: int = 0) -> list[Example]:
        """Tokenize `frame`, and log how many of its texts exceed `max_length`, as "N `source_name` texts ..."."""
        examples = self.example_builder.build_examples(frame, first_row)
        documents = columns.get_document_indices(frame)[[example.spans[0].row - first_row for example in examples]]
        window_counts = np.bincount(documents)
        limit = f"max_length {self.training_config.max_length}"
        truncated_count = len(set(documents[[example.truncated for example in examples]]))
        has_pairs = columns.has_pairs(frame)  # A pair has no windows, but may have one example per order.
        split_count = 0 if has_pairs else int((window_counts > 1).sum())
        hint = "Raise it" if has_pairs else "Set long_texts: windows"
        truncated_contexts = set(documents[[example.context_truncated for example in examples]])
        for level, count, message in [
            (logging.WARNING, truncated_count, f"are truncated at {limit}. {hint} to read them whole"),
            (logging.INFO, split_count, f"exceed {limit}, and are split into windows"),
            (logging.WARNING, len(truncated_contexts), "have a truncated context"),
        ]:
            if count:
                fraction = count / len(window_counts)
                logger.log(level, f"{self.member_key}: {count} {source_name} texts ({fraction:.1%}) {message}.")
        return examples

    def build_model(self) -> SpanModel:
        model_class = get_model_class(self.task, self.training_config)
        model = model_class(self.initial_checkpoint, self.task, self.training_config)
        model.encoder.add_markers(self.example_builder.markers, self.example_builder.tokenizer)
        model.encoder.prepare_for_training(self.training_config)
        return model

    def load_model(self, checkpoint_directory: Path, **overrides: Any) -> SpanModel:
        """Load a trained model to continue its training, with `overrides` applied to the training keys."""
        config = self.training_config.model_copy(update={"reinit_layers": 0} | overrides)
        model = get_model_class(self.task, config).load(checkpoint_directory, self.task, config)
        model.encoder.prepare_for_training(config)
        return model

    def initialize_model(self, examples: list[Example], targets: WeightedTargets) -> SpanModel:
        """Return the model that training starts from, with its head set to the targets of `examples`."""
        if not self.auxiliary_member:
            model = self.build_model()
            model.initialize_head(examples, targets)
            return model
        model = self.load_model(*get_checkpoint_directories(self.auxiliary_member, 0))
        rows = np.unique(get_row_indices(examples))
        model.head.restandardize(targets.values[rows], targets.weights[rows])
        return model

    def fit(
        self,
        member_directory: Path,
        fold: int,
        phases: list[TrainingPhase],
        targets: WeightedTargets,
        description: str,
        validation: ValidationSample | None = None,
    ) -> None:
        """Train and save one model per seed, except those that an interrupted run completed.

        The head is initialized from the targets of the last phase. With no phase, the untrained model is saved.
        The rows of `validation` are predicted between epochs.
        """
        for seed_index, directory in enumerate(
            get_checkpoint_directories(member_directory, fold, self.training_config.seeds)
        ):
            seed_description = (
                f"{description}, seed {seed_index + 1}" if self.training_config.seeds > 1 else description
            )
            if directory.exists():
                logger.info(f"{seed_description}: kept from an interrupted run.")
                continue
            rng = seed_rngs(self.training_config.seed + seed_index, fold)
            model = self.initialize_model(phases[-1].examples, targets) if phases else self.build_model()
            self.frozen_base = model.encoder.adapter.base if model.encoder.adapter else None
            recorder = ValidationRecorder(validation, self.training_config, seed_index) if validation else None
            losses = []
            for phase_index, phase in enumerate(phases):
                state_path = get_state_path(member_directory, f"{directory.name}-phase{phase_index}")
                losses += self._train_phase(model, phase, targets, rng, seed_description, state_path, recorder)
            if distributed.get_rank() == 0:
                with write_atomically(directory) as temporary_path:
                    model.save(temporary_path)
                    write_json(temporary_path / LOSSES_FILE, losses)
                    if recorder:
                        recorder.save(temporary_path)
                remove_states(member_directory)
            distributed.wait_for_all_ranks()

    def _train_phase(
        self,
        model: SpanModel,
        phase: TrainingPhase,
        targets: WeightedTargets,
        rng: np.random.Generator,
        description: str,
        state_path: Path,
        recorder: ValidationRecorder | None,
    ) -> list[float]:
        def build_item(example: Example) -> LabeledExample:
            if phase.token_noise is not None and (fraction := phase.token_noise[example.spans[0].row]):
                example = self._apply_token_noise(example, fraction, rng)
            return targets.attach_targets(example)

        examples = targets.filter_labeled_examples(phase.examples)
        if not examples:  # A small corpus that is divided among the folds can leave one with no row.
            return []
        overrides = {"epochs": phase.epochs, "batch_size": phase.batch_multiple * self.training_config.batch_size}
        config = scale_learning_rates(self.training_config, phase.lr_share).model_copy(update=overrides)
        if recorder:
            recorder.start_phase(phase.name)
        phase_description = f"{description}, {phase.name}"
        with model.encoder.restrict_vocabulary(examples):
            return train_model(model, examples, build_item, config, rng, phase_description, state_path, recorder)

    def _apply_token_noise(self, example: Example, fraction: float, rng: np.random.Generator) -> Example:
        """Replace `fraction` of the tokens with others from the same text, which works with any tokenizer."""
        input_ids = example.input_ids.copy()
        template = self.example_builder.template
        is_special = np.isin(input_ids, [*template.prefix, *template.middle, *template.suffix])
        candidates = np.flatnonzero(~is_special & (input_ids < self.example_builder.markers.first_id))
        positions = candidates[rng.random(len(candidates)) < fraction]
        input_ids[positions] = rng.choice(input_ids[candidates], len(positions))
        return replace(example, input_ids=input_ids)

    def save_shared_files(self, member_directory: Path) -> None:
        """Save the tokenizer, and the base model if the folds are adapters."""
        if self.training_config.lora:
            save_base_model(self.initial_checkpoint, member_directory)
        # Truncation is enabled for programs that feed the ONNX graph themselves.
        tokenizer = copy(self.example_builder.tokenizer)
        tokenizer.enable_truncation(self.training_config.max_length or 0)
        with write_atomically(member_directory / TOKENIZER_FILE) as temporary_path:
            tokenizer.save(str(temporary_path))
