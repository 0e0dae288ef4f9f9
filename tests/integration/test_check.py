"""`foldwise check`."""

import pandas as pd
import psutil
import pytest

from foldwise.backbones.families import FAMILIES
from foldwise.backbones.resolver import BackboneReference
from foldwise.config.generation import ResolvedGenerateConfig
from foldwise.core.paths import ProjectPaths
from foldwise.planning.plan_builder import build_plans
from foldwise.project import cost_estimate, generation_cost, memory_estimate, network_profile
from foldwise.project.check import check_project
from foldwise.project.project_data import load_project_data
from foldwise.project.throughput import TIMED_LAYER_COUNT, EncoderProfile, TrainerProfile
from foldwise.project.timing import Overhead
from tests.support.cli import read_directory_state, run_cli
from tests.support.decoders import save_tiny_model
from tests.support.tiny_models import FILLER, make_reviews, save_backbone


@pytest.fixture(autouse=True)
def _enter_project(project, monkeypatch):
    monkeypatch.chdir(project.root)


def run_check():
    return [" ".join(line.split()) for line in run_cli("check").splitlines()]


def test_check_prints_data_statistics_and_writes_nothing(project):
    table = make_reviews(58).assign(
        liked=["yes"] * 18 + ["no"] * 40, text=[f"good {'. ' * (row % 2)}{row}" for row in range(58)]
    )
    extra = pd.DataFrame({"id": ["x", "y"], "text": ["GOOD 0", "bad " * 100], "liked": "no"})
    project.write("train.csv", pd.concat([table, extra]))
    initial_state = read_directory_state(project.root)
    lines = run_check()
    assert read_directory_state(project.root) == initial_state
    assert {
        "train 60 labeled rows, 0 with a blank text",
        "duplicates rows that repeat a text: 1; texts with differing labels: 1",
        "test 40 rows, 40 scored as a holdout",
        "external 40 new texts",
        "yes 18 30.0%",
        "3 20 20 30.0%",
    } <= set(lines)
    assert any(line.startswith("a ") and line.endswith(" 5 102 64 1.7%") for line in lines)
    assert {"mlm@b", "finetune@b", "student@student1-a", "total"} <= {line.partition(" ")[0] for line in lines}


def test_check_summarizes_regression_target(project):
    project.write("train.csv", make_reviews(30).assign(score=[1, 2, 6] * 10))
    project.set_params({"data.task": "regression", "data.target": "score", "metric": "rmse"})
    assert "score 1 3 6 2.16" in run_check()


def fix_speeds(monkeypatch):
    encoder = EncoderProfile(
        900,
        100,
        16,
        lacks_mlm_head=False,
        predict_seconds_per_token=1,
        train_seconds_per_token=3,
        update_seconds_per_parameter=0,
    )
    monkeypatch.setattr(network_profile, "time_encoder", lambda *_, **__: encoder)
    monkeypatch.setattr(cost_estimate, "time_trainer", lambda *_: TrainerProfile(setup_seconds=1, fit_seconds=2))


def estimate_costs(project, monkeypatch):
    """Return the seconds and bytes of each single stage at fixed speeds, with the training data and the corpus."""
    fix_speeds(monkeypatch)
    paths = ProjectPaths(project.root)
    plans = build_plans(paths)
    data = load_project_data(plans["prepare"], plans["corpus"], paths.raw)
    *costs, cache_cost = cost_estimate.CostEstimator(data, paths.raw, Overhead()).estimate_stage_costs(plans)
    assert cache_cost.disk_bytes == sum(cost.disk_bytes for cost in costs)
    costs_by_stage = {stage: (round(seconds), disk_bytes) for stage, seconds, disk_bytes in costs if "," not in stage}
    return costs_by_stage, data.prepared.train.frame, data.external


def count_tokens(frame):
    """Each word is a token, as are the full stop and the two special tokens."""
    return sum(len(text.split()) + 3 for text in frame["text"])


