"""Baseline: AutoGluon's MultiModalPredictor, with its built-in validation, checkpoint averaging and early stopping.

Usage: python autogluon_fit.py JOB_DIRECTORY, which contains job.json, train.parquet and the tables to predict.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

# The F1 threshold is tuned afterwards, so for f1 AutoGluon's default ranking metric selects better checkpoints.
EVAL_METRICS = {"accuracy": "accuracy", "log_loss": "log_loss", "macro_f1": "f1_macro", "mae": "mae"}


def main(job_directory: Path) -> None:
    # Installed only in this baseline's environment.
    from autogluon.multimodal import MultiModalPredictor  # type: ignore[import-not-found]

    job = json.loads((job_directory / "job.json").read_text())
    predictor = MultiModalPredictor(
        "label",
        problem_type={0: "regression", 2: "binary"}.get(job["class_count"], "multiclass"),
        eval_metric=EVAL_METRICS.get(job["metric"]),
        path=str(job_directory / "autogluon"),
    )
    hyperparameters = {
        "model.names": ["hf_text"],
        "model.hf_text.checkpoint_name": job["backbone"],
        "model.hf_text.max_text_len": job["max_length"],
        # The default augmentation downloads data at every step.
        "model.hf_text.text_trivial_aug_maxscale": 0,
        # The default of 128 rows per step gives a small data set too few steps to converge.
        "env.batch_size": job["batch_size"],
        "env.per_gpu_batch_size": job["batch_size"],
        "env.num_workers": 0,
        "env.num_workers_inference": 0,
        "optim.lr": job["lr"],
        "optim.max_epochs": job["epochs"] + 1,
    }
    train_frame = pd.read_parquet(job_directory / "train.parquet")
    column_types = dict.fromkeys(train_frame.columns.drop("label"), "text")
    predictor.fit(train_frame, hyperparameters=hyperparameters, column_types=column_types)
    predict = predictor.predict_proba if job["class_count"] else predictor.predict
    for split_name in job["prediction_splits"]:
        frame = pd.read_parquet(job_directory / f"{split_name}.parquet")
        np.save(job_directory / f"{split_name}.npy", predict(frame).to_numpy(float).reshape(len(frame), -1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
