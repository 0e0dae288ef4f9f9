"""Inference throughput on a GPU, from strings to scores on the host, against length-sorted half-precision PyTorch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForSequenceClassification

from benchmarks.support.members import TASK, configure_shared_process, save_untrained_member
from benchmarks.support.timing import measure_interleaved, print_header, print_row, warm_up
from benchmarks.support.workloads import generate_texts, prepare_backbone
from foldwise.config.training import TrainingConfig
from foldwise.members.base import load_member
from foldwise.neural.hardware import DTYPES, detect_native_precision
from foldwise.neural.tokenization.examples import TOKENIZER_FILE

# Per model: its max_length, and the text count of each length distribution.
WORKLOADS = {
    "BERT-base": (512, {"short": 40_000, "mixed": 10_000}),
    "DeBERTa-v3-large": (1024, {"passages": 2_000, "essays": 600}),
}
BASELINE_TOKEN_BUDGETS = (8192, 32768)


@torch.inference_mode()
def predict_sorted(model: Any, tokenizer: Tokenizer, texts: list[str], token_budget: int) -> np.ndarray:
    """Run the baseline: the Rust tokenizer, padded batches of similar length, and one copy back to the host."""
    sequences = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    order = np.argsort([-len(sequence) for sequence in sequences])
    outputs = []
    start = 0
    while start < len(order):
        max_length = len(sequences[order[start]])
        row_indices = order[start : start + max(1, token_budget // max_length)]
        padded = np.zeros((len(row_indices), max_length + -max_length % 8), np.int64)
        for index, row in enumerate(row_indices):
            padded[index, : len(sequences[row])] = sequences[row]
        input_ids = torch.from_numpy(padded).pin_memory().cuda(non_blocking=True)
        outputs.append(model(input_ids, attention_mask=(input_ids > 0).long()).logits)
        start += len(row_indices)
    return torch.cat(outputs).float().cpu().numpy()[np.argsort(order)]


def compare_model(model_name: str, scratch_directory: Path) -> None:
    """Print one row for each of the model's length distributions."""
    max_length, text_counts = WORKLOADS[model_name]
    backbone = prepare_backbone(scratch_directory, model_name)
    member_directory = scratch_directory / "member"
    save_untrained_member(backbone, TrainingConfig(max_length=max_length), member_directory)
    member = load_member(member_directory, TASK)
    tokenizer = Tokenizer.from_file(str(member_directory / TOKENIZER_FILE))
    dtype = DTYPES[detect_native_precision()]
    model = AutoModelForSequenceClassification.from_pretrained(backbone, dtype=dtype, use_kernels=False).cuda()
    for distribution_name, text_count in text_counts.items():
        texts = generate_texts(backbone, distribution_name, text_count)
        calls: list[Callable[[], object]] = [partial(member.predict, pd.DataFrame({"text": texts}))]
        calls += [partial(predict_sorted, model, tokenizer, texts, budget) for budget in BASELINE_TOKEN_BUDGETS]
        warm_up(*calls)
        throughput, *baseline_throughputs = text_count / np.array(measure_interleaved(*calls, time_budget=6))
        baseline_throughput = max(baseline_throughputs)
        cells = [f"{value:,.0f}" for value in (text_count, throughput, baseline_throughput)]
        print_row(f"{model_name}, {distribution_name}", *cells, f"{throughput / baseline_throughput:.2f}x")


def main() -> None:
    configure_shared_process()
    print_header("workload", "texts", "foldwise, texts/s", "sorted PyTorch", "speedup")
    for model_name in WORKLOADS:
        with TemporaryDirectory() as scratch_directory:
            compare_model(model_name, Path(scratch_directory))


if __name__ == "__main__":
    main()
