"""The cross-validation loop, with a trainer that only records its calls."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from foldwise.config.members import MemberRole, TfidfConfig
from foldwise.core import distributed
from foldwise.core.errors import UserError
from foldwise.core.files import read_json, write_json
from foldwise.members.base import MemberTrainer, TrainingContext, load_member
from foldwise.members.cross_fit import PRIVATE_STORE_DIRECTORY, cross_fit, fit_all_rows
from tests.support.project import ROOT
from tests.support.training import REGRESSION_TASK, TRAIN_DATA


class RecordingTrainer(MemberTrainer):
    """Predicts the fold's index, and raises InterruptedError in `failing_fold`."""

    def __init__(self, failing_fold=None):
        role = MemberRole(stage="finetune", round="finetune", name="a")
        super().__init__(TfidfConfig(), TrainingContext(role, REGRESSION_TASK, TRAIN_DATA.frame))
        self.failing_fold = failing_fold
        self.calls = []

    def fit_fold(self, fold_data, directory):
        if fold_data.fold == self.failing_fold:
            raise InterruptedError
        self.calls.append(fold_data)

    def predict_validation_rows(self, fold_data, directory):
        return np.full((fold_data.validation_mask.sum(), 1), float(fold_data.fold))


def test_cross_fit_masks_exactly_the_validation_labels(tmp_path):
    trainer = RecordingTrainer()
    oof = cross_fit(trainer, TRAIN_DATA, tmp_path)
    assert [fold_data.fold for fold_data in trainer.calls] == [0, 1]
    for fold_data in trainer.calls:
        expected_labels = np.where(TRAIN_DATA.fold_ids[:, None] == fold_data.fold, np.nan, TRAIN_DATA.values)
        np.testing.assert_array_equal(fold_data.labels, expected_labels)
    assert oof.get_values_by_id(TRAIN_DATA.frame["id"])[:, 0].tolist() == TRAIN_DATA.fold_ids.tolist()


def test_fit_all_rows_trains_one_model_on_every_label(tmp_path):
    trainer = RecordingTrainer()
    pseudo_labels = np.ones((3, 1))
    fit_all_rows(trainer, TRAIN_DATA, tmp_path, pseudo_labels)
    (fold_data,) = trainer.calls
    np.testing.assert_array_equal(fold_data.labels, TRAIN_DATA.values)
    assert fold_data.pseudo_labels is pseudo_labels
    assert read_json(tmp_path / "member.json")["folds"] == 1


def test_cross_fit_resumes_after_the_completed_folds(tmp_path):
    with pytest.raises(InterruptedError):
        cross_fit(RecordingTrainer(failing_fold=1), TRAIN_DATA, tmp_path)
    trainer = RecordingTrainer()
    oof = cross_fit(trainer, TRAIN_DATA, tmp_path)
    assert [fold_data.fold for fold_data in trainer.calls] == [1]
    assert oof.values[:, 0].tolist() == TRAIN_DATA.fold_ids.tolist()
    assert not (tmp_path / PRIVATE_STORE_DIRECTORY).exists()


@pytest.mark.parametrize(("is_resumed", "expected_fit_count"), [(False, 1), (True, 0)], ids=["fresh", "resumed"])
def test_cross_fit_ranks_agree_on_completed_folds(tmp_path, monkeypatch, is_resumed, expected_fit_count):
    """Two threads are the ranks of one data-parallel group. Rank 1 leaves each barrier late."""
    if is_resumed:
        with suppress(InterruptedError):
            cross_fit(RecordingTrainer(failing_fold=1), TRAIN_DATA, tmp_path)
    state = threading.local()
    barrier = threading.Barrier(2, timeout=20)

    def wait_for_all_ranks():
        barrier.wait()
        time.sleep(0.2 * state.rank)

    def count_fits(rank):
        state.rank = rank
        trainer = RecordingTrainer()
        cross_fit(trainer, TRAIN_DATA, tmp_path, only_folds=[0])
        return len(trainer.calls)

    monkeypatch.setattr(distributed, "get_rank", lambda: state.rank)
    monkeypatch.setattr(distributed, "wait_for_all_ranks", wait_for_all_ranks)
    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(count_fits, [0, 1])) == [expected_fit_count] * 2


@pytest.mark.parametrize(
    ("predictions", "error_type", "message"),
    [
        (np.zeros((23, 1)), ValueError, r"must have shape \(24, 1\), got \(23, 1\)"),
        (np.full((24, 1), np.nan), UserError, "finetune/a fold 1/2: predictions are not finite"),
    ],
)
def test_cross_fit_requires_one_finite_prediction_per_row(tmp_path, predictions, error_type, message):
    trainer = RecordingTrainer()
    trainer.predict_validation_rows = lambda *_: predictions
    with pytest.raises(error_type, match=message):
        cross_fit(trainer, TRAIN_DATA, tmp_path)


def test_cross_fit_is_the_only_caller_of_fit_fold():
    paths = [*(ROOT / "foldwise").rglob("*.py"), *(ROOT / "stages").glob("*.py")]
    assert [path.name for path in paths if ".fit_fold(" in path.read_text()] == ["cross_fit.py"]


def test_load_member_names_an_unknown_kind(tmp_path):
    write_json(tmp_path / "member.json", {"kind": "future", "folds": 2})
    with pytest.raises(UserError, match="no member kind 'future'"):
        load_member(tmp_path, REGRESSION_TASK)
