"""Label leakage and `only_folds`, for every member kind and every use of `cross_fit`."""

import pkgutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from foldwise.backbones.resolver import BackboneReference
from foldwise.backbones.word_vectors import WordVectorReference
from foldwise.config.members import MemberRole, NetworkConfig, ResolvedProbeConfig, TfidfConfig
from foldwise.config.schema import MetaPseudoLabelConfig
from foldwise.config.training import StudentScheduleConfig
from foldwise.core.dataset import Dataset
from foldwise.core.files import hash_paths
from foldwise.members import kinds
from foldwise.members.base import TrainingContext, create_trainer, load_member
from foldwise.members.cross_fit import cross_fit
from foldwise.members.manifest import LOOKUP_KIND
from foldwise.members.meta_teacher import MetaTeacherTrainer
from foldwise.neural.modeling.word_embeddings import build_embedding_checkpoint
from foldwise.tasks.regression import RegressionTask
from tests.support.tiny_models import make_reviews, save_backbone, save_vectors
from tests.support.training import make_training_config

TASK = RegressionTask(["score", "length"])
FRAME = make_reviews(36).assign(fold=np.arange(36) % 3)
EXTERNAL_FRAME = make_reviews(12, seed=2)[["id", "text"]]
TESTED_FOLD = 1
TRAINING_CONFIG = make_training_config(epochs=1, dropout=0.1)
NETWORK_CONFIG = NetworkConfig(training=TRAINING_CONFIG)
BACKBONE = BackboneReference(name="backbone", local=True, version="")
# Each use, with its configuration and the directory of its initial checkpoint.
CASES = {
    "tfidf": (TfidfConfig(), None),
    "network": (NETWORK_CONFIG, "backbone"),
    "recurrent_network": (NETWORK_CONFIG, "embeddings"),
    "frozen_probe": (ResolvedProbeConfig(model="ridge", c=1, backbone=BACKBONE, training=TRAINING_CONFIG), "backbone"),
    "fine_tuned_probe": (ResolvedProbeConfig(model="svr", c=1, member_key="network"), "network"),
    "student": (NetworkConfig(training=TRAINING_CONFIG, schedule=StudentScheduleConfig(noise=0.1)), "backbone"),
    "meta_teacher": (NETWORK_CONFIG, "backbone"),
}


@dataclass(frozen=True)
class TrainedMember:
    directory: Path
    oof: Dataset

    def hash_fold_files(self, fold):
        paths = sorted(self.directory.glob(f"fold{fold}*"))
        assert paths
        return hash_paths(paths)

    def get_fold_predictions(self, fold):
        return self.oof.values[self.oof.fold_ids == fold].tobytes()


def make_labels(is_redrawn):
    """Every fourth row has a blank cell. Redrawing also moves the blank cells of `TESTED_FOLD`."""
    labels = FRAME[["score", "length"]].to_numpy(copy=True)
    labels[::4, 1] = np.nan
    if is_redrawn:
        fold_mask = (FRAME["fold"] == TESTED_FOLD).to_numpy()
        labels[fold_mask] = 2 * np.random.default_rng(0).permutation(labels[fold_mask])
    return labels


@pytest.fixture(scope="module")
def train_case(tmp_path_factory):
    """A cached function that trains one of `CASES`, after the network that teaches it or embeds its rows."""
    root = tmp_path_factory.mktemp("members")
    save_backbone(root / "backbone", layers=1)
    save_vectors(root / "vectors.txt", informative=True)
    vectors = WordVectorReference(files=["vectors.txt"], version="", width=4)
    build_embedding_checkpoint(vectors, root, FRAME, root / "embeddings")

    @cache
    def train(case, variant):
        config, checkpoint_name = CASES[case]
        checkpoint = root / checkpoint_name if checkpoint_name else None
        if checkpoint_name in CASES:
            checkpoint = train(checkpoint_name, variant).directory
        train_data = Dataset(FRAME[["id", "text", "fold"]], make_labels(variant == "redrawn"))
        role = MemberRole(stage="finetune", round="finetune", name=case)
        context = TrainingContext(role, TASK, train_data.frame, checkpoint, EXTERNAL_FRAME)
        if case == "meta_teacher":
            trainer = MetaTeacherTrainer(config, context, train("network", variant).directory, MetaPseudoLabelConfig())
        else:
            trainer = create_trainer(config, context)

        def get_pseudo_labels(fold):
            teacher = load_member(train("network", variant).directory, TASK)
            return teacher.predict(EXTERNAL_FRAME, [fold]).values[0]

        directory = root / variant / case
        only_folds = [TESTED_FOLD] if variant == "only_folds" else []
        oof = cross_fit(trainer, train_data, directory, only_folds, get_pseudo_labels if case == "student" else None)
        return TrainedMember(directory, oof)

    return train


def test_cases_cover_every_member_kind():
    module_names = {module.name for module in pkgutil.iter_modules(kinds.__path__)}
    assert {config.kind for config, _ in CASES.values()} == module_names - {LOOKUP_KIND}  # It has no trainer.


@pytest.mark.parametrize("case", CASES)
def test_cross_fit_fold_is_independent_of_its_validation_labels(train_case, case):
    original = train_case(case, "original")
    redrawn = train_case(case, "redrawn")
    for fold in range(3):
        is_unchanged = fold == TESTED_FOLD
        assert (redrawn.hash_fold_files(fold) == original.hash_fold_files(fold)) == is_unchanged
        assert (redrawn.get_fold_predictions(fold) == original.get_fold_predictions(fold)) == is_unchanged


@pytest.mark.parametrize("case", CASES)
def test_cross_fit_only_folds_reproduces_that_fold_of_the_full_run(train_case, case):
    full = train_case(case, "original")
    partial = train_case(case, "only_folds")
    assert partial.hash_fold_files(TESTED_FOLD) == full.hash_fold_files(TESTED_FOLD)
    assert partial.oof.values.tobytes() == full.get_fold_predictions(TESTED_FOLD)
    assert not list(partial.directory.glob("fold2*"))
