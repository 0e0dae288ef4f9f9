"""The fast constructors give what pandas' constructors give."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.strings import create_string_array
from foldwise.data.frames import assemble_frame


@pytest.mark.parametrize("row_count", [0, 3])
def test_assemble_frame_equals_constructor_and_copies_its_columns(row_count):
    texts = ["a", "", "é"][:row_count]
    columns = {
        "score": np.linspace(0, 1, row_count),
        "text": create_string_array(texts),
        "start": pd.Series(np.arange(row_count)),
        "document": pd.Series(texts, dtype="category"),
        "weight": np.ones(row_count),
    }
    expected = pd.DataFrame(columns | {"text": pd.array(texts, dtype=str)})
    frame = assemble_frame(columns, columns.values())
    pd.testing.assert_frame_equal(frame, expected)
    frame.loc[:, ["score", "text"]] = [2.0, "changed"]
    pd.testing.assert_frame_equal(assemble_frame(columns, columns.values()), expected)
