"""`--preset` and `--time-limit`, with a tiny model in place of every backbone and fixed speeds."""

from dataclasses import replace

import pytest

import foldwise
from foldwise.backbones import resolver
from foldwise.core.paths import ProjectPaths
from foldwise.planning import sources
from foldwise.planning.params_loader import read_params
from foldwise.planning.plan_builder import build_plans
from foldwise.project import network_profile, presets
from foldwise.project.presets import Candidate
from foldwise.project.throughput import EncoderProfile
from foldwise.project.timing import Overhead
from tests.support.cli import PROJECT_PATHS, isolate_init, read_project_params, run_cli, run_init
from tests.support.tiny_models import make_reviews, save_backbone

TABLE = make_reviews(60)[["text", "liked"]]
TOKEN_COUNT = sum(len(text.split()) + 3 for text in TABLE["text"])
EPOCH_SECONDS = 1000
# They take 0.5, 1, 2, 4 and 30 epochs, since a tiny dataset gets five per fold instead of three.
CANDIDATES = [
    Candidate("minilm", folds=2, epochs=1, max_length=64, trains_one_fold=True),
    Candidate("minilm", folds=2, epochs=1, max_length=128),
    Candidate("e5", folds=2, epochs=2, preset="fast"),
    Candidate("e5", folds=3, epochs=2, preset="balanced"),
    Candidate("roberta e5", folds=4, epochs=3, preset="best"),
]


@pytest.fixture(autouse=True)
def _use_tiny_backbones(tmp_path, monkeypatch):
    isolate_init(monkeypatch, tmp_path, commits=False)
    directory = save_backbone(tmp_path / "hub", max_position_embeddings=512)
    for module in (resolver, sources):
        monkeypatch.setattr(module, "download_snapshot", lambda *_: directory)
    encoder = EncoderProfile(900, 100, 16, False, 0, EPOCH_SECONDS / TOKEN_COUNT, 0)
    monkeypatch.setattr(network_profile, "time_encoder", lambda *_, **__: encoder)
    monkeypatch.setattr(presets, "CPU_CANDIDATES", CANDIDATES)
    monkeypatch.setattr(Overhead, "measure", lambda *_, **__: Overhead())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--time-limit", "12m"], (["minilm"], 2, [1], 1)),
        (["--time-limit", "1.5h"], (["e5"], 3, [], 2)),
        (["--time-limit", "1.5h", "--preset", "fast"], (["e5"], 2, [], 2)),
        (["--preset", "best"], (["roberta", "e5"], 4, [], 5)),
    ],
)
def test_init_writes_the_chosen_plan(options, expected):
    output = run_init(TABLE, *options)
    params = read_project_params()
    assert (list(params.members), params.folds, params.only_folds, params.epochs) == expected
    assert ("on this CPU, within" in output) == ("--time-limit" in options)


def test_init_rejects_a_time_limit_that_no_plan_meets():
    assert "--time-limit must be at least 11m" in run_init(TABLE, "--time-limit", "5m", succeeds=False)
    assert not PROJECT_PATHS.root.exists()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--preset", "quick"], "there is no preset 'quick'"),
        (["--time-limit", "5m"], "Add --train FILE"),
        (["--preset", "fast", "--recipe", "quora-cpu"], "--recipe has its own plan"),
    ],
)
def test_init_rejects_invalid_plan_options(options, expected):
    assert expected in run_cli("init", "project", *options, succeeds=False)


@pytest.mark.parametrize("candidate", [*presets.CPU_CANDIDATES, *presets.GPU_CANDIDATES])
def test_every_candidate_is_valid_for_pairs_with_a_corpus(candidate, monkeypatch):
    monkeypatch.setattr(presets, "CPU_CANDIDATES", [replace(candidate, preset="best")])
    pairs = TABLE.assign(other=make_reviews(60, seed=1)["text"])
    make_reviews(20, seed=2).assign(other=make_reviews(20, seed=3)["text"]).to_csv("corpus.csv")
    run_init(pairs, "--preset", "best", "--text", "text", "--text", "other", "--external", "corpus.csv")
    plans = build_plans(PROJECT_PATHS)
    assert ("pseudo_label/student1" in plans) == candidate.uses_unlabeled_text
    learning_rates = [plans[f"finetune/{name}"].config.training.lr for name in candidate.backbones.split()]
    assert learning_rates == [presets.BACKBONES[name].lr for name in candidate.backbones.split()]


def test_fit_keeps_the_users_settings_within_a_time_limit(tmp_path):
    short_backbone = save_backbone(tmp_path / "short")
    result = foldwise.fit(TABLE, backbone=short_backbone, time_limit="25m", epochs=1, stack={"trees": 0})
    params, _ = read_params(ProjectPaths(result.directory))
    assert (list(params.members), params.folds, params.epochs, params.max_length) == (["short"], 2, 1, None)
    assert len(result.oof) == len(TABLE)


def test_preset_keeps_the_folds_that_only_folds_refers_to():
    result = foldwise.fit(TABLE, preset="fast", only_folds=[3], epochs=1, stack={"trees": 0})
    params, _ = read_params(ProjectPaths(result.directory))
    assert params.folds == 4
    assert set(result.oof["fold"]) == {3}
