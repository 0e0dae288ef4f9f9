"""Baseline: one model from the Hugging Face Trainer, with the commonly recommended settings. Imports no foldwise.

Usage: python trainer_fit.py JOB_DIRECTORY, which contains job.json, train.parquet and the tables to predict.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments


def main(job_directory: Path) -> None:
    job = json.loads((job_directory / "job.json").read_text())
    tokenizer = AutoTokenizer.from_pretrained(job["backbone"])
    class_count = job["class_count"]
    is_multilabel = job["is_multilabel"]

    def load_rows(split_name: str) -> Any:
        frame = pd.read_parquet(job_directory / f"{split_name}.parquet")
        texts = [frame[column].tolist() for column in ("text", "text_pair") if column in frame]
        encodings = tokenizer(*texts, truncation=True, max_length=job["max_length"])
        rows = pd.DataFrame(dict(encodings)).to_dict("records")
        if split_name == "train":
            labels = np.array(frame["label"].tolist()).tolist()  # Parquet gives a multi-label row as an array.
            rows = [row | {"labels": label} for row, label in zip(rows, labels, strict=True)]
        return rows

    # Dropout biases the scale of a regression's outputs, and the common advice is to disable it.
    dropouts: dict[str, Any] = {} if class_count else {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = AutoModelForSequenceClassification.from_pretrained(
        job["backbone"],
        num_labels=class_count or 1,
        problem_type="multi_label_classification" if is_multilabel else None,
        attn_implementation="eager" if job["use_cpu"] else None,
        **dropouts,
    )
    arguments = TrainingArguments(
        str(job_directory / "trainer"),
        num_train_epochs=job["epochs"],
        per_device_train_batch_size=job["batch_size"],
        learning_rate=job["lr"],
        warmup_steps=0.1,
        weight_decay=0.01,
        train_sampling_strategy="group_by_length",
        bf16=job["bf16"],
        use_cpu=job["use_cpu"],
        save_strategy="no",
    )
    trainer = Trainer(model, arguments, train_dataset=load_rows("train"), processing_class=tokenizer)
    trainer.train()
    trainer.args.train_sampling_strategy = "random"  # Otherwise the predictions are returned in order of length.
    for split_name in job["prediction_splits"]:
        predictions = np.asarray(trainer.predict(load_rows(split_name)).predictions, float)
        if is_multilabel:
            predictions = 1 / (1 + np.exp(-predictions))
        elif class_count:
            predictions = np.exp(predictions) / np.exp(predictions).sum(1, keepdims=True)
        np.save(job_directory / f"{split_name}.npy", predictions)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
