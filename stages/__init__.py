"""One script per stage of dvc.yaml. Each loads its plan, and calls the stage's function in `foldwise.pipeline`."""

import sys
from importlib.util import find_spec
from pathlib import Path

# DVC runs whichever `python` comes first on PATH, not the one it was installed with.
if not all(map(find_spec, ["accelerate", "dvc", "foldwise", "lightgbm", "pydantic"])):
    sys.exit(
        f"error: {sys.executable} is not this project's Python. Run `source .venv/bin/activate` first, or `make run`."
    )

from foldwise.core.command import configure_command
from foldwise.core.errors import exit_on_user_error
from foldwise.core.paths import ProjectPaths
from foldwise.project.cache import copy_linked_files
from foldwise.project.version_pin import check_pin

configure_command()
with exit_on_user_error():
    paths = ProjectPaths(Path(__file__).parents[1])
    check_pin(paths.root)
    # A clone that pulled the new .dvc/config still has the hard links that DVC made before.
    copy_linked_files(paths.raw)
