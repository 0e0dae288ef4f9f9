"""The tolerance within which a converted model must reproduce the PyTorch model that it came from."""

import numpy as np

from foldwise.core.arrays import FloatArray

MAX_EXPORT_ERROR = 1e-3
# The fp32 rounding error of a target whose mean is far larger than its standard deviation.
RELATIVE_ROUNDING_ERROR = 1e-6


def compute_export_error(actual: FloatArray, expected: FloatArray, scales: FloatArray) -> float:
    """Return the maximum difference of two rows x outputs arrays, in probability or standard deviations of a target.

    `scales` is `PredictionHead.scale`. The result is NaN if any value is.
    """
    units = np.maximum(scales, np.abs(expected) * RELATIVE_ROUNDING_ERROR / MAX_EXPORT_ERROR)
    return float((np.abs(actual - expected) / units).max())
