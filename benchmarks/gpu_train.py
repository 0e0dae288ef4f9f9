"""Milliseconds per training step on a GPU, against the tuned Trainer and its accelerated variants.

Each implementation runs in a separate process. Slow compilations run first and in parallel. The timed epochs are then
interleaved while all other processes are idle. The models have random weights, so nothing is downloaded.
"""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from importlib.util import find_spec
from itertools import batched
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory, mkdtemp
from typing import Annotated, NamedTuple

import torch
import typer

from benchmarks.support.timing import print_header, print_row
from benchmarks.support.train_epoch import (
    EpochFunction,
    TrainerVariant,
    TrainingJob,
    create_foldwise_epoch,
    create_trainer_epoch,
)
from benchmarks.train import PRELOADED_MODULES, Workload, create_job

WORKLOADS = {
    "short": Workload("BERT-base", "short", 32, 0.0, 40),
    "mixed": Workload("BERT-base", "mixed", 16, 0.1, 40),
    "deberta-passages": Workload("DeBERTa-v3-large", "passages", 16, 0.1, 12),
    "deberta-essays": Workload("DeBERTa-v3-large", "essays", 4, 0.0, 12),
    "decoder": Workload("Qwen3-0.6B", "mixed", 32, 0.0, 12, is_lora_decoder=True),
}
COMPILED_VARIANTS: list[TrainerVariant] = ["compiled layers", "compiled with CUDA graphs"]
ROUND_COUNT = 3
_run_epoch: EpochFunction  # Set in each worker process.


class Measurement(NamedTuple):
    seconds: float
    allocated_gigabytes: float
    reserved_gigabytes: float


class BenchmarkTarget(ProcessPoolExecutor):
    """One implementation in a worker process. Its first epoch runs asynchronously, and then frees cached memory."""

    def __init__(self, create_epoch: Callable[[], EpochFunction], triton_cache_directory: str | None = None) -> None:
        super().__init__(1, get_context("forkserver"))
        self.first_epoch = self.submit(_run_first_epoch, create_epoch, triton_cache_directory)

    def measure_epoch(self) -> Measurement:
        return self.submit(_measure_epoch).result()

    def kill(self) -> None:
        for process in (self._processes or {}).values():
            process.kill()
        self.shutdown()


def _run_first_epoch(create_epoch: Callable[[], EpochFunction], triton_cache_directory: str | None) -> float:
    global _run_epoch
    if triton_cache_directory:
        os.environ["TRITON_CACHE_DIR"] = triton_cache_directory
    _run_epoch = create_epoch()
    seconds = _run_epoch()
    torch.cuda.empty_cache()
    return seconds


def _measure_epoch() -> Measurement:
    return Measurement(_run_epoch(), torch.cuda.max_memory_allocated() / 1e9, torch.cuda.max_memory_reserved() / 1e9)


def start_trainer(job: TrainingJob, variant: TrainerVariant = "") -> BenchmarkTarget:
    return BenchmarkTarget(partial(create_trainer_epoch, job, True, None, variant))


def start_compiled_baselines(jobs: dict[str, TrainingJob], timeout: float) -> dict[str, dict[str, BenchmarkTarget]]:
    """Return each job's baselines once all have compiled. One that exceeds `timeout` is killed, and shown as failed."""
    baselines: dict[str, dict[str, BenchmarkTarget]] = {
        name: {variant: start_trainer(job, variant) for variant in COMPILED_VARIANTS} for name, job in jobs.items()
    }
    targets = [target for variants in baselines.values() for target in variants.values()]
    wait([target.first_epoch for target in targets], timeout)
    for target in targets:
        if not target.first_epoch.done():
            target.kill()
    return baselines


