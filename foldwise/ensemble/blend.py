"""Blending: a hill-climbing weight search on out-of-fold predictions, cross-fitted so that no score is in-sample."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, PlainSerializer

from foldwise.config.members import BASELINE_KEY
from foldwise.config.schema import BlendConfig
from foldwise.core.arrays import FloatArray
from foldwise.core.custom_code import CUSTOM_CODE_FILE
from foldwise.core.errors import UserError
from foldwise.core.progress import create_progress_bar
from foldwise.core.serialization import JsonFileMixin
from foldwise.ensemble.combiner import Combiner, normalize_probabilities, predict_held_out
from foldwise.ensemble.oof import HeldOutPartitions, OofPredictions
from foldwise.tasks.base import Predictions
from foldwise.tasks.metrics import pearson
from foldwise.tasks.scoring import Evaluator

logger = logging.getLogger(__name__)

PRIOR_MATCHING_STEPS = 50
SINGLE_GROUP_WARNING = (
    "The selected fold is a single group, so no level-2 model can be validated without leakage. "
    "The blend is the unweighted mean of the members, there is no stack, and the CV scores use no tuned thresholds."
)

# JSON keys must be strings.
SplitKey = Annotated[HeldOutPartitions, BeforeValidator(json.loads), PlainSerializer(lambda split: str(list(split)))]


@dataclass(frozen=True)
class BlendResult(JsonFileMixin):
    """The output of the `blend` stage."""

    evaluator: Evaluator
    candidates: list[str]
    """The keys of the members that may enter the final model."""
    blends: dict[SplitKey, Combiner]
    members: dict[str, Combiner]
    """Each member alone, with thresholds tuned on all rows."""
    scores: dict[str, float]
    """Cross-fitted, for each member and for `blend`."""
    folds: list[int]
    """The indices of the folds that have out-of-fold predictions."""
    fold_scores: dict[str, list[float]]
    correlations: dict[str, dict[str, float]]


def cross_fit_blend(
    evaluator: Evaluator, oof: OofPredictions, config: BlendConfig
) -> tuple[BlendResult, dict[str, Predictions]]:
    """Fit a blend for every split. Also return the cross-fitted predictions of each member and of `blend`."""
    _validate_partition_labels(evaluator, oof)
    if not oof.is_splittable:
        logger.warning(SINGLE_GROUP_WARNING)
    excluded_keys = config.exclude if config.baseline else [*config.exclude, BASELINE_KEY]
    candidates = [key for key in oof.members if key not in excluded_keys]
    splits = oof.get_all_splits()
    outer_splits = oof.get_outer_splits()
    blends: dict[HeldOutPartitions, Combiner] = {}
    combiners: dict[HeldOutPartitions, dict[str, Combiner]] = {}
    with create_progress_bar("blend", len(splits), "split") as progress_bar:
        for split in splits:
            rows = oof.exclude_partitions(split)
            if oof.is_splittable:
                blend = fit_blend(evaluator, rows.select_informative_members(candidates), config)
            else:
                blend = Combiner(dict.fromkeys(candidates, 1 / len(candidates)))
            blends[split] = blend.fit_thresholds(evaluator, rows)
            if not split or split in outer_splits:
                combiners[split] = fit_single_members(evaluator, rows) | {"blend": blends[split]}
            progress_bar.update()

    predictions = {
        key: predict_held_out(evaluator, oof, [(split, combiners[split][key]) for split in outer_splits])
        for key in combiners[()]
    }
    result = BlendResult(
        evaluator=evaluator,
        candidates=candidates,
        blends=blends,
        members={key: combiners[()][key] for key in oof.members},
        scores={key: evaluator.score(oof.y_true, *arrays) for key, arrays in predictions.items()},
        folds=np.unique(oof.fold_ids).tolist(),
        fold_scores={key: compute_fold_scores(evaluator, oof, arrays) for key, arrays in predictions.items()},
        correlations={
            key: {other_key: pearson(values, other_values) for other_key, other_values in oof.members.items()}
            for key, values in oof.members.items()
        },
    )
    return result, predictions


def fit_single_members(evaluator: Evaluator, oof: OofPredictions) -> dict[str, Combiner]:
    """Return, by member key, the combiner that uses only that member, with thresholds tuned on `oof`."""
    return {key: Combiner({key: 1.0}).fit_thresholds(evaluator, oof) for key in oof.members}


def fit_blend(evaluator: Evaluator, oof: OofPredictions, config: BlendConfig) -> Combiner:
    """Fit the weights of all members of `oof` on all its rows. The result has no thresholds."""
    all_outputs = list(range(oof.y_true.shape[1]))
    # Negative weights can give negative class probabilities, which are clipped and normalized.
    unit_multipliers = [1.0] * len(evaluator.task.classes) if config.negative else []
    # A negative weight could reverse a member's fold means, which reveal the held-out labels.
    members = oof.shuffle_fold_effects(evaluator.task).members if config.negative else oof.members

    def fit_weights(outputs: list[int]) -> dict[str, float]:
        # A target without a labeled cell in these rows gets the weights of all targets together.
        if np.isnan(oof.y_true[:, outputs]).all():
            outputs = all_outputs
        y_true = oof.y_true[:, outputs]

        def compute_loss(blend: FloatArray) -> float:
            if unit_multipliers:
                blend = normalize_probabilities(blend)
            return evaluator.compute_surrogate_loss(y_true, blend)

        return search_weights(compute_loss, {key: values[:, outputs] for key, values in members.items()}, config)

    if config.per_target:
        weights_by_target = [fit_weights([output]) for output in all_outputs]
        weight_table = {key: [weights.get(key, 0.0) for weights in weights_by_target] for key in oof.members}
        weight_table = {key: row for key, row in weight_table.items() if any(row)}
        return Combiner({key: float(np.mean(row)) for key, row in weight_table.items()}, target_weights=weight_table)
    combiner = Combiner(fit_weights(all_outputs))
    if config.match_priors:
        multipliers = _fit_prior_multipliers(oof.y_true, combiner.combine(oof.members, oof.features))
        return replace(combiner, multipliers=evaluator.task.symmetrize_outputs(np.array(multipliers)).tolist())
    return replace(combiner, multipliers=unit_multipliers)


def search_weights(
    compute_loss: Callable[[FloatArray], float], members: dict[str, FloatArray], config: BlendConfig
) -> dict[str, float]:
    """Start from the best member, and move weight between two members while that lowers the loss.

    Hill climbing needs no gradient, so it suits any metric. Most weights stay zero, and cost no inference time.
    """
    unit_count = int(1 / config.min_weight)
    min_units = -unit_count // 2 if config.negative else 0
    best_loss, best_key = min((compute_loss(values), key) for key, values in members.items())
    weight_units = dict.fromkeys(members, 0) | {best_key: unit_count}
    blend = members[best_key]
    step = max(1, unit_count // 4)
    while step:
        losses = {
            (source, target): compute_loss(blend + step / unit_count * (members[target] - members[source]))
            for source, target in permutations(members, 2)
            if weight_units[source] - step >= min_units
        }
        if losses and min(losses.values()) < best_loss - 1e-9 * abs(best_loss):
            source, target = min(losses, key=losses.__getitem__)
            weight_units[source] -= step
            weight_units[target] += step
            best_loss = losses[source, target]
            blend = blend + step / unit_count * (members[target] - members[source])
        else:
            step //= 2
    return {key: units / unit_count for key, units in weight_units.items() if units}


def compute_fold_scores(evaluator: Evaluator, oof: OofPredictions, predictions: Predictions) -> list[float]:
    masks = [oof.fold_ids == fold for fold in np.unique(oof.fold_ids)]
    return [evaluator.score(oof.y_true[mask], *(array[mask] for array in predictions)) for mask in masks]


def _fit_prior_multipliers(y_true: FloatArray, blend: FloatArray) -> list[float]:
    """Return the class multipliers that make the blend's mean probabilities equal the smoothed class priors."""
    priors = (y_true.sum(0) + 0.5) / (len(y_true) + y_true.shape[1] / 2)
    multipliers = [1.0] * y_true.shape[1]
    for _ in range(PRIOR_MATCHING_STEPS):
        multipliers = (multipliers * priors / normalize_probabilities(blend, multipliers).mean(0)).tolist()
    return multipliers


def _validate_partition_labels(evaluator: Evaluator, oof: OofPredictions) -> None:
    """A custom metric that couples the targets is undefined on a partition in which every row has a blank cell."""
    for partition in np.unique(oof.partition_ids):
        rows = oof[oof.partition_ids == partition]
        values = next(iter(rows.members.values()))
        if np.isnan(rows.y_true).any(1).all() and np.isnan(evaluator.score(rows.y_true, values, values)):
            raise UserError(
                f"metric {evaluator.metric_name} needs rows that have every target, and fold {rows.fold_ids[0] + 1} "
                f"has too few. In {CUSTOM_CODE_FILE}, define it as a mean over targets, or fill the blank cells."
            )
