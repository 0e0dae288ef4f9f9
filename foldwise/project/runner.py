"""In-process execution of dvc.yaml, in topological order. It needs no repository, and keeps no cache or lock file.

DVC's own parser is not used, because importing DVC configures logging and wraps the standard streams.
"""

import logging
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from graphlib import TopologicalSorter
from importlib.util import module_from_spec, spec_from_file_location
from itertools import product
from operator import getitem
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_timed
from foldwise.project.scaffold import PIPELINE_FILE

logger = logging.getLogger(__name__)

VARIABLE_PATTERN = re.compile(r"\$\{([\w.]+)\}")


@dataclass(frozen=True)
class Stage:
    name: str
    """As DVC names it, such as `finetune@minilm`."""
    script: str
    """The module in stages/."""
    arguments: tuple[str, ...]
    dependencies: tuple[Path, ...]
    outputs: tuple[Path, ...]

    def depends_on(self, other: "Stage") -> bool:
        pairs = product(self.dependencies, other.outputs)
        return any(path.is_relative_to(output) or output.is_relative_to(path) for path, output in pairs)


def run_pipeline(paths: ProjectPaths) -> None:
    """Run every stage of the project. As under DVC, a stage's outputs are deleted before it runs."""
    stages = list_stages(paths)
    for number, stage in enumerate(stages, 1):
        logger.info(f"[{number}/{len(stages)}] {stage.name}")
        for output in stage.outputs:
            remove_path(paths.root / output)
        run_timed(load_stage_function(paths, stage.script), paths, stage.script, *stage.arguments)


def list_stages(paths: ProjectPaths) -> list[Stage]:
    """Return the stages of dvc.yaml, expanded with params.yaml, each after those that it depends on."""
    yaml = YAML(typ="safe")
    pipeline = yaml.load(paths.root / PIPELINE_FILE)
    defaults = {key: value for entry in pipeline.get("vars", []) for key, value in entry.items()}
    params = defaults | yaml.load(paths.params)
    stages = [
        _build_stage(name + suffix, definition.get("do", definition), params | variables)
        for name, definition in pipeline["stages"].items()
        for suffix, variables in _expand_group(definition, params)
    ]
    return list(TopologicalSorter({stage: filter(stage.depends_on, stages) for stage in stages}).static_order())


def parse_command(command: str) -> tuple[str, tuple[str, ...]]:
    """Return the script and the arguments of `python -m stages.SCRIPT ARGUMENTS`."""
    _python, _flag, module_name, *arguments = shlex.split(command)
    return module_name.removeprefix("stages."), tuple(arguments)


def load_stage_function(paths: ProjectPaths, script: str) -> Callable[..., None]:
    """Return a script's `main`. Importing it from the `stages` package would configure the process as a command."""
    spec = spec_from_file_location(f"stages.{script}", paths.root / "stages" / f"{script}.py")
    assert spec
    assert spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.main


def remove_path(path: Path) -> None:
    """Remove a directory, a file or a link, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _expand_group(definition: dict[str, Any], params: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name suffix and the variables of each stage that `definition` stands for."""

    def get_collection(value: Any) -> Any:
        return _get_variable(params, value.strip("${}")) if isinstance(value, str) else value

    if "foreach" in definition:
        items = get_collection(definition["foreach"])
        for key in items:
            yield f"@{key}", {"key": key, "item": items[key] if isinstance(items, dict) else key}
    elif matrix := definition.get("matrix"):
        for values in product(*map(get_collection, matrix.values())):
            yield f"@{'-'.join(values)}", {"item": dict(zip(matrix, values, strict=True))}
    else:
        yield "", {}


def _build_stage(name: str, definition: dict[str, Any], variables: dict[str, Any]) -> Stage:
    def interpolate(text: str) -> str:
        return VARIABLE_PATTERN.sub(lambda match: str(_get_variable(variables, match[1])), text)

    def list_paths(*keys: str) -> tuple[Path, ...]:
        entries = [entry for key in keys for entry in definition.get(key, [])]
        return tuple(Path(interpolate(entry if isinstance(entry, str) else next(iter(entry)))) for entry in entries)

    script, arguments = parse_command(interpolate(definition["cmd"]))
    return Stage(name, script, arguments, list_paths("deps"), list_paths("outs", "metrics", "plots"))


def _get_variable(variables: dict[str, Any], dotted_key: str) -> Any:
    return reduce(getitem, dotted_key.split("."), variables)
