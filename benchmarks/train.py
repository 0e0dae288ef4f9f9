"""Training throughput on a CPU, against the Hugging Face Trainer.

Each implementation runs in a separate process, so that its peak memory and process settings are its own. Two warm-up
epochs exclude compilation. The timed epochs are then interleaved.
"""

import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import torch
import typer
from transformers import AutoConfig, AutoTokenizer
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks.support.timing import get_peak_gigabytes, measure_seconds, print_header, print_row
from benchmarks.support.train_epoch import EpochFunction, TrainingJob, create_foldwise_epoch, create_trainer_epoch
from benchmarks.support.workloads import MINILM, SMOLLM, TEXTS_HELP, load_texts, prepare_backbone
from foldwise.config.training import LoraConfig, TrainingConfig
from foldwise.neural import hardware

DATASET_SIZE = 3200
ROUND_COUNT = 3
MATRIX_SIZE = 2048
MATMULS_PER_MEASUREMENT = 10
PRELOADED_MODULES = ["benchmarks.support.train_epoch", "transformers.trainer"]


@dataclass(frozen=True)
class Workload:
    model_name: str
    distribution_name: str
    batch_size: int
    dropout: float
    step_count: int
    is_mlm: bool = False
    is_lora_decoder: bool = False


WORKLOADS = {
    "short": Workload(MINILM, "short", 32, 0.0, 24),
    "mixed": Workload(MINILM, "mixed", 16, 0.1, 8),
    "passages": Workload(MINILM, "passages", 16, 0.0, 4),
    "mlm": Workload(MINILM, "passages", 16, 0.1, 2, is_mlm=True),
    "deberta-passages": Workload("DeBERTa-v3-xsmall", "passages", 16, 0.1, 2),
    "deberta-essays": Workload("DeBERTa-v3-xsmall", "essays", 4, 0.0, 3),
    "decoder": Workload(SMOLLM, "mixed", 8, 0.0, 2, is_lora_decoder=True),
}
_run_epoch: EpochFunction  # Set in each worker process.


class BenchmarkTarget(ProcessPoolExecutor):
    """One implementation in a worker process. The constructor measures its first epoch, after an optional warm-up."""

    def __init__(self, create_epoch: Callable[[], EpochFunction], warms_up: bool = True) -> None:
        super().__init__(1, get_context("forkserver"), _initialize_worker, (create_epoch,))
        if warms_up:
            self.submit(_measure_epoch).result()
        self.durations: list[float] = []
        self.measure_epoch()

    def measure_epoch(self) -> None:
        seconds, self.peak_gigabytes = self.submit(_measure_epoch).result()
        self.durations.append(seconds)


def _initialize_worker(create_epoch: Callable[[], EpochFunction]) -> None:
    global _run_epoch
    _run_epoch = create_epoch()


def _measure_epoch() -> tuple[float, float]:
    return _run_epoch(), get_peak_gigabytes(resource.RUSAGE_SELF)


def create_job(workload: Workload, scratch_directory: Path, text_sources: list[str]) -> tuple[TrainingJob, np.ndarray]:
    """Return the job and the token count of each of its rows. Its batches are evenly spaced length quantiles."""
    backbone = prepare_backbone(scratch_directory, workload.model_name)
    batch_size = workload.batch_size
    texts = load_texts(workload.model_name, backbone, workload.distribution_name, DATASET_SIZE, text_sources)
    max_length = 1024 if workload.distribution_name == "essays" else 512
    sequences = AutoTokenizer.from_pretrained(backbone)(texts, truncation=True, max_length=max_length)["input_ids"]
    lengths = np.array(list(map(len, sequences)))
    generator = torch.Generator().manual_seed(0)
    grouped_indices = get_length_grouped_indices(lengths.tolist(), batch_size, generator=generator)
    batches = np.reshape(grouped_indices[: len(texts) - len(texts) % batch_size], (-1, batch_size))
    batch_ranks = (2 * np.arange(workload.step_count) + 1) * len(batches) // (2 * workload.step_count)
    row_indices = batches[np.argsort(lengths[batches].sum(1))[batch_ranks]].ravel()
    training_config = TrainingConfig(
        seed=0, epochs=1, lr=2e-5, max_length=max_length, batch_size=batch_size, dropout=workload.dropout
    )
    if workload.is_lora_decoder:
        training_config = training_config.model_copy(update={"lora": LoraConfig(), "pooling": "last"})
    job = TrainingJob(backbone, texts, row_indices.tolist(), training_config, workload.is_mlm, scratch_directory)
    return job, lengths[row_indices]


def start_baselines(job: TrainingJob, compiles: bool) -> list[BenchmarkTarget]:
    """Start the tuned Trainer with its faster attention implementation, and if `compiles` a compiled copy of it."""
    supports_sdpa = AutoConfig.from_pretrained(job.backbone).model_type in ("bert", "llama")
    attention_names = ["eager", "sdpa"] if supports_sdpa else ["eager"]
    candidates = {name: BenchmarkTarget(partial(create_trainer_epoch, job, True, name)) for name in attention_names}
    fastest_name, *slower_names = sorted(candidates, key=lambda name: candidates[name].durations)
    for name in slower_names:
        candidates[name].shutdown()
    baselines = [candidates[fastest_name]]
    if compiles:
        baselines.append(BenchmarkTarget(partial(create_trainer_epoch, job, True, fastest_name, "compiled")))
    return baselines


