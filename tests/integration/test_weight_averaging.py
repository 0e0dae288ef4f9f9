"""`average`: the arithmetic on trained checkpoints, and the model's path through the pipeline."""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from foldwise import Predictor
from foldwise.backbones.families import FAMILIES
from foldwise.config.members import MemberRole, NetworkConfig
from foldwise.config.training import OUTPUT_MULTIPLIER_BY_POOLING, POOLINGS
from foldwise.core.dataset import Dataset
from foldwise.core.files import has_skip_marker, hash_paths
from foldwise.ensemble.blend import BlendResult
from foldwise.members.base import TrainingContext, create_trainer
from foldwise.members.cross_fit import cross_fit
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.neural.training.trainer import seed_rngs
from foldwise.pipeline.ensembling.weight_averaging import average_member
from foldwise.tasks.regression import RegressionTask
from tests.support.outputs import assert_outputs_are_valid
from tests.support.tiny_models import make_reviews, save_backbone
from tests.support.training import REVIEWS, cross_fit_network, make_training_config, predict_member

ROLE = MemberRole(stage="average", round="average", name="a", parent="finetune/a")
TASK = RegressionTask(["score", "length"])
# The second fold's targets have another mean and scale, so that the folds' heads standardize differently.
TARGETS = REVIEWS[TASK.targets].to_numpy() * (1 + 2 * REVIEWS[["fold"]].to_numpy())
TRAIN_DATA = Dataset(REVIEWS[["id", "text", "fold"]], TARGETS)
NEW_ROWS = make_reviews(40, seed=1)
CHECKPOINT_NAMES = ["fold0", "fold0-1", "fold1", "fold1-1"]


@pytest.fixture(scope="module")
def trained_member(tmp_path_factory):
    """The directory of a regression member with two folds and two seeds."""
    directory = tmp_path_factory.mktemp("averaging")
    config = make_training_config(seeds=2, lr=1e-3, frozen_layers=1)
    cross_fit_network(save_backbone(directory / "backbone"), TASK, TRAIN_DATA, config, directory / "member")
    return directory / "member"


def predict_average(member_directory, output_directory):
    average_member(member_directory, ROLE, output_directory)
    (values,) = predict_member(output_directory, TASK, NEW_ROWS)
    return values


def copy_with_equal_files(member_directory, output_directory, file_names):
    """Copy the member, and replace `file_names` in every checkpoint with those of the first."""
    shutil.copytree(member_directory, output_directory)
    for checkpoint_name in CHECKPOINT_NAMES:
        for file_name in file_names:
            shutil.copy(member_directory / "fold0" / file_name, output_directory / checkpoint_name)
    return output_directory


def test_average_of_identical_checkpoints_equals_the_checkpoint(trained_member, tmp_path):
    member = copy_with_equal_files(trained_member, tmp_path / "member", ["model.safetensors", "head.safetensors"])
    values = predict_average(member, tmp_path / "average")
    np.testing.assert_array_equal(values, predict_member(member, TASK, NEW_ROWS)[0])


def test_average_of_heads_on_one_encoder_equals_the_mean_prediction(trained_member, tmp_path):
    member = copy_with_equal_files(trained_member, tmp_path / "member", ["model.safetensors"])
    scales = [load_file(member / name / "head.safetensors")["scale"] for name in ("fold0", "fold1")]
    assert (scales[0] > 2 * scales[1]).all()
    expected = predict_member(member, TASK, NEW_ROWS).mean(0)
    np.testing.assert_allclose(predict_average(member, tmp_path / "average"), expected, rtol=1e-5, atol=1e-5)


def test_average_encoder_is_the_mean_of_all_folds_and_seeds(trained_member, tmp_path):
    average_member(trained_member, ROLE, tmp_path / "average")
    checkpoints = [load_file(trained_member / name / "model.safetensors") for name in CHECKPOINT_NAMES]
    average = load_file(tmp_path / "average/fold0/model.safetensors")
    assert average.keys() == checkpoints[0].keys()
    for name, tensor in average.items():
        assert tensor.dtype == np.float32
        np.testing.assert_allclose(tensor, np.mean([tensors[name] for tensors in checkpoints], 0), atol=1e-6)
    frozen_name = "embeddings.word_embeddings.weight"
    np.testing.assert_array_equal(average[frozen_name], checkpoints[0][frozen_name])


