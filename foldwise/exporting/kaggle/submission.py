"""The subprocess that writes the submission. Its argument is the keyword arguments of `write_submission`, as JSON.

`Predictor.predict_file` runs twice, with `ReplayMember`s. The first pass validates the inputs, collects the rows, and
measures the time to reserve for the second. In between, the fold models predict all rows, one model after another.
"""

import json
import logging
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from foldwise.core.columns import concat_frames
from foldwise.core.command import configure_command
from foldwise.core.errors import exit_on_user_error
from foldwise.core.progress import format_duration
from foldwise.exporting.kaggle.launcher import BUNDLE_FILE, MODEL_DIRECTORY
from foldwise.exporting.kaggle.schedule import BundleManifest, Job, fill_dropped_models
from foldwise.exporting.kaggle.workers import list_gpus, run_jobs
from foldwise.inference.predictor import Predictor
from foldwise.members.base import FoldPredictions, Member

logger = logging.getLogger("foldwise.exporting.kaggle.submission")  # `__name__` is "__main__" in the subprocess.

# The time reserved for the second pass, as a multiple of the first pass's.
RESERVE_FACTOR = 2
# For killing the workers and exiting.
RESERVE_SECONDS = 15


class ReplayMember(Member):
    """Records the frames that it receives, and returns consecutive rows of `predictions`, or else constants."""

    def __init__(self, member: Member, predictions: FoldPredictions | None = None) -> None:
        super().__init__(member.directory, member.task, member.manifest)
        self.predictions = predictions
        self.frames: list[pd.DataFrame] = []

    def predict_folds(self, frame: pd.DataFrame, folds: Sequence[int]) -> FoldPredictions:
        start = sum(map(len, self.frames))
        self.frames.append(frame)
        if self.predictions is None:
            values = self.task.apply_activation(np.zeros((len(frame), len(self.task.output_names))))
            return FoldPredictions(np.stack([values] * len(folds)), np.zeros(len(frame), bool))
        rows = slice(start, start + len(frame))
        return FoldPredictions(self.predictions.values[:, rows], self.predictions.truncated[rows])


def write_submission(
    bundle_directory: str | Path,
    test_file: str | Path,
    sample_submission: str | Path,
    output_file: str | Path,
    deadline: float | None = None,
    process_count: int | None = None,
    documents: str | Path | None = None,
    lookup: str | Path | None = None,
) -> None:
    """Predict `test_file` with the fold models that finish in time.

    Args:
        deadline: When `output_file` must be complete, in the units of `time.time`.
        process_count: By default, one per GPU, or one on the CPU.
        documents, lookup: As in `Predictor.predict_file`.
    """
    model_directory = Path(bundle_directory, MODEL_DIRECTORY)
    manifest = BundleManifest.load(Path(bundle_directory, BUNDLE_FILE))
    predictor = Predictor.load(model_directory, manifest.trust_code)

    def write_predictions(path: str | Path, predictions: dict[str, FoldPredictions]) -> ReplayMember:
        members = {key: ReplayMember(member, predictions.get(key)) for key, member in predictor.members.items()}
        replay_predictor = replace(predictor, members=dict(members))
        replay_predictor.predict_file(test_file, path, sample_submission, documents=documents, lookup=lookup)
        return next(iter(members.values()))

    start_time = time.time()
    with TemporaryDirectory() as directory:
        logging.disable(logging.INFO)  # The first pass predicts nothing, and must not log that it did.
        try:
            recorder = write_predictions(Path(directory, Path(output_file).name), {})
        finally:
            logging.disable(logging.NOTSET)
    if deadline is not None:
        deadline -= RESERVE_SECONDS + RESERVE_FACTOR * (time.time() - start_time)
    if not recorder.frames:
        write_predictions(output_file, {})
        return

    frame = concat_frames(recorder.frames)
    has_network = any(member.manifest.training for member in predictor.members.values())
    gpus = list_gpus() if has_network else []
    devices = [gpus[index % len(gpus)] if gpus else "" for index in range(process_count or len(gpus) or 1)]
    device_names = ", ".join(f"GPU {device}" if device else "CPU" for device in devices)
    logger.info(f"Predicting {len(frame):,} rows with one process on each of: {device_names}.")
    results: dict[Job, FoldPredictions] = {}
    for job, predictions in run_jobs(model_directory, manifest, frame, devices, deadline):
        results[job] = predictions
        logger.info(f"Finished {job} after {format_duration(time.time() - start_time)}.")
    if dropped_jobs := manifest.jobs[len(results) :]:
        logger.warning(f"Dropped to meet the time limit: {', '.join(map(str, dropped_jobs))}.")
    if not results:
        logger.warning("No model finished, so the submission is valid but uninformative. Raise TIME_LIMIT_MINUTES.")
    write_predictions(output_file, fill_dropped_models(predictor.model.combiner, results, recorder.predict(frame)))


if __name__ == "__main__":
    configure_command()
    with exit_on_user_error():
        write_submission(**json.loads(sys.argv[1]))
