"""Per-epoch predictions of a fold's validation rows. They need no labels, and do not change the training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from foldwise.config.training import TrainingConfig
from foldwise.core import tracking
from foldwise.neural import hardware
from foldwise.neural.checkpoints import EpochPredictions
from foldwise.neural.inference import InferenceModel
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.tokenization.examples import Example, select_examples
from foldwise.neural.training.trainer import Trainer


@dataclass(frozen=True)
class ValidationSample:
    examples: list[Example]
    """Those of all training rows."""
    row_mask: np.ndarray
    """The rows to predict."""


class ValidationRecorder:
    """Predicts the result of each epoch when the next one starts, so the last is left to the saved model."""

    def __init__(self, sample: ValidationSample, config: TrainingConfig, seed_index: int) -> None:
        self.examples, self.output_mask = select_examples(sample.examples, sample.row_mask)
        self.rows = np.flatnonzero(sample.row_mask)
        self.config = config
        self.seed_index = seed_index
        self.phase_name = ""
        self.phase_names: list[str] = []
        """One per started epoch."""
        self.predictions: list[torch.Tensor] = []

    def start_phase(self, name: str) -> None:
        self.phase_name = name

    def start_epoch(self, trainer: Trainer) -> None:
        if self.phase_names:
            assert isinstance(trainer.model, SpanModel)
            device = hardware.get_device()
            # A custom head may draw random numbers in evaluation mode too.
            with trainer.use_averaged_weights(), torch.random.fork_rng([device] if device.type == "cuda" else []):
                model = InferenceModel(trainer.model, self.config, "validate", is_training=True)
                values = model.predict(self.examples)[self.output_mask]
            self.predictions.append(torch.as_tensor(values, dtype=torch.float32))
            suffix = f"/seed {self.seed_index + 1}" if self.config.seeds > 1 else ""
            tracking.log_validation(self.rows, values, len(self.phase_names), suffix)
        self.phase_names.append(self.phase_name)

    def save(self, checkpoint_directory: Path) -> None:
        values = np.array([tensor.numpy() for tensor in self.predictions], np.float32)
        EpochPredictions(self.rows.astype(np.int32), np.array(self.phase_names, str), values).save(checkpoint_directory)

    def get_state(self) -> Any:
        return self.phase_names, self.predictions

    def load_state(self, state: Any) -> None:
        self.phase_names, self.predictions = state
