"""Meta Pseudo Labels (Pham et al., 2021): a teacher learns from how much its labels improve a student on gold labels.

A teacher's loss against its own soft output has no gradient. So labels are sampled from its prediction, and it raises
the likelihood of those that lowered the student's loss by more than the baseline: a score-function (REINFORCE)
estimate of the gradient of that loss. The gold labels are the fold's training rows. The student here is discarded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path

import numpy as np
import torch

from foldwise.config.schema import MetaPseudoLabelConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.progress import create_progress_bar
from foldwise.neural import hardware
from foldwise.neural.inference import InferenceModel
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.tokenization.examples import Example, batch_by_token_budget
from foldwise.neural.training.fine_tuning import FineTuner, scale_learning_rates
from foldwise.neural.training.resumption import Stateful, iter_resumable_steps
from foldwise.neural.training.targets import LabeledExample, TeacherTargets, WeightedTargets
from foldwise.neural.training.trainer import (
    Trainer,
    compute_mean_loss,
    count_training_steps,
    iter_shuffled_batches,
    seed_rngs,
)

BASELINE_DECAY = 0.9


@dataclass(frozen=True)
class MetaPseudoLabelTrainer:
    fine_tuner: FineTuner
    meta_config: MetaPseudoLabelConfig
    labeled_examples: list[Example]
    targets: WeightedTargets
    unlabeled_examples: list[Example]

    def train_teacher(self, checkpoint_directory: Path, fold: int, state_path: Path | None = None) -> InferenceModel:
        """Continue to train the fold model in `checkpoint_directory`, and return it without saving it.

        The loop saves its state in `state_path` periodically, and resumes from there.
        """
        config = self.fine_tuner.training_config
        description = f"{self.fine_tuner.member_key} fold {fold + 1}"
        rng = seed_rngs(config.seed, fold, 1)
        student = self.fine_tuner.initialize_model(self.labeled_examples, self.targets)
        # The teacher has no dropout, so that its gradient is that of the distribution that the labels are sampled from.
        teacher = self.fine_tuner.load_model(checkpoint_directory, dropout=0.0)

        student_config = config.model_copy(update={"epochs": self.meta_config.epochs, "awp": 0.0, "ema": 0.0})
        teacher_config = scale_learning_rates(student_config, self.meta_config.lr_share)
        # Gold items share their batches with feedback items, so they need a distillation term too, of weight 0.
        teacher_targets = self.targets.mix_teacher_labels(self.fine_tuner.task, self.targets.values, 0.0)
        step_count = count_training_steps(self.unlabeled_examples, student_config)
        student_trainer = Trainer(student, step_count, student_config, description)
        teacher_trainer = Trainer(teacher, step_count, teacher_config, description)
        reward_normalizer = _RewardNormalizer()
        unlabeled_batches = iter_shuffled_batches(self.unlabeled_examples, student_config, rng)
        labeled_epochs = (iter_shuffled_batches(self.labeled_examples, student_config, rng) for _ in count())
        batches = list(zip(unlabeled_batches, chain.from_iterable(labeled_epochs), strict=False))
        components: list[Stateful] = [student_trainer, teacher_trainer, reward_normalizer]
        with create_progress_bar(description, step_count, "step") as bar:
            for step_index in iter_resumable_steps(
                step_count, state_path, student_trainer.describe_setup(), rng, components
            ):
                unlabeled, labeled = batches[step_index]
                gold_items = list(map(self.targets.attach_targets, labeled))
                sampled_items = list(sample_labels(teacher, unlabeled, config, rng))
                improvement = measure_student_improvement(student_trainer, sampled_items, gold_items, config)
                reward = self.meta_config.feedback * reward_normalizer.normalize_reward(improvement)
                feedback_items = build_feedback_items(teacher, sampled_items, reward)
                teacher_trainer.step([*map(teacher_targets.attach_targets, labeled), *feedback_items])
                bar.update(step_index + 1 - bar.n)
        teacher_trainer.finish()
        return InferenceModel(teacher, config, description)


def sample_labels(
    teacher: SpanModel, examples: list[Example], config: TrainingConfig, rng: np.random.Generator
) -> Iterator[LabeledExample]:
    """Yield each example with labels that are sampled from the teacher's prediction."""
    is_padded = not teacher.encoder.supports_packed_batches
    for batch in batch_by_token_budget(examples, hardware.get_token_budget(config), is_padded):
        with torch.no_grad(), hardware.autocast(config):
            labels = teacher.head.sample_labels(teacher.predict(batch).cpu().double().numpy(), rng)
        span_stops = np.cumsum([len(example.spans) for example in batch])
        for example, span_labels in zip(batch, np.split(labels, span_stops), strict=False):
            span_weights = np.array([span.weight for span in example.spans])
            yield LabeledExample(example, span_labels, span_weights, span_weights.sum())


def measure_student_improvement(
    trainer: Trainer,
    sampled_items: Sequence[LabeledExample],
    gold_items: Sequence[LabeledExample],
    config: TrainingConfig,
) -> float:
    """Take one step on `sampled_items`, and return how much it lowered the loss on `gold_items`."""
    initial_loss = compute_mean_loss(trainer.model, gold_items, config)
    trainer.step(sampled_items)
    return initial_loss - compute_mean_loss(trainer.model, gold_items, config)


def build_feedback_items(teacher: SpanModel, items: Sequence[LabeledExample], reward: float) -> list[LabeledExample]:
    """Reweight `items`, so that their summed loss is `reward` times the negative log-likelihood of their labels.

    The weight goes to the distillation loss, which is that likelihood whatever the configured `loss`.
    """
    weight = reward * teacher.head.reward_scale
    feedback_items = []
    for item in items:
        targets = TeacherTargets(item.values, np.full(len(item.values), weight))
        feedback_items.append(replace(item, weights=np.zeros(len(item.values)), size=0, teacher=targets))
    return feedback_items


class _RewardNormalizer:
    """Standardizes rewards by their moving mean and variance, so that learning rate and loss scale have no effect."""

    def __init__(self) -> None:
        self.baseline: float | None = None
        self.variance = 0.0

    def get_state(self) -> tuple[float | None, float]:
        return self.baseline, self.variance

    def load_state(self, state: tuple[float | None, float]) -> None:
        self.baseline, self.variance = state

    def normalize_reward(self, reward: float) -> float:
        reward = float(reward)  # A checkpoint cannot hold a NumPy scalar.
        baseline = reward if self.baseline is None else self.baseline
        self.baseline = BASELINE_DECAY * baseline + (1 - BASELINE_DECAY) * reward
        self.variance = BASELINE_DECAY * self.variance + (1 - BASELINE_DECAY) * (reward - baseline) ** 2
        return (reward - baseline) / self.variance**0.5 if self.variance else 0.0
