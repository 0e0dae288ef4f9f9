"""The staging directory in which all processes of a stage assemble a member, so that no output is ever partial."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from foldwise.core import distributed
from foldwise.core.errors import UserError


@contextmanager
def open_staging_directory(directory: Path, output_directory: Path | None = None) -> Iterator[Path]:
    """Yield `directory`, empty and locked. If the block succeeds it replaces `output_directory`, or else is deleted."""
    if distributed.get_rank():
        distributed.wait_for_all_ranks()
        yield directory
        return
    try:
        lock = FileLock(f"{directory}.lock").acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"another process is still training {output_directory or directory}. Stop it, or wait for it."
        ) from None
    with lock:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        distributed.wait_for_all_ranks()
        try:
            yield directory
            if output_directory:
                shutil.rmtree(output_directory, ignore_errors=True)
                output_directory.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(directory, output_directory)
        finally:
            shutil.rmtree(directory, ignore_errors=True)
