"""No stage repeats finished training, and none reuses a result whose inputs differ. Optimizer steps are counted."""

import shutil
from types import SimpleNamespace

import pytest

from foldwise.core import store
from foldwise.core.files import hash_paths, read_json
from foldwise.core.paths import ProjectPaths
from foldwise.neural.checkpoints import VALIDATION_FILE
from foldwise.neural.training import resumption
from foldwise.project.runner import load_stage_function, remove_path
from tests.support.outputs import collect_fold_artifacts
from tests.support.project import REMOVE, Project
from tests.support.steps import count_steps
from tests.support.tiny_models import make_reviews

SETUP = ["plan", "prepare", "generate", "corpus"]
TRAINING = ["mlm a", "auxiliary a", "finetune a"]
STUDENT = ["pseudo_label student1", "student student1 a"]
# 60 training rows in batches of 30, for one epoch.
STEPS_PER_FOLD = 2
CUSTOM_LOSS = "def loss(logits, targets):\n    return (logits - targets).pow({}).mean(1)\n"


def run_stages(project, commands, max_step_count=None):
    """Run `commands` without their earlier outputs, as DVC would, and return the number of optimizer steps."""
    paths = ProjectPaths(project.root)
    for output in (paths.plans, paths.mlm, paths.auxiliary_checkpoints, paths.members, paths.oof):
        remove_path(output)
    with count_steps(max_step_count) as counter:
        for stage, *arguments in map(str.split, [*SETUP, *commands]):
            load_stage_function(paths, stage)(paths, *arguments)
    return counter.count


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("first") / "project")
    shutil.rmtree(project.root / "foldwise")
    project.set_params({"members.b": REMOVE, "epochs": 1, "batch_size": 30, "mlm.epochs": 1})
    step_count = run_stages(project, TRAINING)
    mlm_step_count = step_count - 3 * STEPS_PER_FOLD
    assert mlm_step_count > 0
    return SimpleNamespace(project=project, step_count=step_count, mlm_step_count=mlm_step_count)


@pytest.fixture
def project(first_run, tmp_path):
    """A copy of the first run, with its store."""
    return Project(shutil.copytree(first_run.project.root, tmp_path / "project"))


def hash_outputs(project):
    return hash_paths([project.root / "models", project.root / "data/oof"])


def test_rerun_after_deleted_outputs_takes_no_step(project, first_run):
    assert run_stages(project, TRAINING) == 0
    assert hash_outputs(project) == hash_outputs(first_run.project)


def test_retrain_variable_repeats_every_step(project, first_run, monkeypatch):
    monkeypatch.setenv("FOLDWISE_RETRAIN", "1")
    assert run_stages(project, TRAINING) == first_run.step_count
    assert hash_outputs(project) == hash_outputs(first_run.project)


def test_renamed_member_takes_no_step(project):
    project.write("older.csv", make_reviews(30, seed=4))
    project.set_params({"data.auxiliary": ["older.csv"]})
    assert run_stages(project, TRAINING) > 3 * STEPS_PER_FOLD
    project.set_params({"members": {"z": {"backbone": "tiny"}}, "students": ["z"]})
    assert run_stages(project, ["mlm z", "auxiliary z", "finetune z"]) == 0
    assert read_json(project.root / "models/members/finetune/z/member.json")["role"]["name"] == "z"


@pytest.mark.parametrize("options", [{}, {"meta": {"epochs": 1}}], ids=["plain", "meta"])
def test_full_run_after_only_folds_trains_the_other_folds(project, first_run, options):
    shutil.rmtree(project.root / ".scratch")
    project.set_params({"only_folds": [2], "pseudo_label": options})
    steps_per_fold = run_stages(project, TRAINING + STUDENT) - first_run.mlm_step_count
    artifacts = collect_fold_artifacts(project, 1)
    project.set_params({"only_folds": REMOVE})
    assert run_stages(project, TRAINING + STUDENT) == 2 * steps_per_fold > 2 * STEPS_PER_FOLD
    assert collect_fold_artifacts(project, 1) == artifacts


