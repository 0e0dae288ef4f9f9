"""The exact set of stages that DVC reruns after each kind of change."""

import pytest

from foldwise.core.files import hash_paths
from tests.support.project import REMOVE
from tests.support.tiny_models import make_reviews, save_backbone

FROM_STACK = {"stack", "export", "distill", "predict", "evaluate", "report"}
FROM_TEACHERS = {"pseudo_label@student1", "student@student1-a", "blend", *FROM_STACK}
PROBE_INPUTS = {"probe_input@frozen", "probe_input@tuned"}


def assert_rerun_stages(project, changes, expected_stages):
    """Assert that `plan` and `expected_stages` rerun, except `predict` if the final model is unchanged."""
    final_directory = project.root / "models/final"
    initial_hash = hash_paths([final_directory])
    project.set_params(changes)
    rerun_stages = project.repro()
    if hash_paths([final_directory]) == initial_hash:
        expected_stages = expected_stages - {"predict"}
    assert rerun_stages == {"plan", *expected_stages}


def test_repro_without_changes_reruns_nothing(completed_project_copy):
    assert completed_project_copy.repro() == set()


@pytest.mark.parametrize(
    ("changes", "expected_stages"),
    [
        pytest.param({"student.lr": 5e-3}, FROM_TEACHERS - {"pseudo_label@student1"}, id="student_lr"),
        pytest.param({"metric": "log_loss"}, {"prepare", "blend", *FROM_STACK}, id="metric"),
        pytest.param(
            {"rounds.student2": "student1"},
            {"pseudo_label@student2", "student@student2-a", "blend", *FROM_STACK},
            id="added_round",
        ),
    ],
)
def test_setting_reruns_only_downstream_stages(completed_project_copy, changes, expected_stages):
    assert_rerun_stages(completed_project_copy, changes, expected_stages)


@pytest.mark.parametrize(
    ("changes", "expected_stages"),
    [
        pytest.param({"lr": 5e-3}, {"finetune@a", "probe@tuned", "refit@a"}, id="top_level_lr_which_b_overrides"),
        pytest.param({"members.b.lr": 5e-3}, {"finetune@b"}, id="member_lr"),
        pytest.param(
            {"members.c": {"backbone": "tiny", "seed": 1}},
            {"mlm@c", "auxiliary@c", "finetune@c", "refit@c"},
            id="added_member",
        ),
    ],
)
def test_member_setting_reruns_only_that_members_probe_and_refit(extended_project, tmp_path, changes, expected_stages):
    project = extended_project.copy(tmp_path / "copy")
    assert_rerun_stages(project, changes, expected_stages | PROBE_INPUTS | FROM_TEACHERS)


def test_removed_member_reruns_its_students_and_leaves_the_scores(completed_project_copy):
    assert_rerun_stages(completed_project_copy, {"members.b": REMOVE}, FROM_TEACHERS)
    assert completed_project_copy.scores["cv"]["finetune"].keys() == {"a"}
    assert "finetune/b" not in (completed_project_copy.root / "metrics/details.json").read_text()


def test_stack_setting_reruns_no_training(completed_project_copy):
    oof_path = completed_project_copy.root / "data/oof/final.parquet"
    initial_oof = oof_path.read_bytes()
    completed_project_copy.set_params({"stack.trees": 10})
    rerun_stages = completed_project_copy.repro()
    # The final model has no trees, so it is unchanged. Its OOF table changes only if a fold selected them.
    unaffected_stages = {"predict", "distill"} if oof_path.read_bytes() == initial_oof else {"predict"}
    assert rerun_stages == {"plan", *FROM_STACK} - unaffected_stages


def test_new_feature_column_reruns_no_training(completed_project_copy):
    completed_project_copy.set_params({"data.numbers": "length"})
    assert completed_project_copy.repro() == {"plan", "prepare", *FROM_STACK}


def test_new_test_file_reruns_no_training(completed_project_copy):
    completed_project_copy.write("test.csv", make_reviews(25, seed=5))
    assert completed_project_copy.repro() == {"plan", "prepare", "corpus", "predict", "evaluate", "report"}


def test_new_labels_do_not_rerun_mlm(completed_project_copy):
    completed_project_copy.write("train.csv", make_reviews(90).assign(liked=["yes", "no"] * 45))
    member_stages = {"baseline", "finetune@a", "finetune@b", "refit@a", "refit@b"}
    assert completed_project_copy.repro() == {"plan", "prepare", "corpus", *member_stages, *FROM_TEACHERS}


def test_new_labels_do_not_rerun_auxiliary_training(project):
    project.write("other.csv", make_reviews(20, seed=5))
    project.set_params({"data.auxiliary": "other.csv", "mlm.epochs": 0, "epochs": 1})
    project.repro("auxiliary@a")
    project.write("train.csv", make_reviews(90).assign(liked=["yes", "no"] * 45))
    assert project.repro("auxiliary@a") == {"plan", "prepare", "corpus"}


@pytest.mark.parametrize(
    ("path", "expected_stages"),
    [
        ("planning/validation.py", {"plan"}),
        ("data/prepare.py", {"prepare", "generate", "corpus", "distill", "predict", "evaluate", "report"}),
        ("report/html_report.py", {"report"}),
    ],
)
def test_reworded_message_retrains_no_member(extended_project, tmp_path, path, expected_stages):
    project = extended_project.copy(tmp_path / "copy")
    with (project.root / "foldwise" / path).open("a") as file:
        file.write('MESSAGE = "reworded"\n')
    assert project.repro() == expected_stages


def test_changed_local_backbone_is_detected_with_mlm_off(project):
    project.set_params({"mlm.epochs": 0})
    project.repro("finetune@a")
    save_backbone(project.raw / "tiny", seed=1)
    assert project.repro("finetune@a") == {"plan", "prepare", "corpus", "mlm@a", "auxiliary@a", "finetune@a"}


def test_probe_stages_exist_only_after_an_experiment_adds_probes(completed_project_copy):
    project = completed_project_copy
    assert not [stage for stage in project.lock["stages"] if stage.startswith("probe")]
    initial_stages = project.lock["stages"]
    project.run_command("git add -A && git commit -qm initial")
    project.run_command("dvc exp run -S +probes.frozen.model=logistic -S +probes.frozen.backbone=tiny probe@frozen")
    changed_stages = {name for name, stage in project.lock["stages"].items() if stage != initial_stages.get(name)}
    assert changed_stages == {"plan", "probe_input@frozen", "probe@frozen"}
    assert (project.root / "data/oof/members/probe/frozen.parquet").exists()
