"""The fraction of the training texts that a network reads only in part."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

from foldwise.config.training import TrainingConfig
from foldwise.core.columns import has_spans
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import TOKENIZER_FILE

MAX_SAMPLED_ROWS = 1000


class Truncation(NamedTuple):
    fraction: float
    row_count: int
    """The size of the sample that `fraction` was measured on."""
    max_length: int | None


def measure_truncation(member_directory: Path, training: TrainingConfig, frame: pd.DataFrame) -> Truncation:
    """Tokenize evenly spaced rows of `frame` as the member does. Documents of spans are never truncated."""
    if has_spans(frame):
        return Truncation(0.0, len(frame), training.max_length)
    sample = frame.iloc[np.linspace(0, len(frame) - 1, min(len(frame), MAX_SAMPLED_ROWS), dtype=int)]
    builder = ExampleBuilder(Tokenizer.from_file(str(member_directory / TOKENIZER_FILE)), training)
    truncated_count = sum(example.truncated for example in builder.iter_examples(sample))
    return Truncation(truncated_count / len(sample), len(sample), training.max_length)
