"""The output directory of an export, which appears complete or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foldwise.core.errors import UserError
from foldwise.core.files import write_atomically


@contextmanager
def stage_output_directory(output_directory: Path, model_directory: Path) -> Iterator[Path]:
    """Yield an empty directory, which becomes `output_directory` if the block succeeds."""
    destination = output_directory.resolve()
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise UserError(f"{output_directory} exists and is not an empty directory. Remove it, or choose another -o.")
    if destination.is_relative_to(model_directory.resolve()):
        raise UserError(f"{output_directory} is inside the model {model_directory}. Choose another -o.")
    # A rename would fail on a mount point, and leave the user's shell in a deleted working directory.
    if destination == Path.cwd() or destination.is_mount():
        raise UserError(
            f"{output_directory} is the working directory or a mount point, and cannot be replaced atomically. "
            f"Pass a subdirectory, such as -o {output_directory / 'model'}."
        )
    with write_atomically(destination) as staging_directory:
        staging_directory.mkdir()
        yield staging_directory
