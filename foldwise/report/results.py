"""The results of a run, from which the console summary, the plots and the HTML report are rendered."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from foldwise.config.members import MemberRole
from foldwise.core.files import write_json
from foldwise.ensemble.blend import SINGLE_GROUP_WARNING, BlendResult
from foldwise.ensemble.combiner import Combiner
from foldwise.ensemble.stack import StackResult
from foldwise.members.manifest import MemberOrigin
from foldwise.report.splits import EvaluationSplit
from foldwise.report.truncation import Truncation
from foldwise.report.validation_curves import ValidationCurve
from foldwise.tasks.scoring import Evaluator


@dataclass(frozen=True)
class RunResults:
    blend_result: BlendResult
    stack_result: StackResult
    scores: pd.DataFrame
    """One row per stage, in running order. Columns are `cv` and, if any, `holdout`. Stages after `final` lack CV."""
    splits: list[EvaluationSplit]
    """The CV rows, followed by the holdout if there is one."""
    row_counts: dict[str, int]
    mlm_losses: dict[str, dict[str, float]]
    loss_curves: dict[str, pd.DataFrame]
    """By the key of each network, its training `loss` by `progress`."""
    validation_curves: dict[str, ValidationCurve]
    truncations: dict[str, Truncation]
    """By the key of each fine-tuned network."""
    vector_weights: dict[str, dict[str, dict[str, float]]]
    """By the key of each recurrent member, and then by fold and `mean`, each word vector file's weight."""
    collapsed_folds: dict[str, list[int]]
    """By member key, the numbers (from 1) of the folds that predict no better than the training rows' mean."""
    roles: dict[str, MemberRole]
    """By key, of every member and every single model."""
    origins: dict[str, MemberOrigin]
    """By the key of each imported member."""
    import_warnings: list[str]
    durations: dict[str, float]
    """By key, the seconds of each model's stage when it last ran in this directory."""
    upstream_durations: dict[str, dict[str, float]]
    """By key, the seconds of the stages that a model needs and that have no score themselves."""
    fold_count: int
    """Of the full split. With `only_folds`, `fold_numbers` has fewer."""
    seed: int

    @property
    def evaluator(self) -> Evaluator:
        return self.blend_result.evaluator

    @property
    def blend(self) -> Combiner:
        return self.blend_result.blends[()]

    @property
    def fold_numbers(self) -> list[int]:
        """The scored folds, counted from 1."""
        return [fold + 1 for fold in self.blend_result.folds]

    @property
    def is_partial(self) -> bool:
        """Whether `only_folds` excluded some folds."""
        return len(self.fold_numbers) < self.fold_count

    @property
    def final_model_description(self) -> str:
        combiner = self.stack_result.final
        keys = sorted(combiner.weights, key=lambda key: -combiner.weights[key])
        terms = [f"{combiner.weights[key]:.2f} {key}" for key in keys] if len(keys) > 1 else keys
        return f"{self.stack_result.selected_name} ({'trees on ' if combiner.trees else ''}{' + '.join(terms)})"

    @property
    def stack_importance(self) -> dict[str, float]:
        """Each feature's fraction of the stacker's total split gain, in descending order."""
        stack = self.stack_result.candidates.get("stack")
        gains = stack.trees.gains if stack and stack.trees else {}
        return {name: gains[name] / sum(gains.values()) for name in sorted(gains, key=lambda name: -gains[name])}

    @property
    def fold_scores(self) -> dict[str, list[float]]:
        return self.blend_result.fold_scores | self.stack_result.fold_scores

    @property
    def warnings(self) -> list[str]:
        warnings = [
            f"{key} predicts no better than a constant in fold {', '.join(map(str, numbers))}."
            for key, numbers in self.collapsed_folds.items()
        ]
        if self.is_partial:
            warnings.append(
                f"only_folds is {self.fold_numbers}, so the scores and the final model use {len(self.fold_numbers)} of "
                f"{self.fold_count} folds. Compare them only with runs on the same folds."
            )
        if self.splits[0].is_one_group:
            warnings.append(SINGLE_GROUP_WARNING)
        return warnings + self.import_warnings

    def save_details(self, path: Path) -> None:
        details: dict[str, object] = {
            "metric": self.evaluator.metric_name,
            "final_model": self.stack_result.selected_name,
            "rows": self.row_counts,
            "mlm_loss": self.mlm_losses,
            "blend_weights": self.blend.weights,
            "blend_weights_per_target": self.blend.target_weights,
            "vector_weights": self.vector_weights,
            "correlations": self.blend_result.correlations,
            "stack_importance": self.stack_importance,
            "fold_scores": self.fold_scores,
            "folds_no_better_than_a_constant": self.collapsed_folds,
        }
        if self.is_partial:
            details["only_folds"] = self.fold_numbers
        if self.origins:
            details["imports"] = {key: origin.model_dump() for key, origin in self.origins.items()}
        write_json(path, _round_floats(details))


def _round_floats(value: object) -> object:
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_round_floats, value))
    return round(value, 4) if isinstance(value, float) else value
