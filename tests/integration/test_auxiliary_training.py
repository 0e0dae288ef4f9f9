"""One model of the auxiliary rows, from which all folds, students and refits continue."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from foldwise.backbones.adapters import ADAPTER_WEIGHTS_FILE
from foldwise.core.dataset import Dataset
from foldwise.core.files import hash_paths
from foldwise.core.paths import ProjectPaths
from foldwise.data.tables import write_table
from tests.support.decoders import save_tiny_model
from tests.support.outputs import collect_fold_artifacts
from tests.support.stages import TASK_CASES, create_task_project, run_stages, write_training_table
from tests.support.tiny_models import make_reviews, save_vectors

AUXILIARY = {"data.auxiliary": ["other.jsonl"]}
STAGES = ["plan", "prepare", "generate", "corpus", "mlm a", "auxiliary a", "finetune a"]


@pytest.mark.parametrize("case", TASK_CASES)
def test_auxiliary_model_and_each_fold_are_independent_of_validation_labels(tmp_path, case):
    marker_settings = {"span_encoding": "markers", "class_weights": "balanced"} if case == "spans" else {}
    project = create_task_project(tmp_path, case, AUXILIARY | marker_settings)
    checkpoint = tmp_path / "models/auxiliary/a/fold0"
    results = []
    for redrawn_fold in (None, 0, 1):
        write_training_table(project, case, redrawn_fold)
        run_stages(project, *STAGES)
        assert checkpoint.is_dir()
        results.append((hash_paths([checkpoint]), [collect_fold_artifacts(project, fold) for fold in (0, 1)]))
    original_hash, original_folds = results[0]
    for fold, (auxiliary_hash, folds) in enumerate(results[1:]):
        assert auxiliary_hash == original_hash
        assert folds[fold] == original_folds[fold]
        assert folds[1 - fold] != original_folds[1 - fold]


def test_folds_students_and_refit_continue_from_the_auxiliary_model(tmp_path):
    changes = {
        "members.a": {"backbone": "tiny", "lr": 1e-9, "head_lr": 1e-9, "reinit_layers": 1, "seeds": 2},
        "auxiliary": {"lr": 0.01, "head_lr": 0.03},
        "data.external": ["corpus.csv"],
        "pseudo_label.meta": {},
        "refit": ["a"],
    }
    project = create_task_project(tmp_path, "multilabel", AUXILIARY | changes)
    project.write("corpus.csv", make_reviews(8, seed=3))
    run_stages(project, *STAGES, "pseudo_label student1", "student student1 a", "refit a")
    models = tmp_path / "models"
    for checkpoint in ["members/finetune/a/fold1-1", "members/student1/a/fold0", "all_rows/a/fold0"]:
        for name in ("model.safetensors", "head.safetensors"):
            expected = load_file(models / "auxiliary/a/fold0" / name)
            torch.testing.assert_close(load_file(models / checkpoint / name), expected, rtol=0, atol=1e-6)


def test_lora_folds_and_meta_teachers_continue_to_train_the_auxiliary_adapter(tmp_path):
    changes = {
        "members.a": {"backbone": "decoder", "lora": {"r": 2}, "lr": 1e-3, "auxiliary": {"lr": 0.03, "epochs": 3}},
        "data.external": ["corpus.csv"],
        "pseudo_label.meta": {},
    }
    project = create_task_project(tmp_path, "multilabel", AUXILIARY | changes)
    save_tiny_model(project.raw / "decoder")
    project.write("corpus.csv", make_reviews(8, seed=3))
    run_stages(project, *STAGES, "pseudo_label student1", "student student1 a")

    def load_trained_factors(checkpoint):
        """These factors start at zero in a new adapter."""
        weights = load_file(tmp_path / "models" / checkpoint / ADAPTER_WEIGHTS_FILE)
        return torch.cat([weights[name].flatten() for name in sorted(weights) if "lora_B" in name]).float()

    initial = load_trained_factors("auxiliary/a/fold0")
    for checkpoint in ("members/finetune/a/fold0", "members/student1/a/fold1"):
        assert 0 < (load_trained_factors(checkpoint) - initial).norm() < 0.2 * initial.norm()


@pytest.mark.parametrize("member", [{"backbone": "tiny"}, {"vectors": "vectors.txt", "width": 8}], ids=str)
def test_auxiliary_targets_on_another_scale_transfer_to_the_training_scale(tmp_path, member):
    changes = {
        "data.target": ["score"],
        "members.a": member | {"lr": 1e-9, "head_lr": 1e-9, "auxiliary": {"lr": 0.01, "head_lr": 0.03, "epochs": 3}},
    }
    project = create_task_project(tmp_path, "regression", AUXILIARY | changes)
    save_vectors(project.raw / "vectors.txt", informative=True)
    other = make_reviews(200, seed=2)
    write_table(other.assign(score=1000 + 50 * other["score"]), project.raw / "other.jsonl")
    run_stages(project, *STAGES)
    paths = ProjectPaths(tmp_path)
    labels = Dataset.load(paths.train).values
    errors = Dataset.load(paths.get_oof_path("finetune/a")).values - labels
    assert np.sqrt(np.square(errors).mean()) < 0.6 * labels.std()
