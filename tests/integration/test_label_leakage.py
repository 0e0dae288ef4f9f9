"""End-to-end label leakage: nothing that predicts a fold depends on its labels, with every label-using option on."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

from foldwise.core.files import hash_paths
from tests.support.outputs import collect_fold_artifacts
from tests.support.tiny_models import make_essays, make_reviews, save_vectors

TESTED_FOLD = 1
FROZEN_ENCODER = "models/members/probe/frozen/fold0"
COMMON_OPTIONS = {
    "data.fold": "fold",
    "dropout": 0.1,
    "epochs": 1,
    "rounds": {"student1": "finetune", "student2": "student1"},
    "students": ["a", "b"],
    "members.b.student": {"schedule": "two_stage"},
    "pseudo_label": {"teachers": {"a": 2, "b": 1}, "keep_agreed": 0.8, "share_per_fold": True, "meta": {}},
    "members.a": {"backbone": "tiny", "seeds": 2, "pooling": "attention", "frozen_layers": 1, "reinit_layers": 1},
    "members.a.student": {"pseudo_weight": 0.5, "noise": 0.1},
    "members.c": {"vectors": "vectors.txt", "width": 4},
    "mlm": {"mask_rate": 0.4, "mask_run": [2, 4]},
    "data.weight": "length",
    "data.context": "question",
    "paragraph_token": True,
    "max_length": 24,
    "awp": 0.01,
    "ema": 0.9,
    "layer_groups": 1,
    "gradient_checkpointing": True,
}
TEXT_OPTIONS = {
    "data.task": "regression",
    "data.target": "score",
    "metric": "rmse",
    "long_texts": "windows",
    "probes": {"tuned": {"model": "svr", "member": "a"}, "frozen": {"model": "ridge", "backbone": "tiny"}},
}
SPAN_OPTIONS = {
    "data.target": "mood",
    "metric": "macro_f1",
    "data.spans": {"document": "essay", "column": "whole", "type": "kind"},
    "members.a.span_encoding": "markers",
    "members.b.span_encoding": "types",
    "document_vector": True,
    "loss": "focal",
    "class_weights": "balanced",
    "pseudo_label.keep_confident": 0.8,
    "probes": {"tuned": {"model": "logistic", "member": "b"}, "frozen": {"model": "logistic", "backbone": "tiny"}},
}


@pytest.mark.parametrize(
    ("make_table", "options"), [(make_essays, SPAN_OPTIONS), (make_reviews, TEXT_OPTIONS)], ids=["spans", "texts"]
)
def test_pipeline_fold_is_independent_of_its_validation_labels(project, make_table, options):
    # These folds even split documents.
    train = make_table(90)[:90].assign(fold=np.arange(90) % 3, question="ba be")
    target = options["data.target"]
    project.write("train.csv", train)
    project.write("external.csv", make_table(40, seed=2)[:60].assign(question="bi"))
    save_vectors(project.raw / "vectors.txt", informative=True)
    project.set_params(deepcopy(COMMON_OPTIONS | options | {"data.test": None}))
    project.repro("blend")
    before = collect_fold_artifacts(project, TESTED_FOLD)
    other_before = collect_fold_artifacts(project, 0)

    train.loc[train["fold"] == TESTED_FOLD, target] = np.random.default_rng(0).choice(train[target], 30)
    project.write("train.csv", train)
    project.repro("blend")

    # Ten members' models, of which three have a second seed and one an encoder; their OOF tables; two rounds' labels.
    assert len(before) == (10 + 3 + 1) + 10 + 2
    assert collect_fold_artifacts(project, TESTED_FOLD) == before
    other_after = collect_fold_artifacts(project, 0)
    assert all(other_after[name] != artifact for name, artifact in other_before.items() if name != FROZEN_ENCODER)


@pytest.mark.parametrize(
    "options",
    [{"only_folds": [TESTED_FOLD + 1]}, {"pseudo_label": {"share_per_fold": True}}],
    ids=["only_folds", "share_per_fold_without_meta"],
)
def test_pipeline_fold_is_independent_of_its_labels_with_exclusive_options(project, options):
    train = make_reviews(90).assign(fold=np.arange(90) % 3)
    weights = {str(train["liked"][0]): 3}
    project.set_params({"data.fold": "fold", "class_weights": weights, "epochs": 1} | options)
    artifacts = []
    for labels in (train["liked"], np.random.default_rng(0).permutation(train["liked"])):
        project.write("train.csv", train.assign(liked=train["liked"].mask(train["fold"] == TESTED_FOLD, labels)))
        project.repro("blend")
        artifacts.append(collect_fold_artifacts(project, TESTED_FOLD))
    assert f"models/members/student1/a/fold{TESTED_FOLD}" in artifacts[0]
    assert artifacts[0] == artifacts[1]


def test_holdout_rows_affect_no_model(completed_project_copy):
    before = hash_paths([completed_project_copy.root / "models"])
    completed_project_copy.write(
        "external.csv", pd.concat([make_reviews(40, seed=2), make_reviews(40, seed=7).map(str).map(str.upper)])
    )
    completed_project_copy.write("test.csv", make_reviews(40, seed=7))
    completed_project_copy.repro()
    assert hash_paths([completed_project_copy.root / "models"]) == before
