"""Running the stages of a temporary project as DVC does, in one process each."""

import os
import resource
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.support.timing import get_peak_gigabytes, measure_seconds

REPOSITORY_ROOT = Path(__file__).parents[2]


class ResourceUsage(NamedTuple):
    seconds: float
    peak_gigabytes: float


def run_module(project_directory: Path, command_line: str) -> ResourceUsage:
    """Run `python -m COMMAND_LINE` through a small launcher process, because a child inherits its parent's peak RSS."""
    command = [sys.executable, "-m", __name__, *command_line.split()]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    process = subprocess.run(command, cwd=project_directory, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr)
    return ResourceUsage(*map(float, process.stdout.split()[-2:]))


def run_stages(project_directory: Path, *stages: str) -> None:
    for stage in stages:
        run_module(project_directory, f"stages.{stage}")


if __name__ == "__main__":
    seconds = measure_seconds(lambda: subprocess.check_call([sys.executable, "-m", *sys.argv[1:]]))
    print(seconds, get_peak_gigabytes(resource.RUSAGE_CHILDREN))
