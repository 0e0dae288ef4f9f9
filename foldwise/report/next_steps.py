"""Suggested experiments, each with its evidence. They depend on the CV rows alone, and never on a duration."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from foldwise.config.plans import Adjustment, ReportPlan
from foldwise.report.results import RunResults

MIN_TRUNCATED_FRACTION = 0.1
# The stacker fits trees for each output. With fewer outputs it takes seconds.
MIN_COSTLY_STACK_OUTPUTS = 10


@dataclass(frozen=True)
class NextStep:
    title: str
    evidence: str
    overrides: list[str]
    """Empty if no setting can address the finding."""
    removed_keys: list[str] = field(default_factory=list)
    """The models that the experiment no longer fits."""

    @property
    def command(self) -> str | None:
        arguments = [argument for override in self.overrides for argument in ("-S", override)]
        return shlex.join(["dvc", "exp", "run", *arguments]) if arguments else None


def list_next_steps(results: RunResults, plan: ReportPlan) -> list[NextStep]:
    """Return the steps that can improve the score, most serious first, and then those that save time."""
    findings = [
        *_find_collapses(results),
        *_find_truncation(results),
        *_find_epoch_trends(results),
        *_find_mlm_regressions(results),
    ]
    steps = [
        NextStep(finding.title, finding.evidence, plan.adjustments[finding.member_key].get(finding.adjustment, []))
        for finding in findings
        if finding.member_key in plan.adjustments
    ]
    return [*steps, *_find_unused_stages(results, plan)]


@dataclass(frozen=True)
class _Finding:
    member_key: str
    adjustment: Adjustment
    title: str
    evidence: str


def _find_collapses(results: RunResults) -> Iterator[_Finding]:
    for key, numbers in results.collapsed_folds.items():
        curve = results.validation_curves.get(key)
        if numbers == results.fold_numbers and curve and curve.trend > 0:
            continue  # It is undertrained, and a lower learning rate would slow it further.
        evidence = (
            f"It predicts no better than a constant in {len(numbers)} of {len(results.fold_numbers)} folds "
            f"(fold {', '.join(map(str, numbers))}). The usual cause is a learning rate that is too high."
        )
        yield _Finding(key, "lower_lr", f"Lower the learning rate of {key}", evidence)


def _find_truncation(results: RunResults) -> Iterator[_Finding]:
    for key, truncation in results.truncations.items():
        if truncation.fraction >= MIN_TRUNCATED_FRACTION:
            evidence = (
                f"{truncation.fraction:.0%} of {truncation.row_count:,} training texts are truncated at "
                f"max_length {truncation.max_length}."
            )
            yield _Finding(key, "longer_texts", f"Let {key} read more of each text", evidence)


def _find_epoch_trends(results: RunResults) -> Iterator[_Finding]:
    for key, curve in results.validation_curves.items():
        if not (curve.trend and curve.last_gain):
            continue
        value, *bounds = map(abs, curve.last_gain)
        evidence = (
            f"Its last epoch {'improved' if curve.trend > 0 else 'worsened'} {results.evaluator.metric_name} on the "
            f"validation rows by {value:.2g} (95% interval {min(bounds):.2g} to {max(bounds):.2g})."
        )
        if curve.trend > 0:
            yield _Finding(key, "more_epochs", f"Train {key} for more epochs", evidence)
        else:
            yield _Finding(key, "fewer_epochs", f"Train {key} for fewer epochs", evidence)


def _find_mlm_regressions(results: RunResults) -> Iterator[_Finding]:
    for role in results.roles.values():
        if role.stage == "finetune" and (losses := results.mlm_losses.get(role.name)):
            initial_loss = losses.get("head_trained", losses["before"])
            if losses["after"] > initial_loss:
                evidence = f"MLM raised the loss on held-out text from {initial_loss:.3f} to {losses['after']:.3f}."
                yield _Finding(role.key, "lower_mlm_lr", f"Lower the MLM learning rate of {role.name}", evidence)


def _find_unused_stages(results: RunResults, plan: ReportPlan) -> Iterator[NextStep]:
    cv_scores = results.scores["cv"]
    final = results.stack_result.final
    removals = [(removal.member_keys, removal.overrides) for removal in plan.removals]
    output_count = len(results.evaluator.task.output_names)
    if "stack" in cv_scores and not final.trees and output_count >= MIN_COSTLY_STACK_OUTPUTS:
        removals.append((["stack"], plan.stack_removal))
    for keys, overrides in removals:
        if set(keys).isdisjoint(final.members):
            evidence = (
                f"Neither the final model nor any other uses {'it' if len(keys) == 1 else 'them'}. Scores in CV: "
                f"{', '.join(f'{key} {cv_scores[key]:.4g}' for key in [*keys, 'final'])}."
            )
            yield NextStep(f"Remove {' and '.join(keys)} to save time", evidence, overrides, keys)
