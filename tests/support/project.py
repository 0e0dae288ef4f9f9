"""A tiny project under real DVC, with the repository's own dvc.yaml."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import yaml
from dvc.exceptions import ReproductionError
from dvc.repo import Repo
from dvc.utils.serialize import load_yaml

from foldwise.core.files import read_json
from foldwise.core.paths import ProjectPaths
from foldwise.project.runner import load_stage_function, parse_command
from tests.support.tiny_models import make_reviews, save_backbone

ROOT = Path(__file__).parents[2]
PARAMS = {
    "folds": 3,
    "metric": "accuracy",
    "lr": 0.01,
    "head_lr": 0.03,
    "epochs": 3,
    "precision": "fp32",
    "data": {
        "task": "classification",
        "train": "train.csv",
        "test": "test.csv",
        "external": ["external.csv"],
        "id": "id",
        "text": "text",
        "target": "liked",
    },
    "members": {"a": {"backbone": "tiny"}, "b": {"backbone": "tiny", "lr": 0.02, "pooling": "first"}},
    "rounds": {"student1": "finetune"},
    "students": ["a"],
    "stack": {"trees": 20},
}
REMOVE = object()


class Project:
    def __init__(self, root):
        self.root = root
        self.raw = root / "data/raw"

    @classmethod
    def create(cls, root):
        project = cls(root)
        project.raw.mkdir(parents=True)
        for name in ("foldwise", "stages"):
            shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in (".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore", ".dvc/plots/validation.json"):
            (root / name).parent.mkdir(exist_ok=True)
            shutil.copy(ROOT / name, root / name)
        pipeline = json.loads(json.dumps(load_yaml(ROOT / "dvc.yaml")))  # As DVC reads it, not PyYAML.
        del pipeline["stages"]["example"]
        (root / "dvc.yaml").write_text(yaml.safe_dump(pipeline, sort_keys=False))
        (root / "params.yaml").write_text(yaml.safe_dump(PARAMS, sort_keys=False))
        project.write("train.csv", make_reviews(90))
        project.write("test.csv", make_reviews(40, seed=1))
        project.write("external.csv", make_reviews(40, seed=2)[["text"]])
        save_backbone(project.raw / "tiny")
        project.run_command("git init -q")
        return project

    def copy(self, root):
        """The copy has an empty store, so that a test which compares it with the original compares two trainings."""
        return type(self)(shutil.copytree(self.root, root, ignore=shutil.ignore_patterns("store")))

    def write(self, name, frame):
        frame.to_csv(self.raw / name, index=False)

    def set_params(self, changes):
        """Edit params.yaml by dotted keys."""
        params = yaml.safe_load((self.root / "params.yaml").read_text())
        for dotted_key, value in changes.items():
            *parents, key = dotted_key.split(".")
            section = params
            for parent in parents:
                section = section.setdefault(parent, {})
            if value is REMOVE:
                del section[key]
            else:
                section[key] = value
        (self.root / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))

    def repro(self, *targets, force=False):
        """Run `dvc repro` and return the stages that ran. They run in this process, which saves their import time."""
        stage_names = []

        def run_in_process(stage, **_):
            paths = ProjectPaths(Path())
            script, arguments = parse_command(stage.cmd)
            stage_names.append(stage.name)
            load_stage_function(paths, script)(paths, *arguments)

        with chdir(self.root), patch("dvc.stage.run.cmd_run", run_in_process), Repo(str(self.root)) as repo:
            try:
                repo.reproduce(list(targets) or None, run_cache=False, force=force, single_item=force)
            except ReproductionError as error:
                raise error.__cause__ from None
        return set(stage_names)

    def environment(self):
        identity = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        return os.environ | identity | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run_command(self, command, succeeds=True):
        """Run a command as a user would, and return its output."""
        process = subprocess.run(
            command, shell=True, cwd=self.root, env=self.environment(), text=True, capture_output=True, timeout=600
        )
        assert (process.returncode == 0) == succeeds, process.stdout + process.stderr
        return process.stdout + process.stderr

    @property
    def lock(self):
        """The parsed dvc.lock. Its text varies, because DVC writes independent stages in any order."""
        return yaml.safe_load((self.root / "dvc.lock").read_text())

    @property
    def scores(self):
        return read_json(self.root / "metrics/scores.json")

    @property
    def predictions(self):
        return pd.read_csv(self.root / "data/predictions.csv")
