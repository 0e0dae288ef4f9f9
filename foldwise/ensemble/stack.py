"""Stacking, and model selection among the best member, the blend and the stack, by nested cross-validation.

For fold k, every candidate is fitted on the other folds and selected by cross-validation among those folds.
The final score therefore has no selection bias.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from foldwise.config.plans import StackPlan
from foldwise.config.schema import StackConfig
from foldwise.core.arrays import FloatArray
from foldwise.core.progress import create_progress_bar
from foldwise.core.serialization import JsonFileMixin
from foldwise.ensemble.blend import BlendResult, compute_fold_scores, fit_single_members
from foldwise.ensemble.combiner import Combiner, predict_held_out
from foldwise.ensemble.features import FeatureExtractor
from foldwise.ensemble.lightgbm_stacker import DEFAULTS_BY_INIT_SCORE, LightGbmStacker
from foldwise.ensemble.oof import HeldOutPartitions, OofPredictions
from foldwise.tasks.base import Predictions
from foldwise.tasks.scoring import Evaluator

# Each split holds a copy of the rows.
MAX_PARALLEL_SPLITS = min(4, os.cpu_count() or 1)
# Ordered from the simplest model to the most complex.
CandidatesByName = dict[str, Combiner]


@dataclass(frozen=True)
class StackResult(JsonFileMixin):
    """The output of the `stack` stage."""

    evaluator: Evaluator
    feature_extractor: FeatureExtractor
    candidates: CandidatesByName
    """The candidates, fitted on all rows."""
    selected_name: str
    """The name of the selected candidate."""
    scores: dict[str, float]
    """Cross-fitted, for `final` and, if there is a stacker, for `stack`."""
    fold_scores: dict[str, list[float]]

    @property
    def final(self) -> Combiner:
        return self.candidates[self.selected_name]


def cross_fit_stack(
    oof: OofPredictions, feature_extractor: FeatureExtractor, blend_result: BlendResult, plan: StackPlan
) -> tuple[StackResult, dict[str, Predictions]]:
    """Fit and select a level-2 model for every split.

    Also return the cross-fitted predictions of `final` and of `stack`, which are the blend's if there is no stacker.
    """
    evaluator = blend_result.evaluator
    blends = blend_result.blends

    def fit_split(split: HeldOutPartitions) -> CandidatesByName:
        if not oof.is_splittable:
            return {"blend": blends[split]}
        rows = oof.exclude_partitions(split).select_informative_members(blend_result.candidates)
        candidates = _fit_candidates(evaluator, rows, blends[split], plan)
        progress_bar.update()
        return candidates

    with (
        create_progress_bar("stack", len(blends), "split") as progress_bar,
        ThreadPoolExecutor(MAX_PARALLEL_SPLITS) as pool,
    ):
        fits = dict(zip(blends, pool.map(fit_split, blends), strict=True))

    held_out_fits: dict[str, list[tuple[HeldOutPartitions, Combiner]]] = {"stack": [], "final": []}
    for split in oof.get_outer_splits():
        candidates, selected_name = _select_candidate(evaluator, oof, fits, split)
        held_out_fits["stack"].append((split, candidates.get("stack", candidates["blend"])))
        held_out_fits["final"].append((split, candidates[selected_name]))
    predictions = {key: predict_held_out(evaluator, oof, combiners) for key, combiners in held_out_fits.items()}
    candidates, selected_name = _select_candidate(evaluator, oof, fits, ())
    scored_keys = ["stack", "final"] if "stack" in candidates else ["final"]
    scores = {key: evaluator.score(oof.y_true, *predictions[key]) for key in scored_keys}
    fold_scores = {key: compute_fold_scores(evaluator, oof, predictions[key]) for key in scored_keys}
    return StackResult(evaluator, feature_extractor, candidates, selected_name, scores, fold_scores), predictions


def list_init_scores(config: StackConfig) -> list[str]:
    """Return the initial predictions that each split fits a stacker from."""
    return list(DEFAULTS_BY_INIT_SCORE) if config.start == "auto" else [config.start]


def _fit_candidates(evaluator: Evaluator, rows: OofPredictions, blend: Combiner, plan: StackPlan) -> CandidatesByName:
    single_members = fit_single_members(evaluator, rows)

    def compute_member_losses(key: str) -> tuple[float, float]:
        values = rows.members[key]
        hard_predictions = evaluator.apply_thresholds(values, single_members[key].thresholds, rows.features)
        return _compute_losses(evaluator, rows.y_true, values, hard_predictions)

    candidates = {"best member": single_members[min(single_members, key=compute_member_losses)], "blend": blend}
    if plan.stack.trees:
        objective = evaluator.metric.stacker_objective
        shuffled_rows = rows.shuffle_fold_effects(evaluator.task)
        if evaluator.task.symmetric:
            shuffled_rows = shuffled_rows.append_swapped_pairs(evaluator.task)
        blended_values = blend.combine(shuffled_rows.members, shuffled_rows.features)
        for init_score in list_init_scores(plan.stack):
            stacker = LightGbmStacker.fit(
                evaluator.task, shuffled_rows, blended_values, init_score, plan.stack, plan.seed, objective
            )
            candidates[f"stack from the {init_score}"] = replace(blend, trees=stacker).fit_thresholds(evaluator, rows)
    return candidates


def _select_candidate(
    evaluator: Evaluator,
    oof: OofPredictions,
    fits: dict[HeldOutPartitions, CandidatesByName],
    held_out: HeldOutPartitions,
) -> tuple[CandidatesByName, str]:
    """Select the simplest candidate that no later one beats in cross-validation among the remaining partitions.

    Return the candidates, with only the better of the stacks as `stack`, and the name of the selected one.
    """
    inner_splits = oof.get_inner_splits(held_out)
    train_mask = ~np.isin(oof.partition_ids, held_out)

    @cache
    def compute_cv_losses(name: str) -> FloatArray:
        inner_fits = [((partition,), fits[split][name]) for partition, split in inner_splits.items()]
        arrays = [oof.y_true, *predict_held_out(evaluator, oof, inner_fits)]
        return np.array(_compute_losses(evaluator, *(array[train_mask] for array in arrays)))

    def select_best(best_name: str, *other_names: str) -> str:
        if not inner_splits:
            return best_name
        for name in other_names:
            best_losses = compute_cv_losses(best_name)
            # A few rows can improve accuracy or F1 by chance, so the surrogate loss must improve too.
            if (compute_cv_losses(name) < best_losses - 1e-9 * np.abs(best_losses)).all():
                best_name = name
        return best_name

    public_names = {name: name for name, combiner in fits[held_out].items() if not combiner.trees}
    if stack_names := [name for name in fits[held_out] if name not in public_names]:
        public_names[select_best(*stack_names)] = "stack"
    candidates = {public_name: fits[held_out][name] for name, public_name in public_names.items()}
    return candidates, public_names[select_best(*public_names)]


def _compute_losses(
    evaluator: Evaluator, y_true: FloatArray, values: FloatArray, hard_predictions: FloatArray
) -> tuple[float, float]:
    """Return the metric as a loss, and its smooth surrogate."""
    loss = evaluator.metric.to_loss(evaluator.score(y_true, values, hard_predictions))
    return loss, evaluator.compute_surrogate_loss(y_true, values)
