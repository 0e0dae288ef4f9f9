"""What both forms of import share: their result, and the comparison of fold assignments."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.core.arrays import IntArray
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.members.manifest import MemberManifest


class ImportedMember(NamedTuple):
    """A member that has passed validation."""

    manifest: MemberManifest
    oof: Dataset
    """The id, fold and out-of-fold prediction of each row in the scored folds."""
    save_files: Callable[[Path], object]
    """Writes the files that the member predicts from into a directory."""


def validate_same_folds(fold_ids: IntArray, imported_folds: np.ndarray, location: object, hint: str) -> None:
    """Raise unless both arrays, which have one entry per row, define the same partition. Fold names may differ.

    With other folds, the level-2 model would be fitted and scored on predictions of the same member models.
    """
    row_counts = pd.crosstab(fold_ids, imported_folds).to_numpy()
    matched_count = min(row_counts.max(0).sum(), row_counts.max(1).sum())
    if matched_count < len(fold_ids):
        fold_count, imported_count = row_counts.shape
        raise UserError(
            f"{location}: its {imported_count} folds differ from this project's {fold_count} in at least "
            f"{len(fold_ids) - matched_count:,} of {len(fold_ids):,} rows, so a blend's CV score would leak. {hint}"
        )
