"""The files of a new project. They are this repository's files, without the example and the library's source."""

import hashlib
import json
import sys
import textwrap
from functools import cache
from io import StringIO
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML

from foldwise.config.json_schema import build_json_schema
from foldwise.core.errors import UserError, format_names
from foldwise.core.files import hash_paths
from foldwise.core.paths import ProjectPaths
from foldwise.project.version_pin import PACKAGE_DIRECTORY, PACKAGED_TEMPLATE_DIRECTORY

# A wheel has the files inside the package, and an editable install has them beside it.
TEMPLATE_DIRECTORY = PACKAGED_TEMPLATE_DIRECTORY if PACKAGED_TEMPLATE_DIRECTORY.is_dir() else PACKAGE_DIRECTORY.parent
PARAMS_TEMPLATE_PATH = Path(__file__).with_name("params_template.yaml")
EXAMPLE_STAGE = "example"
MAX_LINE_LENGTH = 120

# These paths are relative to a project's root.
RELATIVE_PATHS = ProjectPaths(Path())
PARAMS_FILE = RELATIVE_PATHS.params
RAW_DIRECTORY = RELATIVE_PATHS.raw
RAW_POINTER_FILE = RAW_DIRECTORY.with_suffix(".dvc")
PIPELINE_FILE = Path("dvc.yaml")
STAGES_DIRECTORY = Path("stages")
CHECKSUM_FILE = STAGES_DIRECTORY / "checksums.json"
STAGE_PIN_DIRECTORY = STAGES_DIRECTORY / "pins"
SCHEMA_FILE = Path("params.schema.json")
SCHEMA_MODELINE = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"
PLOT_TEMPLATE_FILE = Path(".dvc/plots/validation.json")
GITIGNORE_FILE = Path(".gitignore")
DVC_CONFIG_FILES = [Path(".dvcignore"), Path(".dvc/config"), Path(".dvc/.gitignore")]


def get_pipeline_files() -> dict[Path, str]:
    """Return dvc.yaml and the stage scripts of this version of the library, by relative path."""
    scripts = sorted((TEMPLATE_DIRECTORY / STAGES_DIRECTORY).rglob("*.py"))
    relative_paths = [path.relative_to(TEMPLATE_DIRECTORY) for path in scripts if path.stem != EXAMPLE_STAGE]
    pipeline = rewrite_pipeline_dependencies(_read_template(PIPELINE_FILE))
    return {PIPELINE_FILE: pipeline} | {path: _read_template(path) for path in relative_paths}


def build_generated_files(pipeline_files: dict[Path, str]) -> dict[Path, str]:
    """Return the files that users do not edit, and that `foldwise pin` always overwrites."""
    documents: dict[Path, Any] = {
        CHECKSUM_FILE: {path.as_posix(): compute_checksum(text) for path, text in pipeline_files.items()},
        SCHEMA_FILE: build_json_schema(),
        PLOT_TEMPLATE_FILE: json.loads(_read_template(PLOT_TEMPLATE_FILE)),
    }
    documents |= compute_stage_pins(_read_template(PIPELINE_FILE))
    return {path: json.dumps(document, indent=2, ensure_ascii=False) + "\n" for path, document in documents.items()}


def compute_stage_pins(pipeline: str) -> dict[Path, dict[str, str]]:
    """Return each stage's pin file: a digest of each package that it depends on in this repository's `pipeline`.

    A project's stage depends on that file, so an upgrade reruns only the stages whose packages changed.
    """
    hash_package = cache(lambda package: hash_paths([PACKAGE_DIRECTORY.parent / package]))
    return {
        _get_pin_path(name): {package: hash_package(package) for package in _list_packages(stage)}
        for name, stage in YAML(typ="safe", pure=True).load(pipeline)["stages"].items()
        if name != EXAMPLE_STAGE
    }


def compute_checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def get_repository_files() -> dict[Path, str]:
    """Return the git and DVC configuration. Git ignores all of data/raw/, including tables that are added later."""
    lines = [line for line in _read_template(GITIGNORE_FILE).splitlines() if RAW_DIRECTORY.as_posix() not in line]
    lines += ["# DVC keeps your data. Git has only this pointer to it.", f"!/{RAW_POINTER_FILE.as_posix()}"]
    return {GITIGNORE_FILE: "\n".join(lines) + "\n"} | {path: _read_template(path) for path in DVC_CONFIG_FILES}


def read_params_template(recipe: str | None) -> str:
    """Return the text that a new params.yaml starts from: that of `recipe`, or else the defaults."""
    recipe_paths = {path.stem: path for path in sorted((TEMPLATE_DIRECTORY / "recipes").glob("*.yaml"))}
    if recipe and recipe not in recipe_paths:
        choices = format_names(recipe_paths, max_count=len(recipe_paths))
        raise UserError(f"--recipe: there is no recipe {recipe!r}. Choose from {choices}.")
    return SCHEMA_MODELINE + (recipe_paths[recipe] if recipe else PARAMS_TEMPLATE_PATH).read_text("utf-8")


def write_files(root: Path, files: dict[Path, str]) -> None:
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8", newline="\n")


def list_output_paths(pipeline: str) -> set[Path]:
    """Return the stage outputs in this text of dvc.yaml. A templated one gives its last fixed directory."""
    paths = set()
    for stage in YAML().load(pipeline)["stages"].values():
        definition = stage.get("do", stage)
        for entry in [entry for key in ("outs", "metrics", "plots") for entry in definition.get(key, [])]:
            name = entry if isinstance(entry, str) else next(iter(entry))
            paths.add(Path(*takewhile(lambda part: "${" not in part, PurePosixPath(name).parts)))
    return paths


def rewrite_pipeline_dependencies(pipeline: str) -> str:
    """Return this text of dvc.yaml without the example, and with each stage's pin file instead of its packages."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = sys.maxsize  # ruamel.yaml would indent continuation lines unevenly.
    yaml.indent(sequence=4, offset=2)
    document = yaml.load(pipeline)
    document["stages"].pop(EXAMPLE_STAGE, None)
    for name, stage in document["stages"].items():
        dependencies = stage.get("do", stage)["deps"]
        for package in _list_packages(stage):
            dependencies.remove(package)
        dependencies.append(_get_pin_path(name).as_posix())
    output = StringIO()
    yaml.dump(document, output)
    return "".join(_wrap_path_list(line) + "\n" for line in output.getvalue().splitlines())


def _list_packages(stage: dict[str, Any]) -> list[str]:
    dependencies = stage.get("do", stage)["deps"]
    return [path for path in dependencies if PurePosixPath(path).is_relative_to(PACKAGE_DIRECTORY.name)]


def _get_pin_path(stage_name: str) -> Path:
    return STAGE_PIN_DIRECTORY / f"{stage_name}.json"


def _wrap_path_list(line: str) -> str:
    if not line.lstrip().startswith(("deps: [", "outs: [")) or "#" in line:
        return line
    indent = " " * (line.index("[") + 1)
    return textwrap.fill(
        line, MAX_LINE_LENGTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def _read_template(relative_path: Path) -> str:
    return (TEMPLATE_DIRECTORY / relative_path).read_text(encoding="utf-8")
