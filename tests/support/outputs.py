"""Inspection of the files that a pipeline run writes."""

import pandas as pd

from foldwise.core.dataset import Dataset
from foldwise.core.files import hash_paths, read_json


def collect_fold_artifacts(project, fold):
    """Return, by relative path, the hash of each of the fold's models, and its OOF predictions and pseudo-labels."""
    root = project.root
    artifacts = {path: hash_paths([path]) for path in root.glob(f"models/members/**/fold{fold}*")}
    for path in [*root.glob("data/oof/members/**/*.parquet"), *root.glob("data/pseudo_labels/*")]:
        table = Dataset.load(path)
        rows = table[table.fold_ids == fold]
        artifacts[path] = (rows.frame["id"].tolist(), rows.values.tobytes())
    return {str(path.relative_to(root)): artifact for path, artifact in artifacts.items()}


def list_output_files(project):
    paths = [path for name in ("data", "models", "metrics") for path in (project.root / name).rglob("*")]
    return [path for path in paths if path.is_file() and not path.is_relative_to(project.raw)]


def assert_outputs_are_valid(project):
    """Assert that every Parquet, CSV, HTML and JSON output has the format that its suffix names."""
    paths = list_output_files(project)
    assert {path.suffix for path in paths} >= {".parquet", ".csv", ".html", ".json"}
    for path in paths:
        match path.suffix:
            case ".parquet":
                pd.read_parquet(path)
            case ".csv":
                assert all(name.isidentifier() for name in pd.read_csv(path).columns), path
            case ".html":
                page = path.read_text().strip().lower()
                assert page.startswith("<!doctype html>"), path
                assert page.endswith("</html>"), path
            case ".json":
                read_json(path)
