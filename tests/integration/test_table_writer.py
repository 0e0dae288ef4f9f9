"""Written tables round-trip, contain no executable formula, and are written atomically."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook

from foldwise.core.errors import UserError
from foldwise.data.tables import excel, read_table, write_chunks, write_table

SUFFIXES = [".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"]
FORMULAS = ["=1+1", "+cmd|' /C calc'!A0", "-2+SUM(A1)", "@SUM(A1)", "\t=1", " =1", "-Sheet2!A1", "+1\n+SUM(A1)"]
SPECIAL_STRINGS = ["NA", "007", "_x000D_", "\r\n", *'\n\r\t\0 ",;|=\\\ufeff\u2028']
TEXT = st.lists(st.sampled_from(SPECIAL_STRINGS) | st.characters(codec="utf-8", exclude_characters="\uffff")).map(
    "".join
)
DETERMINISTIC_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def assert_same_texts(actual, expected, suffix):
    if suffix in (".csv", ".tsv"):
        actual = [text.lstrip("'") for text in actual]
        expected = [text.replace("\r\n", "\n").replace("\r", "\n").lstrip("'") for text in expected]
    assert actual == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
@DETERMINISTIC_SETTINGS
@given(rows=st.lists(st.tuples(TEXT, st.floats(-1e12, 1e12) | st.just(np.nan)), min_size=1, max_size=6))
def test_write_chunks_round_trips(tmp_path_factory, suffix, rows):
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    # Without the accent, a tiny file full of control characters is refused as binary.
    frame = pd.DataFrame(rows, columns=["text", "score"]).assign(id=[f"é{index}" for index in range(len(rows))])
    write_chunks([frame[:2], frame[2:]], path)
    table = read_table(path, ["text"])
    assert table.columns == ["text", "score", "id"]
    assert table.get_text_column("id") == frame["id"].tolist()
    assert_same_texts(table.get_text_column("text"), frame["text"].tolist(), suffix)
    np.testing.assert_allclose(
        table.get_numeric_column("score"), frame["score"], rtol=1e-15 if suffix == ".xlsx" else 0
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
@DETERMINISTIC_SETTINGS
@given(texts=st.lists(TEXT, min_size=1, max_size=6))
def test_write_table_keeps_every_row_of_single_column(tmp_path_factory, suffix, texts):
    path = tmp_path_factory.getbasetemp() / f"single{suffix}"
    write_table(pd.DataFrame({"résumé": texts}), path)
    assert_same_texts(read_table(path, ["résumé"]).get_text_column("résumé"), texts, suffix)


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_write_table_escapes_formulas_but_not_numbers_or_ids(tmp_path, suffix, capsys):
    safe_texts = [
        "-0.5",
        "-1",
        "+1e-3",
        "007",
        "-aB3_x",
        "a=b",
        "@alice",
        "+kX9/aQ==",
        "++",
        "- a list item",
        "\tx",
        "f(x)",
    ]
    path = tmp_path / f"t{suffix}"
    write_table(pd.DataFrame({"=name": FORMULAS + safe_texts, "score": -0.5}), path)
    table = read_table(path, ["score"])
    assert table.get_text_column("'=name") == ["'" + text for text in FORMULAS] + safe_texts
    assert set(table.get_text_column("score")) == {"-0.5"}
    assert f"t{suffix}: {len(FORMULAS) + 1} cells were prefixed" in capsys.readouterr().err


def test_write_workbook_stores_formulas_as_text_and_numbers_as_numbers(tmp_path):
    write_table(pd.DataFrame({"=name": FORMULAS, "score": -0.5}), tmp_path / "t.xlsx")
    texts, scores = load_workbook(tmp_path / "t.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in texts] == [(text, "s") for text in ["=name", *FORMULAS]]
    assert {cell.value for cell in scores[1:]} == {-0.5}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_table_formats_every_common_dtype(tmp_path, suffix):
    frame = pd.DataFrame(
        {
            "count": [1, 2],
            "single": np.float32([0.1, np.nan]),
            "flag": [True, False],
            "gap": pd.array([None, 3], dtype="Int64"),
            "kind": pd.Categorical(["a", None]),
        }
    )
    write_table(frame, tmp_path / f"t{suffix}")
    table = read_table(tmp_path / f"t{suffix}", ["count"])
    expected = [["1", "2"], ["0.1", ""], ["True", "False"], ["", "3"], ["a", ""]]
    assert [table.get_text_column(name) for name in frame] == expected


def test_write_chunks_accepts_texts_in_initially_empty_parquet_column(tmp_path):
    write_chunks([pd.DataFrame({"text": [None]}), pd.DataFrame({"text": ["a"]})], tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet", ["text"]).get_text_column("text") == ["", "a"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_chunks_keeps_old_file_and_no_temporary_file_on_interrupt(tmp_path, suffix):
    def generate_frames():
        yield pd.DataFrame({"text": ["new"]})
        raise KeyboardInterrupt

    path = tmp_path / f"t{suffix}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_chunks(generate_frames(), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_write_chunks_rejects_unknown_suffix_before_consuming_frames(tmp_path):
    frames = iter([pd.DataFrame()])
    with pytest.raises(UserError, match=r"Did you mean '\.parquet'"):
        write_chunks(frames, tmp_path / "t.parqet")
    assert len(list(frames)) == 1


def test_write_workbook_rejects_oversized_content_instead_of_truncating(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"row 2.*32,767 characters"):
        write_table(pd.DataFrame({"text": ["a" * 40_000]}), tmp_path / "t.xlsx")
    monkeypatch.setattr(excel, "MAX_SHEET_ROWS", 2)
    with pytest.raises(UserError, match="at most 2 rows"):
        write_table(pd.DataFrame({"text": ["a", "b"]}), tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())
