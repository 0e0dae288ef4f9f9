"""The report's next steps, each with its evidence and its command."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from foldwise.config.plans import EvaluationPlan, ReportPlan
from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths
from foldwise.ensemble.combiner import Combiner
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.pipeline.reporting.report import load_results
from foldwise.report.bootstrap import ConfidenceInterval
from foldwise.report.comparison import StageComparison
from foldwise.report.html_report import write_html_report
from foldwise.report.next_steps import list_next_steps
from foldwise.report.truncation import Truncation, measure_truncation
from foldwise.report.validation_curves import ValidationCurve, load_validation_curve
from foldwise.tasks.classification import ClassificationTask

ALL_MEMBERS = ["finetune/a", "finetune/b", "student1/a"]


@pytest.fixture(scope="module")
def paths(completed_project):
    return ProjectPaths(completed_project.root)


@pytest.fixture(scope="module")
def plan(paths):
    return ReportPlan.load(paths.get_plan_path("report"))


@pytest.fixture(scope="module")
def results(paths):
    """The results of a run in which nothing needs attention."""
    results = load_results(paths, EvaluationPlan.load(paths.get_plan_path("evaluate")))
    return select_members(replace(results, collapsed_folds={}, mlm_losses={}, validation_curves={}), ALL_MEMBERS)


def select_members(results, keys):
    candidates = {"blend": Combiner(dict.fromkeys(keys, 1 / len(keys)))}
    return replace(results, stack_result=replace(results.stack_result, candidates=candidates, selected_name="blend"))


def build_curves(*gain):
    return {"finetune/a": ValidationCurve(pd.DataFrame(), ConfidenceInterval(*gain))}


@pytest.mark.parametrize(
    ("changes", "evidence", "overrides"),
    [
        ({"collapsed_folds": {"finetune/b": [2]}}, "1 of 3 folds (fold 2)", "members.b.lr=0.007"),
        ({"collapsed_folds": {"student1/a": [1]}}, "constant", "++members.a.student.lr=0.003"),
        ({"validation_curves": build_curves(0.05, 0.01, 0.09)}, "improved accuracy", "++members.a.epochs=6"),
        ({"validation_curves": build_curves(-0.05, -0.09, -0.01)}, "0.01 to 0.09", "++members.a.epochs=2"),
        (
            {"validation_curves": build_curves(0.05, 0.01, 0.09), "collapsed_folds": {"finetune/a": [1, 2, 3]}},
            "improved",
            "++members.a.epochs=6",
        ),
        ({"truncations": {"finetune/a": Truncation(0.3, 90, 64)}}, "30% of 90", "++members.a.long_texts=windows"),
        (
            {"mlm_losses": {"a": {"before": 9, "head_trained": 5, "after": 6}}},
            "5.000 to 6.000",
            "++members.a.mlm.lr=1e-05",
        ),
    ],
)
def test_next_step_gives_the_evidence_and_the_command(results, plan, changes, evidence, overrides):
    (step,) = list_next_steps(replace(results, **changes), plan)
    assert evidence in step.evidence
    assert step.command == f"dvc exp run -S {overrides}"


def test_next_steps_ignore_findings_within_noise_and_the_holdout(results, plan):
    unremarkable = replace(
        results,
        validation_curves=build_curves(0.05, -0.01, 0.1),
        truncations={"finetune/a": Truncation(0.05, 90, 64)},
        mlm_losses={"a": {"before": 9, "after": 6}},
        scores=results.scores.assign(holdout=np.arange(len(results.scores))),
    )
    assert list_next_steps(unremarkable, plan) == []


def test_report_ends_with_the_removal_of_an_unused_round_but_keeps_its_teachers(results, plan, tmp_path):
    results = replace(select_members(results, ["finetune/a"]), durations={"student1/a": 150})
    (step,) = list_next_steps(results, plan)
    assert step.command == "dvc exp run -S '~rounds.student1'"
    write_html_report(results, [step], tmp_path / "report.html")
    last_section = (tmp_path / "report.html").read_text().rpartition("<section>")[2]
    assert "student1/a took 2.5 min" in last_section
    assert "<code>dvc exp run -S &#39;~rounds.student1&#39;</code>" in last_section


def test_unused_stack_is_named_only_with_many_outputs(results, plan):
    evaluator = replace(results.evaluator, task=ClassificationTask(["y"], list("0123456789")))
    (step,) = list_next_steps(replace(results, blend_result=replace(results.blend_result, evaluator=evaluator)), plan)
    assert step.command == "dvc exp run -S stack.trees=0"


def test_better_models_are_named_only_where_final_scores_worse(results):
    scores = results.scores.assign(cv=0.5, holdout=0.5)
    scores.loc["finetune/b"] = [0.6, 0.4]
    assert StageComparison(replace(results, scores=scores)).find_better_models() == {"cv": "finetune/b"}


def test_measure_truncation_counts_texts_above_max_length(paths):
    directory = paths.members / "finetune/a"
    training = MemberManifest.load(directory / MEMBER_MANIFEST_FILE).training
    frame = pd.DataFrame({"text": ["good " * 62] * 1500 + ["good " * 63] * 500})
    assert measure_truncation(directory, training, frame) == (0.25, 1000, 64)


def test_last_gain_follows_the_last_epochs_predictions(paths, results):
    directory = paths.members / "finetune/a"
    manifest = MemberManifest.load(directory / MEMBER_MANIFEST_FILE)
    train_data = Dataset.load(paths.train)
    thresholds = results.blend_result.members["finetune/a"].thresholds
    curves = [
        load_validation_curve(
            directory, manifest, train_data, Dataset(train_data.frame, values), results.splits[0], thresholds, 0
        )
        for values in (train_data.values, 1 - train_data.values)
    ]
    previous_accuracy = curves[0].scores.query("epoch == 2")["score"].mean()
    assert [curve.last_gain.value for curve in curves] == pytest.approx([1 - previous_accuracy, -previous_accuracy])
    assert curves[1].trend == -1


def test_validation_plot_has_each_fold_and_epoch_and_ends_at_the_fold_scores(paths, results):
    table = pd.read_csv(paths.plots / "validation.csv")
    assert table.groupby("member").size().to_dict() == dict.fromkeys(ALL_MEMBERS, 9)
    for key, rows in table.query("epoch == 3").groupby("member"):
        assert rows["fold"].tolist() == [1, 2, 3]
        assert rows["score"].tolist() == pytest.approx(results.fold_scores[key], abs=1e-4)
    assert paths.report.read_text().count('aria-label="accuracy against epoch"') == 3
