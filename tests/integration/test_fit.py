"""`foldwise.fit` on tiny models."""

import gc
import logging
import os
import random
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from accelerate.state import AcceleratorState
from dvc.repo import Repo
from filelock import FileLock

import foldwise
from foldwise.core.files import hash_paths, read_json
from foldwise.core.paths import ProjectPaths
from foldwise.neural.training.trainer import Trainer
from foldwise.planning.params_loader import read_params
from foldwise.project.runner import list_stages
from tests.support.cli import read_directory_state
from tests.support.project import Project
from tests.support.tiny_models import GOOD, make_reviews, save_backbone

SETTINGS = {"folds": 2, "epochs": 2, "lr": 0.01, "precision": "fp32", "stack": {"trees": 5}}
FAST_SETTINGS = SETTINGS | {"mlm": {"epochs": 0}, "stack": {"trees": 0}}


def make_frame(row_count=60, seed=0):
    return make_reviews(row_count, seed)[["id", "text", "liked"]]


def get_process_state():
    logger = logging.getLogger("foldwise")
    return {
        "logger": (logger.level, list(logger.handlers), logger.propagate),
        "torch_random": hash(tuple(torch.get_rng_state().tolist())),
        "numpy_random": np.random.get_state()[2],  # noqa: NPY002
        "python_random": hash(random.getstate()),
        "accelerate": dict(AcceleratorState._shared_state),
        "threads": torch.get_num_threads(),
        "gc": gc.get_threshold(),
        "directory": Path.cwd(),
        # Importing scikit-learn sets defaults for OpenMP.
        "environment": {name: value for name, value in os.environ.items() if not name.startswith("KMP_")},
    }


@pytest.fixture(scope="module")
def tiny_backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("backbones") / "tiny")


@pytest.fixture(scope="module")
def first_fit(tmp_path_factory, tiny_backbone):
    train = make_frame().assign(id=range(1000, 1060)).set_axis(range(200, 140, -1))
    train.loc[197, "liked"] = None
    arguments = SETTINGS | {
        "train": train,
        "test": make_frame(20, seed=1).assign(id=range(20)).set_axis(list("abcdefghijklmnopqrst")),
        "external": make_frame(30, seed=2)["text"].tolist(),
        "backbone": tiny_backbone,
        "output_directory": tmp_path_factory.mktemp("fit") / "run",
    }
    state_before = get_process_state()
    result = foldwise.fit(**arguments)
    return SimpleNamespace(result=result, arguments=arguments, states=[state_before, get_process_state()])


def test_fit_returns_scores_and_predictions_aligned_with_the_input(first_fit):
    result = first_fit.result
    labeled_rows = first_fit.arguments["train"].dropna()
    assert result.scores == read_json(result.directory / "metrics/scores.json")
    assert result.scores["holdout"].keys() >= {"baseline", "finetune", "student1", "final"}
    assert list(result.oof.columns) == ["id", "liked", "prob_no", "prob_yes", "fold"]
    pd.testing.assert_series_equal(result.oof["id"], labeled_rows["id"])
    assert set(result.oof["fold"]) == {1, 2}
    assert (result.oof["liked"] == labeled_rows["liked"]).mean() == pytest.approx(result.scores["cv"]["final"])
    pd.testing.assert_frame_equal(result.predictions, result.predictor.predict(first_fit.arguments["test"]))


def test_fit_leaves_process_state_unchanged(first_fit):
    state_before, state_after = first_fit.states
    assert state_after == state_before


def test_fit_refuses_a_directory_in_which_another_fit_runs(first_fit):
    directory = first_fit.result.directory
    with FileLock(directory / ".scratch/fit.lock"), pytest.raises(foldwise.UserError, match="another fit is running"):
        foldwise.fit(**first_fit.arguments | {"epochs": 1})
    assert read_params(ProjectPaths(directory))[0].epochs == SETTINGS["epochs"]


def test_dvc_repro_reproduces_fit_without_git(first_fit, tmp_path):
    directory = first_fit.result.directory
    root = tmp_path / "copy"
    shutil.copytree(directory, root, ignore=shutil.ignore_patterns(".scratch", "models", "metrics", "data", "cache"))
    shutil.copytree(directory / "data/raw", root / "data/raw")
    stage_names = Project(root).repro()
    assert stage_names == {stage.name for stage in list_stages(ProjectPaths(root))}
    for name in ["data/predictions.csv", "data/oof", "metrics/scores.json"]:
        assert hash_paths([root / name]) == hash_paths([directory / name]), name


def test_second_fit_reuses_finished_members(first_fit, tmp_path):
    directory = shutil.copytree(first_fit.result.directory, tmp_path / "run")
    with patch.object(Trainer, "step", side_effect=AssertionError("a network was trained again")):
        result = foldwise.fit(**first_fit.arguments | {"output_directory": directory, "metric": "auc"})
    assert result.scores != first_fit.result.scores
    assert hash_paths([directory / "models/members"]) == hash_paths([first_fit.result.directory / "models/members"])


