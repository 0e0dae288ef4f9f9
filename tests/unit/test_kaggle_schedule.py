"""The order of a Kaggle bundle's jobs, and the substitutes for dropped ones."""

from types import SimpleNamespace

import numpy as np
import pytest

from foldwise.ensemble.combiner import Combiner
from foldwise.exporting.kaggle.schedule import Job, fill_dropped_models, order_jobs
from foldwise.members.base import FoldPredictions


def make_manifest(folds=(0, 1, 2), has_network=True, frozen=None):
    return SimpleNamespace(trained_folds=list(folds), training=has_network, frozen=frozen)


def make_predictions(*fold_values):
    return FoldPredictions(np.array(fold_values, float).reshape(-1, 1, 1), np.zeros(1, bool))


def list_jobs(combiner, manifests):
    return [(job.member, *job.folds) for job in order_jobs(combiner, manifests)]


def fill_values(combiner, results):
    filled = fill_dropped_models(combiner, results, make_predictions(-1, -1, -1))
    return {key: predictions.values.ravel().tolist() for key, predictions in filled.items()}


def test_order_jobs_runs_each_member_once_and_then_folds_by_variance_reduction():
    combiner = Combiner({"small": 0.3, "large": 0.45, "probe": 0.2, "baseline": 0.05})
    manifests = {
        "small": make_manifest(),
        "large": make_manifest(),
        "probe": make_manifest(frozen=True),
        "baseline": make_manifest(has_network=False),
    }
    first_jobs = [("baseline", 0, 1, 2), ("large", 0), ("small", 0), ("probe", 0, 1, 2)]
    assert list_jobs(combiner, manifests) == [*first_jobs, ("large", 1), ("small", 1), ("large", 2), ("small", 2)]


def test_order_jobs_counts_negative_weights_and_stacker_gains():
    trees = SimpleNamespace(gains={"stacked": 6.0, "words": 4.0})
    combiner = Combiner({"weak": 0.1, "negative": -0.4, "strong": 1.3}, trees)
    manifests = dict.fromkeys(["weak", "negative", "strong", "stacked"], make_manifest(folds=[3]))
    assert list_jobs(combiner, manifests) == [("strong", 3), ("stacked", 3), ("negative", 3), ("weak", 3)]


def test_fill_dropped_models_repeats_finished_folds_without_averaging():
    results = {Job("a", (0,)): make_predictions(1), Job("b", (0,)): make_predictions(5)}
    results[Job("a", (1,))] = make_predictions(2)
    assert fill_values(Combiner({"a": 0.5, "b": 0.5}), results) == {"a": [1, 2, 1], "b": [5, 5, 5]}


def test_fill_dropped_models_renormalizes_the_blend_without_a_dropped_member():
    combiner = Combiner({"a": 0.6, "b": 0.2, "dropped": 0.2})
    values = fill_values(combiner, {Job("a", (0,)): make_predictions(1), Job("b", (0,)): make_predictions(5)})
    blend = combiner.combine({key: np.array(row) for key, row in values.items()}, None)
    assert blend == pytest.approx([0.75 * 1 + 0.25 * 5] * 3)


def test_fill_dropped_models_uses_a_member_without_blend_weight():
    combiner = Combiner({"a": 1.0}, SimpleNamespace(members=["baseline"]))
    assert fill_values(combiner, {Job("baseline", (0, 1, 2)): make_predictions(1, 2, 3)})["a"] == pytest.approx(
        [1, 2, 3]
    )
