"""A snapshot of an exported model, which keeps its files readable after their directory is replaced or deleted.

Members read their weights lazily, and may read them again. A snapshot holds every file, in memory if it is small and
as an open descriptor otherwise. It copies nothing until the directory changes, and then restores the files to a private
temporary directory.
"""

import os
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

from foldwise.core.errors import UserError
from foldwise.inference.manifest import MANIFEST_FILE, MEMBERS_DIRECTORY, read_manifest

# Larger files take a descriptor each, of which a process may have as few as 256.
MAX_IN_MEMORY_BYTES = 2**20
COPY_CHUNK_BYTES = 2**24

# By file: its inode, size and timestamps, or None if it is missing.
Signatures = dict[Path, tuple[int, ...] | None]


class ModelSnapshot:
    """The files of one exported model. Call `verify` before any other method."""

    def __init__(self, directory: Path) -> None:
        self.original_directory = directory.resolve()
        self._lock = Lock()
        self._manifest: dict[str, Any] = {}
        self._private_directory: TemporaryDirectory[str] | None = None
        self._contents: dict[Path, bytes | int] = {}
        self._location: tuple[Path, Signatures] = (self.original_directory, {})
        self._changed_directories: set[Path] = set()

    def verify(self) -> dict[str, Any]:
        """Capture the files, check them against the manifest, and return the manifest's content."""
        root = self.original_directory
        tree = (root / MEMBERS_DIRECTORY).walk(follow_symlinks=True) if (root / MANIFEST_FILE).is_file() else ()
        paths = [root / MANIFEST_FILE, *(parent / name for parent, _, names in tree for name in names)]
        self._location = (root, _read_signatures(paths))
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):  # read_manifest names a missing file.
                self._contents[path.relative_to(root)] = self._capture(path)
        self._manifest = read_manifest(root)
        self.check_unchanged()
        return self._manifest

    def check_unchanged(self) -> None:
        """Raise if the original directory changed since `verify` began."""
        if not self.is_unchanged(self.original_directory):
            raise UserError(f"{self.original_directory} changed while it was being loaded. Load it again.")

    def is_unchanged(self, directory: Path) -> bool:
        """Return whether `directory`, a result of `get_directory`, still holds the verified files.

        A change is final even if it is undone, because another thread may have cached a model from the changed files.
        """
        current_directory, signatures = self._location
        if directory != current_directory or _read_signatures(signatures) != signatures:
            self._changed_directories.add(directory)
        return directory not in self._changed_directories

    def get_directory(self) -> Path:
        """Return a directory that holds the verified files: the original one for as long as it is unchanged."""
        with self._lock:
            if not self.is_unchanged(self._location[0]):
                self._restore()
            return self._location[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen_snapshot, (self.get_directory(), self._manifest)

    def _capture(self, path: Path) -> bytes | int:
        if path.stat().st_size <= MAX_IN_MEMORY_BYTES:
            return path.read_bytes()
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def _restore(self) -> None:
        private_directory = TemporaryDirectory(prefix="foldwise-model-")
        root = Path(private_directory.name)
        for name, content in self._contents.items():
            _write_content(content, root / name)
        with suppress(UserError):
            if read_manifest(root) == self._manifest:
                self._private_directory = private_directory
                self._location = (root, _read_signatures([root / name for name in self._contents]))
                return
        private_directory.cleanup()
        raise UserError(
            f"{self.original_directory} was overwritten in place after it was loaded, so the loaded model's weights "
            "are lost. Call Predictor.load again. To replace a model in use, delete or rename its directory first."
        )


def _reopen_snapshot(directory: Path, manifest: dict[str, Any]) -> ModelSnapshot:
    snapshot = ModelSnapshot(directory)
    if snapshot.verify() != manifest:
        raise UserError(f"{directory} holds another model than when this Predictor was pickled. Use Predictor.load.")
    return snapshot


def _read_signatures(paths: Iterable[Path]) -> Signatures:
    return {path: _read_signature(path) for path in paths}


def _read_signature(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _write_content(content: bytes | int, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if isinstance(content, bytes):
            file.write(content)
            return
        # pread, because forked processes share the descriptor's offset.
        while chunk := os.pread(content, COPY_CHUNK_BYTES, file.tell()):
            file.write(chunk)
