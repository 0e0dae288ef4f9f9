"""The stages as functions, without DVC, on an absolute project root that is not the working directory."""

from contextlib import chdir
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from foldwise.core.files import hash_paths
from foldwise.core.paths import ProjectPaths
from foldwise.members import cross_fit
from foldwise.project.runner import run_pipeline
from tests.support.outputs import list_output_files
from tests.support.project import Project
from tests.support.tiny_models import save_vectors


@pytest.fixture(scope="module")
def direct_run(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("direct") / "project")
    save_vectors(project.raw / "vectors.txt", informative=True)
    project.set_params(
        {
            "members.b": {"vectors": "vectors.txt", "width": 4, "epochs": 1},
            "probes.frozen": {"model": "logistic", "backbone": "tiny"},
            "pseudo_label.meta": {},
            "student.epochs": 1,
            "refit": ["a"],
            "distill": {"backbone": "tiny", "epochs": 1, "int8_tolerance": 0},
        }
    )
    working_directory = tmp_path_factory.mktemp("elsewhere")
    with chdir(working_directory), patch.object(cross_fit, "FoldData", wraps=cross_fit.FoldData) as fold_data_spy:
        run_pipeline(ProjectPaths(project.root))
    descriptions = [call.args[-1] for call in fold_data_spy.call_args_list]
    return SimpleNamespace(project=project, working_directory=working_directory, fold_descriptions=descriptions)


def test_stage_functions_do_not_depend_on_the_working_directory(direct_run, completed_project):
    root = direct_run.project.root
    assert not list(direct_run.working_directory.iterdir())
    for name in ["data/prepared", "data/corpus", "models/mlm/a", "models/members/finetune/a"]:
        assert hash_paths([root / name]) == hash_paths([completed_project.root / name]), name
    assert direct_run.project.scores["holdout"].keys() >= {"final", "probe", "student1", "refit", "distill"}


def test_stage_outputs_contain_no_absolute_path(direct_run):
    root_bytes = bytes(direct_run.project.root)
    assert [path for path in list_output_files(direct_run.project) if root_bytes in path.read_bytes()] == []


def test_every_training_stage_goes_through_cross_fit(direct_run):
    # The fine-tuned members occur a second time as meta teachers.
    keys = ["baseline", "finetune/a", "finetune/b", "probe/frozen", "finetune/a", "finetune/b", "student1/a"]
    expected = [f"{key} fold {number}/3" for key in keys for number in (1, 2, 3)]
    assert sorted(direct_run.fold_descriptions) == sorted([*expected, "refit/a", "distill"])
