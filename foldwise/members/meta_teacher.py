"""Pseudo-labels from a teacher that Meta Pseudo Labels training has refined, one fold at a time."""

from pathlib import Path

import numpy as np

from foldwise.config.members import NetworkConfig
from foldwise.config.schema import MetaPseudoLabelConfig
from foldwise.core.arrays import FloatArray
from foldwise.core.files import write_atomically
from foldwise.members.base import FoldData, MemberTrainer, TrainingContext
from foldwise.neural.checkpoints import get_checkpoint_directories
from foldwise.neural.tokenization.examples import select_examples
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.neural.training.meta_pseudo_labels import MetaPseudoLabelTrainer
from foldwise.neural.training.resumption import get_state_path, remove_states
from foldwise.neural.training.targets import WeightedTargets


class MetaTeacherTrainer(MemberTrainer[NetworkConfig]):
    """Continues to train each fold model in `teacher_directory`. It saves their predictions, and not their weights."""

    def __init__(
        self,
        config: NetworkConfig,
        context: TrainingContext,
        teacher_directory: Path,
        meta_config: MetaPseudoLabelConfig,
    ) -> None:
        super().__init__(config, context)
        assert context.initial_checkpoint
        assert context.external_frame is not None
        self.teacher_directory = teacher_directory
        self.meta_config = meta_config
        self.fine_tuner = FineTuner(
            f"meta {context.role.key}",
            context.initial_checkpoint,
            context.task,
            config.training,
            context.auxiliary_member,
        )
        self.examples = self.fine_tuner.example_builder.build_examples(context.frame)
        self.external_examples = self.fine_tuner.example_builder.build_examples(context.external_frame)

    def list_inputs(self, fold: int) -> list[object]:
        return [self.meta_config, get_checkpoint_directories(self.teacher_directory, fold, self.config.training.seeds)]

    def fit_fold(self, fold_data: FoldData, directory: Path) -> None:
        training_config = self.config.training
        targets = WeightedTargets.from_labels(
            self.context.task, training_config, fold_data.labels, fold_data.sample_weights
        )
        labeled_examples = targets.filter_labeled_examples(self.examples)
        trainer = MetaPseudoLabelTrainer(
            self.fine_tuner, self.meta_config, labeled_examples, targets, self.external_examples
        )
        validation_examples, validation_rows = select_examples(self.examples, fold_data.validation_mask)
        pseudo_labels = []
        predictions = []
        for checkpoint in get_checkpoint_directories(self.teacher_directory, fold_data.fold, training_config.seeds):
            teacher = trainer.train_teacher(checkpoint, fold_data.fold, get_state_path(directory, checkpoint.name))
            pseudo_labels.append(teacher.predict(self.external_examples))
            predictions.append(teacher.predict(validation_examples)[validation_rows])
        with write_atomically(directory / f"fold{fold_data.fold}.npz") as temporary_path:
            np.savez(temporary_path, external=np.mean(pseudo_labels, 0), validation=np.mean(predictions, 0))
        remove_states(directory)

    def predict_validation_rows(self, fold_data: FoldData, directory: Path) -> FloatArray:
        return self._load_predictions(directory, fold_data.fold, "validation")

    def load_pseudo_labels(self, directory: Path, fold: int) -> FloatArray:
        """Return external rows x outputs."""
        return self._load_predictions(directory, fold, "external")

    def _load_predictions(self, directory: Path, fold: int, name: str) -> FloatArray:
        with np.load(directory / f"fold{fold}.npz") as arrays:
            return arrays[name]
