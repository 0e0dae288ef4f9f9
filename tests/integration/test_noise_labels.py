"""Property tests: on labels that are noise per group, the level-2 model scores at chance_losses.

The members are fitted out of fold, so their predictions depend on the other folds' labels as real ones do. Chance is
the score of the same predictions against newly sampled labels.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

from foldwise.config.members import TfidfConfig
from foldwise.config.schema import BlendConfig, StackConfig
from foldwise.core.dataset import Dataset
from foldwise.ensemble.blend import fit_blend
from foldwise.ensemble.features import CATEGORICAL_SUFFIX, DOCUMENT, SPAN_INDEX, TOPIC_FEATURE
from foldwise.ensemble.oof import OofPredictions
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.scoring import Evaluator
from tests.support.ensemble import fit_ensemble
from tests.support.training import cross_fit_member

ROW_COUNT = 120
RESAMPLE_COUNT = 60
MAX_STANDARD_ERRORS = 3.0
# Two groups that agree by chance predict each other, which can double the variance of any model's CV score.
CV_NOISE_FACTOR = np.sqrt(2)
# Group count and fold count.
SHAPES = [(2, 2), (3, 3), (4, 4), (5, 5), (6, 2), (10, 3), (20, 4), (40, 3)]
# Group count, fold count and the indices of the selected folds. Those hold 1, 2, 3, 10, 2, 4 and 20 groups.
PARTIAL_SHAPES = [(4, 4, [2]), (8, 4, [2]), (12, 4, [2]), (40, 4, [0]), (4, 4, [1, 3]), (8, 4, [1, 3]), (40, 4, [1, 3])]


@dataclass(frozen=True)
class NoiseCase:
    metric: str
    class_count: int = 0
    target_count: int = 1
    blend: dict = field(default_factory=dict)
    stack: dict = field(default_factory=dict)

    @property
    def task(self):
        if self.class_count:
            return ClassificationTask(["y"], list("abc"[: self.class_count]))
        return RegressionTask(list("yz"[: self.target_count]))

    def sample_labels(self, rng, groups):
        """Return one random label per group, repeated over its rows."""
        group_count = groups.max() + 1
        if self.class_count:
            return np.eye(self.class_count)[rng.integers(self.class_count, size=group_count)][groups]
        return rng.integers(1, 6, (group_count, self.target_count)).astype(float)[groups]


CASES = [
    NoiseCase("rmse"),
    NoiseCase("mae", stack={"start": "mean", "leaves": 16, "feature_share": 1.0}),
    NoiseCase("pearson", target_count=2, blend={"per_target": True, "negative": True}, stack={"start": "blend"}),
    NoiseCase("spearman", blend={"negative": True, "min_weight": 0.01}, stack={"trees": 0}),
    NoiseCase("qwk", blend={"baseline": False}, stack={"start": "mean", "topics": 3}),
    NoiseCase("accuracy", 2),
    NoiseCase("log_loss", 3, blend={"negative": True, "match_priors": True}, stack={"start": "blend", "leaves": 8}),
    NoiseCase("f1", 2, stack={"start": "mean", "topics": 3}),
    NoiseCase("macro_f1", 3, blend={"baseline": False, "match_priors": True}, stack={"trees": 0}),
    NoiseCase("auc", 2, blend={"negative": True}, stack={"start": "mean", "feature_share": 0.7}),
    NoiseCase("accuracy", 2, blend={"exclude": ["finetune/topic"]}, stack={"trees": 0}),
]


def predict_out_of_fold(task, y_true, folds, similarities):
    """Predict each row as a mean of the other folds' labels, weighted by `similarities` (rows x rows)."""
    weights = (similarities + 1e-3) * (folds[:, None] != folds)
    values = weights @ y_true / weights.sum(1, keepdims=True)
    return 0.9 * values + 0.1 / y_true.shape[1] if task.has_probabilities else values


