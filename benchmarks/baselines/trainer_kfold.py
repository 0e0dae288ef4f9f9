"""Baseline of the `finetune` stage: a Trainer k-fold script with the same folds, lr, epochs and batch_size.

Usage, in a project's root: python -m benchmarks.baselines.trainer_kfold MEMBER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from benchmarks.support.train_epoch import DROPOUT_KEYS, get_tuned_arguments
from foldwise.backbones.checkpoint import resolve_weights_directory
from foldwise.config.members import NetworkConfig
from foldwise.config.plans import MemberPlan
from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths
from foldwise.neural.hardware import get_device


def main(paths: ProjectPaths, member_name: str) -> None:
    plan = MemberPlan.load(paths.get_plan_path("finetune", member_name))
    assert isinstance(plan.config, NetworkConfig)
    training_config = plan.config.training
    train_data = Dataset.load(paths.train)
    backbone = resolve_weights_directory(paths.mlm / member_name, paths.raw)
    tokenizer = AutoTokenizer.from_pretrained(backbone)
    texts = train_data.frame["text"].tolist()
    sequences = tokenizer(texts, truncation=True, max_length=training_config.max_length)["input_ids"]
    labels = train_data.values.argmax(1)
    rows = np.array([{"input_ids": ids, "labels": label} for ids, label in zip(sequences, labels, strict=True)])
    dropouts: dict[str, Any] = dict.fromkeys(DROPOUT_KEYS, training_config.dropout)
    oof = np.empty_like(train_data.values)
    for fold in range(train_data.fold_count):
        model = AutoModelForSequenceClassification.from_pretrained(backbone, attn_implementation="eager", **dropouts)
        arguments = TrainingArguments(
            str(paths.root / f"trainer/fold{fold}"),
            num_train_epochs=training_config.epochs,
            per_device_train_batch_size=training_config.batch_size,
            per_device_eval_batch_size=32,
            learning_rate=training_config.lr,
            warmup_steps=training_config.warmup,
            train_sampling_strategy="group_by_length",
            use_cpu=get_device().type == "cpu",
            save_strategy="no",
            **get_tuned_arguments(),
        )
        validation_mask = train_data.fold_ids == fold
        trainer = Trainer(model, arguments, train_dataset=list(rows[~validation_mask]), processing_class=tokenizer)
        trainer.train()
        trainer.save_model()
        trainer.args.train_sampling_strategy = "random"  # Otherwise the predictions are returned in order of length.
        validation_rows: Any = list(rows[validation_mask])
        oof[validation_mask] = trainer.predict(validation_rows).predictions
    Dataset(train_data.frame[["id", "fold"]], oof).save(paths.get_oof_path(plan.role.key))


if __name__ == "__main__":
    main(ProjectPaths(Path()), sys.argv[1])
