"""The entry point of a stage script."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from foldwise.core.errors import exit_on_user_error
from foldwise.core.files import write_json
from foldwise.core.paths import ProjectPaths


def run_stage(main: Callable[..., None]) -> None:
    """Call `main` with the project's paths and the command-line arguments."""
    script, *arguments = sys.argv
    paths = ProjectPaths(Path())  # DVC runs every command in the project's root.
    with exit_on_user_error():
        run_timed(main, paths, Path(script).stem, *arguments)


def run_timed(main: Callable[..., None], paths: ProjectPaths, script: str, *arguments: str) -> None:
    """Call the `main` of the stage script `script`, and record its duration."""
    start_time = time.monotonic()
    main(paths, *arguments)
    write_json(paths.get_duration_path(script, *arguments), time.monotonic() - start_time)
