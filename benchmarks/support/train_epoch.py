"""One training epoch on the same batches, in foldwise and in the Hugging Face Trainer."""

import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from io import StringIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import peft
import torch
import transformers

from benchmarks.support.timing import measure_seconds
from foldwise.config.plans import ResolvedMlmConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.command import configure_command
from foldwise.neural.hardware import DTYPES, detect_native_precision, get_device
from foldwise.neural.modeling.pretrained import load_tokenizer
from foldwise.neural.modeling.trainable import TrainableModel, TrainingItem
from foldwise.neural.tokenization.examples import Example
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.neural.training.mlm import MaskedLanguageModel, TokenMasker
from foldwise.neural.training.step import EagerStep
from foldwise.neural.training.targets import WeightedTargets
from foldwise.neural.training.trainer import Trainer, iter_shuffled_batches, seed_rngs
from foldwise.tasks.regression import RegressionTask

# The length of the learning rate schedule, which must exceed the number of epochs that any benchmark runs.
MAX_EPOCHS = 20
DROPOUT_KEYS = ["hidden_dropout_prob", "attention_probs_dropout_prob"]

# Runs one epoch per call, and returns its duration in seconds.
EpochFunction = Callable[[], float]
TrainerVariant = Literal["", "compiled", "compiled layers", "compiled with CUDA graphs", "disentangled-flash"]


@dataclass(frozen=True)
class TrainingJob:
    backbone: Path
    texts: list[str]
    """A data set of realistic size."""
    row_indices: list[int]
    """The epoch's rows: whole batches of `texts`, as the Trainer groups them by length."""
    training_config: TrainingConfig
    is_mlm: bool
    scratch_directory: Path


def create_foldwise_epoch(job: TrainingJob) -> EpochFunction:
    """Configure this process as a training stage does, so no baseline may run in it, and set up the model."""
    configure_command()
    task = RegressionTask(["y"])
    training_config = job.training_config
    rng = seed_rngs(0)
    fine_tuner = FineTuner("bench", job.backbone, task, training_config)
    examples = fine_tuner.example_builder.build_examples(pd.DataFrame({"text": job.texts}))
    model: TrainableModel
    create_item: Callable[[Example], TrainingItem]
    exit_stack = ExitStack()
    if job.is_mlm:
        mlm_config = ResolvedMlmConfig.merge_configs(training_config)
        model = MaskedLanguageModel(job.backbone, mlm_config, fine_tuner.example_builder)
        create_item = TokenMasker(load_tokenizer(job.backbone), mlm_config, rng)
    else:
        model = fine_tuner.build_model()
        labels = rng.normal(size=(len(examples), 1))
        create_item = WeightedTargets.from_labels(task, training_config, labels).attach_targets
        exit_stack.enter_context(model.encoder.restrict_vocabulary(examples))
    batches = list(iter_shuffled_batches([examples[row] for row in job.row_indices], training_config, rng))

    @cache
    def get_trainer() -> Trainer:
        """Create the trainer on first use, so that its setup counts toward the first epoch."""
        trainer = Trainer(model, MAX_EPOCHS * len(batches), training_config, "bench")
        expects_fused_path = get_device().type != "cpu" and not training_config.lora
        assert not (expects_fused_path and isinstance(trainer.backend, EagerStep)), "the fused path is not in use"
        trainer.reserve(batches, create_item)
        return trainer

    def run_epoch() -> None:
        trainer = get_trainer()
        for batch in batches:
            trainer.step(list(map(create_item, batch)))
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    weakref.finalize(run_epoch, exit_stack.close)
    model.to(get_device())
    return partial(measure_seconds, run_epoch)