def test_run_after_an_interrupted_temporary_experiment_trains_the_remaining_fold(project, first_run, monkeypatch):
    shutil.rmtree(project.root / ".scratch")
    experiment = first_run.project.copy(project.root / ".dvc/tmp/exps/standalone/tmp1")
    monkeypatch.setenv("DVC_ROOT", str(project.root))
    with pytest.raises(InterruptedError):
        run_stages(experiment, TRAINING, first_run.step_count - 1)
    shutil.rmtree(experiment.root)
    assert run_stages(project, TRAINING) == STEPS_PER_FOLD
    assert hash_outputs(project) == hash_outputs(first_run.project)


def test_exported_model_has_no_validation_predictions(project):
    project.set_params({"rounds": {}, "students": [], "average": ["a"]})
    run_stages(project, [*TRAINING, "baseline", "blend", "stack", "export"])
    models = project.root / "models"
    assert list(models.glob("averaged/**/head.safetensors"))
    assert [path.relative_to(models).parts[0] for path in models.rglob(VALIDATION_FILE)] == 3 * ["members"]


def test_changed_metric_takes_no_step(project):
    project.set_params({"metric": "log_loss"})
    assert run_stages(project, TRAINING) == 0


def test_run_interrupted_within_mlm_and_a_fold_repeats_no_step(project, first_run, monkeypatch):
    shutil.rmtree(project.root / ".scratch")
    monkeypatch.setattr(resumption, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(InterruptedError):
        run_stages(project, TRAINING, first_run.mlm_step_count - 1)
    with pytest.raises(InterruptedError):
        run_stages(project, TRAINING, 3)  # The last step of each MLM phase, and the first of a fold.
    assert run_stages(project, TRAINING) == 3 * STEPS_PER_FOLD - 1
    assert hash_outputs(project) == hash_outputs(first_run.project)
    assert not list(project.root.rglob("*.pt"))


def test_run_interrupted_within_meta_pseudo_labels_repeats_no_step(project, tmp_path, monkeypatch):
    project.set_params({"pseudo_label.meta.epochs": 2})
    uninterrupted = Project(shutil.copytree(project.root, tmp_path / "uninterrupted"))
    commands = [*TRAINING, "pseudo_label student1"]
    step_count = run_stages(uninterrupted, commands)
    monkeypatch.setattr(resumption, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(InterruptedError):
        run_stages(project, commands, 4)  # Two steps each of the student and the teacher.
    assert run_stages(project, commands) == step_count - 4
    assert collect_fold_artifacts(project, 0) == collect_fold_artifacts(uninterrupted, 0)


def test_changed_setting_retrains_every_fold_but_not_mlm(project):
    project.set_params({"lr": 0.02})
    assert run_stages(project, TRAINING) == 3 * STEPS_PER_FOLD


def test_changed_custom_code_retrains_every_fold(project):
    project.set_params({"loss": "custom.loss"})
    step_counts = []
    for exponent in (2, 4, 2):
        (project.root / "stages/custom.py").write_text(CUSTOM_LOSS.format(exponent))
        step_counts.append(run_stages(project, TRAINING))
    assert step_counts == [3 * STEPS_PER_FOLD, 3 * STEPS_PER_FOLD, 0]


@pytest.mark.parametrize("change", ["text", "weights", "code"])
def test_changed_input_of_mlm_retrains_everything(project, first_run, monkeypatch, change):
    match change:
        case "text":
            project.write("external.csv", make_reviews(40, seed=3)[["text"]])
        case "weights":
            weights_path = project.raw / "tiny/model.safetensors"
            content = bytearray(weights_path.read_bytes())
            content[-4] ^= 1
            weights_path.write_bytes(content)
        case "code":
            monkeypatch.setattr(store, "_CODE_DIGEST", "other")
    assert run_stages(project, TRAINING) == first_run.step_count
