"""A lookup table of imported predictions. It has no model and no trainer, so it predicts only the test rows.

A row is found by a digest of its id and its inputs. An id alone would match another text, as row numbers always do.
"""

import json
from collections.abc import Sequence
from functools import partial
from hashlib import blake2b
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core.arrays import Arrays, FloatArray, IntArray
from foldwise.core.columns import select_member_inputs
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError, format_names
from foldwise.core.pairs import sort_pairs
from foldwise.members.base import FoldPredictions, Member
from foldwise.members.linear import run_fold_arrays, save_fold_arrays
from foldwise.tasks.base import Task

# All folds share one table, which is stored as that of this fold.
TABLE_FOLD = 0


class LookupMember(Member):
    def predict_folds(self, frame: pd.DataFrame, folds: Sequence[int]) -> FoldPredictions:
        values = run_fold_arrays(self.cache, self.directory, TABLE_FOLD, partial(self._look_up_rows, frame))
        return FoldPredictions(np.stack([values] * len(folds)), np.zeros(len(frame), bool))

    def _look_up_rows(self, frame: pd.DataFrame, table: Arrays) -> FloatArray:
        indices = pd.Index(table["digests"]).get_indexer(pd.Index(_hash_rows(frame)))
        if (indices < 0).any():
            assert self.manifest.role
            raise UserError(
                f"this model cannot predict new text, because its member {self.manifest.role.key} has only imported "
                "predictions of the test rows. No test row has the id and the text of "
                f"{format_names(frame['id'][indices < 0], max_count=3)}. List that member in blend.exclude and run "
                "`dvc repro`, or use a refitted or averaged model."
            )
        return table["values"][indices]


def save_lookup_table(predictions: Dataset, task: Task, directory: Path) -> None:
    """Save `predictions`, whose frame has the ids and inputs, in the member's `directory`. No text is stored."""
    frame = predictions.frame
    values = predictions.values
    if task.symmetric:  # `Member.predict` asks for each pair in sorted order.
        frame, swapped_mask = sort_pairs(frame)
        values = np.where(swapped_mask[:, None], values[:, task.swap_indices], values)
    save_fold_arrays({"digests": _hash_rows(frame), "values": values}, directory, TABLE_FOLD)


def _hash_rows(frame: pd.DataFrame) -> IntArray:
    columns = [frame["id"].str.strip(), *(column for _, column in select_member_inputs(frame).items())]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return np.frombuffer(b"".join(blake2b(json.dumps(row).encode(), digest_size=8).digest() for row in rows), "<i8")


MEMBER = LookupMember
