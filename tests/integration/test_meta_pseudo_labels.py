"""The student's feedback to its teacher in Meta Pseudo Labels training."""

import copy
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from foldwise.config.members import MemberRole, NetworkConfig
from foldwise.config.schema import MetaPseudoLabelConfig
from foldwise.core.dataset import Dataset
from foldwise.members.base import TrainingContext, create_trainer
from foldwise.members.cross_fit import fit_all_rows
from foldwise.neural.modeling.head import LABEL_NOISE, PredictionHead
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.training import meta_pseudo_labels
from foldwise.neural.training.targets import LabeledExample, WeightedTargets
from foldwise.neural.training.trainer import Trainer, seed_rngs
from tests.support.training import (
    CLASSIFICATION_TASK,
    REGRESSION_TASK,
    TRAIN_DATA,
    build_examples,
    make_training_config,
    predict_member,
)


@pytest.mark.parametrize(
    ("task", "labels"),
    [(CLASSIFICATION_TASK, np.eye(2)[(TRAIN_DATA.values[:, 0] > 2) * 1]), (REGRESSION_TASK, TRAIN_DATA.values)],
    ids=["classification", "regression"],
)
def test_expected_feedback_gradient_matches_finite_differences_of_the_student_loss(backbone, task, labels):
    seed_rngs(0)
    training_config = make_training_config(max_grad_norm=1e9)
    examples = build_examples(backbone)
    teacher = SpanModel(backbone, task, training_config)
    student = SpanModel(backbone, task, training_config)
    gold_items = list(map(WeightedTargets.from_labels(task, training_config, labels).attach_targets, examples[:8]))
    unlabeled_examples = examples[8:10]

    def list_label_samples():
        """Return every sample of labels with its probability: all pairs of classes, or a quadrature grid."""
        values = teacher.predict(unlabeled_examples).detach().double().numpy()
        if task.has_probabilities:
            return [(np.eye(2)[[a, b]], values[0, a] * values[1, b]) for a, b in product(range(2), repeat=2)]
        offsets, weights = np.polynomial.hermite_e.hermegauss(7)
        grid = product(zip(offsets, weights / weights.sum(), strict=True), repeat=2)
        return [(values + LABEL_NOISE * np.array([[a], [b]]), p * q) for (a, p), (b, q) in grid]

    def train_student(sampled_labels):
        """Return the sampled items, and the decrease in gold loss after one step on them."""
        trainer = Trainer(copy.deepcopy(student), 1, training_config, "test")
        # Adam's first step is discontinuous in the gradient, which no grid could integrate.
        trainer.backend.optimizer = torch.optim.SGD(trainer.backend.optimizer.param_groups, 0.1)
        items = [
            LabeledExample(example, label[None], np.ones(1), 1)
            for example, label in zip(unlabeled_examples, sampled_labels, strict=True)
        ]
        return items, meta_pseudo_labels.measure_student_improvement(trainer, items, gold_items, training_config)

    def compute_expected_loss(shift):
        teacher.head.linear.bias.data[0] += shift
        loss = -sum(probability * train_student(sample)[1] for sample, probability in list_label_samples())
        teacher.head.linear.bias.data[0] -= shift
        return loss

    for sample, probability in list_label_samples():
        (probability * teacher(meta_pseudo_labels.build_feedback_items(teacher, *train_student(sample)))).backward()
    slope = (compute_expected_loss(0.05) - compute_expected_loss(-0.05)) / 0.1
    assert abs(slope) > 1e-3
    assert teacher.head.linear.bias.grad[0].item() == pytest.approx(slope, rel=0.02)


@pytest.mark.parametrize(
    ("task", "teacher_labels", "gold_labels"),
    [
        (CLASSIFICATION_TASK, np.eye(2)[[0, 1] * 24], np.eye(2)[[1] * 46 + [0] * 2]),
        (REGRESSION_TASK, np.resize([-1.0, 1.0], (48, 1)), np.resize([2.0, 3.0], (48, 1))),
    ],
    ids=["classification", "regression"],
)
def test_feedback_alone_moves_a_biased_teacher_toward_the_gold_labels(
    backbone, tmp_path, monkeypatch, task, teacher_labels, gold_labels
):
    training_config = make_training_config(lr=1e-5, head_lr=0.002, batch_size=2, epochs=1)
    frame = TRAIN_DATA.frame.assign(text="ba")
    directory = tmp_path / "teacher"
    context = TrainingContext(MemberRole(stage="refit", round="refit"), task, frame, backbone)
    member_trainer = create_trainer(NetworkConfig(training=training_config), context)
    fit_all_rows(member_trainer, Dataset(frame, teacher_labels), directory)
    initial_prediction = predict_member(directory, task, frame[:1])[0, 0, -1]
    original_step = Trainer.step

    def step_without_teacher_gold_loss(trainer, items):
        # Only the teacher's steps contain feedback items, whose size is 0.
        if not all(item.size for item in items):
            items = [replace(item, weights=0 * item.weights) for item in items]
        return original_step(trainer, items)

    monkeypatch.setattr(Trainer, "step", step_without_teacher_gold_loss)
    monkeypatch.setattr(PredictionHead, "initialize_from_targets", lambda head, *_: head.linear.weight.data.zero_())
    examples = member_trainer.examples
    targets = WeightedTargets.from_labels(task, training_config, gold_labels)
    meta_config = MetaPseudoLabelConfig(epochs=4, lr_share=1)
    meta_trainer = meta_pseudo_labels.MetaPseudoLabelTrainer(
        member_trainer.fine_tuner, meta_config, examples, targets, examples
    )
    teacher = meta_trainer.train_teacher(directory / "fold0", 0)
    assert teacher.predict(examples[:1])[0, -1] > initial_prediction + 0.05
