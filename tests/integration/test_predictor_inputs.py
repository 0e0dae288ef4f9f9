"""`Predictor.predict` accepts texts, and whatever `pandas.DataFrame` accepts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from foldwise import Predictor, UserError

FRAME = pd.DataFrame({"id": [7, 8, 9], "text": ["good great fine", "bad awful", "dull ba"]})


@pytest.fixture(scope="module")
def predictor():
    return Predictor.load(Path(__file__).parents[1] / "fixtures/format1/regression/refit")


TABLES = {
    "list of dicts": lambda: FRAME.to_dict("records"),
    "generator of dicts": lambda: iter(FRAME.to_dict("records")),
    "Series of dicts": lambda: pd.Series(FRAME.to_dict("records")),
    "dict of lists": lambda: FRAME.to_dict("list"),
    "dict of Series": lambda: FRAME.to_dict("series"),
    "dict of dicts": lambda: FRAME.to_dict(),
    "named tuples": lambda: list(FRAME.itertuples(index=False)),
    "structured array": lambda: FRAME.to_records(index=False),
    "Arrow table": lambda: pa.Table.from_pandas(FRAME),
}
TEXT_SEQUENCES = {
    "tuple": tuple,
    "generator": iter,
    "array": np.array,
    "Series": lambda texts: pd.Series(texts, name="other"),
    "one-column array": lambda texts: np.array(texts)[:, None],
    "one-column tuples": lambda texts: [(text,) for text in texts],
}


@pytest.mark.parametrize("kind", TABLES)
def test_predict_reads_records_and_columns(predictor, kind):
    pd.testing.assert_frame_equal(predictor.predict(TABLES[kind]()), predictor.predict(FRAME))


@pytest.mark.parametrize("kind", TEXT_SEQUENCES)
def test_predict_reads_sequences_of_texts(predictor, kind):
    rows = TEXT_SEQUENCES[kind](FRAME["text"].tolist())
    pd.testing.assert_frame_equal(predictor.predict(rows), predictor.predict(FRAME[["text"]]))


def test_predict_keeps_the_index_of_a_series(predictor):
    assert predictor.predict(pd.Series(["good", None], index=["x", "y"])).index.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"text": "good"}, r"pass \[row\]"),
        (b"good", r"pass \[text\]"),
        (3, "this int is not valid"),
        ([{"body": "good"}], "no column 'text'"),
        ([{}, {}], "no column 'text'"),
        ([("good", "bad")], "no column 'text'"),
        (["good", {"text": "bad"}], "row 1: column 'text' must hold a text or a number, got dict"),
        ([{"text": "bad"}, "good"], "this list is not valid"),
        ([("bad",), "good"], "row 1: must be a sequence of length 1, like row 0, got str"),
        ([("good", "bad"), ("bad",)], "row 1: must be a sequence of length 2, like row 0, got length 1"),
        ({"text": [["good", "bad"]]}, "row 0: column 'text' must hold a text or a number, got list"),
    ],
)
def test_predict_rejects_input_that_is_not_a_table_of_texts(predictor, rows, message):
    with pytest.raises(UserError, match=message):
        predictor.predict(rows)