def test_estimate_stage_costs_follows_tokens_epochs_folds_and_parameters(project, monkeypatch):
    project.set_params({"student": {"schedule": "two_stage", "pseudo_epochs": 5}, "refit": ["b"], "mlm.epochs": 0})
    probes = {"frozen": {"model": "logistic", "backbone": "tiny"}, "tuned": {"model": "logistic", "member": "a"}}
    project.set_params({"probes": probes, "members.words": {"kind": "tfidf"}})
    costs, train_frame, corpus = estimate_costs(project, monkeypatch)
    train_tokens = count_tokens(train_frame)
    external_tokens = count_tokens(corpus)
    test_frame = make_reviews(40, seed=1)
    # Three epochs, with each row in two of three folds, and predicted after each epoch.
    finetune_seconds = 3 * 2 * train_tokens * 3 + 3 * train_tokens
    assert costs == {
        "finetune@a": (finetune_seconds, 12_000),
        "finetune@b": (finetune_seconds, 12_000),
        "finetune@words": ((1 + 2 * 2) * train_frame["text"].str.len().sum() + test_frame["text"].str.len().sum(), 0),
        "probe@frozen": (train_tokens, 4000),
        "probe@tuned": (3 * train_tokens, 12_000),
        "pseudo_label@student1": (2 * 3 * external_tokens, 0),
        "student@student1-a": (finetune_seconds + 3 * 5 * external_tokens * 3 + 5 * train_tokens, 12_000),
        "refit@b": (3 * train_tokens * 3 + count_tokens(test_frame), 4000),
    }


def test_estimate_stage_costs_counts_one_model_per_average(project, monkeypatch):
    project.set_params({"average": ["b", "student1/a"], "seeds": 2, "mlm.epochs": 0})
    costs, _, _ = estimate_costs(project, monkeypatch)
    expected = (count_tokens(make_reviews(40, seed=1)), 4000)  # One pass over the holdout, and one checkpoint.
    assert costs["average/b"] == costs["average/student1/a"] == expected


def test_estimate_stage_costs_counts_only_selected_folds(project, monkeypatch):
    project.set_params({"only_folds": [2], "refit": ["b"], "mlm.epochs": 0})
    costs, train_frame, corpus = estimate_costs(project, monkeypatch)
    train_tokens = count_tokens(train_frame)
    assert costs["finetune@a"] == (3 * 2 * train_tokens + train_tokens, 4000)
    assert costs["pseudo_label@student1"] == (2 * count_tokens(corpus), 0)
    assert "refit@b" not in costs


def test_estimate_stage_costs_counts_retrieval_and_generated_texts(project, monkeypatch):
    project.set_params({"corpus": {"retriever": "tiny", "size": 20}, "mlm.epochs": 0})
    costs, train_frame, corpus = estimate_costs(project, monkeypatch)
    assert costs["retrieval"] == (count_tokens(train_frame) + 2 * count_tokens(corpus), 0)  # 40 candidates for 20.

    project.set_params({"generate": {"model": "m", "url": "http://127.0.0.1:1/v1", "topics": 3, "answers": 5}})
    generation_costs, _, _ = estimate_costs(project, monkeypatch)
    added_seconds = generation_costs["pseudo_label@student1"][0] - costs["pseudo_label@student1"][0]
    assert added_seconds == pytest.approx(2 * 3 * count_tokens(train_frame) * 15 / 90, abs=1)


def test_estimate_stage_costs_counts_auxiliary_rows(project, monkeypatch):
    auxiliary_frame = make_reviews(25, seed=3)
    project.write("older.csv", auxiliary_frame)
    project.set_params({"data.auxiliary": ["older.csv"], "auxiliary.epochs": 2, "members.b.auxiliary.epochs": 0})
    costs, _, _ = estimate_costs(project, monkeypatch)
    assert costs["auxiliary@a"] == (2 * 3 * count_tokens(auxiliary_frame), 4000)
    assert "auxiliary@b" not in costs


def test_estimate_generation_seconds_follows_batches_tokens_and_parameters(project, monkeypatch):
    weight_bytes = (project.raw / "tiny/model.safetensors").stat().st_size
    monkeypatch.setattr(generation_cost, "_time_matrix_product", lambda token_count: token_count / (weight_bytes / 4))
    monkeypatch.setattr(generation_cost, "LAYER_LAUNCH_SECONDS", 0)
    backbone = BackboneReference(name="tiny", local=True, version="")
    settings = {"model": "tiny", "topics": 4, "answers": 3, "batch_size": 8, "max_tokens": 10, "seed": 0}
    config = ResolvedGenerateConfig(backbone=backbone, context=[], generates_sources=False, **settings)
    # One batch of topics and two of answers, and then the 16 prompts.
    expected = 3 * 10 * 8 + 16 * generation_cost.PROMPT_TEMPLATE_TOKENS
    assert generation_cost.estimate_generation_seconds(config, project.raw) == pytest.approx(expected)


