"""Projects with only the files that the `plan` stage reads, which are cheap to copy for each test."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

from foldwise.core.paths import ProjectPaths
from foldwise.planning.plan_builder import build_plans
from tests.support.project import Project

REGRESSION = {"data.task": "regression", "data.target": "score", "metric": "rmse"}


def create_planning_project(tmp_path_factory):
    template = tmp_path_factory.getbasetemp() / "planning-template"
    if not template.exists():
        Project.create(template)
    root = tmp_path_factory.mktemp("planning") / "project"
    ignored_names = shutil.ignore_patterns("foldwise", ".*")
    return Project(shutil.copytree(template, root, ignore=ignored_names))


def build_project_plans(project):
    """Build the plans from the project's root, as the stage does, so that errors have relative paths."""
    with chdir(project.root):
        return build_plans(ProjectPaths(Path()))


def update_backbone_config(project, **changes):
    path = project.raw / "tiny/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
