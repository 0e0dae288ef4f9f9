"""Each stage in dvc.yaml depends on exactly the library packages that it imports."""

import ast
from functools import cache
from pathlib import Path

import pytest
import yaml

from tests.support.project import ROOT

STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
del STAGES["example"]
KIND_LOADER = Path("foldwise/members/base.py")
# The member kinds that a stage can import by name. Any other stage that imports their loader can import all.
KIND_PATTERN_BY_STAGE = {"baseline": "tfidf.py", "probe_input": "__init__.py"}
# These only re-export names or hold a docstring.
NAMESPACE_FILES = {Path("foldwise/__init__.py"), Path("foldwise/pipeline/__init__.py")}


@cache
def list_imported_files(path):
    """Return the library files that `path` imports anywhere, lazily or not, with their packages' `__init__.py`."""
    module_names = []
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            module_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            module_names += [f"{node.module}.{alias.name}" for alias in node.names]
    candidates = set()
    for module_name in module_names:
        if module_name.startswith("foldwise."):
            module_path = Path(*module_name.split("."))
            for prefix in [module_path, *module_path.parents[:-1]]:
                candidates |= {prefix.with_suffix(".py"), prefix / "__init__.py"}
    return {candidate for candidate in candidates if (ROOT / candidate).is_file()} - NAMESPACE_FILES


def find_imported_packages(stage):
    visited = set()
    pending = {Path(f"stages/{stage}.py")}
    while pending:
        path = pending.pop()
        visited.add(path)
        pending |= list_imported_files(path)
        if path == KIND_LOADER:
            kind_paths = (ROOT / "foldwise/members/kinds").glob(KIND_PATTERN_BY_STAGE.get(stage, "*.py"))
            pending |= {kind_path.relative_to(ROOT) for kind_path in kind_paths}
        pending -= visited
    library_paths = [path for path in visited if path.parts[0] == "foldwise"]
    return {"/".join(path.parts[: 3 if path.parts[1] == "pipeline" else 2]) for path in library_paths}


@pytest.mark.parametrize("stage", STAGES)
def test_stage_deps_are_its_script_and_the_imported_packages(stage):
    deps = STAGES[stage].get("do", STAGES[stage])["deps"]
    library_deps = {dep for dep in deps if dep.startswith("foldwise")}
    assert f"stages/{stage}.py" in deps
    assert all((ROOT / dep / "__init__.py").is_file() for dep in library_deps)
    assert library_deps == find_imported_packages(stage)
