"""The LightGBM stacker: gradient-boosted trees that correct the blend or the label mean, one booster per output.

Starting from the blend, trees without useful features leave it unchanged, except that an overconfident blend is shrunk.
Starting from the mean, they avoid a member's bias on a group of rows. There is no early stopping, because it would use
the rows that are scored.

The trees are monotone in every prediction. A member predicts a row from similar rows of the other folds, so among
similar rows a higher label implies a lower prediction, as in leave-one-out target encoding. Unconstrained trees could
use that reversed relation to decode held-out labels.
"""

__lazy_modules__ = ["lightgbm", "scipy.optimize"]

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Annotated, Any, Self

import lightgbm
import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, PlainSerializer
from scipy.optimize import minimize_scalar

from foldwise.config.schema import StackConfig
from foldwise.core.arrays import FloatArray
from foldwise.ensemble.features import CATEGORICAL_SUFFIX, DOCUMENT
from foldwise.ensemble.links import LINKS, MAX_SHARED_OUTPUTS, Link
from foldwise.ensemble.oof import OofPredictions
from foldwise.ensemble.pair_features import swap_features
from foldwise.ensemble.prediction_features import (
    UNCONSTRAINED_FEATURES,
    TopicStatistics,
    compute_aggregate_features,
    compute_topic_statistics,
)
from foldwise.tasks.base import Activation, Task

# The default learning rate and feature fraction. Starting from the mean needs larger steps, and feature
# subsampling keeps the trees from all using one member.
DEFAULTS_BY_INIT_SCORE = {"blend": (0.02, 1.0), "mean": (0.08, 0.4)}
# In standard deviations of the target.
HUBER_ALPHA = 0.25

# model.json stores these two activations as booleans, and any other by its name.
StoredActivation = Annotated[
    Activation,
    BeforeValidator(lambda stored: {False: "identity", True: "softmax"}.get(stored, stored)),
    PlainSerializer(lambda activation: {"identity": False, "softmax": True}.get(activation, activation)),
]


@dataclass(frozen=True)
class LightGbmStacker:
    activation: Annotated[StoredActivation, Field(alias="classifies")]
    input_members: Annotated[list[str], Field(alias="inputs")]
    """The keys of the members in the feature matrix, in column order."""
    models: list[str]
    """LightGBM's model string for each output that the link does not derive. Empty for an output without a booster."""
    scales: list[float]
    gains: dict[str, float]
    """The total split gain of each member or feature that a tree splits on."""
    topic_statistics: Annotated[TopicStatistics, Field(alias="by_topic")]
    output_means: Annotated[list[float] | None, Field(alias="start")]
    """None if the trees correct the blend without shrinking it."""
    slopes: list[float] = field(default_factory=list)
    """Per output, the initial score's position between the mean (0) and the blend (1). Empty if all are 0."""
    swap_indices: list[int] = field(default_factory=list)
    """`Task.swap_indices` if the task is symmetric. The predictions for both orders of a pair are then averaged."""

    @property
    def members(self) -> list[str]:
        return [key for key in self.input_members if key in self.gains]

    @cached_property
    def boosters(self) -> list[lightgbm.Booster | None]:
        return [lightgbm.Booster(model_str=model) if model else None for model in self.models]

    @classmethod
    def fit(
        cls,
        task: Task,
        oof: OofPredictions,
        blend: FloatArray,
        init_score: str,
        config: StackConfig,
        seed: int,
        objective: str,
    ) -> Self:
        """Fit the boosters to the labeled cells of `oof`.

        Args:
            task: Its activation selects the link function.
            oof: The training rows, with their fold effects shuffled.
            blend: The blend's prediction of those rows, as rows x outputs.
            init_score: A key of `DEFAULTS_BY_INIT_SCORE`.
            config: The number and size of the trees.
            seed: Seeds row and feature subsampling.
            objective: The metric's `stacker_objective`, which applies unless the link defines an objective.
        """
        link = LINKS[task.activation]
        output_count = blend.shape[1]
        outputs = link.select_outputs(oof.y_true)
        means = np.ma.masked_invalid(oof.y_true).mean(0).filled(0).tolist()
        slopes = [1.0] * output_count
        for output in outputs:
            slopes[output] = 0.0 if init_score == "mean" else _fit_slope(link, oof.y_true[:, output], blend[:, output])
        topic_statistics = compute_topic_statistics(oof.y_true, oof.features)
        swap_indices = task.swap_indices if task.symmetric else []
        stacker = cls(task.activation, list(oof.members), [], [], {}, topic_statistics, means, slopes, swap_indices)
        init_scores = stacker._compute_init_scores(blend)

        parameters = _build_parameters(
            config, init_score, link.get_objective(oof.y_true) or objective, len(blend), seed
        )
        models = [""] * output_count
        scales = [1.0] * output_count
        gains: dict[str, float] = {}
        for output in outputs:
            names, matrix = stacker._build_feature_matrix(output, blend, oof.members, oof.features)
            if output_count > MAX_SHARED_OUTPUTS:
                # The blend's maximum is monotone in no output. Saved models have its column, so it is made constant.
                matrix[:, len(oof.members) + 1] = 0
            labeled_mask = ~np.isnan(oof.y_true[:, output])
            targets = link.build_targets(oof.y_true[labeled_mask, output], init_scores[labeled_mask, output])
            data = lightgbm.Dataset(matrix[labeled_mask], targets.labels, init_score=targets.init_scores)
            data.set_categorical_feature([i for i, name in enumerate(names) if name.endswith(CATEGORICAL_SUFFIX)])
            constraints = {"monotone_constraints": _get_monotone_constraints(output, names, oof)}
            booster = lightgbm.train(parameters | constraints, data, config.trees)
            models[output] = booster.model_to_string()
            scales[output] = targets.scale
            for column in np.flatnonzero(booster.feature_importance("split")):
                name = names[column]
                gains[name] = gains.get(name, 0.0) + float(booster.feature_importance("gain")[column])
        first_output = link.count_derived_outputs(output_count)
        return replace(stacker, models=models[first_output:], scales=scales[first_output:], gains=gains)

    def predict(self, blend: FloatArray, members: Mapping[str, FloatArray], features: pd.DataFrame) -> FloatArray:
        """Return the corrected `blend`. It and each member's predictions are rows x outputs."""
        if not len(blend) or not any(self.models):
            return blend
        values = self._predict_rows(blend, members, features)
        if not (indices := self.swap_indices):
            return values
        swapped_members = {key: member_values[:, indices] for key, member_values in members.items()}
        return (
            values + self._predict_rows(blend[:, indices], swapped_members, swap_features(features))[:, indices]
        ) / 2

    def _predict_rows(self, blend: FloatArray, members: Mapping[str, FloatArray], features: pd.DataFrame) -> FloatArray:
        scores = self._compute_init_scores(blend)
        first_output = blend.shape[1] - len(self.models)
        for output, (booster, scale) in enumerate(zip(self.boosters, self.scales, strict=True), first_output):
            if booster is not None:
                _, matrix = self._build_feature_matrix(output, blend, members, features)
                scores[:, output] += scale * np.asarray(booster.predict(matrix, raw_score=True, num_threads=1))
        return LINKS[self.activation].to_predictions(scores)

    def _compute_init_scores(self, blend: FloatArray) -> FloatArray:
        """Return the raw scores (rows x outputs) that the trees add to."""
        link = LINKS[self.activation]
        scores = link.to_scores(blend)
        if self.output_means is None:
            return scores
        mean_scores = link.to_scores(np.array(self.output_means))
        return mean_scores + np.array(self.slopes or 0.0) * (scores - mean_scores)

    def _build_feature_matrix(
        self, output: int, blend: FloatArray, members: Mapping[str, FloatArray], features: pd.DataFrame
    ) -> tuple[list[str], FloatArray]:
        """Return the column names and the input of one booster. A member that no tree splits on may be absent."""
        zeros = np.zeros((len(blend), 1))
        blocks = {key: members[key][:, [output]] if key in members else zeros for key in self.input_members}
        if blend.shape[1] <= MAX_SHARED_OUTPUTS:
            input_outputs = list(range(blend.shape[1]))
            blocks["blend"] = blend
        else:
            input_outputs = [output]
            blocks["blend"] = np.column_stack([blend[:, output], blend.max(1)])
        blocks |= compute_aggregate_features(blend, features, self.topic_statistics, input_outputs)
        row_features = features.drop(columns=DOCUMENT, errors="ignore")
        names = [name for name, block in blocks.items() for _ in range(block.shape[1])]
        return [*names, *row_features.columns], np.column_stack([*blocks.values(), row_features.to_numpy(float)])


