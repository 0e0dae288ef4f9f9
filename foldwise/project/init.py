"""`foldwise init`: a project is built and validated in a staging directory, and then created whole or not at all."""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from foldwise.core.errors import UserError, format_names
from foldwise.core.paths import ProjectPaths
from foldwise.project import git_setup, scaffold, version_pin
from foldwise.project.init_options import InitOptions
from foldwise.project.project_builder import ProjectBuilder
from foldwise.project.scaffold import PARAMS_FILE, RAW_DIRECTORY, RAW_POINTER_FILE


def create_project(directory: Path, options: InitOptions) -> None:
    """Create a git and DVC project in `directory`, which may exist, and print a summary."""
    git_setup.require_git()
    root = directory.resolve()
    files = build_library_files() | scaffold.get_repository_files()
    check_path_conflicts(directory, files)
    with open_temporary_project(root) as staging_directory:
        builder = ProjectBuilder(ProjectPaths(staging_directory), options)
        builder.build_project()
        files[scaffold.GITIGNORE_FILE] += git_setup.build_gitignore_lines(root, builder.copier.original_paths.values())
        created_paths = [*files, PARAMS_FILE, RAW_DIRECTORY, RAW_POINTER_FILE, Path(".git")]
        with roll_back_on_failure([root / path for path in created_paths]):
            (root / RAW_DIRECTORY).parent.mkdir(parents=True, exist_ok=True)
            for path in (PARAMS_FILE, RAW_DIRECTORY):
                shutil.move(staging_directory / path, root / path)
            scaffold.write_files(root, files)
            git_notes = git_setup.commit_initial_files(root, [*files, PARAMS_FILE])
    _print_summary(directory, builder, git_notes)


def build_library_files() -> dict[Path, str]:
    """Return the files that tie a project to the installed foldwise: dvc.yaml, stages/, the schema and the pin."""
    pipeline_files = scaffold.get_pipeline_files()
    requirements = {version_pin.REQUIREMENTS_FILE: version_pin.set_pin_line("")}
    return pipeline_files | scaffold.build_generated_files(pipeline_files) | requirements


@contextmanager
def open_temporary_project(root: Path) -> Iterator[Path]:
    """Yield a temporary directory on the file system of `root`, so that the data is copied only once."""
    existing_ancestor = next(path for path in (root, *root.parents) if path.exists())
    with TemporaryDirectory(prefix=".staging-", dir=existing_ancestor) as staging_directory:
        yield Path(staging_directory)


def check_path_conflicts(directory: Path, files: dict[Path, str]) -> None:
    """Raise if a path of the project exists. Stage outputs count too, because DVC deletes them before a run."""
    reserved_paths = {Path(path.parts[0]) for path in files} | scaffold.list_output_paths(files[scaffold.PIPELINE_FILE])
    reserved_paths |= {PARAMS_FILE, RAW_DIRECTORY, RAW_POINTER_FILE, scaffold.RELATIVE_PATHS.scratch, Path("dvc.lock")}
    parents = sorted({parent for path in reserved_paths for parent in (directory / path).parents})
    if blocking_file := next(filter(Path.is_file, parents), None):
        raise UserError(
            f"{blocking_file} is a file, but the project needs a directory there. Choose another directory."
        )
    if conflicts := sorted(path.as_posix() for path in reserved_paths if os.path.lexists(directory / path)):
        raise UserError(
            f"{directory} already has {format_names(conflicts)}, and foldwise overwrites nothing. "
            f"Choose a new directory, such as {directory / 'model'}."
        )


@contextmanager
def roll_back_on_failure(paths: list[Path]) -> Iterator[None]:
    """If the block raises, remove those of `paths` and their parents that did not exist before it."""
    new_paths = {ancestor for path in paths for ancestor in (path, *path.parents) if not os.path.lexists(ancestor)}
    try:
        yield
    except BaseException:
        for path in sorted(new_paths):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        raise


def _print_summary(directory: Path, builder: ProjectBuilder, git_notes: list[str]) -> None:
    options = builder.options
    origin = f" from the recipe {options.recipe}" if options.recipe else ""
    print(f"Made a project in {directory}{origin}. Its settings are in {PARAMS_FILE}.\n")
    builder.summary.choices["library"] = version_pin.get_installed_requirement()
    print(builder.summary.format_choices())
    notes = builder.summary.notes + git_notes
    if not options.files.train:
        data = builder.params.values["data"]
        names = " and ".join(filter(None, [data["train"], data.get("test")]))
        extra_step = "" if options.recipe else f", describe it under `data` in {PARAMS_FILE}"
        notes.append(
            f"There is no data yet. Put {names} in {RAW_DIRECTORY}/{extra_step}, and run `dvc add {RAW_DIRECTORY}`."
        )
    for note in notes:
        print(f"\n{note}")
    print(f"\nNext:\n  cd {shlex.quote(str(directory))}\n  foldwise check\n  dvc repro")
