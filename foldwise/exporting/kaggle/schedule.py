"""The order in which fold models are run, and the substitutes for those that a time limit drops."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from foldwise.core.arrays import FloatArray
from foldwise.core.serialization import JsonFileMixin
from foldwise.ensemble.combiner import Combiner
from foldwise.members.base import FoldPredictions
from foldwise.members.manifest import MemberManifest

# Defines the weighted mean of members that only the stacker uses.
MIN_WEIGHT = 1e-9


@dataclass(frozen=True)
class Job:
    """The models of one member that are run or dropped together."""

    member: str
    folds: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.member} ({', '.join(f'fold{fold}' for fold in self.folds)})"


@dataclass(frozen=True)
class BundleManifest(JsonFileMixin):
    jobs: list[Job]
    """From the most useful to the least. A time limit drops them from the end."""
    trust_code: bool


def order_jobs(combiner: Combiner, manifests: Mapping[str, MemberManifest]) -> list[Job]:
    """Return the jobs of all members, the most useful first.

    Members without a network come first, because they are cheap. Then comes one job of each other member, by
    descending importance w. Then come the remaining folds, by their reduction of the ensemble's variance, which is
    proportional to w^2 / n - w^2 / (n + 1) for a member that has n folds already.
    """
    gains = combiner.trees.gains if combiner.trees else {}
    priorities: dict[Job, tuple[int, float]] = {}
    for key, manifest in manifests.items():
        importance = max(abs(combiner.weights.get(key, 0.0)), gains.get(key, 0.0) / (sum(gains.values()) or 1.0))
        folds = tuple(manifest.trained_folds)
        # The folds of these members share their features, so all cost about as much as one.
        is_single_job = manifest.frozen or not manifest.training
        priorities[Job(key, folds if is_single_job else folds[:1])] = (1 if manifest.training else 0, -importance)
        for count, fold in enumerate(() if is_single_job else folds[1:], start=1):
            priorities[Job(key, (fold,))] = (2, -(importance**2) / (count * (count + 1)))
    return sorted(priorities, key=priorities.__getitem__)


def fill_dropped_models(
    combiner: Combiner, results: Mapping[Job, FoldPredictions], default: FoldPredictions
) -> dict[str, FoldPredictions]:
    """Return every member's predictions for every fold, from the `results` of the first jobs of `order_jobs`.

    A member's finished folds are repeated in place of its dropped ones. They are not averaged, because the level-2
    model was fitted on single models. A member without a finished fold gets the weighted mean of the other members,
    which for positive weights equals renormalizing the blend. Without any result, all members get `default`.
    """
    if not results:
        return dict.fromkeys(combiner.members, default)
    values: dict[str, FloatArray] = {}
    for key in dict.fromkeys(job.member for job in results):
        finished = np.concatenate([result.values for job, result in results.items() if job.member == key])
        values[key] = finished[np.arange(len(default.values)) % len(finished)]
    weights = [max(abs(combiner.weights.get(key, 0.0)), MIN_WEIGHT) for key in values]
    mean = np.average(list(values.values()), axis=0, weights=weights)
    is_truncated = np.any([result.truncated for result in results.values()], axis=0)
    return {key: FoldPredictions(values.get(key, mean), is_truncated) for key in combiner.members}
