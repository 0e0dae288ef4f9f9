"""Rounds with a temperature, soft labels on the gold rows, and teachers that are not served."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths
from foldwise.inference.predictor import Predictor
from foldwise.members.base import load_member
from foldwise.members.cross_fit import get_fold_pseudo_labels, get_fold_teacher_labels
from foldwise.tasks.kinds import load_task
from tests.support.decoders import save_tiny_model
from tests.support.outputs import collect_fold_artifacts
from tests.support.stages import TASK_CASES, create_task_project, run_stages, write_training_table

TEACHER_STAGES = ["plan", "prepare", "generate", "corpus", "baseline", "mlm a", "finetune a"]
DECODER = {"backbone": "decoder", "lora": {"r": 2}, "lr": 0.01}
DECODER_STAGES = ["mlm large", "finetune large"]
ROUND_STAGES = ["pseudo_label student1", "student student1 a"]


@pytest.mark.parametrize("case", TASK_CASES)
@pytest.mark.parametrize("has_corpus", [False, True], ids=["decoder_without_corpus", "encoder_with_corpus"])
def test_student_with_mixed_labels_is_independent_of_its_validation_labels(tmp_path, case, has_corpus):
    changes = {"student.gold_weight": 0.3, "pseudo_label.teachers": {"a": 2, "baseline": 1}}
    if case != "regression":
        changes["student.temperature"] = 3
    if has_corpus:
        changes |= {"data.external": ["other.jsonl"], "student.sharpening": 1.3, "student.gold_epochs": 1}
    else:
        changes |= {"members.large": DECODER, "pseudo_label.teachers": {"large": 1}}
    project = create_task_project(tmp_path, case, changes)
    save_tiny_model(project.raw / "decoder", "qwen2")  # Its tokens are characters, and the student's are words.
    artifacts = []
    for redrawn_fold in (None, 1):
        write_training_table(project, case, redrawn_fold)
        run_stages(project, *TEACHER_STAGES, *([] if has_corpus else DECODER_STAGES), *ROUND_STAGES)
        artifacts.append([collect_fold_artifacts(project, fold) for fold in (0, 1)])
    before, after = artifacts
    assert "models/members/student1/a/fold1" in before[1]
    assert after[1] == before[1]
    assert all(after[0][name] != artifact for name, artifact in before[0].items())


def test_soft_labels_are_the_weighted_mean_of_the_folds_own_teachers(tmp_path):
    changes = {
        "data.external": ["other.jsonl"],
        "probes": {"tuned": {"model": "ridge", "member": "a"}, "frozen": {"model": "svr", "backbone": "tiny"}},
        "pseudo_label.teachers": {"a": 4, "baseline": 3, "probe/tuned": 2, "probe/frozen": 1},
        "student.gold_weight": 0.5,
    }
    project = create_task_project(tmp_path, "regression", changes)
    run_stages(project, *TEACHER_STAGES, "probe tuned", "probe frozen", "pseudo_label student1")
    paths = ProjectPaths(tmp_path)
    weights = {"finetune/a": 0.4, "baseline": 0.3, "probe/tuned": 0.2, "probe/frozen": 0.1}
    teachers = {key: load_member(paths.members / key, load_task(paths.task)) for key in weights}
    table = Dataset.load(paths.get_pseudo_label_path("student1"))
    train_frame = Dataset.load(paths.train).frame
    external_frame = pd.read_parquet(paths.external_corpus)

    def predict_fold(frame, fold):
        return sum(weight * teachers[key].predict(frame).values[fold] for key, weight in weights.items())

    for fold in (0, 1):
        expected = predict_fold(train_frame, fold)
        expected[train_frame["fold"] == fold] = np.nan
        np.testing.assert_allclose(get_fold_teacher_labels(table, train_frame, fold), expected, 1e-4, 1e-4)
        actual = get_fold_pseudo_labels(table, external_frame, fold)
        np.testing.assert_allclose(actual, predict_fold(external_frame, fold), 1e-4, 1e-4)


def test_excluded_teacher_is_scored_but_not_exported(tmp_path):
    changes = {
        "members.large": DECODER | {"epochs": 20, "pooling": "mean"},
        "members.a.lr": 1e-6,
        "pseudo_label.teachers": {"large": 1},
        "student": {"gold_weight": 0.5, "temperature": 2},
        "blend": {"exclude": ["large"], "baseline": False},
        "stack.trees": 5,
        "data.test": "other.jsonl",
    }
    project = create_task_project(tmp_path, "multilabel", changes)
    save_tiny_model(project.raw / "decoder")
    run_stages(project, *TEACHER_STAGES, *DECODER_STAGES, *ROUND_STAGES)
    run_stages(project, "blend", "stack", "export", "predict", "evaluate", "report")
    scores = project.scores
    assert scores["cv"]["finetune"]["large"] < scores["cv"]["final"]
    assert "large" in scores["holdout"]["finetune"]
    assert Predictor.load(tmp_path / "models/final").members.keys() <= {"finetune/a", "student1/a"}
    assert list((tmp_path / "models/members").rglob("base.*"))
    assert not [path for name in ("large", "base.*") for path in (tmp_path / "models/final").rglob(name)]
