"""Migrating a project from hard links to DVC's cache.

A write to a hard-linked file changes the cached version too. Only the read-only mode prevents it, which root ignores,
and DVC never verifies a read-only cache object.
"""

import hashlib
import shutil
import stat
from pathlib import Path

from foldwise.core.files import write_atomically

# The value that `foldwise init` wrote in the first release.
HARDLINK_CACHE_TYPE = "hardlink,copy"
DEFAULT_CACHE_TYPE = "reflink,copy"
CACHE_OBJECT_MODE = 0o444


def copy_linked_files(directory: Path) -> int:
    """Replace each hard link to a cache object under `directory` with a writable copy, and return their count."""
    linked_files = [
        parent / name for parent, _, names in directory.walk() for name in names if _is_linked(parent / name)
    ]
    for path in linked_files:
        with write_atomically(path) as temporary_path:
            shutil.copyfile(path, temporary_path)
    return len(linked_files)


def migrate_cache(root: Path) -> None:
    """Stop linking, unlink the workspace, and rename the cache objects that a write through a link has changed."""
    from dvc.config import Config

    config = Config(str(root / ".dvc"))
    was_linking = config.read("repo")["cache"].get("type") == HARDLINK_CACHE_TYPE
    if was_linking:
        with config.edit("repo") as sections:
            del sections["cache"]["type"]
    copied_count = sum(copy_linked_files(root / name) for name in ("data", "models", "metrics"))
    if not was_linking and not copied_count:
        return
    # Checking out an earlier commit restores its .dvc/config, which the untracked local file overrides.
    with config.edit("local") as sections:
        sections["cache"].setdefault("type", DEFAULT_CACHE_TYPE)
    cache_directory = Path(config["cache"].get("dir") or root / ".dvc/cache") / "files/md5"
    print(
        f"DVC no longer hard-links files to its cache, and {copied_count:,} links are now copies. Commit .dvc/config."
    )
    for expected, actual in _rename_corrupt_objects(cache_directory).items():
        print(
            f"The cached version {expected} had been overwritten, and its present content is now stored as {actual}. "
            "A commit that needs the earlier version will fail in `dvc checkout`: run `dvc pull` to restore it."
        )


def _is_linked(path: Path) -> bool:
    status = path.lstat()
    return status.st_nlink > 1 and stat.S_IMODE(status.st_mode) == CACHE_OBJECT_MODE


def _rename_corrupt_objects(cache_directory: Path) -> dict[str, str]:
    """Move each object to the MD5 of its content, and return the old and new hashes of those that moved."""
    new_hashes = {}
    for path in sorted(cache_directory.glob("??/" + "[0-9a-f]" * 30)):
        with path.open("rb") as file:
            actual = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        expected = path.parent.name + path.name
        if actual != expected:
            (cache_directory / actual[:2]).mkdir(exist_ok=True)
            path.replace(cache_directory / actual[:2] / actual[2:])
            new_hashes[expected] = actual
    return new_hashes
