"""The files in requirements/ suffice for prediction, which imports neither DVC nor the OpenAI client."""

import subprocess
import sys
import tomllib
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from foldwise.exporting.kaggle.wheels import LIBRARIES, TORCH_DEPENDENTS
from tests.support.project import ROOT

FIXTURES = ROOT / "tests/fixtures/format1"
# Blocks the libraries that a light install lacks, except those that must stay unimported even if they are installed.
SCRIPT = """
import sys
sys.modules.update(dict.fromkeys({blocked_modules!r}))
if {is_eager}:
    sys.set_lazy_imports_filter(lambda *_: False)  # As before Python 3.15.
    import foldwise.exporting.kaggle.submission
    assert "lightgbm" in sys.modules
for model, source in {inputs!r}:
    if {is_eager}:
        foldwise.Predictor.load(model).predict_file(source, {output!r})
    else:  # The command is installed only on Python 3.15.
        from foldwise.cli import app
        app(["predict", model, source, "-o", {output!r}], standalone_mode=False)
print(*(name for name in ("dvc", "openai", "torch") if name in sys.modules))
"""


def read_requirements(name):
    requirements = []
    for line in (ROOT / "requirements" / name).read_text().splitlines():
        if not line.startswith("#"):
            requirements += read_requirements(line[3:]) if line.startswith("-r ") else [line]
    return requirements


def list_blocked_modules(requirements):
    """Return the top-level modules of the installed distributions that `requirements` would not install."""
    names = {"foldwise"}
    pending = list(map(Requirement, requirements))
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate()):
            names.add(name)
            with suppress(PackageNotFoundError):
                pending += map(Requirement, requires(name) or [])
    names |= {"dvc", "openai", "torch"}
    owners = packages_distributions()
    return [module for module in owners if names.isdisjoint(map(canonicalize_name, owners[module]))]


@pytest.mark.parametrize(
    ("file_name", "models", "is_eager", "expected"),
    [
        ("predict-openvino.txt", ["regression/distilled"], False, ""),
        ("predict-openvino.txt", ["regression/distilled"], True, ""),
        ("predict-torch.txt", ["regression/stack", "spans/stack"], True, "torch"),
    ],
)
def test_predict_imports_only_the_listed_libraries(file_name, models, is_eager, expected, tmp_path):
    blocked_modules = list_blocked_modules(read_requirements(file_name))
    assert "pytest" in blocked_modules
    inputs = [(str(FIXTURES / model), str((FIXTURES / model).with_name("input.csv"))) for model in models]
    output = str(tmp_path / "predictions.xlsx")
    script = SCRIPT.format(blocked_modules=blocked_modules, is_eager=is_eager, inputs=inputs, output=output)
    process = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (process.returncode, process.stdout.strip()) == (0, expected), process.stderr


def test_requirement_files_have_the_bounds_of_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = {*read_requirements("predict-torch.txt"), *read_requirements("predict-openvino.txt")}
    assert listed <= {*project["dependencies"], *project["optional-dependencies"]["distill"]}


def test_kaggle_bundle_has_every_prediction_library_except_torch_and_the_cli():
    names = {Requirement(line).name for line in read_requirements("predict-torch.txt")}
    assert {*LIBRARIES, *TORCH_DEPENDENTS} == names - {"torch", "typer"}