class _TimingCallback(transformers.TrainerCallback):
    """Times the epoch without the Trainer's setup, which would be a large fraction of so short an epoch."""

    def on_epoch_begin(self, *_: object, **__: object) -> None:
        self.start_time = time.perf_counter()

    def on_epoch_end(self, *_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self.start_time


def get_tuned_arguments() -> dict[str, Any]:
    """Return the `TrainingArguments` keywords that all tuned Trainer baselines share."""
    precision = detect_native_precision()
    return {
        "bf16": precision == "bf16",
        "fp16": precision == "fp16",
        "optim": "adamw_torch_fused",
        "logging_nan_inf_filter": False,  # The filter copies each step's loss to the host.
    }


def create_trainer_epoch(
    job: TrainingJob, is_tuned: bool, attention_implementation: str | None = None, variant: TrainerVariant = ""
) -> EpochFunction:
    """Set up the Hugging Face Trainer. Unless `is_tuned`, it keeps its default precision, optimizer and sampler."""
    training_config = job.training_config
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.backbone)
    model = _load_reference_model(job, attention_implementation, variant)
    texts = [job.texts[row] for row in job.row_indices]
    sequences = tokenizer(texts, truncation=True, max_length=training_config.max_length)["input_ids"]
    rows = [{"input_ids": input_ids} for input_ids in sequences]
    if not job.is_mlm:
        labels = np.random.default_rng(0).normal(size=len(rows)).tolist()
        rows = [row | {"labels": label} for row, label in zip(rows, labels, strict=True)]
    tuned_arguments: dict[str, Any] = {}
    if is_tuned:
        tuned_arguments = get_tuned_arguments() | {
            # The rows are already grouped by length. Regrouping so few would pad more than on a real data set.
            "train_sampling_strategy": "sequential",
            "torch_compile": variant == "compiled",
        }
    arguments = transformers.TrainingArguments(
        str(job.scratch_directory),
        num_train_epochs=1,
        per_device_train_batch_size=training_config.batch_size,
        learning_rate=training_config.lr,
        use_cpu=not transformers.utils.is_torch_cuda_available(),
        save_strategy="no",
        disable_tqdm=True,
        **tuned_arguments,
    )
    collator: Callable[[list[dict]], dict] | None = None
    if job.is_mlm:
        collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    elif torch.cuda.is_available():
        collator = _create_cached_collator(tokenizer)
    trainer = transformers.Trainer(model, arguments, collator, rows, processing_class=tokenizer)
    timer = _TimingCallback()
    trainer.add_callback(timer)

    def run_epoch() -> float:
        with redirect_stdout(StringIO()):
            trainer.train()
        return timer.seconds

    return run_epoch


def _load_reference_model(job: TrainingJob, attention_implementation: str | None, variant: TrainerVariant) -> Any:
    model_class = transformers.AutoModelForMaskedLM if job.is_mlm else transformers.AutoModelForSequenceClassification
    lora = job.training_config.lora
    options: dict[str, Any] = dict.fromkeys(DROPOUT_KEYS, job.training_config.dropout)
    if lora:
        options = {"dtype": DTYPES[detect_native_precision()], "use_cache": False}
    model = model_class.from_pretrained(
        job.backbone, num_labels=1, attn_implementation=attention_implementation, use_kernels=False, **options
    )
    layers = model.base_model.layers if lora else model.base_model.encoder.layer
    if lora:
        peft_config = peft.LoraConfig(task_type="SEQ_CLS", r=lora.r, lora_alpha=2 * lora.r, target_modules="all-linear")
        model = peft.get_peft_model(model, peft_config)
    match variant:
        case "disentangled-flash":
            from disentangled_flash import optimize_deberta_training  # type: ignore[import-not-found, unused-ignore]

            optimize_deberta_training(model.to(get_device()).deberta, backend="triton")
        case "compiled layers":
            for layer in layers:
                layer.compile(dynamic=True)
        case "compiled with CUDA graphs":
            model.compile(mode="reduce-overhead", dynamic=True)
    return model


def _create_cached_collator(tokenizer: Any) -> Callable[[list[dict]], dict]:
    """Pad each batch only once, because data loader workers would pad outside the timed process."""
    collate = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)
    batches: dict[int, dict] = {}

    def get_batch(rows: list[dict]) -> dict:
        batch_key = id(rows[0]["input_ids"])
        if batch_key not in batches:
            batches[batch_key] = dict(collate(rows))
        return dict(batches[batch_key])

    return get_batch
