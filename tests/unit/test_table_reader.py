"""The reader returns the same table for every format and dialect."""

import json
from datetime import datetime
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from foldwise.data.tables import read_chunks, read_table, streams
from tests.support.tables import (
    FILE_VARIANTS,
    FRAME,
    GRID,
    IDS,
    SCORES,
    TEXTS,
    create_workbook,
    read_texts,
    save_file,
    serialize_workbook,
)


@pytest.fixture
def write_file(tmp_path):
    return partial(save_file, tmp_path)


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_read_table_gives_same_table_for_every_file_variant(write_file, name):
    table = read_table(write_file(FILE_VARIANTS[name], name), ["text"])
    assert [column.strip().lower() for column in table.columns] == ["id", "text", "score"]
    assert (table.get_text_column("id"), table.get_text_column("text")) == (IDS, TEXTS)
    assert table.get_numeric_column("score").tolist() == SCORES


@pytest.mark.parametrize("name", ["title.csv", "plain.jsonl", "plain.parquet", "notes-and-title.xlsx"])
def test_read_chunks_keeps_rows_and_locations(write_file, name):
    path = write_file(FILE_VARIANTS[name], name)
    chunks = list(read_chunks(path, ["text"], 3))
    assert [chunk.get_text_column("text") for chunk in chunks] == [TEXTS[:3], TEXTS[3:]]
    assert chunks[1].format_location(0) == read_table(path, ["text"]).format_location(3)
    assert list(map(len, read_chunks(path, ["text"], 2))) == [2, 2]


@pytest.mark.parametrize(
    ("name", "location"),
    [
        ("title.csv", "line 9"),
        ("plain.jsonl", "line 4"),
        ("plain.parquet", "row 4"),
        ("notes-and-title.xlsx", "row 8"),
    ],
)
def test_format_location_matches_editor_numbering(write_file, name, location):
    path = write_file(FILE_VARIANTS[name], name)
    assert read_table(path, ["text"]).format_location(3) == f"{path}, {location}"


def test_read_chunks_yields_one_empty_table_for_file_without_rows(write_file):
    for path in write_file("id,text\n"), write_file(FRAME[:0].to_parquet(), "t.parquet"):
        assert [chunk.get_text_column("text") for chunk in read_chunks(path, ["text"], 5)] == [[]]


def test_read_table_keeps_blank_texts_and_commas_in_single_column(write_file):
    path = write_file('text\n"a, b"\n\nc, d; e\n  \n""\n\n\n')
    assert read_texts(path) == ["a, b", "", "c, d; e", "  ", ""]
    assert read_texts(write_file(serialize_workbook(create_workbook(data=[["text"], ["a"], [], ["b"]])), "t.xlsx")) == [
        "a",
        "",
        "b",
    ]


def test_read_delimited_does_not_join_tsv_rows_at_bare_quotes(write_file):
    expected = ['"Never closed', "plain", 'six feet 2"', '"Hello" she said', '"whole"']
    path = write_file("id\ttext\n" + "".join(f"{index}\t{text}\n" for index, text in enumerate(expected)), "t.tsv")
    assert read_texts(path) == expected


def test_read_delimited_skips_space_after_delimiter(write_file):
    assert read_texts(write_file('id, text\n1, "a, b"\n2, c\n')) == ["a, b", "c"]


def test_read_workbook_prefers_visible_sheet(write_file):
    workbook = create_workbook(old=[["text"], ["stale"]], new=GRID)
    workbook["old"].sheet_state = "hidden"
    assert read_texts(write_file(serialize_workbook(workbook), "t.xlsx")) == TEXTS


def test_get_text_column_formats_typed_cells_like_csv(write_file):
    cells = {"whole": 3.0, "part": 0.1, "flag": True, "day": datetime(2024, 1, 2), "none": None}
    expected = ["3", "0.1", "True", "2024-01-02", ""]
    parquet = pd.DataFrame([cells]).astype({"part": "float32"}).to_parquet()
    sheet = serialize_workbook(create_workbook(data=[list(cells), list(cells.values())]))
    for path in write_file(parquet, "t.parquet"), write_file(sheet, "t.xlsx"):
        table = read_table(path, ["whole"])
        assert [table.get_text_column(name)[0] for name in cells] == expected


def test_read_parquet_decodes_binary_strings(tmp_path):
    pq.write_table(pa.table({"text": ["é".encode()]}), tmp_path / "t.parquet")
    assert read_texts(tmp_path / "t.parquet") == ["é"]


def test_read_workbook_keeps_padded_ids_and_texts_stored_as_formulas(write_file):
    workbook = create_workbook(data=[["text"], [7], ["=) nice"]])
    workbook["data"]["A2"].number_format = "000"
    assert read_texts(write_file(serialize_workbook(workbook), "t.xlsx")) == ["007", "=) nice"]


def test_read_json_keeps_number_spelling_and_blanks_absent_keys(write_file):
    path = write_file('{"text": 1e10}\n{"text": 1.50}\n{"text": null}\n{"id": 1}\n', "t.jsonl")
    assert [chunk.get_text_column("text") for chunk in read_chunks(path, ["text"], 3)] == [["1e10", "1.50", ""], [""]]


def test_read_json_replaces_lone_surrogate(write_file):
    assert read_texts(write_file(json.dumps({"text": "😀 cut \ud83d"}), "t.jsonl")) == ["😀 cut \ufffd"]


@pytest.mark.parametrize("orient", ["columns", "index"])
@pytest.mark.parametrize(
    "frame",
    [FRAME.set_axis(list("abcd")), FRAME.set_axis(["0", "1", "2"], axis=1)],
    ids=["named rows", "numbered columns"],
)
def test_read_json_does_not_transpose_object_without_expected_names(write_file, frame, orient):
    table = read_table(write_file(frame.to_json(orient=orient), "t.json"), [])
    assert table.columns == list(frame.columns)
    assert table.get_text_column(frame.columns[1]) == TEXTS


def test_read_json_allows_array_over_line_length_limit(write_file, monkeypatch):
    monkeypatch.setattr(streams, "MAX_TEXT_LENGTH", 50)
    assert read_texts(write_file(FILE_VARIANTS["array.json"], "t.json")) == TEXTS
