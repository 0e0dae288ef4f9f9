"""Atomic writes, skip markers and content hashes."""

import hashlib
import json
import logging
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from foldwise.core import distributed

logger = logging.getLogger(__name__)

SKIP_MARKER_FILE = "skipped.json"
TEMPORARY_PREFIX = ".draft-"
HASH_CHUNK_BYTES = 2**24

_digest_by_signature: dict[tuple[int, ...], bytes] = {}


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `path` if the block succeeds.

    Each call has a separate staging directory, so concurrent writers of one `path` never see each other's content.
    In a process group, only rank 0's content is kept.
    """
    if distributed.get_rank():
        with TemporaryDirectory() as discarded_directory:
            yield Path(discarded_directory, path.name)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_staging_directories(path.parent)
    lock_path = path.with_name(f"{TEMPORARY_PREFIX}{secrets.token_hex(8)}.lock")
    temporary_path = lock_path.with_suffix("") / path.name
    try:
        with FileLock(lock_path):
            temporary_path.parent.mkdir()
            yield temporary_path
            temporary_path.replace(path)
    finally:
        _remove_staging_directory(lock_path)


def _remove_stale_staging_directories(directory: Path) -> None:
    """Remove the staging directories of killed writers. A running writer holds the lock of its directory."""
    for lock_path in directory.glob(f"{TEMPORARY_PREFIX}*.lock"):
        # A held lock raises Timeout, and another user's raises PermissionError.
        with suppress(OSError), FileLock(lock_path, timeout=0):
            _remove_staging_directory(lock_path)


def _remove_staging_directory(lock_path: Path) -> None:
    shutil.rmtree(lock_path.with_suffix(""), ignore_errors=True)
    lock_path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with write_atomically(path) as temporary_path:
        text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
        temporary_path.write_text(text + "\n", encoding="utf-8")


def skip_stage(reason: str, *output_directories: Path) -> None:
    """Log that a stage is switched off, and mark its output directories, which DVC requires to exist."""
    logger.info(f"Skipped: {reason}.")
    write_skip_markers(reason, *output_directories)


def write_skip_markers(reason: str, *directories: Path) -> None:
    for directory in directories:
        write_json(directory / SKIP_MARKER_FILE, {"skipped": reason})


def has_skip_marker(directory: Path) -> bool:
    return (directory / SKIP_MARKER_FILE).exists()


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def hash_paths(paths: Iterable[Path]) -> str:
    """Return a digest of the contents and relative names of these files and directories, but not of their location."""
    digest = hashlib.sha256()
    for root in paths:
        for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(path.relative_to(root).as_posix().encode())
                digest.update(_hash_file(path))
    return digest.hexdigest()[:32]


def _hash_file(path: Path) -> bytes:
    """A large file is read once per process while it is unchanged, even if its directory is renamed.

    A small file could be rewritten within one tick of its timestamps.
    """
    status = path.stat()
    if status.st_size < HASH_CHUNK_BYTES:
        return _read_digest(path)
    signature = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if signature not in _digest_by_signature:
        _digest_by_signature[signature] = _read_digest(path)
    return _digest_by_signature[signature]


def _read_digest(path: Path) -> bytes:
    """Chunks are large, because `hashlib.file_digest` waits for a busy thread's GIL after each of its small ones."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(HASH_CHUNK_BYTES):
            digest.update(chunk)
    return digest.digest()