def build_oof(case, rng, group_count, fold_count, only_folds=()):
    """Return noise labels with three members, and features that identify groups, topics and documents."""
    groups = np.arange(ROW_COUNT) * group_count // ROW_COUNT
    folds = groups % fold_count
    # Each topic has one group in every fold.
    topics = groups // fold_count
    y_true = case.sample_labels(rng, groups)
    embeddings = rng.normal(size=(group_count, 8))[groups] + rng.normal(size=(ROW_COUNT, 8))
    similarities = {
        "baseline": rng.random((ROW_COUNT, ROW_COUNT)),
        "finetune/topic": (topics[:, None] == topics) * rng.random((ROW_COUNT, ROW_COUNT)),
        "finetune/neighbors": np.exp(embeddings @ embeddings.T / 8),
    }
    members = {key: predict_out_of_fold(case.task, y_true, folds, matrix) for key, matrix in similarities.items()}
    features = pd.DataFrame({"length": embeddings[:, 0], f"source{CATEGORICAL_SUFFIX}": topics})
    if "topics" in case.stack:
        features[TOPIC_FEATURE] = topics
        features[DOCUMENT] = np.arange(ROW_COUNT) // 3 * group_count + groups
        features[SPAN_INDEX] = np.arange(ROW_COUNT) % 3
    train_data = Dataset(pd.DataFrame({"fold": folds, "group": groups}), y_true)
    mask = train_data.get_fold_mask(only_folds)
    members = {key: values[mask] for key, values in members.items()}
    return groups[mask], OofPredictions.from_dataset(train_data[mask], members, features[mask])


def measure_advantages(case, rng, groups, oof):
    """Return, by member and stage, how many standard deviations its CV score is better than chance_losses."""
    evaluator = Evaluator(case.task, case.metric)
    predictions_by_key = fit_ensemble(evaluator, oof, 15, {"lr": 0.4} | case.stack, **case.blend)[2]
    label_sets = [oof.y_true, *(case.sample_labels(rng, groups) for _ in range(RESAMPLE_COUNT))]
    advantages = {}
    for stage, predictions in predictions_by_key.items():
        loss, *chance_losses = (
            evaluator.metric.to_loss(evaluator.score(labels, *predictions)) for labels in label_sets
        )
        advantages[stage] = (np.mean(chance_losses) - loss) / max(np.std(chance_losses), 1e-9)
    return advantages


def assert_at_chance(runs):
    """Check each run, and the mean of the runs, whose standard error is smaller."""
    advantages = pd.DataFrame(runs)
    assert advantages.max(axis=None) < CV_NOISE_FACTOR * MAX_STANDARD_ERRORS, advantages
    assert advantages.mean().max() * np.sqrt(len(runs)) < MAX_STANDARD_ERRORS, advantages


@pytest.mark.parametrize("shapes", [SHAPES, PARTIAL_SHAPES], ids=["all_folds", "only_folds"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.metric)
def test_level2_model_scores_at_chance_on_noise_labels(case, shapes):
    runs = []
    for seed, shape in enumerate(shapes):
        rng = np.random.default_rng([CASES.index(case), seed])
        runs.append(measure_advantages(case, rng, *build_oof(case, rng, *shape)))
    assert_at_chance(runs)


def test_noise_label_cases_cover_every_blend_and_stack_option():
    assert {key for case in CASES for key in case.blend} == set(BlendConfig.model_fields)
    assert {"lr", *(key for case in CASES for key in case.stack)} == set(StackConfig.model_fields)


def test_stack_on_tfidf_baseline_scores_at_chance_with_one_group_per_fold(tmp_path):
    case = NoiseCase("rmse", stack={"start": "mean"})
    rng = np.random.default_rng(0)
    groups = np.arange(200) % 10
    texts = [" ".join(f"w{word}" for word in rng.integers(200, size=30)) for _ in groups]
    frame = pd.DataFrame({"id": range(200), "text": texts, "fold": groups, "group": groups})
    train_data = Dataset(frame, case.sample_labels(rng, groups))
    baseline = cross_fit_member(TfidfConfig(), case.task, train_data, tmp_path)
    oof = OofPredictions.from_dataset(train_data, {"baseline": baseline.values})
    evaluator = Evaluator(case.task, case.metric)
    scores = fit_ensemble(evaluator, oof, 15, {"lr": 0.4} | case.stack)[1].scores
    assert min(scores.values()) > train_data.values.std()


def test_negative_blend_weights_ignore_fold_means():
    rng = np.random.default_rng(0)
    folds = np.arange(400) % 4
    y_true = 3.0 * folds[:, None]
    fold_means = predict_out_of_fold(NoiseCase("rmse").task, y_true, folds, np.ones((400, 400)))
    shared_noise = rng.normal(size=y_true.shape)
    members = {"a": shared_noise + y_true.mean(), "b": shared_noise + fold_means}
    oof = OofPredictions.from_dataset(Dataset(pd.DataFrame({"fold": folds, "group": folds}), y_true), members)
    combiner = fit_blend(Evaluator(NoiseCase("rmse").task, "rmse"), oof, BlendConfig(negative=True))
    assert combiner.weights.get("b", 0) > -0.2
