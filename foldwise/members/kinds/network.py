"""A neural network that is fine-tuned end to end, on gold labels alone or as a student on pseudo-labels too."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.config.members import NetworkConfig
from foldwise.config.training import StudentScheduleConfig
from foldwise.core.arrays import FloatArray
from foldwise.members.base import FoldData, MemberTrainer, TrainingContext, load_member
from foldwise.members.curves import log_last_epoch, sample_validation_rows
from foldwise.members.neural_base import BaseNeuralMember
from foldwise.neural.checkpoints import get_checkpoint_directories
from foldwise.neural.inference import load_cache_entry
from foldwise.neural.tokenization.examples import Example, select_examples
from foldwise.neural.training.fine_tuning import FineTuner, TrainingPhase
from foldwise.neural.training.targets import WeightedTargets, sharpen_labels
from foldwise.neural.training.validation import ValidationSample


class NeuralMember(BaseNeuralMember):
    def predict_examples(self, examples: Iterable[Example], folds: Sequence[int]) -> FloatArray:
        seed_count = self.training_config.seeds
        directories = [path for fold in folds for path in get_checkpoint_directories(self.directory, fold, seed_count)]
        streams = zip(directories, tee(examples, len(directories)), strict=True)
        values = np.stack([self._predict_checkpoint(directory, stream) for directory, stream in streams])
        return values.reshape(len(folds), seed_count, *values.shape[1:]).mean(1)

    def _predict_checkpoint(self, directory: Path, examples: Iterable[Example]) -> FloatArray:
        is_single_model = len(self.manifest.trained_folds) * self.training_config.seeds == 1
        load = partial(load_cache_entry, directory, self.task, self.training_config, self.cache.device, is_single_model)
        return self.cache.run_model(directory, load, lambda model: model.predict(examples))


class NeuralTrainer(MemberTrainer[NetworkConfig]):
    def __init__(self, config: NetworkConfig, context: TrainingContext) -> None:
        super().__init__(config, context)
        assert context.initial_checkpoint
        self.fine_tuner = FineTuner(
            context.role.key, context.initial_checkpoint, context.task, config.training, context.auxiliary_member
        )
        self.examples = self.fine_tuner.build_examples(context.frame, "training")
        self.phases = self._build_phases()

    def save_shared_files(self, directory: Path) -> dict[str, Any]:
        self.fine_tuner.save_shared_files(directory)
        return {"training": self.fine_tuner.training_config}

    def fit_fold(self, fold_data: FoldData, directory: Path) -> None:
        targets = WeightedTargets.from_labels(
            self.context.task, self.config.training, fold_data.labels, fold_data.sample_weights
        )
        if self.config.schedule:
            targets = self._add_soft_labels(targets, fold_data, self.config.schedule)
        sample_mask = sample_validation_rows(self.context.frame, fold_data.validation_mask)
        validation = ValidationSample(self.examples, sample_mask) if sample_mask.any() else None
        self.fine_tuner.fit(directory, fold_data.fold, self.phases, targets, fold_data.description, validation)

    def predict_validation_rows(self, fold_data: FoldData, directory: Path) -> FloatArray:
        member = load_member(directory, self.context.task)
        assert isinstance(member, NeuralMember)
        examples, validation_rows = select_examples(self.examples, fold_data.validation_mask)
        predictions = member.predict_examples(examples, [fold_data.fold])[0][validation_rows]
        log_last_epoch(member, fold_data, predictions)
        return predictions

    def _add_soft_labels(
        self, gold_targets: WeightedTargets, fold_data: FoldData, schedule: StudentScheduleConfig
    ) -> WeightedTargets:
        """Append the external rows, and mix the teachers' soft labels into the training rows."""
        task = self.context.task
        assert fold_data.pseudo_labels is not None
        pseudo_labels = sharpen_labels(task, fold_data.pseudo_labels, schedule.sharpening)
        teacher_labels = gold_targets.values if schedule.gold_weight == 1 else fold_data.teacher_labels
        assert teacher_labels is not None
        fractions = np.repeat([1 - schedule.gold_weight, 1], [len(teacher_labels), len(pseudo_labels)])
        targets = gold_targets.append_pseudo_labels(pseudo_labels, schedule.pseudo_weight)
        soft_labels = np.concatenate([teacher_labels, pseudo_labels])
        return targets.mix_teacher_labels(task, soft_labels, fractions, schedule.temperature)

    def _build_phases(self) -> list[TrainingPhase]:
        """The external rows are numbered after the training rows."""
        gold_phase = TrainingPhase("gold", self.examples, self.config.training.epochs)
        schedule = self.config.schedule
        external_frame = self.context.external_frame
        if not schedule or external_frame is None or external_frame.empty:
            return [gold_phase]
        row_count = len(self.context.frame)
        pseudo_examples = self.fine_tuner.build_examples(external_frame, "external", first_row=row_count)
        noise = np.repeat([0, schedule.noise], [row_count, len(external_frame)])
        last_phase = replace(gold_phase, lr_share=schedule.gold_lr_share)
        if schedule.schedule == "concat":
            mixed_phase = TrainingPhase("pseudo and gold", self.examples + pseudo_examples, gold_phase.epochs, noise)
            last_phase = replace(last_phase, epochs=schedule.gold_epochs)
            return [mixed_phase, last_phase] if last_phase.epochs else [mixed_phase]
        batch_multiple = self.config.pseudo_batch_multiple
        return [TrainingPhase("pseudo", pseudo_examples, schedule.pseudo_epochs, noise, batch_multiple), last_phase]


MEMBER = NeuralMember
TRAINER = NeuralTrainer