def count_flops_per_token(job: TrainingJob, lengths: np.ndarray) -> float:
    """Count the layers' matrix products in both passes, without padding, relative positions or the MLM head."""
    config = AutoConfig.from_pretrained(job.backbone)
    keys_per_query = np.square(lengths).sum() / lengths.sum()
    if job.training_config.lora:  # Frozen weights get no gradient, and causal attention skips half of the keys.
        projection_width = 2 * config.head_dim * (config.num_attention_heads + config.num_key_value_heads)
        dense_flops = 4 * (projection_width + 3 * config.intermediate_size)
        return config.num_hidden_layers * config.hidden_size * (dense_flops + 6 * keys_per_query)
    return config.num_hidden_layers * config.hidden_size * (72 * config.hidden_size + 12 * keys_per_query)


def measure_matmul_flops() -> float:
    """Return the floating-point operations per second of a large matrix product, in the training precision."""
    dtype = hardware.DTYPES[hardware.detect_native_precision()]
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE, device=hardware.get_device()).to(dtype)

    def multiply_matrices() -> None:
        products = [matrix @ matrix for _ in range(MATMULS_PER_MEASUREMENT)]
        products[-1][0, 0].item()  # Waits for the device.

    seconds = min(measure_seconds(multiply_matrices) for _ in range(4))
    return MATMULS_PER_MEASUREMENT * 2 * MATRIX_SIZE**3 / seconds


def compare_targets(
    workload_name: str, job: TrainingJob, lengths: np.ndarray, matmul_flops: float, compiles: bool, times_defaults: bool
) -> list[float]:
    """Print the workload's row, and return foldwise's speedup over each tuned baseline."""
    token_count = int(lengths.sum())
    default_throughput = "-"
    if times_defaults:
        with BenchmarkTarget(partial(create_trainer_epoch, job, False), warms_up=False) as default_trainer:
            default_throughput = f"{token_count / default_trainer.durations[0]:,.0f}"
    targets = [BenchmarkTarget(partial(create_foldwise_epoch, job)), *start_baselines(job, compiles)]
    for target in targets * ROUND_COUNT:
        target.measure_epoch()
    for target in targets:
        target.shutdown()
    throughputs = [token_count / median(target.durations[1:]) for target in targets]
    speedups = [throughputs[0] / baseline_throughput for baseline_throughput in throughputs[1:]]
    utilization = throughputs[0] * count_flops_per_token(job, lengths) / matmul_flops
    print_row(
        workload_name,
        *(f"{throughput:,.0f}" for throughput in throughputs),
        default_throughput,
        *(f"{speedup:.2f}x" for speedup in speedups),
        ", ".join(f"{target.peak_gigabytes:.1f}" for target in targets),
        f"{utilization:.0%}",
    )
    return speedups


def main(
    texts: Annotated[list[str] | None, typer.Option(help=TEXTS_HELP)] = None,
    only: Annotated[list[str] | None, typer.Option(help="Run only these workloads.")] = None,
    compiles: Annotated[bool, typer.Option("--compile/--no-compile", help="Also time torch_compile.")] = True,
    defaults: Annotated[bool, typer.Option(help="Also time one epoch with the Trainer's defaults.")] = True,
) -> None:
    get_context("forkserver").set_forkserver_preload(PRELOADED_MODULES)
    matmul_flops = measure_matmul_flops()
    print(f"Matrix multiplication runs at {matmul_flops / 1e9:,.0f} GFLOP/s on this {hardware.get_device().type}.\n")
    baseline_names = ["tuned Trainer", "compiled"] if compiles else ["tuned Trainer"]
    print_header(
        "workload",
        "foldwise, tokens/s",
        *baseline_names,
        "Trainer's defaults",
        *(f"speedup over {name}" for name in baseline_names),
        f"peak GB: foldwise, {', '.join(baseline_names)}",
        "FLOP utilization",
    )
    speedups = []
    with TemporaryDirectory() as scratch_directory:
        for name, workload in WORKLOADS.items():
            if not only or name in only:
                job, lengths = create_job(workload, Path(scratch_directory), texts or [])
                speedups.append(compare_targets(name, job, lengths, matmul_flops, compiles, defaults))
    print()
    speedups_by_baseline = dict(zip(baseline_names, np.transpose(speedups), strict=True))
    speedups_by_baseline["the fastest baseline"] = np.min(speedups, 1)
    for name, ratios in speedups_by_baseline.items():
        print(f"Speedup over {name}: geometric mean {geometric_mean(ratios):.2f}x, minimum {min(ratios):.2f}x.")


if __name__ == "__main__":
    typer.run(main)
