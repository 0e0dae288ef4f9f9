"""Header detection, column lookup, and the `columns` option for files without a header row."""

from functools import partial

import pytest

from foldwise.core.errors import UserError
from foldwise.data.tables import ReadOptions, read_table
from tests.support.tables import (
    BODY,
    FRAME,
    GRID,
    IDS,
    TEXTS,
    create_workbook,
    read_texts,
    save_file,
    serialize_workbook,
)

COLUMN_OPTIONS = ReadOptions(columns=["id", "text", "score"], optional_columns=["score"])
HEADERLESS_VARIANTS = {
    "commas.csv": BODY,
    "semicolons.csv": FRAME.to_csv(index=False, header=False, sep=";", decimal=","),
    "tabs.tsv": FRAME.to_csv(index=False, header=False, sep="\t"),
    "rows-end-in-comma.csv": FRAME.assign(end="").to_csv(index=False, header=False),
    "without-target.csv": FRAME[["id", "text"]].to_csv(index=False, header=False),
    "with-header.csv": FRAME[["text", "id"]].to_csv(index=False),
    "sheet.xlsx": serialize_workbook(create_workbook(data=GRID[1:])),
}


@pytest.fixture
def write_file(tmp_path):
    return partial(save_file, tmp_path)


def test_get_text_column_rejects_missing_column_with_setting_and_suggestion(write_file):
    table = read_table(write_file("Essays\nid;texts\n1;a\n"), ["text"])
    assert not table.has_column("text")
    with pytest.raises(UserError, match=r"no column 'text', which data\.text in params\.yaml .* mean 'texts'"):
        table.get_text_column("text", "data.text")


def test_get_text_column_prefers_exact_name_and_ignores_unused_duplicates(write_file):
    assert read_texts(write_file("Text,text,note,note\na,b,c,d\n")) == ["b"]


@pytest.mark.parametrize("name", HEADERLESS_VARIANTS)
def test_columns_option_keeps_first_row(write_file, name):
    table = read_table(write_file(HEADERLESS_VARIANTS[name], name), ["text"], COLUMN_OPTIONS)
    assert (table.get_text_column("id"), table.get_text_column("text")) == (IDS, TEXTS)


def test_columns_option_skips_space_after_delimiter(write_file):
    table = read_table(write_file('1, "a, b", 2\n2, c, 3\n'), ["text"], COLUMN_OPTIONS)
    assert table.get_text_column("text") == ["a, b", "c"]


@pytest.mark.parametrize("columns", [["text"], ["label", "text"]])
def test_columns_option_reads_unquoted_single_column(write_file, columns):
    expected = ["well, fine", "text", "a; b", "good", "a, b, c"]
    options = ReadOptions(columns=columns, optional_columns=["label"])
    table = read_table(write_file("\n".join(expected)), ["text"], options)
    assert table.get_text_column("text") == expected


def test_columns_option_rejects_wrong_count(write_file):
    with pytest.raises(UserError, match="has 4 columns, but 3 are named"):
        read_table(write_file("1,a,2,x\n2,b,3,y\n"), ["text"], COLUMN_OPTIONS)


def test_header_detection_ignores_text_that_contains_column_name(write_file):
    expected = ["well, fine", "image, text, video", "ok, then, so", "good, bad, ugly"]
    assert read_texts(write_file("\n".join(["text", *expected]))) == expected
