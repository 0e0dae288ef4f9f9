"""Baseline: the same ONNX graph under OpenVINO's default settings, on length-sorted padded batches.

Usage: python -m benchmarks.baselines.openvino_predict MEMBER_DIRECTORY TOKEN_BUDGET INPUT.csv OUTPUT.csv
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

import foldwise.serving  # noqa: F401  Imported only to disable OpenVINO's telemetry.

# Maps `input_ids` and `attention_mask` to the model's outputs, of which index 0 holds the predictions.
Runtime = Callable[[dict[str, np.ndarray]], Any]


class OpenVinoBaseline:
    def __init__(self, member_directory: Path, token_budget: int, runtime: Runtime | None = None) -> None:
        """`runtime` replaces OpenVINO, so that other runtimes get the same tokenization and batching."""
        import openvino

        self.tokenizer = Tokenizer.from_file(str(member_directory / "tokenizer.json"))
        self.token_budget = token_budget
        self.runtime = runtime or openvino.Core().compile_model(member_directory / "model.onnx", "CPU")

    def predict(self, texts: list[str]) -> np.ndarray:
        sequences = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        order = np.argsort([-len(sequence) for sequence in sequences])
        outputs = []
        start = 0
        while start < len(order):
            max_length = len(sequences[order[start]])
            batch = [sequences[row] for row in order[start : start + max(1, self.token_budget // max_length)]]
            input_ids = np.array([sequence + [0] * (max_length - len(sequence)) for sequence in batch])
            attention_mask = np.arange(max_length) < np.array([[len(sequence)] for sequence in batch])
            outputs.append(self.runtime({"input_ids": input_ids, "attention_mask": attention_mask.astype(np.int64)})[0])
            start += len(batch)
        return np.concatenate(outputs)[np.argsort(order)]


def main(member_directory: str, token_budget: str, input_path: str, output_path: str) -> None:
    baseline = OpenVinoBaseline(Path(member_directory), int(token_budget))
    texts = pd.read_csv(input_path).iloc[:, 0].tolist()
    pd.DataFrame(baseline.predict(texts)).to_csv(output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