def test_average_predictions_are_close_to_the_mean_prediction(trained_member, tmp_path):
    expected = predict_member(trained_member, TASK, NEW_ROWS).mean(0)
    errors = predict_average(trained_member, tmp_path / "average") - expected
    assert (np.sqrt(np.square(errors).mean(0)) < 0.05 * expected.std(0)).all()


def test_average_of_one_selected_fold_equals_that_fold(backbone, tmp_path):
    context = TrainingContext(ROLE, TASK, TRAIN_DATA.frame, backbone)
    trainer = create_trainer(NetworkConfig(training=make_training_config(epochs=1)), context)
    cross_fit(trainer, TRAIN_DATA, tmp_path / "member", only_folds=[1])
    (expected,) = predict_member(tmp_path / "member", TASK, NEW_ROWS)
    np.testing.assert_array_equal(predict_average(tmp_path / "member", tmp_path / "average"), expected)


def has_shared_initial_weights(backbone, **changes):
    """Return whether two folds' random seeds give the same weights before the first step."""
    fine_tuner = FineTuner("test", backbone, TASK, make_training_config(**changes))
    states = []
    for fold in range(2):
        seed_rngs(0, fold)
        model = fine_tuner.build_model()
        model.head.initialize_from_targets(TARGETS, np.ones(len(TARGETS)))
        states.append(model.state_dict())
    return all(tensor.equal(states[1][name]) for name, tensor in states[0].items())


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_shared_initial_weights(family, tmp_path):
    assert has_shared_initial_weights(save_backbone(tmp_path / "backbone", family))


def test_settings_that_plan_rejects_are_those_with_random_initial_weights(backbone):
    poolings = {pooling for pooling in POOLINGS if has_shared_initial_weights(backbone, pooling=pooling)}
    assert poolings == OUTPUT_MULTIPLIER_BY_POOLING.keys()
    assert not has_shared_initial_weights(backbone, reinit_layers=1)
    assert not has_shared_initial_weights(backbone, paragraph_token=True)


@pytest.fixture(scope="module")
def averaging_run(completed_project, tmp_path_factory):
    project = completed_project.copy(tmp_path_factory.mktemp("averaged") / "project")
    project.set_params({"average": ["a", "student1/a"]})
    return SimpleNamespace(project=project, rerun_stages=project.repro())


def test_adding_average_retrains_nothing(averaging_run, completed_project):
    assert has_skip_marker(completed_project.root / "models/averaged")
    assert averaging_run.rerun_stages == {"plan", "export", "evaluate", "report"}
    assert {path.name for path in (averaging_run.project.root / "models/averaged").iterdir()} == {"a", "student1"}
    assert_outputs_are_valid(averaging_run.project)


@pytest.mark.parametrize(("name", "parent"), [("a", "finetune/a"), ("student1/a", "student1/a")])
def test_averaged_model_is_scored_and_compared_with_its_parent(averaging_run, name, parent):
    root = averaging_run.project.root
    directory = root / "models/averaged" / name
    assert len(list(directory.rglob("model.safetensors"))) == 1
    predictor = Predictor.load(directory)
    accuracy = (predictor.predict(NEW_ROWS)["liked"] == NEW_ROWS["liked"]).mean()
    assert accuracy > 0.8
    scores = averaging_run.project.scores
    assert "average" not in scores["cv"]
    assert pd.json_normalize(scores, sep="/").loc[0, f"holdout/average/{name}"] == pytest.approx(accuracy)
    report_text = " ".join(re.sub("<[^>]*>", " ", (root / "metrics/report.html").read_text()).split())
    assert f"average/{name} over {parent}" in report_text


def test_averaged_model_uses_its_parents_thresholds(averaging_run, tmp_path):
    project = averaging_run.project.copy(tmp_path / "copy")
    project.set_params({"metric": "macro_f1"})
    project.repro("export")
    thresholds = Predictor.load(project.root / "models/averaged/a").model.combiner.thresholds
    assert thresholds.divisors
    assert thresholds == BlendResult.load(project.root / "models/blend.json").members["finetune/a"].thresholds
    assert thresholds != Predictor.load(project.root / "models/final").model.combiner.thresholds


def test_export_stage_averages_without_torch(averaging_run, tmp_path):
    project = averaging_run.project.copy(tmp_path / "copy")
    for name in ("final", "averaged"):
        shutil.rmtree(project.root / "models" / name)
    code = "import runpy, sys; runpy.run_module('stages.export', run_name='__main__'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=project.root, text=True).strip() == "False"
    assert hash_paths([project.root / "models"]) == hash_paths([averaging_run.project.root / "models"])