def test_second_fit_removes_the_outputs_of_removed_stages(first_fit, tmp_path):
    directory = shutil.copytree(first_fit.result.directory, tmp_path / "run")
    student_paths = [directory / "models/members/student1/tiny", directory / "data/oof/members/student1/tiny.parquet"]
    assert all(path.exists() for path in student_paths)
    with patch("foldwise.project.fitting.run_pipeline", side_effect=InterruptedError), pytest.raises(InterruptedError):
        foldwise.fit(**first_fit.arguments | {"output_directory": directory, "rounds": {}})
    assert not any(path.exists() for path in student_paths)
    assert (directory / "models/members/finetune/tiny").is_dir()


def test_list_stages_matches_the_graph_of_dvc(project):
    rounds = {"second": "first", "first": "finetune"}
    project.set_params({"rounds": rounds, "probes.frozen": {"model": "logistic", "backbone": "tiny"}})
    names = [stage.name for stage in list_stages(ProjectPaths(project.root))]
    with Repo(str(project.root)) as repo:
        graph = repo.index.graph
    assert sorted(names) == sorted(stage.name for stage in graph)
    assert all(names.index(stage.name) > names.index(upstream.name) for stage, upstream in graph.edges)


def test_fit_accepts_members_custom_code_and_data_keys(tiny_backbone, tmp_path):
    custom_code = tmp_path / "metrics.py"
    custom_code.write_text("from foldwise import Metric\nerror = Metric(lambda a, b: abs(a - b).mean(), False)\n")
    train = make_reviews(40)[["text", "score"]].assign(importance=2)
    members = {"net": {"backbone": str(tiny_backbone), "epochs": np.int64(1)}, "linear": {"kind": "tfidf"}}
    result = foldwise.fit(
        train,
        "score",
        members=members,
        data={"weight": "importance"},
        metric="custom.error",
        custom_code=custom_code,
        rounds={},
        folds=2,
        mlm={"epochs": 0},
        stack={"trees": 0},
        output_directory=tmp_path / "run",
    )
    params, _ = read_params(ProjectPaths(result.directory))
    assert (params.data.weight, params.rounds, params.members["net"].epochs) == ("importance", {}, 1)
    assert result.scores["cv"]["final"] == pytest.approx((result.oof["score"] - train["score"]).abs().mean(), abs=1e-4)
    assert result.predictions is None


def test_fit_returns_entities_under_the_index_of_their_text(tiny_backbone, tmp_path):
    tokens = [np.array(text.split()) for text in make_frame(40)["text"]]
    tags = [["B-GOOD" if word in GOOD else "O" for word in words] for words in tokens]
    train = pd.DataFrame({"tokens": tokens, "tags": tags}, index=range(100, 140))
    oof = foldwise.fit(train, backbone=tiny_backbone, output_directory=tmp_path / "run", **FAST_SETTINGS).oof
    assert list(oof.columns) == ["id", "start", "end", "label", "score", "text", "fold"]
    assert len(oof) > 10
    assert oof["text"].tolist() == [
        " ".join(train["tokens"][row.Index])[row.start : row.end] for row in oof.itertuples()
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"epoch": 2}, "epoch: unknown key. Did you mean 'epochs'"),
        ({"data": {"wieght": "a"}}, "data.wieght: unknown key. Did you mean 'weight'"),
        ({"target": "likes"}, "train.parquet has no column 'likes', which `target` names"),
        ({"train": make_reviews(40)[["text", "stars"]].set_axis(["text", "y"], axis=1)}, 'Pass task="regression" or'),
        ({"focal_gamma": 3}, "focal_gamma: the loss is not focal"),
        ({"mlm": 3}, "mlm: must be a mapping"),
        ({"time_limit": "soon"}, "`time_limit` must be a duration"),
        ({"loss": abs}, "loss must be a value that params.yaml can hold"),
        ({"metric": abs}, "metric must be a value that params.yaml can hold"),
        ({"members": {"a": {}}}, "backbone and members both"),
        ({"data": {"test": "test.csv"}}, "Pass it as test="),
        ({"train": 3}, "train must be a path, or a table"),
        (
            {"test": make_frame(), "imports": {"x": dict.fromkeys(["oof", "test"], make_frame().head(5))}},
            "lacks the ids",
        ),
        ({"distill": {"backbone": Path("absent")}}, "distill.backbone: absent does not exist"),
    ],
)
def test_fit_rejects_invalid_arguments_without_creating_files(arguments, expected, tiny_backbone, tmp_path):
    with pytest.raises(foldwise.UserError, match=expected):
        foldwise.fit(
            **{"train": make_frame(), "backbone": tiny_backbone} | arguments, output_directory=tmp_path / "run"
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["params.yaml", "data/raw/mine.csv", "stages/custom.py"])
def test_fit_does_not_overwrite_user_files(name, first_fit, tmp_path):
    new_directory = tmp_path / "new"
    used_directory = shutil.copytree(first_fit.result.directory, tmp_path / "used")
    for directory in (new_directory, used_directory):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("# mine\n")
        expected = read_directory_state(directory)
        with pytest.raises(foldwise.UserError, match="overwrite"):
            foldwise.fit(**first_fit.arguments | {"output_directory": directory})
        assert read_directory_state(directory) == expected
