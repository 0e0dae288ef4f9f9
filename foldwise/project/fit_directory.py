"""The output directory of `foldwise.fit`: a project without git, which a later call may replace if it is unedited."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from foldwise.core.errors import UserError, format_names
from foldwise.core.files import hash_paths, read_json, write_json
from foldwise.core.paths import ProjectPaths
from foldwise.project import scaffold
from foldwise.project.init import build_library_files, check_path_conflicts, roll_back_on_failure
from foldwise.project.runner import list_stages, remove_path
from foldwise.project.scaffold import PARAMS_FILE, PIPELINE_FILE, RAW_DIRECTORY

# The hash of each file and directory that `fit` wrote, by its path.
RECORD_FILE = Path(".fit-checksums.json")
# Git ignores this file, so a clone of a project that is later committed uses git.
LOCAL_DVC_CONFIG = {Path(".dvc/config.local"): "[core]\n    no_scm = true\n"}


class FitDirectory:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.paths = ProjectPaths(directory.resolve())
        self.library_files = build_library_files()
        self.is_new = not (directory / RECORD_FILE).is_file()
        # These are written once, so that a DVC remote or an ignore rule that the user adds is kept.
        self.repository_files = scaffold.get_repository_files() | LOCAL_DVC_CONFIG if self.is_new else {}

    def check_replaceable(self) -> None:
        """Raise if writing the project would overwrite a file that `fit` did not write."""
        if self.is_new:
            check_path_conflicts(self.directory, self.library_files | self.repository_files)
            return
        checksums = read_json(self.directory / RECORD_FILE)
        edited_names = [path.as_posix() for path in self._list_replaced_paths() if self._is_edited(path, checksums)]
        if edited_names:
            raise UserError(
                f"{self.directory} has changes to {format_names(edited_names)} that fit would overwrite. "
                "Run `dvc repro` there to train with them, or choose another output_directory."
            )

    @contextmanager
    def install_project(self, staging_directory: Path) -> Iterator[None]:
        """Move the project from `staging_directory`, and keep other calls of `fit` out for the rest of the block."""
        root = self.paths.root
        replaced_paths = self._list_replaced_paths()
        self.check_replaceable()
        # The lock comes first, so that a call which fails to get it cannot roll back the files of its holder.
        with self._acquire_lock():
            with roll_back_on_failure([root / path for path in (*replaced_paths, *self.repository_files)]):
                self._remove_obsolete_outputs(staging_directory)
                for path in replaced_paths:
                    remove_path(root / path)
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(staging_directory / path, root / path)
                scaffold.write_files(root, self.repository_files)
                write_json(root / RECORD_FILE, {path.as_posix(): hash_paths([root / path]) for path in replaced_paths})
            yield

    def _acquire_lock(self) -> AcquireReturnProxy:
        self.paths.scratch.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.paths.scratch / "fit.lock").acquire(timeout=0)
        except Timeout:
            raise UserError(f"another fit is running in {self.directory}. Choose another output_directory.") from None

    def _remove_obsolete_outputs(self, staging_directory: Path) -> None:
        """Remove the outputs of the stages that the new project lacks, such as the models of another backbone."""
        if self.paths.params.is_file() and (self.paths.root / PIPELINE_FILE).is_file():
            for path in _list_outputs(self.paths) - _list_outputs(ProjectPaths(staging_directory)):
                remove_path(self.paths.root / path)

    def _is_edited(self, path: Path, checksums: dict[str, str]) -> bool:
        """A file that `foldwise pin` has upgraded differs from the record, but holds nothing of the user's."""
        file = self.paths.root / path
        if not os.path.lexists(file) or checksums.get(path.as_posix()) == hash_paths([file]):
            return False
        return not (path in self.library_files and file.read_bytes() == self.library_files[path].encode())

    def _list_replaced_paths(self) -> list[Path]:
        return [PARAMS_FILE, RAW_DIRECTORY, *self.library_files]


def _list_outputs(paths: ProjectPaths) -> set[Path]:
    return {output for stage in list_stages(paths) for output in stage.outputs}
