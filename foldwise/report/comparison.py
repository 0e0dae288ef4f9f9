"""Paired bootstrap comparison: each stage's score, its gain over its reference stage, and its duration."""

from dataclasses import dataclass

from foldwise.report.bootstrap import BootstrapScores, ConfidenceInterval
from foldwise.report.results import RunResults


@dataclass(frozen=True)
class StageSummary:
    name: str
    reference_stage: str | None
    scores: dict[str, ConfidenceInterval]
    """By the name of each split that the stage was scored on."""
    gains: dict[str, ConfidenceInterval]
    """By split name. Positive is better for every metric."""
    seconds: float | None
    upstream_durations: dict[str, float]
    """By title, the seconds of each stage that it needs and that has no score itself."""


class StageComparison:
    """Scores every stage on the same resamples of each split."""

    def __init__(self, results: RunResults) -> None:
        self.results = results
        self.bootstrap_scores: dict[str, dict[str, BootstrapScores]] = {stage: {} for stage in results.scores.index}
        for split in results.splits:
            for stage in results.scores[split.name].dropna().index:
                predictions = split.load_predictions(stage)
                self.bootstrap_scores[stage][split.name] = split.resample_scores(predictions, results.seed)

    def compute_gains(self, stage: str, reference_stage: str) -> dict[str, ConfidenceInterval]:
        higher_is_better = self.results.evaluator.metric.higher_is_better
        return {
            split_name: scores.compute_gain(self.bootstrap_scores[reference_stage][split_name], higher_is_better)
            for split_name, scores in self.bootstrap_scores[stage].items()
        }

    def summarize_stage(self, stage: str) -> StageSummary:
        reference_stage = self._get_reference_stage(stage)
        scores_by_split = self.bootstrap_scores[stage]
        return StageSummary(
            name=stage,
            reference_stage=reference_stage,
            scores={name: ConfidenceInterval.from_resamples(*scores) for name, scores in scores_by_split.items()},
            gains=self.compute_gains(stage, reference_stage) if reference_stage else {},
            seconds=self.results.durations.get(stage),
            upstream_durations=self.results.upstream_durations.get(stage, {}),
        )

    def find_better_models(self) -> dict[str, str]:
        """Return, by split name, the best of the models that `final` was selected from, if it scores better."""
        scores = self.results.scores.filter([*self.results.blend_result.candidates, "blend", "stack", "final"], axis=0)
        losses = scores.map(self.results.evaluator.metric.to_loss).round(6)
        return {str(name): str(column.idxmin()) for name, column in losses.items() if column.min() < column["final"]}

    def _get_reference_stage(self, stage: str) -> str | None:
        if stage in self.results.roles:
            return self.results.roles[stage].parent
        if stage == "stack":
            return "blend"
        blend_result = self.results.blend_result
        metric = self.results.evaluator.metric
        return min(blend_result.candidates, key=lambda key: metric.to_loss(blend_result.scores[key]))
