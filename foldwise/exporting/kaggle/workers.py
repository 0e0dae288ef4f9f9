"""Data parallel prediction with a deadline: one process per GPU runs every job on its shard of the rows."""

import logging
import multiprocessing
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core.columns import get_shard_mask
from foldwise.core.command import configure_command
from foldwise.core.errors import UserError, exit_on_user_error
from foldwise.exporting.kaggle.schedule import BundleManifest, Job
from foldwise.inference.predictor import Predictor
from foldwise.members.base import FoldPredictions


def list_gpus() -> list[str]:
    """Return the value of CUDA_VISIBLE_DEVICES that selects each visible GPU."""
    import torch  # Only a model with a network needs it.

    count = torch.cuda.device_count()
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible_devices.split(",")[:count] if visible_devices else list(map(str, range(count)))


def run_jobs(
    model_directory: Path, manifest: BundleManifest, frame: pd.DataFrame, devices: Sequence[str], deadline: float | None
) -> Iterator[tuple[Job, FoldPredictions]]:
    """Yield each job with its predictions of `frame`, in order, until all are finished or `deadline` has passed.

    Args:
        devices: Per process, its value of CUDA_VISIBLE_DEVICES. An empty one selects the CPU.
        deadline: In the units of `time.time`. The processes are killed then, even in the middle of a job.
    """
    context = multiprocessing.get_context("spawn")  # CUDA does not work after a fork.
    shard_rows = [np.flatnonzero(get_shard_mask(frame, index, len(devices))) for index in range(len(devices))]
    row_order = np.argsort(np.concatenate(shard_rows))
    shard_results: dict[Connection, list[FoldPredictions]] = {}
    processes = []
    with ExitStack() as stack:
        for device, rows in zip(devices, shard_rows, strict=True):
            receiver, sender = context.Pipe(duplex=False)
            arguments = (sender, device, model_directory, manifest, frame.iloc[rows])
            process = context.Process(target=_predict_shard, args=arguments)
            process.start()
            processes.append(process)
            stack.callback(process.join)
            stack.callback(process.kill)
            sender.close()  # The receiver then gets EOF if the process dies.
            shard_results[stack.enter_context(receiver)] = []

        for index, job in enumerate(manifest.jobs):
            while any(len(results) <= index for results in shard_results.values()):
                # Faster processes are read too, or they would block on a full pipe.
                active = [receiver for receiver, results in shard_results.items() if len(results) < len(manifest.jobs)]
                ready = wait(active, _get_timeout(deadline))
                if not ready:
                    return
                for receiver, results in shard_results.items():
                    if receiver in ready:
                        results.append(_receive_result(receiver, manifest.jobs[len(results)]))
            values, truncated = zip(*(results[index] for results in shard_results.values()), strict=True)
            yield job, FoldPredictions(np.concatenate(values, 1)[:, row_order], np.concatenate(truncated)[row_order])
        # A killed process causes a warning about leaked semaphores.
        for process in processes:
            process.join(_get_timeout(deadline))


def _get_timeout(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - time.time())


def _receive_result(receiver: Connection, job: Job) -> FoldPredictions:
    try:
        return receiver.recv()
    except (EOFError, OSError):
        raise UserError(
            f"a prediction process exited during {job}. If it printed no error above, it probably ran out of memory: "
            "set PROCESS_COUNT = 1."
        ) from None


def _predict_shard(
    sender: Connection, device: str, model_directory: Path, manifest: BundleManifest, frame: pd.DataFrame
) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = device
    configure_command()
    logging.disable(logging.INFO)  # The processes' progress bars would interleave.
    with exit_on_user_error():
        predictor = Predictor.load(model_directory, manifest.trust_code, memory_budget=0)  # Each model runs once.
        for job in manifest.jobs:
            sender.send(predictor.members[job.member].predict(frame, job.folds))
