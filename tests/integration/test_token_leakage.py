"""Label leakage in token classification, through `cross_fit` and the level-2 model."""

from dataclasses import replace

import numpy as np

from foldwise.config.members import MemberRole, NetworkConfig, TfidfConfig
from foldwise.core.dataset import Dataset
from foldwise.core.files import hash_paths
from foldwise.data.word_rows import split_into_word_rows
from foldwise.ensemble.features import FeatureExtractor
from foldwise.ensemble.oof import OofPredictions
from foldwise.members.base import TrainingContext, create_trainer
from foldwise.members.cross_fit import cross_fit
from foldwise.tasks.base import Thresholds
from foldwise.tasks.scoring import Evaluator
from foldwise.tasks.tags import entity_f1
from tests.support.ensemble import fit_ensemble
from tests.support.entities import TASK, make_tagged_texts
from tests.support.training import make_training_config

TEXTS = make_tagged_texts(90).assign(fold=np.arange(90) % 3, group=np.arange(90))
FRAME = split_into_word_rows(TEXTS[["id", "text", "fold", "group"]])
LABELS = TASK.encode_labels(TEXTS["tags"].explode().map(TASK.classes.index).to_numpy(int))
FOLD_MASK = (FRAME["fold"] == 1).to_numpy()
CONFIGS = {"baseline": TfidfConfig(), "network": NetworkConfig(training=make_training_config(epochs=1, max_length=16))}


def sample_noise_labels(rng):
    return TASK.decode(rng.random(LABELS.shape) ** [0.3, 1, 1, 1, 1], Thresholds(), FRAME)


def cross_fit_members(labels, backbone, directory):
    train_data = Dataset(FRAME, labels)
    members = {}
    for name, config in CONFIGS.items():
        context = TrainingContext(MemberRole(stage="finetune", round="finetune", name=name), TASK, FRAME, backbone)
        members[name] = cross_fit(create_trainer(config, context), train_data, directory / name).values
    return OofPredictions.from_dataset(train_data, members, FeatureExtractor().transform(FRAME))


def predict_level2(oof):
    return fit_ensemble(Evaluator(TASK, "entity_f1"), oof, trees=8, stack_options={"start": "mean", "lr": 0.5})[2]


def test_fold_predictions_are_independent_of_their_own_tags(backbone, tmp_path):
    redrawn_labels = np.where(FOLD_MASK[:, None], sample_noise_labels(np.random.default_rng(0)), LABELS)
    original = cross_fit_members(LABELS, backbone, tmp_path / "original")
    redrawn = cross_fit_members(redrawn_labels, backbone, tmp_path / "redrawn")
    for name in CONFIGS:
        for fold in range(3):
            hashes = {
                hash_paths(sorted((tmp_path / run / name).glob(f"fold{fold}*"))) for run in ("original", "redrawn")
            }
            assert (len(hashes) == 1) == (fold == 1)
        np.testing.assert_array_equal(redrawn.members[name][FOLD_MASK], original.members[name][FOLD_MASK])

    expected = predict_level2(original)
    actual = predict_level2(replace(original, y_true=redrawn_labels))
    assert entity_f1(LABELS, expected["final"].hard_predictions) > 0.9
    assert not np.array_equal(actual["stack"].values[~FOLD_MASK], expected["stack"].values[~FOLD_MASK])
    for key, predictions in expected.items():
        np.testing.assert_array_equal(np.array(actual[key])[:, FOLD_MASK], np.array(predictions)[:, FOLD_MASK])


def test_level2_scores_at_chance_on_noise_tags(backbone, tmp_path):
    rng = np.random.default_rng(0)
    labels = sample_noise_labels(rng)
    new_labels = [sample_noise_labels(rng) for _ in range(60)]
    for key, (_, tags) in predict_level2(cross_fit_members(labels, backbone, tmp_path)).items():
        chance_scores = [entity_f1(y_true, tags) for y_true in new_labels]
        assert 0 < entity_f1(labels, tags) < np.mean(chance_scores) + 3 * np.std(chance_scores), key
