"""The layout of a neural member's fold checkpoints. Imports no torch."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from foldwise.core.arrays import FloatArray, IntArray

HEAD_FILE = "head.safetensors"
LOSSES_FILE = "losses.json"
RECURRENT_CONFIG_FILE = "recurrent.json"
VALIDATION_FILE = "validation.npz"


def get_checkpoint_directories(member_directory: Path, fold: int, seed_count: int = 1) -> list[Path]:
    """Return one directory per seed."""
    return [member_directory / (f"fold{fold}-{index}" if index else f"fold{fold}") for index in range(seed_count)]


class EpochPredictions(NamedTuple):
    """One model's predictions of validation rows during training. An exported model does not include them."""

    rows: IntArray
    """Ascending indices into the training rows."""
    phases: np.ndarray
    """The name of each epoch's phase."""
    values: FloatArray
    """All epochs but the last x rows x outputs."""

    def save(self, checkpoint_directory: Path) -> None:
        np.savez_compressed(checkpoint_directory / VALIDATION_FILE, **self._asdict())

    @classmethod
    def load(cls, checkpoint_directory: Path) -> Self:
        with np.load(checkpoint_directory / VALIDATION_FILE) as arrays:
            return cls(**arrays)
