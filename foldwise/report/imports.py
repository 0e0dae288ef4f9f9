"""What limits the trust in an imported member's scores, and the use of a model that includes it."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from foldwise.members.manifest import MemberManifest
from foldwise.report.splits import EvaluationSplit

# In-sample predictions are suspected if the relative CV error is below this fraction of the relative holdout error.
MIN_ERROR_RATIO = 0.5


def list_import_warnings(
    manifests: Mapping[str, MemberManifest], splits: Sequence[EvaluationSplit], final_keys: Collection[str]
) -> list[str]:
    """Return the warnings about imported members. `manifests` has every member, and `final_keys` the final model's."""
    return [
        warning
        for key, manifest in manifests.items()
        if manifest.is_lookup
        for warning in _iter_lookup_warnings(key, manifests, splits, key in final_keys)
    ]


def _iter_lookup_warnings(
    key: str, manifests: Mapping[str, MemberManifest], splits: Sequence[EvaluationSplit], is_in_final_model: bool
) -> Iterator[str]:
    origin = manifests[key].origin
    assert origin
    if not origin.folds_verified:
        yield (
            f"{key} is unverified: {origin.source} has no fold column. If its folds differ from this project's, "
            "the CV scores of it, blend, stack and final can be too good."
        )
    model_keys = [model_key for model_key, manifest in manifests.items() if not manifest.is_lookup]
    reference_key = min(model_keys, key=lambda model_key: _compute_error(splits[0], model_key))
    cv_ratio, *holdout_ratios = (_compute_error(split, key) / _compute_error(split, reference_key) for split in splits)
    if cv_ratio < MIN_ERROR_RATIO * next(iter(holdout_ratios), 1):
        evidence = f"but {holdout_ratios[0]:.2f} times on the holdout" if holdout_ratios else "and there is no holdout"
        yield (
            f"{key} may be in-sample: its squared error is {cv_ratio:.2f} times that of {reference_key} in CV, "
            f"{evidence}. Check that no row of {origin.source} was predicted by a model that trained on it."
        )
    if is_in_final_model:
        yield f"The final model uses the imported predictions of {key}, so it predicts only the test rows."


def _compute_error(split: EvaluationSplit, key: str) -> float:
    """Return the mean squared error, which is positive so that it can be a divisor."""
    labels = split.data.values
    errors = (labels - split.load_predictions(key).values) / split.evaluator.task.get_output_scales(labels)
    return max(float(np.nanmean(np.square(errors))), 1e-12)
