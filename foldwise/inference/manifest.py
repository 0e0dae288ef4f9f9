"""`model.json`, which describes an exported model and holds the checksum of every other file in its directory."""

__lazy_modules__ = ["importlib.metadata"]

import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from foldwise.core.errors import UserError, format_names
from foldwise.core.files import has_skip_marker, hash_paths, read_json, write_json

# Format 2 adds sparse baseline weights and classes without trees. It contains format 1, which needs no migration.
FORMAT_VERSION = 2
MANIFEST_FILE = "model.json"
MEMBERS_DIRECTORY = "members"


def write_manifest(directory: Path, content: dict[str, Any]) -> None:
    """Write `content`, and the checksums of the files that `directory` already holds."""
    names = [path.relative_to(directory).as_posix() for path in sorted(directory.rglob("*")) if path.is_file()]
    content = content | {"files": _hash_files(directory, names)}
    header = {"format": FORMAT_VERSION, "foldwise": version("foldwise"), "checksum": _compute_checksum(content)}
    write_json(directory / MANIFEST_FILE, header | {"content": content})


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest's content, or raise `UserError` unless every checksum matches."""
    hint = "Copy the whole model directory again."
    if has_skip_marker(directory):
        raise UserError(f"{directory} holds no model: its stage is switched off in params.yaml.")
    if not (directory / MANIFEST_FILE).is_file():
        raise UserError(f"{directory} has no {MANIFEST_FILE}. Pass an exported model, such as models/final/.")
    try:
        manifest = read_json(directory / MANIFEST_FILE)
        if manifest["format"] > FORMAT_VERSION:
            raise UserError(
                f"{directory}: the model format must be at most {FORMAT_VERSION}, got {manifest['format']}. "
                "Upgrade foldwise."
            )
        content = manifest["content"]
        is_intact = manifest["checksum"] == _compute_checksum(content)
    except (ValueError, KeyError, TypeError):
        is_intact = False
    if not is_intact:
        raise UserError(f"{directory / MANIFEST_FILE} is damaged. {hint}")
    if outside_names := [name for name in content["files"] if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise UserError(
            f"{directory / MANIFEST_FILE} must list only files inside its directory, "
            f"got {format_names(outside_names)}. Use a model that foldwise wrote."
        )
    for name, digest in _hash_files(directory, list(content["files"])).items():
        if digest != content["files"][name]:
            raise UserError(f"{directory / name} is missing or damaged. {hint}")
    return content


def _hash_files(directory: Path, names: list[str]) -> dict[str, str]:
    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(hash_paths, ([directory / name] for name in names)), strict=True))


def _compute_checksum(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
