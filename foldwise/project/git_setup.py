"""The initial git commit and `dvc add`, which `dvc exp run` and its `--temp` option require."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from foldwise.core.errors import UserError
from foldwise.project.scaffold import RAW_DIRECTORY, RAW_POINTER_FILE

PLACEHOLDER_GIT_IDENTITY = {"name": "foldwise", "email": "foldwise@localhost"}
# Inside a git hook, these would redirect the commands to the hook's repository.
GIT_REPOSITORY_ENV_VARS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}


def require_git() -> None:
    if not shutil.which("git"):
        raise UserError("git is not on PATH, and DVC needs it. Install git and rerun the command.")


def build_gitignore_lines(root: Path, original_paths: Iterable[Path]) -> str:
    """Return the lines of .gitignore for those of the user's files, or links to them, that are inside `root`."""
    paths = {variant for path in original_paths for variant in (path.resolve(), path.parent.resolve() / path.name)}
    relative_paths = sorted(path.relative_to(root).as_posix() for path in paths if root in path.parents)
    return "".join("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) + "\n" for path in relative_paths)


def commit_initial_files(root: Path, files: Iterable[Path]) -> list[str]:
    """Add data/raw/ to DVC, commit only its pointer and `files`, and return notes for the user."""
    notes = []
    if not (root / ".git").exists():
        _run_command(root, "git", "init", "--quiet")
    for key, placeholder in PLACEHOLDER_GIT_IDENTITY.items():
        is_in_environment = all(os.environ.get(f"GIT_{role}_{key.upper()}") for role in ("AUTHOR", "COMMITTER"))
        if not is_in_environment and not _run_command(root, "git", "config", "--default", "", f"user.{key}"):
            # It is saved in the repository's configuration, because each DVC experiment is a commit too.
            _run_command(root, "git", "config", f"user.{key}", placeholder)
            notes.append(f"git had no user.{key}, so it is {placeholder} here. Set yours: git config user.{key} ...")
    # The files are copies already, so --no-relink saves copying them back from the cache.
    _run_command(root, sys.executable, "-m", "dvc", "add", "--quiet", "--no-relink", str(RAW_DIRECTORY))
    paths = [str(path) for path in (*files, RAW_POINTER_FILE)]
    _run_command(root, "git", "add", "--force", "--", *paths)
    try:
        _run_command(root, "git", "commit", "--quiet", "--message", "Start a foldwise project", "--", *paths)
    except UserError:
        _run_command(root, "git", "rm", "--quiet", "--cached", "--force", "--", *paths)
        raise
    return notes


def _run_command(root: Path, *command: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in GIT_REPOSITORY_ENV_VARS}
    result = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, errors="replace")
    if result.returncode:
        name = " ".join(command[:2] if command[0] == "git" else command[2:4])
        output = (result.stderr or result.stdout).strip()
        raise UserError(f"`{name}` failed in {root}. Fix this error and rerun the command:\n{output}")
    return result.stdout.strip()
