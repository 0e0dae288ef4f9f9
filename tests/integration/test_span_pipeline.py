"""A span task with context, from the user's files to predictions."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from foldwise import Predictor
from foldwise.core.dataset import Dataset
from tests.support.cli import run_cli
from tests.support.documents import save_documents
from tests.support.project import Project
from tests.support.tiny_models import make_essays


@pytest.fixture(scope="module")
def span_project(tmp_path_factory):
    """A completed project with the layout of the Feedback Prize download, and a prompt for each essay."""
    project = Project.create(tmp_path_factory.mktemp("spans") / "project")
    for seed, (name, essay_count) in enumerate({"train": 60, "test": 12, "external": 15}.items()):
        spans = make_essays(essay_count, seed)
        save_documents(project.raw / name, spans)
        spans = spans.assign(prompt=spans["essay"].str[-1], grade=spans["stars"]).sample(frac=1, random_state=0)
        project.write(f"{name}.csv", spans.drop(columns=["whole", "grade"] if name == "external" else "whole"))
    project.write("prompts.csv", pd.DataFrame({"prompt": range(10), "question": "ca ce ci " * 20}))
    project.set_params(
        {
            "data.spans": {"document": "essay", "folder": "train", "type": "kind"},
            "data.context": "question",
            "data.lookup": {"tables": "prompts.csv", "key": "prompt"},
            "data.categories": "grade",
            "metric": "log_loss",
            "max_length": 40,
            "batch_size": 8,
            "members.a.span_encoding": "markers",
            "members.b": {"backbone": "tiny", "span_encoding": "types"},
            "stack": {"trees": 40, "lr": 0.3, "topics": 3},
            "distill": {"backbone": "tiny"},
        }
    )
    project.repro()
    return project


def test_span_pipeline_runs_every_stage(span_project):
    holdout = span_project.scores["holdout"]
    assert max(*holdout["finetune"].values(), holdout["student1"]["a"], holdout["distill"]) < 0.5
    assert span_project.predictions["id"].tolist() == pd.read_csv(span_project.raw / "test.csv")["id"].tolist()
    assert len(Dataset.load(span_project.root / "data/pseudo_labels/student1.parquet")) == 3 * len(make_essays(15))
    assert Predictor.load(span_project.root / "models/final").model.combiner.trees


def test_span_prediction_is_per_document_and_finds_files_beside_input(span_project, tmp_path):
    model = span_project.root / "models/final"
    rows = pd.read_csv(span_project.raw / "test.csv")
    run_cli("predict", model, span_project.raw / "test.csv", "-o", tmp_path / "all.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "all.csv"), span_project.predictions)
    document_rows = rows[rows["essay"] == "e1-3"][::-1]
    predictions = Predictor.load(model).predict(
        document_rows, documents=span_project.raw / "test", lookup=span_project.raw / "prompts.csv"
    )
    np.testing.assert_allclose(
        predictions["prob_yes"], span_project.predictions["prob_yes"][document_rows.index], atol=1e-5
    )

    moved_path = shutil.copy(span_project.raw / "test.csv", tmp_path)
    command = ["predict", model, moved_path, "-o", tmp_path / "moved.csv"]
    assert "--documents" in run_cli(*command, succeeds=False)
    assert "--lookup" in run_cli(*command, "--documents", span_project.raw / "test", succeeds=False)


def test_span_holdout_keeps_unlabeled_spans_as_context(span_project, tmp_path):
    project = span_project.copy(tmp_path / "copy")
    rows = pd.read_csv(project.raw / "test.csv")
    project.write("test.csv", rows.assign(liked=rows["liked"].mask(rows.index % 2 == 0)))
    project.repro("evaluate")
    assert project.scores["holdout"]["stack"] == project.scores["holdout"]["final"]


def test_span_prediction_of_empty_table_is_empty(span_project):
    rows = pd.read_csv(span_project.raw / "test.csv")[:0]
    assert Predictor.load(span_project.root / "models/final").predict(
        rows, lookup=span_project.raw / "prompts.csv"
    ).shape == (0, 4)


def test_check_counts_spans(span_project, monkeypatch):
    monkeypatch.chdir(span_project.root)
    assert re.search(f"{len(make_essays(60))} labell?ed rows", run_cli("check"))
