"""The loss of a student: temperature, soft labels on the gold rows, sharpening, and the last stage on gold rows."""

import numpy as np
import pytest
import torch

from foldwise.config.members import MemberRole, NetworkConfig
from foldwise.config.training import StudentScheduleConfig
from foldwise.members.base import FoldData, TrainingContext, create_trainer
from foldwise.neural.batch_shape import BatchShape
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.training import fine_tuning
from foldwise.neural.training.meta_pseudo_labels import build_feedback_items
from foldwise.neural.training.targets import WeightedTargets, sharpen_labels
from tests.support.multilabel import MULTILABEL_TASK
from tests.support.training import (
    CLASSIFICATION_TASK,
    REGRESSION_TASK,
    REVIEWS,
    TRAIN_DATA,
    build_examples,
    make_training_config,
)

SOFT_LABEL_CASES = [(CLASSIFICATION_TASK, [0.9, 0.1]), (MULTILABEL_TASK, [0.9, 0.02, 0.4])]


def build_constant_model(backbone, task, prediction, **changes):
    model = SpanModel(backbone, task, make_training_config(**changes))
    model.head.linear.weight.data.zero_()
    model.head.linear.bias.data.copy_(torch.as_tensor(task.invert_activation(np.array([prediction]))[0]))
    return model


def build_item(backbone, task, gold_label, soft_label, fraction, temperature):
    targets = WeightedTargets(np.array([gold_label], float), np.ones(1))
    targets = targets.mix_teacher_labels(task, np.array([soft_label]), fraction, temperature)
    return targets.attach_targets(build_examples(backbone, REVIEWS[:1])[0])


@pytest.mark.parametrize(("task", "soft_label"), SOFT_LABEL_CASES)
@pytest.mark.parametrize(("temperature", "loss"), [(5, "auto"), (1, "focal")])
def test_distillation_loss_is_minimal_at_the_teachers_probabilities(backbone, task, soft_label, temperature, loss):
    model = build_constant_model(backbone, task, soft_label, loss=loss)
    model([build_item(backbone, task, np.eye(len(soft_label))[1], soft_label, 1, temperature)]).backward()
    assert model.head.linear.bias.grad.abs().max() < 1e-5


def test_mixed_loss_matches_hintons_formula_with_padding(backbone):
    prediction = np.array([0.3, 0.7])
    soft_label = np.array([0.9, 0.1])
    model = build_constant_model(backbone, CLASSIFICATION_TASK, prediction)
    item = build_item(backbone, CLASSIFICATION_TASK, [0, 1], soft_label, 0.25, 2)
    student, teacher = (np.sqrt(values) / np.sqrt(values).sum() for values in (prediction, soft_label))
    expected = -0.75 * np.log(0.7) - 0.25 * 4 * teacher @ np.log(student)
    assert model([item]).item() == pytest.approx(expected, rel=1e-5)
    arrays = model.collate_targets([item], BatchShape.from_examples([item.example])._replace(span_count=4))
    batch = {name: torch.as_tensor(array) for name, array in arrays.items()}
    assert model.compute_loss(model.encoder([item.example]), batch).item() == pytest.approx(expected, rel=1e-5)


def test_blank_gold_cell_learns_only_from_the_teacher(backbone):
    model = build_constant_model(backbone, MULTILABEL_TASK, [0.5, 0.5, 0.5])
    model([build_item(backbone, MULTILABEL_TASK, [1, np.nan, 0], [0.5, 0.9, 0.5], 0.5, 1)]).backward()
    np.testing.assert_allclose(model.head.linear.bias.grad, [-0.25, -0.2, 0.25], atol=1e-6)


def test_meta_feedback_is_the_likelihood_under_focal_loss(backbone):
    model = build_constant_model(backbone, CLASSIFICATION_TASK, [0.3, 0.7], loss="focal")
    item = build_item(backbone, CLASSIFICATION_TASK, [0, 1], [0.5, 0.5], 0, 1)
    assert model([item]).item() == pytest.approx(-(0.3**2) * np.log(0.7), rel=1e-5)
    assert model(build_feedback_items(model, [item], 2)).item() == pytest.approx(-2 * np.log(0.7), rel=1e-5)


def test_sharpen_labels_scales_values_around_their_mean():
    sharpened = sharpen_labels(REGRESSION_TASK, np.array([[9.0], [np.nan], [11.0]]), 1.5)
    np.testing.assert_allclose(sharpened[:, 0], [8.5, np.nan, 11.5])


def test_sharpen_labels_raises_a_rare_class_where_it_exceeds_its_mean():
    probabilities = np.array([0.2, 0.01, 0.01, 0.01])
    sharpened = sharpen_labels(CLASSIFICATION_TASK, np.column_stack([1 - probabilities, probabilities]), 1.5)
    assert (sharpened[:, 1] > probabilities).tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({}, [(34, 3, 0.01)]),
        ({"gold_epochs": 1, "gold_lr_share": 0.5}, [(34, 3, 0.01), (24, 1, 0.005)]),
        ({"schedule": "two_stage", "gold_lr_share": 0.5}, [(10, 2, 0.01), (24, 3, 0.005)]),
    ],
)
def test_student_schedule_sets_rows_epochs_and_learning_rates(backbone, tmp_path, monkeypatch, schedule, expected):
    runs = []

    def record_run(model, examples, build_item, config, *_):
        runs.append((len(examples), config.epochs, config.lr))
        return []

    monkeypatch.setattr(fine_tuning, "train_model", record_run)
    role = MemberRole(stage="student", round="student1")
    config = NetworkConfig(training=make_training_config(), schedule=StudentScheduleConfig(**schedule))
    trainer = create_trainer(config, TrainingContext(role, REGRESSION_TASK, REVIEWS, backbone, REVIEWS[:10]))
    validation_mask = TRAIN_DATA.fold_ids == 0
    labels = np.where(validation_mask[:, None], np.nan, TRAIN_DATA.values)
    trainer.fit_fold(FoldData(0, labels, np.ones(48), validation_mask, np.zeros((10, 1)), "test"), tmp_path)
    assert runs == expected
