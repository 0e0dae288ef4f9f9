"""The tables that stages exchange, stored as Parquet.

Outputs are stored by position (`output_0`, ...), so that a user's column name cannot collide with an internal one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from foldwise.core.arrays import BoolArray, FloatArray, IntArray
from foldwise.core.files import write_atomically

OUTPUT_PREFIX = "output_"


@dataclass(frozen=True)
class Dataset:
    """Rows of text, or of ids alone, with gold labels, pseudo-labels or predictions."""

    frame: pd.DataFrame
    """The applicable columns of `core.columns`."""
    values: FloatArray
    """Rows x outputs."""

    def __post_init__(self) -> None:
        if len(self.frame) != len(self.values):
            raise ValueError(f"frame has {len(self.frame)} rows, but values has {len(self.values)}")

    @classmethod
    def create_empty(cls) -> Self:
        """Return a table without rows, as the output of a stage that is switched off."""
        return cls(pd.DataFrame({"id": pd.Series(dtype=str), "fold": pd.Series(dtype=int)}), np.empty((0, 0)))

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, mask: np.ndarray) -> Self:
        return type(self)(self.frame[mask], self.values[mask])

    @property
    def fold_ids(self) -> IntArray:
        return self.frame["fold"].to_numpy()

    @property
    def fold_count(self) -> int:
        return int(self.fold_ids.max()) + 1

    @property
    def sample_weights(self) -> FloatArray:
        return self.frame["weight"].to_numpy() if "weight" in self.frame else np.ones(len(self))

    @property
    def labeled_mask(self) -> BoolArray:
        """Whether each row has a value for at least one output."""
        return np.asarray(np.isfinite(self.values).any(1))

    def get_fold_mask(self, folds: Sequence[int]) -> BoolArray:
        """Return which rows are in `folds`. An empty sequence selects all rows."""
        return np.isin(self.fold_ids, folds) if folds else np.ones(len(self), bool)

    def get_values_by_id(self, ids: pd.Series) -> FloatArray:
        """Return the values in the order of `ids`, which must be a permutation of this table's ids."""
        indices = pd.Index(self.frame["id"]).get_indexer(pd.Index(ids))
        if len(ids) != len(self) or (indices < 0).any():
            raise ValueError(f"the {len(ids)} requested ids are not those of the table's {len(self)} rows")
        return self.values[indices]

    def save(self, path: Path) -> None:
        outputs = pd.DataFrame(self.values).add_prefix(OUTPUT_PREFIX)
        save_frame(pd.concat([self.frame.reset_index(drop=True), outputs], axis=1), path)

    @classmethod
    def load(cls, path: Path) -> Self:
        frame = pd.read_parquet(path)
        output_columns = [name for name in frame.columns if name.startswith(OUTPUT_PREFIX)]
        return cls(frame.drop(columns=output_columns), frame[output_columns].to_numpy(np.float64))


def save_frame(frame: pd.DataFrame, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        frame.to_parquet(temporary_path, index=False)
