"""The report stage's numbers are correct, and the user's text is escaped."""

import re
import shutil
from contextlib import chdir
from html.parser import HTMLParser
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from foldwise.config.plans import EvaluationPlan
from foldwise.core.files import hash_paths, read_json, write_json
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.reporting.report import load_results
from foldwise.report.comparison import StageComparison
from stages import report
from tests.support.project import REMOVE
from tests.support.tiny_models import make_reviews

MARKUP = "<script>alert(\"1\")</script><img src='x'> $x$ 漢字"


class ReportPage(HTMLParser):
    def __init__(self, project):
        super().__init__()
        self.tags = set()
        self.attributes = set()
        self.words = []
        self.feed(ProjectPaths(project.root).report.read_text(encoding="utf-8"))
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.words += data.split()


def rerun_report(project):
    paths = ProjectPaths(project.root)
    shutil.rmtree(paths.plots)
    report.main(paths)
    return ReportPage(project)


def load_project_results(project):
    paths = ProjectPaths(project.root)
    return load_results(paths, EvaluationPlan.load(paths.get_plan_path("evaluate")))


def test_stored_predictions_reproduce_the_published_scores(completed_project):
    results = load_project_results(completed_project)
    for split in results.splits:
        for stage, expected in results.scores[split.name].items():
            actual = split.score_rows(split.load_predictions(stage), np.arange(len(split.data)))
            assert actual == pytest.approx(expected, abs=1e-6)


def test_stage_gain_is_relative_to_the_teacher_round_and_positive_for_a_lower_loss(completed_project_copy):
    completed_project_copy.set_params({"metric": "log_loss", "rounds.student2": "finetune"})
    completed_project_copy.repro()
    comparison = StageComparison(load_project_results(completed_project_copy))
    summaries = {stage: comparison.summarize_stage(stage) for stage in ("finetune/a", "student2/a", "stack", "blend")}
    cv = pd.json_normalize(completed_project_copy.scores["cv"], sep="/").iloc[0]
    best_member = cv.drop(["blend", "stack", "final"]).idxmin()
    assert [summary.reference_stage for summary in summaries.values()] == [
        "baseline",
        "finetune/a",
        "blend",
        best_member,
    ]
    for name, summary in summaries.items():
        gain = summary.gains["cv"]
        assert gain.value == pytest.approx(cv[summary.reference_stage] - cv[name], abs=2e-6)
        assert gain.low <= gain.value <= gain.high


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_report_escapes_user_text_and_omits_it_from_committed_files(project, task):
    target = f"target {MARKUP}"
    for name, rows in {"train.csv": make_reviews(90), "test.csv": make_reviews(40, seed=1)}.items():
        rows["text"] += f" text {MARKUP} " + "long" * 500
        rows["author"] = [f"{row % 6} {MARKUP}" for row in range(len(rows))]
        shuffled = np.random.default_rng(0).permutation(rows["liked"] + MARKUP)
        rows[target] = shuffled if task == "classification" else rows["score"]
        project.write(name, rows)
    project.set_params({"data.task": task, "data.target": target, "data.group": "author", "metric": REMOVE})
    project.set_params({"members.b": REMOVE, "mlm.epochs": 0, "rounds": {}, "epochs": 1})
    project.repro()
    page = ReportPage(project)
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}
    for quoted in (target, f"text {MARKUP}", f"5 {MARKUP} 15", f"5 {MARKUP} 6", "only 6 independent groups"):
        assert quoted in page.text
    assert (f"yes{MARKUP}" in page.text) == (task == "classification")
    paths = ProjectPaths(project.root)
    for path in [paths.details, paths.scores, *paths.plots.iterdir()]:
        assert "script" not in path.read_text()


def test_durations_appear_in_the_report_and_in_no_committed_file(completed_project_copy):
    paths = ProjectPaths(completed_project_copy.root)
    committed = [paths.details, paths.plots]
    before = hash_paths(committed)
    for command, seconds in {"finetune.py a": 150, "mlm.py a": 42, "student.py student1 a": 7200}.items():
        argv = f"stages/{command}".split()
        clock = [5, 5 + seconds]
        with chdir(completed_project_copy.root), patch("sys.argv", argv), patch("time.monotonic", side_effect=clock):
            run_stage(lambda *_: None)
    text = rerun_report(completed_project_copy).text
    assert re.search(r"2\.5 min \+ 42 s MLM finetune/b [\d. to]+ \u2013 student1/a [\d. to]+ 2\.0 h blend", text)
    assert hash_paths(committed) == before


def test_run_stage_records_no_duration_after_a_failure(tmp_path):
    with chdir(tmp_path), patch("sys.argv", ["stages/blend.py"]), pytest.raises(ZeroDivisionError):
        run_stage(lambda _: 1 / 0)
    assert not ProjectPaths(tmp_path).get_duration_path("blend").exists()


def test_report_lists_holdout_only_stages_after_final_without_a_cv_score(completed_project_copy, capsys):
    scores = completed_project_copy.scores
    holdout = scores["holdout"]
    score = holdout["baseline"]
    paths = ProjectPaths(completed_project_copy.root)
    write_json(paths.scores, scores | {"holdout": {"distill": score, "refit": {"a": score}} | holdout})
    roles = [
        {"stage": "distill", "round": "distill", "parent": "final"},
        {"stage": "refit", "round": "refit", "name": "a", "parent": "finetune/a"},
    ]
    write_json(paths.get_plan_path("evaluate"), read_json(paths.get_plan_path("evaluate")) | {"single_models": roles})
    (paths.holdout / "refit").mkdir(exist_ok=True)
    for stage in ("distill", "refit/a"):
        shutil.copy(paths.get_holdout_prediction_path("baseline"), paths.get_holdout_prediction_path(stage))
    text = rerun_report(completed_project_copy).text
    printed = " ".join(capsys.readouterr().out.split())
    assert f"{holdout['final']:.4f} distill - {score:.4f} refit/a - {score:.4f}" in printed
    assert f"distill \u2013 {score:.4f}" in text
    assert "distill over final \u2013" in text
    plotted = pd.read_csv(paths.plots / "scores.csv")["stage"]
    assert plotted[plotted.str.startswith("distill")].tolist() == ["distill (holdout)"]


@pytest.mark.parametrize(("only_folds", "group_count"), [([3], 3), ([3], 90), ([1, 3], 3)], ids=str)
def test_report_names_the_selected_folds(project, only_folds, group_count, capsys):
    rows = make_reviews(90)
    project.write("train.csv", rows.assign(author=np.arange(90) % group_count, stars=rows["score"].round()))
    project.set_params({"data.task": "regression", "data.target": "stars", "data.group": "author", "metric": "qwk"})
    project.set_params({"members.b": REMOVE, "mlm.epochs": 0, "rounds": {}, "epochs": 1, "only_folds": only_folds})
    project.set_params({"data.test": REMOVE})
    project.repro()
    text = ReportPage(project).text
    is_single_group = group_count == 3 and len(only_folds) == 1
    assert f"{30 * len(only_folds)} training rows in {len(only_folds)} of 3 folds" in text
    assert f"qwk in fold {' '.join(map(str, only_folds))} baseline" in text
    for output in (text, capsys.readouterr().out):
        assert f"only_folds is {only_folds}" in output
        assert ("is a single group" in output) == is_single_group
    assert ("Confusion matrix" in text) != is_single_group
    assert read_json(ProjectPaths(project.root).details)["only_folds"] == only_folds
