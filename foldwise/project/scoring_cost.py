"""The cost of the stages without a network: the metric, thresholds and text features, timed on a sample."""

from dataclasses import dataclass

import numpy as np

from foldwise.core.dataset import Dataset
from foldwise.ensemble.features import FeatureExtractor
from foldwise.project.network_profile import get_sample_mask
from foldwise.project.timing import measure_seconds
from foldwise.report import bootstrap
from foldwise.tasks.scoring import Evaluator

FEATURE_ROW_COUNT = 200
# The weight search takes about this many steps, and each tries every ordered pair of members.
SEARCH_STEP_COUNT = 4
# The blend, the stack and the final model.
LEVEL2_MODEL_COUNT = 3


@dataclass(frozen=True)
class ScoringProfile:
    """Seconds per row."""

    score_seconds: float
    loss_seconds: float
    threshold_seconds: float
    feature_seconds: float

    def estimate_selection_seconds(self, row_count: int, split_count: int, member_count: int) -> float:
        """Estimate the weight search and threshold tuning of `blend` and `stack`."""
        search_seconds = SEARCH_STEP_COUNT * member_count**2 * self.loss_seconds
        threshold_seconds = (member_count + LEVEL2_MODEL_COUNT) * self.threshold_seconds
        return split_count * row_count * (search_seconds + threshold_seconds)

    def estimate_bootstrap_seconds(self, data: Dataset, member_count: int) -> float:
        """Estimate the report's confidence intervals on one split."""
        resample_count = bootstrap.get_resample_count(*data.values.shape) if len(data) else 0
        if len(data) > bootstrap.MAX_RESCORED_ROWS:
            resample_count = 2  # Once in blocks, and once whole.
        return (member_count + LEVEL2_MODEL_COUNT) * resample_count * len(data) * self.score_seconds


def time_scoring(evaluator: Evaluator, train_data: Dataset) -> ScoringProfile:
    sample = train_data[get_sample_mask(train_data.frame)]
    frame = sample.frame.reset_index(drop=True)
    labels = sample.values
    noise = np.random.default_rng(0).normal(size=labels.shape)
    values = evaluator.task.apply_activation(2 * np.nan_to_num(labels) + noise)
    thresholds = evaluator.tune_thresholds(labels, values, frame)
    hard_predictions = evaluator.apply_thresholds(values, thresholds, frame)
    feature_frame = frame[get_sample_mask(frame, FEATURE_ROW_COUNT)]
    # Neither the names nor the categories affect the time.
    extractor = FeatureExtractor({column: column for column in frame.columns})
    return ScoringProfile(
        measure_seconds(lambda: evaluator.score(labels, values, hard_predictions)) / len(sample),
        measure_seconds(lambda: evaluator.compute_surrogate_loss(labels, values)) / len(sample),
        measure_seconds(lambda: evaluator.tune_thresholds(labels, values, frame)) / len(sample),
        measure_seconds(lambda: extractor.transform(feature_frame)) / len(feature_frame),
    )