def compare_targets(
    workload_name: str, job: TrainingJob, compiled_baselines: dict[str, BenchmarkTarget]
) -> dict[str, float]:
    """Print one row per implementation, and return each one's seconds per epoch."""
    workload = WORKLOADS[workload_name]
    triton_cache_directory = mkdtemp(dir=job.scratch_directory)
    with BenchmarkTarget(partial(create_foldwise_epoch, job), triton_cache_directory) as cold_target:
        cold_seconds = cold_target.first_epoch.result()
    targets = {"foldwise": BenchmarkTarget(partial(create_foldwise_epoch, job), triton_cache_directory)}
    targets["foldwise"].first_epoch.result()
    targets["Trainer"] = start_trainer(job)
    if "DeBERTa" in workload.model_name and find_spec("disentangled_flash"):
        targets["disentangled-flash"] = start_trainer(job, "disentangled-flash")
    targets |= compiled_baselines
    for name, target in list(targets.items()):
        try:
            target.first_epoch.result()
            target.measure_epoch()
        except Exception as error:
            print_row(workload_name, name, f"failed: {error!r:.200}")
            targets.pop(name).kill()
    rounds = [{name: target.measure_epoch() for name, target in targets.items()} for _ in range(ROUND_COUNT)]
    seconds = {name: median(measurements[name].seconds for measurements in rounds) for name in targets}
    for name, target in targets.items():
        last_measurement = rounds[-1][name]
        startup_durations = [target.first_epoch.result() - seconds[name]]
        if name == "foldwise":
            startup_durations.append(cold_seconds - seconds[name])
        saved_seconds_per_step = (seconds["Trainer"] - seconds[name]) / workload.step_count
        break_even_steps = "-"
        if saved_seconds_per_step > 0:
            break_even_steps = ", ".join(f"{duration / saved_seconds_per_step:,.0f}" for duration in startup_durations)
        print_row(
            workload_name,
            name,
            f"{1e3 * seconds[name] / workload.step_count:.1f}",
            f"{seconds[name] / seconds['foldwise']:.2f}x",
            f"{last_measurement.allocated_gigabytes:.2f}, {last_measurement.reserved_gigabytes:.2f}",
            ", ".join(f"{duration:.1f}" for duration in startup_durations),
            break_even_steps,
        )
        target.kill()
    return seconds


def main(
    only: Annotated[list[str] | None, typer.Option(help="Run only these workloads.")] = None,
    compiles: Annotated[bool, typer.Option("--compile/--no-compile", help="Also time torch.compile.")] = True,
    compile_timeout: Annotated[float, typer.Option(help="Seconds after which a compiling baseline is killed.")] = 1800,
    parallel_workloads: Annotated[int, typer.Option(help="Workloads that compile at once, in up to 50 GB each.")] = 1,
) -> None:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Otherwise an import initializes CUDA in the fork server.
    get_context("forkserver").set_forkserver_preload(PRELOADED_MODULES)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print_header(
        "workload",
        "implementation",
        "ms/step",
        "time relative to foldwise",
        "peak GB: allocated, reserved",
        "startup, s (foldwise: warm, cold kernel cache)",
        "steps to break even",
    )
    results = []
    with TemporaryDirectory() as scratch_directory:
        for names in batched(only or WORKLOADS, parallel_workloads):
            jobs = {name: create_job(WORKLOADS[name], Path(scratch_directory), [])[0] for name in names}
            compiled_baselines = start_compiled_baselines(jobs, compile_timeout) if compiles else {}
            results += [compare_targets(name, job, compiled_baselines.get(name, {})) for name, job in jobs.items()]
    speedups_by_baseline = {
        "the tuned Trainer": [seconds["Trainer"] / seconds["foldwise"] for seconds in results],
        "the fastest baseline in the table": [
            min(seconds[name] for name in seconds.keys() - {"foldwise"}) / seconds["foldwise"] for seconds in results
        ],
    }
    print()
    for name, ratios in speedups_by_baseline.items():
        print(f"Speedup over {name}: geometric mean {geometric_mean(ratios):.2f}x, minimum {min(ratios):.2f}x.")


if __name__ == "__main__":
    typer.run(main)
