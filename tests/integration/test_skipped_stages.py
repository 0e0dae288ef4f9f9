"""A project with every optional stage switched off: no corpus, test file, MLM, stacker, refit or distillation."""

import pytest

from tests.support.outputs import assert_outputs_are_valid
from tests.support.project import REMOVE, Project

SKIPPED_COMMANDS = [
    "generate",
    "mlm a",
    "auxiliary a",
    "pseudo_label student1",
    "student student1 a",
    "refit a",
    "distill",
]
RUN_STAGES_SCRIPT = """
import runpy, sys
for command in sys.argv[1:]:
    stage, *arguments = command.split()
    sys.argv = [stage, *arguments]
    runpy.run_module(f"stages.{stage}", run_name="__main__", alter_sys=True)
    assert "torch" not in sys.modules, command
"""


@pytest.fixture(scope="module")
def minimal_project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("minimal") / "project")
    project.set_params(dict.fromkeys(["members.b", "data.external", "data.test"], REMOVE))
    project.set_params({"mlm.epochs": 0, "stack.trees": 0, "epochs": 1})
    project.repro()
    return project


def test_skipped_stages_write_valid_outputs(minimal_project):
    assert_outputs_are_valid(minimal_project)


def test_pipeline_without_a_corpus_scores_no_round(minimal_project):
    assert minimal_project.scores["cv"].keys() == {"final", "baseline", "blend", "finetune"}


def test_pipeline_without_a_test_file_has_only_cv_scores(minimal_project):
    assert minimal_project.scores.keys() == {"cv"}
    assert minimal_project.predictions.empty


def test_skipped_stages_log_the_reason_and_import_no_torch(minimal_project, tmp_path):
    project = minimal_project.copy(tmp_path / "copy")
    (project.root / "run_stages.py").write_text(RUN_STAGES_SCRIPT)
    # The last two are on, and need no torch either.
    arguments = " ".join(f"'{command}'" for command in [*SKIPPED_COMMANDS, "corpus", "baseline"])
    assert project.run_command(f"python run_stages.py {arguments}").count("Skipped: ") == len(SKIPPED_COMMANDS)