def test_check_offers_cheaper_settings_for_a_long_plan(project, monkeypatch):
    fix_speeds(monkeypatch)
    project.set_params({"members.b.epochs": 4})
    initial_state = read_directory_state(project.root)
    lines = run_check()
    offers = [line.rsplit(" ", 2) for line in lines[lines.index("With those above total") + 1 :][:4]]
    assert [changes for changes, _, _ in offers] == [
        "rounds: {}",
        "mlm.epochs: 0",
        "epochs: 2, members.b.epochs: 2",
        "folds: 2",
    ]
    hours = [float(number) for _, number, _ in offers]
    assert hours == sorted(set(hours), reverse=True)
    assert read_directory_state(project.root) == initial_state


def test_check_keeps_the_folds_that_only_folds_refers_to(project, monkeypatch):
    fix_speeds(monkeypatch)
    project.set_params({"only_folds": [3]})
    lines = run_check()
    assert "With those above total" in lines
    assert not any(line.startswith("folds: 2") for line in lines)


def test_check_project_does_not_depend_on_working_directory(project, tmp_path, monkeypatch, capsys):
    project.set_params({"members.words": {"kind": "tfidf"}})
    monkeypatch.chdir(tmp_path)
    check_project(ProjectPaths(project.root))
    assert "finetune@words" in capsys.readouterr().out


def test_check_reports_data_error_as_pipeline_does(project):
    project.set_params({"data.target": "likd"})
    assert "data/raw/train.csv has no column 'likd'" in run_cli("check", succeeds=False)


def test_check_reports_unbuilt_example(project):
    project.set_params({"data.train": "example/train.csv"})
    assert "Run `dvc repro example`" in run_cli("check", succeeds=False)


@pytest.mark.parametrize("family", FAMILIES)
def test_check_estimates_backbone_with_more_layers_than_are_timed(project, family):
    save_backbone(project.raw / "deep", family, layers=TIMED_LAYER_COUNT + 2)
    project.set_params({"members": {"a": {"backbone": "deep"}}, "distill": {"backbone": "deep"}})
    assert {"finetune@a", "distill"} <= {line.partition(" ")[0] for line in run_check()}


def test_check_estimates_memory_and_names_the_settings_that_fit(project, monkeypatch):
    save_tiny_model(project.raw / "decoder")
    save_tiny_model(project.raw / "albert", "albert")
    members = {"a": {"backbone": "decoder", "lora": {"r": 1}, "batch_size": 90}, "b": {"backbone": "albert"}}
    project.set_params({"members": members, "members.a.mlm.epochs": 1})
    monkeypatch.setattr(memory_estimate, "USABLE_MEMORY_FRACTION", 1e6 / psutil.virtual_memory().total)
    lines = run_check()
    assert {"finetune@a", "finetune@b", "mlm@a"} <= {line.partition(" ")[0] for line in lines}
    assert [line for line in lines if line.startswith("warning")] == [
        "warning: a needs more than 1.0 MB. Set token_budget: 13."
    ]


@pytest.mark.parametrize(("word", "fraction", "warns"), [("good", "0.0%", False), ("\u96fb\u5f71", "66.7%", True)])
def test_check_reports_unknown_token_fraction(project, word, fraction, warns):
    table = make_reviews(30)
    project.write("train.csv", table.assign(text=[f"{filler} {word}" for filler in FILLER]))
    lines = run_check()
    assert {f"a {fraction}", f"b {fraction}"} <= set(lines)
    assert any(line.startswith("warning: 67% of the training tokens are unknown") for line in lines) == warns


def test_check_summarizes_targets_with_blank_cells(project):
    project.write("train.csv", make_reviews(32).assign(score=[1, 2, 6, None] * 8))
    project.set_params({"data.task": "regression", "data.target": ["score", "length"], "metric": "rmse"})
    lines = run_check()
    assert {"score 1 3 6 2.16", "train 32 labeled rows, 0 with a blank text"} <= set(lines)
    assert not any(line.endswith("nan") for line in lines)
