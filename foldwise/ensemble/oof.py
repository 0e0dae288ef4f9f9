"""The out-of-fold (OOF) table that the level-2 model is fitted on, and its nested cross-validation splits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from foldwise.core.arrays import BoolArray, FloatArray, IntArray
from foldwise.core.columns import WORD_INDEX, has_words
from foldwise.core.dataset import Dataset
from foldwise.ensemble.features import DOCUMENT
from foldwise.ensemble.fold_effects import transfer_fold_effects
from foldwise.ensemble.pair_features import swap_features
from foldwise.tasks.base import Task
from foldwise.tasks.metrics import METRICS

MIN_CORRELATION_Z_SCORE = 3.0
# An inner split holds out two partitions and fits on the rest.
MIN_PARTITIONS = 3

# Sorted ids of the partitions excluded from a fit. `()` is the fit on all rows, which is exported.
HeldOutPartitions = tuple[int, ...]


@dataclass(frozen=True)
class OofPredictions:
    y_true: FloatArray
    """Rows x outputs, with NaN in blank target cells."""
    members: dict[str, FloatArray]
    """By member key, predictions as rows x outputs."""
    features: pd.DataFrame
    fold_ids: IntArray
    partition_ids: IntArray
    """The units of an inner split: folds, or sets of whole groups within them if there are fewer than three folds."""

    @classmethod
    def from_dataset(
        cls, train_data: Dataset, members: dict[str, FloatArray], features: pd.DataFrame | None = None
    ) -> Self:
        """Build the table from the labeled rows, and each member's predictions in the order of those rows."""
        if features is None and has_words(train_data.frame):  # Decoding needs the document boundaries.
            features = train_data.frame[[DOCUMENT, WORD_INDEX]]
        elif features is None:
            features = pd.DataFrame(index=range(len(train_data)))
        return cls(train_data.values, members, features, train_data.fold_ids, _assign_partitions(train_data.frame))

    def __getitem__(self, mask: BoolArray) -> Self:
        members = {key: values[mask] for key, values in self.members.items()}
        return type(self)(
            self.y_true[mask], members, self.features[mask], self.fold_ids[mask], self.partition_ids[mask]
        )

    @property
    def is_splittable(self) -> bool:
        """False if `only_folds` selects a single group. Any fit on a part of its rows would leak into the others."""
        return len(np.unique(self.partition_ids)) > 1

    def exclude_partitions(self, held_out: HeldOutPartitions) -> Self:
        return self[~np.isin(self.partition_ids, held_out)]

    def shuffle_fold_effects(self, task: Task) -> Self:
        """Make the mean and variance of the members' raw outputs independent of the fold. Use this for fitting only.

        A document's spans share a donor fold, as they share a model.
        """
        donor_fold_ids = np.random.default_rng(0).permutation(self.fold_ids)
        if DOCUMENT in self.features:
            donor_fold_ids = donor_fold_ids[self.features[DOCUMENT].factorize()[0]]
        members = {}
        for key, values in self.members.items():
            logits = transfer_fold_effects(task.invert_activation(values), self.fold_ids, donor_fold_ids)
            members[key] = task.apply_activation(logits)
        return replace(self, members=members)

    def append_swapped_pairs(self, task: Task) -> Self:
        """Append each row of a symmetric task with its texts in the opposite order. Use this for fitting only."""
        members = {key: task.append_swapped_outputs(values) for key, values in self.members.items()}
        features = pd.concat([self.features, swap_features(self.features)], ignore_index=True)
        ids = np.tile([self.fold_ids, self.partition_ids], 2)
        return type(self)(task.append_swapped_outputs(self.y_true), members, features, *ids)

    def select_informative_members(self, keys: Iterable[str]) -> Self:
        """Keep those of `keys` whose correlation with the labels is significant, or else the most correlated one.

        Among many uninformative members some fit a weight search by chance, and each costs inference time.
        """
        row_count = np.isfinite(self.y_true).sum(0).mean()
        z_scores = {
            key: METRICS["pearson"].evaluate(self.y_true, self.members[key]) * np.sqrt(row_count) for key in keys
        }
        min_z_score = min(MIN_CORRELATION_Z_SCORE, max(z_scores.values()))
        return replace(self, members={key: self.members[key] for key in z_scores if z_scores[key] >= min_z_score})

    def get_outer_splits(self) -> list[HeldOutPartitions]:
        """Return one split per fold, or one per partition if there is a single fold."""
        folds = np.unique(self.fold_ids)
        if len(folds) == 1:
            return [(partition,) for partition in np.unique(self.partition_ids).tolist()]
        return [tuple(np.unique(self.partition_ids[self.fold_ids == fold]).tolist()) for fold in folds]

    def get_inner_splits(self, held_out: HeldOutPartitions) -> dict[int, HeldOutPartitions]:
        """Map each remaining partition to the split that also holds it out. Empty unless at least two remain."""
        train_partitions = np.setdiff1d(self.partition_ids, held_out).tolist()
        if len(train_partitions) < 2:
            return {}
        return {partition: tuple(sorted({*held_out, partition})) for partition in train_partitions}

    def get_all_splits(self) -> list[HeldOutPartitions]:
        """Return every split that needs a fit. An inner split that two outer splits share occurs once."""
        outer_splits = [(), *self.get_outer_splits()]
        inner_splits = [split for held_out in outer_splits for split in self.get_inner_splits(held_out).values()]
        return sorted({*outer_splits, *inner_splits})


def _assign_partitions(frame: pd.DataFrame) -> IntArray:
    """A group is never divided, so few groups can give fewer than `MIN_PARTITIONS` partitions."""
    fold_ids = frame["fold"].to_numpy()
    fold_count = len(np.unique(fold_ids))
    if fold_count >= MIN_PARTITIONS:
        return fold_ids
    if fold_count == 2:
        return 2 * fold_ids + frame.groupby("fold")["group"].rank(method="dense").to_numpy(int) % 2
    return frame["group"].factorize()[0] % MIN_PARTITIONS
