"""Construction of pandas string columns without type inference."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

STRING_DTYPE = pd.StringDtype("pyarrow", np.nan)


def create_string_array(texts: Iterable[str]) -> pd.arrays.ArrowStringArray:
    """Return what `pd.array(list(texts), dtype=str)` does, in a third of its time for one text."""
    values = pa.array(list(texts), pa.large_string())
    return pd.arrays.ArrowStringArray(values, dtype=STRING_DTYPE)  # type: ignore[call-arg]
