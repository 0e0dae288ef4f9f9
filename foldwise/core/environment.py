"""Validated environment variables. They hold what must not enter a plan, because DVC would hash it."""

import os
from pathlib import Path

from foldwise.core.errors import UserError


def read_env_flag(name: str, default: bool) -> bool:
    value = os.environ.get(name) or str(int(default))
    if value not in ("0", "1"):
        raise UserError(f"{name} must be 0 or 1, got {value!r}. Correct or unset it.")
    return value == "1"


def read_env_number(name: str, default: float) -> float:
    value = os.environ.get(name) or str(default)
    if not value.replace(".", "", 1).isdecimal():
        raise UserError(f"{name} must be a number of at least 0, got {value!r}. Correct or unset it.")
    return float(value)


def read_env_path(name: str) -> Path | None:
    """Return the path in the variable `name`, if it is set. A relative path starts in the main workspace."""
    value = os.environ.get(name)
    return get_main_workspace(Path()) / Path(value).expanduser() if value else None


def get_main_workspace(root: Path) -> Path:
    """Return the project of which `dvc exp run --temp` or `--queue` made the copy `root`, or else `root`."""
    dvc_root = os.environ.get("DVC_ROOT")
    if dvc_root and root.resolve().is_relative_to(Path(dvc_root).resolve() / ".dvc"):
        return Path(dvc_root)
    return root
