"""Filtering of pseudo-labels, and how a student weights and perturbs them."""

import numpy as np
import pandas as pd
import pytest

from foldwise.config.plans import PseudoLabelPlan
from foldwise.config.training import StudentScheduleConfig
from foldwise.core.dataset import Dataset
from foldwise.members.base import load_member
from foldwise.members.manifest import MemberManifest
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.training.targets import WeightedTargets
from foldwise.pipeline.training.pseudo_labels import combine_teachers
from tests.support.tiny_models import make_reviews
from tests.support.training import (
    CLASSIFICATION_TASK,
    REGRESSION_TASK,
    REVIEWS,
    TRAIN_DATA,
    build_examples,
    cross_fit_network,
    make_training_config,
)

EXTERNAL_FRAME = pd.DataFrame({"id": list("abcdef"), "text": "x"})


def build_pseudo_labels(task, external_frame, predictions_by_teacher, **filters):
    """Combine equally weighted teachers, each with predictions of the shape folds x rows x outputs."""
    teachers = {f"teacher{index}": 1.0 for index in range(len(predictions_by_teacher))}
    plan = PseudoLabelPlan(round="student1", teachers=teachers, selection=filters, meta=None)
    manifest = MemberManifest(kind="network", folds=len(predictions_by_teacher[0]))
    return combine_teachers(plan, task, external_frame, predictions_by_teacher, manifest)


def list_kept_ids(task, predictions_by_teacher, **filters):
    labels = build_pseudo_labels(task, EXTERNAL_FRAME, predictions_by_teacher, **filters)
    return ["".join(labels.frame["id"][labels.fold_ids == fold]) for fold in range(labels.fold_count)]


def test_confidence_filter_keeps_a_rare_class():
    probabilities = np.array([0.01, 0.3, 0.02, 0.4, 0.6, 0.55])
    predictions = np.column_stack([1 - probabilities, probabilities])[None]
    assert list_kept_ids(CLASSIFICATION_TASK, [predictions], keep_confident=0.5) == ["ace"]


def test_agreement_filter_uses_the_teachers_of_each_fold():
    predictions_by_teacher = np.zeros((2, 2, 6, 1))
    predictions_by_teacher[1, :, :, 0] = [[0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0]]
    assert list_kept_ids(REGRESSION_TASK, predictions_by_teacher, keep_agreed=0.5) == ["abc", "def"]


def test_share_per_fold_gives_each_fold_one_shard():
    assert list_kept_ids(REGRESSION_TASK, [np.zeros((3, 6, 1))], share_per_fold=True) == ["ad", "be", "cf"]


@pytest.mark.parametrize("row_count", [1, 7])
def test_predict_fold_shards_matches_predicting_the_whole_corpus(backbone, tmp_path, row_count):
    cross_fit_network(backbone, REGRESSION_TASK, TRAIN_DATA, make_training_config(epochs=1), tmp_path)
    teacher = load_member(tmp_path, REGRESSION_TASK)
    frame = make_reviews(row_count, seed=3)
    expected = build_pseudo_labels(REGRESSION_TASK, frame, [teacher.predict(frame).values], share_per_fold=True)
    actual = build_pseudo_labels(
        REGRESSION_TASK, frame, [[teacher.predict_fold_shards(frame)] * 2], share_per_fold=True
    )
    assert len(actual) == row_count
    pd.testing.assert_frame_equal(actual.frame, expected.frame)
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-5)


@pytest.mark.parametrize(("weight", "kept_count", "expected_mean"), [(1, 24, 0.5), (3, 24, 0.75), (1, 6, 0.2)])
def test_student_weights_only_the_kept_pseudo_labels(backbone, tmp_path, weight, kept_count, expected_mean):
    train_data = Dataset(TRAIN_DATA.frame.assign(text="ba"), np.zeros((48, 1)))
    external_frame = REVIEWS[:24].assign(text="ba")
    oof = cross_fit_network(
        backbone,
        REGRESSION_TASK,
        train_data,
        make_training_config(batch_size=48, head_lr=1e-3),
        tmp_path / "student",
        StudentScheduleConfig(pseudo_weight=weight),
        external_frame=external_frame,
        pseudo_labels=build_pseudo_labels(REGRESSION_TASK, external_frame[:kept_count], [np.ones((2, kept_count, 1))]),
    )
    assert oof.values.mean() == pytest.approx(expected_mean, abs=0.02)


def test_class_weights_are_not_applied_to_pseudo_labels():
    gold_targets = WeightedTargets.from_labels(
        CLASSIFICATION_TASK, make_training_config(class_weights={"yes": 3}), np.eye(2)
    )
    targets = gold_targets.append_pseudo_labels(np.array([[0.9, 0.1], [np.nan, np.nan]]), 1.0)
    assert targets.values[2].tolist() == [0.9, 0.1]
    assert targets.weights.tolist() == [0.5, 1.5, 1, 0]


def test_token_noise_changes_only_pseudo_labeled_rows(backbone, tmp_path, monkeypatch):
    external_frame = make_reviews(100, seed=3)
    items = []
    forward = SpanModel.forward
    monkeypatch.setattr(SpanModel, "forward", lambda model, batch: items.extend(batch) or forward(model, batch))
    cross_fit_network(
        backbone,
        REGRESSION_TASK,
        TRAIN_DATA,
        make_training_config(epochs=1),
        tmp_path / "student",
        StudentScheduleConfig(noise=0.3),
        external_frame=external_frame,
        pseudo_labels=build_pseudo_labels(REGRESSION_TASK, external_frame, [np.zeros((2, 100, 1))]),
    )
    clean_examples = build_examples(backbone, pd.concat([REVIEWS, external_frame]))
    input_ids_by_row = {item.example.spans[0].row: item.example.input_ids for item in items}
    changed_masks = {row: input_ids != clean_examples[row].input_ids for row, input_ids in input_ids_by_row.items()}
    assert not any(mask.any() if row < 48 else mask[[0, -1]].any() for row, mask in changed_masks.items())
    changed_fraction = np.concatenate([mask[1:-1] for row, mask in changed_masks.items() if row >= 48]).mean()
    assert changed_fraction == pytest.approx(0.27, abs=0.05)
