"""Running stages in this process or in a fork of it, so that a measurement excludes imports."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.support.project import REPOSITORY_ROOT, ResourceUsage
from benchmarks.support.timing import get_peak_gigabytes
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_timed
from foldwise.project.runner import load_stage_function


def run_stage_in_process(project_directory: Path, stage: str) -> None:
    """Run `stage`, which is a script and its arguments, on one thread. A fork after OpenMP has started would hang."""
    script, *arguments = stage.split()
    with threadpool_limits(1):
        main = load_stage_function(ProjectPaths(REPOSITORY_ROOT), script)
        run_timed(main, ProjectPaths(project_directory), script, *arguments)


def measure_forked_stage(project_directory: Path, stage: str) -> ResourceUsage:
    """Return the CPU time of `stage` in a fork of this process, and how much it raises the fork's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure_stage, project_directory, stage).result()


def _measure_stage(project_directory: Path, stage: str) -> ResourceUsage:
    start_time = time.process_time()
    start_gigabytes = get_peak_gigabytes(resource.RUSAGE_SELF)
    run_stage_in_process(project_directory, stage)
    return ResourceUsage(time.process_time() - start_time, get_peak_gigabytes(resource.RUSAGE_SELF) - start_gigabytes)
