"""Paired confidence intervals for the relative reduction of an error."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import t as student_t

from foldwise.report.bootstrap import ConfidenceInterval


def estimate_error_reduction(error_ratios_by_task: Sequence[Sequence[float]]) -> ConfidenceInterval:
    """Return 1 minus the geometric mean over the tasks of each task's geometric mean ratio, with its 95% interval.

    A ratio is one seed's candidate error over the reference error on the same rows and folds. Each seed draws its
    own rows, so the seeds are replicates, and the tasks are fixed strata. The interval is Student's on the logarithms,
    with Satterthwaite's degrees of freedom. It is NaN if a task has only one seed.
    """
    log_ratios = [np.log(ratios) for ratios in error_ratios_by_task]
    mean = np.mean([values.mean() for values in log_ratios])
    seed_counts = np.array([len(values) for values in log_ratios])
    margin = np.nan
    if seed_counts.min() > 1:
        variances = np.array([values.var(ddof=1) for values in log_ratios]) / seed_counts / len(log_ratios) ** 2
        margin = 0.0
        if variance := variances.sum():
            degrees_of_freedom = variance**2 / (variances**2 / (seed_counts - 1)).sum()
            margin = student_t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance)
    return ConfidenceInterval(*(-np.expm1([mean, mean + margin, mean - margin])).tolist())
