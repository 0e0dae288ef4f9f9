"""The base class of members that tokenize their input, in any runtime. Imports no torch."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import tee

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

from foldwise.config.training import TrainingConfig
from foldwise.core.arrays import FloatArray
from foldwise.members.base import FoldPredictions, Member
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import TOKENIZER_FILE, Example, get_row_indices


class BaseNeuralMember(Member):
    @property
    def training_config(self) -> TrainingConfig:
        assert self.manifest.training
        return self.manifest.training

    @cached_property
    def example_builder(self) -> ExampleBuilder:
        tokenizer = Tokenizer.from_file(str(self.directory / TOKENIZER_FILE))
        return ExampleBuilder(tokenizer, self.training_config, self.task.span_types, self.task.symmetric)

    @abstractmethod
    def predict_examples(self, examples: Iterable[Example], folds: Sequence[int]) -> FloatArray:
        """Return folds x rows x outputs. `examples` may be an iterator that is still tokenizing."""

    def predict_folds(self, frame: pd.DataFrame, folds: Sequence[int]) -> FoldPredictions:
        examples, buffered_examples = tee(self.example_builder.iter_examples(frame))
        values = self.predict_examples(examples, folds)
        is_truncated = np.zeros(len(frame), bool)
        is_truncated[get_row_indices([example for example in buffered_examples if example.truncated])] = True
        return FoldPredictions(values, is_truncated)