def _build_parameters(
    config: StackConfig, init_score: str, objective: str, row_count: int, seed: int
) -> dict[str, Any]:
    default_learning_rate, default_feature_fraction = DEFAULTS_BY_INIT_SCORE[init_score]
    learning_rate = config.lr or default_learning_rate
    min_leaf_rows = int(np.clip(row_count // 20, 5, 100))
    parameters = {
        "objective": objective,
        "num_leaves": config.leaves,
        "learning_rate": learning_rate,
        "min_data_in_leaf": min_leaf_rows,
        "min_data_per_group": min_leaf_rows,
        "lambda_l2": 10.0,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "feature_fraction": config.feature_share or default_feature_fraction,
        "max_bin": 63,
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,  # More threads barely speed up such small trees, and slow them down on a busy machine.
        "verbosity": -1,
    }
    if objective == "l1":
        # LightGBM's L1 objective rejects monotone constraints. Beyond `alpha`, Huber's gradient is L1's times `alpha`.
        parameters |= {"objective": "huber", "alpha": HUBER_ALPHA, "learning_rate": learning_rate / HUBER_ALPHA}
    return parameters


def _fit_slope(link: Link, y_true: FloatArray, blend: FloatArray) -> float:
    """Return the factor in [0, 1] that best shrinks one output's blend to its mean, which monotone trees cannot do."""
    labeled_mask = ~np.isnan(y_true)
    y_true = y_true[labeled_mask]
    mean_score = link.to_scores(y_true.mean(keepdims=True))
    deviations = link.to_scores(blend[labeled_mask]) - mean_score

    def compute_loss(slope: float) -> float:
        return float(link.compute_losses(y_true, mean_score + slope * deviations).mean())

    return float(minimize_scalar(compute_loss, bounds=(0, 1), method="bounded").x)


def _get_monotone_constraints(output: int, names: list[str], oof: OofPredictions) -> list[int]:
    """Return the constraint (1, -1, or 0 for none) of each column in `names`.

    Another output's prediction takes the sign of that output's covariance with this one.
    """
    signs = [1]
    if oof.y_true.shape[1] <= MAX_SHARED_OUTPUTS:
        signs = np.where(pd.DataFrame(oof.y_true).cov()[output] < 0, -1, 1).tolist()
    constraints: list[int] = []
    for name, block in groupby(names):
        column_count = len(list(block))
        if name in oof.features or name in UNCONSTRAINED_FEATURES:
            constraints += [0] * column_count
        else:
            constraints += signs if column_count == len(signs) else [1] * column_count
    return constraints
