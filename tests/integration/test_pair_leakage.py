"""Label leakage and order invariance of every member kind and of the level-2 model, on text pairs."""

from dataclasses import replace

import numpy as np
import pytest

from foldwise.backbones.resolver import BackboneReference
from foldwise.backbones.word_vectors import WordVectorReference
from foldwise.config.members import NetworkConfig, ResolvedProbeConfig, TfidfConfig
from foldwise.core.dataset import Dataset
from foldwise.ensemble.features import FeatureExtractor
from foldwise.ensemble.oof import OofPredictions
from foldwise.neural.modeling.word_embeddings import build_embedding_checkpoint
from foldwise.tasks.preference import PreferenceTask
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.scoring import Evaluator
from tests.support.ensemble import fit_ensemble
from tests.support.pairs import WINNER_COLUMNS, make_pairs, swap_texts, to_member_frame
from tests.support.tiny_models import save_backbone, save_vectors
from tests.support.training import cross_fit_member, make_training_config, predict_member

ROW_COUNT = 120
PAIRS = make_pairs(ROW_COUNT)
FRAME = to_member_frame(PAIRS).assign(fold=np.arange(ROW_COUNT) % 2, group=np.arange(ROW_COUNT))
FOLD_MASK = (FRAME["fold"] == 1).to_numpy()
NEW_FRAME = to_member_frame(make_pairs(20, seed=1))
NEW_FRAME.loc[0, "text_pair"] = NEW_FRAME["text"][0]
SWAP_MASK = np.arange(20) % 3 < 2
SWAPPED_FRAME = swap_texts(NEW_FRAME, ("text", "text_pair"), SWAP_MASK)
CROSS = make_training_config(epochs=1, batch_size=32)
BI = make_training_config(epochs=1, batch_size=32, pair_encoding="bi")
TASKS = {"gap": RegressionTask(["gap"], symmetric=True), "winner": PreferenceTask(["winner"], WINNER_COLUMNS)}


def cross_fit_members(root, task, labels):
    """Return the directory of each member by key, and their out-of-fold predictions."""
    save_backbone(root / "backbone", layers=1)
    save_vectors(root / "vectors.txt", informative=True)
    vectors = WordVectorReference(files=["vectors.txt"], version="", width=4)
    build_embedding_checkpoint(vectors, root, FRAME, root / "embeddings")
    model = "logistic" if task.has_probabilities else "ridge"
    backbone = BackboneReference(name="backbone", local=True, version="")
    cases = {
        "tfidf": (TfidfConfig(), ""),
        "cross": (NetworkConfig(training=CROSS), "backbone"),
        "bi": (NetworkConfig(training=BI), "backbone"),
        "recurrent": (NetworkConfig(training=BI), "embeddings"),
        "frozen": (ResolvedProbeConfig(model=model, c=1, backbone=backbone, training=BI), "backbone"),
        "tuned": (ResolvedProbeConfig(model=model, c=1, member_key="cross"), "cross"),
    }
    train_data = Dataset(FRAME, labels)
    members = {
        key: cross_fit_member(config, task, train_data, root / key, root / checkpoint).values
        for key, (config, checkpoint) in cases.items()
    }
    oof = OofPredictions.from_dataset(train_data, members, FeatureExtractor().transform(FRAME))
    return {key: root / key for key in cases}, oof


def fit_level2(task, oof):
    """Return the stack's result, and the cross-fitted predictions of all models by key."""
    return fit_ensemble(Evaluator(task, task.default_metric), oof, trees=10, stack_options={"start": "mean"})[1:]


@pytest.fixture(scope="module", params=TASKS)
def noise_run(request, tmp_path_factory):
    """A task, labels that are independent of the texts, and the members and level-2 model fitted on them."""
    task = TASKS[request.param]
    labels = np.random.default_rng(0).permutation(PAIRS[task.classes or task.targets].to_numpy(float))
    directories, oof = cross_fit_members(tmp_path_factory.mktemp("pairs"), task, labels)
    return task, labels, (directories, *fit_level2(task, oof), oof)


def test_pair_models_score_at_chance_on_noise_labels(noise_run):
    _, labels, (_, _, predictions, _) = noise_run
    for key, (values, _) in predictions.items():
        assert np.corrcoef(labels[:, 0], values[:, 0])[0, 1] < 3 / ROW_COUNT**0.5, key


def test_pair_members_ignore_the_labels_of_the_predicted_fold(noise_run, tmp_path):
    task, labels, (directories, _, _, oof) = noise_run
    redrawn = np.where(FOLD_MASK[:, None], np.roll(labels, 1, 0), labels)
    actual = cross_fit_members(tmp_path, task, redrawn)[1].members
    for key in directories:
        np.testing.assert_array_equal(actual[key][FOLD_MASK], oof.members[key][FOLD_MASK], key)
        assert not np.array_equal(actual[key][~FOLD_MASK], oof.members[key][~FOLD_MASK]), key


def test_pair_level2_model_ignores_the_labels_of_the_predicted_fold(noise_run):
    task, labels, (_, _, expected, oof) = noise_run
    redrawn = replace(oof, y_true=np.where(FOLD_MASK[:, None], np.roll(labels, 1, 0), labels))
    actual = fit_level2(task, redrawn)[1]
    for key in ("blend", "stack", "final"):
        np.testing.assert_array_equal(actual[key].values[FOLD_MASK], expected[key].values[FOLD_MASK], key)
    assert not np.array_equal(actual["stack"].values[~FOLD_MASK], expected["stack"].values[~FOLD_MASK])


def test_saved_pair_members_reproduce_their_oof_predictions(noise_run):
    task, _, (directories, _, predictions, _) = noise_run
    for key, directory in directories.items():
        values = predict_member(directory, task, FRAME[FOLD_MASK])[1]
        np.testing.assert_allclose(values, predictions[key].values[FOLD_MASK], atol=1e-5, err_msg=key)


def test_swapping_texts_swaps_outputs_exactly_in_members_and_stacker(noise_run):
    task, _, (directories, stack_result, _, _) = noise_run
    stack = stack_result.candidates["stack"]
    assert any("text's" in name for name in stack.trees.gains)
    results = []
    for frame in (NEW_FRAME, SWAPPED_FRAME):
        members = {key: predict_member(directory, task, frame) for key, directory in directories.items()}
        stacked = stack.predict(stack_result.evaluator, members, FeatureExtractor().transform(frame))
        results.append(members | {"stack": stacked.values})
    original, swapped = results
    for key, values in original.items():
        expected = np.where(SWAP_MASK[:, None], values[..., task.swap_indices], values)
        np.testing.assert_array_equal(swapped[key], expected, key)
        assert values.std(-2).max() > 0, key
