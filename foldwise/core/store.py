"""A content-addressed store of finished and unfinished training, with a size limit and LRU eviction.

DVC reuses whole stages by name, and deletes a stage's outputs before it runs. The store has one entry per fold model
or MLM checkpoint, keyed by everything that determines it. Files leave the store as copies, never as links, so that
no write to an output can change an entry.
"""

import logging
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from foldwise.core import distributed
from foldwise.core.content_hash import hash_content
from foldwise.core.environment import read_env_flag, read_env_number
from foldwise.core.files import TEMPORARY_PREFIX, hash_paths

logger = logging.getLogger(__name__)

RETRAIN_ENV_VAR = "FOLDWISE_RETRAIN"
SIZE_LIMIT_ENV_VAR = "FOLDWISE_STORE_GB"
DEFAULT_SIZE_LIMIT_GB = 20
# Of the disk space that is free or in the store.
MAX_DISK_FRACTION = 0.25

ENTRY_PREFIX = "entry-"
CONTENT_DIRECTORY = "content"
# Written last, so it also marks the entry as complete.
DIGEST_FILE = "digest"

TRAINING_PACKAGES = ("core", "tasks", "backbones", "config", "neural", "members", "pipeline/training")
TRAINING_LIBRARIES = (
    *("torch", "triton", "transformers", "tokenizers", "accelerate", "peft", "bitsandbytes"),
    *("numpy", "scipy", "scikit-learn", "pandas"),
)
# Computed on import, so that it describes the code that runs even if the library is upgraded during the process.
_CODE_DIGEST = hash_content(
    [Path(__file__).parents[1] / package for package in TRAINING_PACKAGES],
    [next((found.version for found in distributions(name=name)), None) for name in TRAINING_LIBRARIES],
)


class StoreEntry(NamedTuple):
    directory: Path
    """Holds the result, or whatever an interrupted run with the same key wrote."""
    is_complete: bool


def compute_store_key(*inputs: object) -> str:
    """Return the key of the result that the installed training code computes from `inputs`."""
    return hash_content(_CODE_DIGEST, *inputs)


def copy_stored_files(source: Path, destination: Path) -> None:
    """Merge the directory `source` into `destination`. Every process of the group must call this."""
    if distributed.get_rank() == 0:
        drafts = shutil.ignore_patterns(f"{TEMPORARY_PREFIX}*")
        shutil.copytree(source, destination, ignore=drafts, copy_function=shutil.copyfile, dirs_exist_ok=True)
    distributed.wait_for_all_ranks()


class Store:
    """The store in `directory`. Any number of processes and projects can share it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.is_retraining = read_env_flag(RETRAIN_ENV_VAR, default=False)
        self.max_bytes = read_env_number(SIZE_LIMIT_ENV_VAR, DEFAULT_SIZE_LIMIT_GB) * 1e9

    @contextmanager
    def open_entry(self, key: str, description: str) -> Iterator[StoreEntry]:
        """Yield the entry with exclusive access, and mark it as complete if the block succeeds.

        Every process of the group must call this. The first one holds the lock and writes.
        """
        root = self.directory / f"{ENTRY_PREFIX}{key}"
        is_writer = distributed.get_rank() == 0
        with self._lock_entry(root, description) if is_writer else nullcontext():
            distributed.wait_for_all_ranks()
            entry = StoreEntry(root / CONTENT_DIRECTORY, (root / DIGEST_FILE).exists())
            if entry.is_complete:
                logger.info(f"{description}: reused from an earlier run.")
            yield entry
            distributed.wait_for_all_ranks()
            if is_writer and not entry.is_complete:
                (root / DIGEST_FILE).write_bytes(_compute_digest(root))

    @contextmanager
    def limit_size(self, keys: Collection[str]) -> Iterator[None]:
        """Evict before a block that uses `keys`, which are spared then, and again if it succeeds."""
        self._evict_entries({f"{ENTRY_PREFIX}{key}" for key in keys})
        yield
        self._evict_entries(())

    @contextmanager
    def _lock_entry(self, root: Path, description: str) -> Iterator[None]:
        """Lock the entry, and create it. It is emptied if it is corrupt, or if retraining is requested."""
        lock = FileLock(root.with_suffix(".lock"))
        try:
            acquired_lock = lock.acquire(timeout=0)
        except Timeout:
            logger.info(f"{description}: waiting for another run that trains the same model.")
            acquired_lock = lock.acquire()
        with acquired_lock:
            digest_path = root / DIGEST_FILE
            if self.is_retraining or (digest_path.exists() and digest_path.read_bytes() != _compute_digest(root)):
                _remove_entry(root)
            (root / CONTENT_DIRECTORY).mkdir(parents=True, exist_ok=True)
            root.touch()
            yield

    def _evict_entries(self, spared_names: Collection[str]) -> None:
        """Remove the least recently used entries until the rest fit. An entry that is in use stays."""
        if distributed.get_rank() or not self.directory.is_dir():
            return
        entries = []
        for root in self.directory.glob(f"{ENTRY_PREFIX}{'[0-9a-f]' * 32}"):
            with suppress(FileNotFoundError):  # Another process is replacing or evicting its files.
                entries.append((root.stat().st_mtime_ns, root, sum(path.stat().st_size for path in root.rglob("*"))))
        total_bytes = sum(byte_count for _, _, byte_count in entries)
        max_bytes = min(self.max_bytes, MAX_DISK_FRACTION * (total_bytes + shutil.disk_usage(self.directory).free))
        for _, root, byte_count in sorted(entries):
            if total_bytes > max_bytes and root.name not in spared_names:
                # A held lock raises Timeout, and another user's raises PermissionError.
                with suppress(OSError), FileLock(root.with_suffix(".lock"), timeout=0):
                    _remove_entry(root)
                    total_bytes -= byte_count
                    root.with_suffix(".lock").unlink()


def _compute_digest(root: Path) -> bytes:
    return hash_paths([root / CONTENT_DIRECTORY]).encode()


def _remove_entry(root: Path) -> None:
    """Invalidate the digest first, so that an entry whose removal is interrupted counts as corrupt."""
    if root.exists():
        (root / DIGEST_FILE).write_bytes(b"")
        shutil.rmtree(root / CONTENT_DIRECTORY, ignore_errors=True)
        shutil.rmtree(root)
