"""Invalid files are rejected with their name, the location and the cause."""

from functools import partial

import pandas as pd
import pytest

from foldwise.core.errors import UserError
from foldwise.data.tables import streams
from foldwise.data.tables.table import MAX_TEXT_LENGTH
from tests.support.tables import (
    CSV,
    FILE_VARIANTS,
    GRID,
    create_workbook,
    create_zip,
    read_texts,
    save_file,
    serialize_workbook,
)

INVALID_FILES = {
    "long-row.csv": ('id,text\n1,"a\nb"\n2,c, d\n', "line 4: the header has 2 fields, this row 3"),
    "long-first-row.csv": ("id,text\n1,a, b\n", "line 2: the header has 2 fields, this row 3"),
    "shifted-into-a-blank.csv": ("id,text,y\n1,a,\n2,b, c,\n", "line 3: the header has 3 fields, this row 4"),
    "short-row.csv": ("id,text,y\n1,a,x\n2,b\n", "line 3: the header has 3 fields, this row 2"),
    "open-quote.csv": ('id,text\n1,a\n2,"b\n3,c\n', "line 3: a quote is never closed"),
    "open-quote-then-another.csv": ('id,text\n1,"a\n2,"b"\n', "line 2: a quote is never closed"),
    "totals.csv": (CSV + "Total,,1235.875\n", "line 8 looks like a row of totals"),
    "duplicate.csv": ("text,id,text\na,1,b\n", "columns 1 and 3 are each named 'text'"),
    "near-duplicate.csv": ("Text,TEXT\na,b\n", "columns 1 and 2 are each named 'text'"),
    "name-only-in-the-data.csv": ("id,kind,body\n1,text,a\n2,link,b\n", "Choose from 'id', 'kind', 'body'"),
    "empty.csv": ("", "It is empty"),
    "workbook.csv": (FILE_VARIANTS["plain.xlsx"], "does not look like text"),
    "control-characters.csv": ("text\n\b\b\n", "does not look like text"),
    "broken.jsonl": ('{"text": "a"}\n{"text": \n', "line 2 is not valid JSON"),
    "broken-first-line.jsonl": ('{"text" "a"}\n{"text": "b"}\n', "line 1 is not valid JSON"),
    "broken-array.json": ('[\n{"text": "a"},\n{"text" "b"}\n]', "line 3 is not valid JSON"),
    "array-of-strings.json": ('["a", "b"]', "record 1 is not a JSON object"),
    "unequal-columns.json": ('{"text": ["a", "b"], "id": [1]}', "must have one length"),
    "two-arrays.json": ('{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "2 arrays of objects"),
    "fasttext.txt": ("__label__good Fine, really\n__label__bad Poor\n", "fastText's format.*__label__.*header row"),
    "no-header.csv": ("1,a\n2,b\n", "no column 'text'.*no header row.*data.columns"),
    "cut.csv.gz": (FILE_VARIANTS["packed.csv.gz"][:-9], "is damaged"),
    "cut.parquet": (FILE_VARIANTS["plain.parquet"][:-9], "is damaged"),
    "cut.xlsx": (FILE_VARIANTS["plain.xlsx"][:-99], "is damaged"),
    "archive.xlsx": (create_zip({"t.csv": CSV}), "is not an Excel workbook"),
    "two-tables.zip": (create_zip({"a.csv": CSV, "b.csv": CSV}), "must contain one file, got 'a.csv', 'b.csv'"),
    "two-tables.xlsx": (serialize_workbook(create_workbook(train=GRID, test=GRID)), "sheets 'train', 'test'"),
    "old.xls": (CSV, "Did you mean '.xlsx'"),
}


@pytest.fixture
def write_file(tmp_path):
    return partial(save_file, tmp_path)


@pytest.mark.parametrize("name", INVALID_FILES)
def test_read_table_rejects_invalid_file_with_name_and_cause(write_file, name):
    content, cause = INVALID_FILES[name]
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_texts(write_file(content, name))


def test_read_table_rejects_missing_file_and_directory(tmp_path):
    with pytest.raises(UserError, match=r"t\.csv does not exist"):
        read_texts(tmp_path / "t.csv")
    with pytest.raises(UserError, match="is a directory"):
        read_texts(tmp_path)


def test_read_table_rejects_only_texts_over_length_limit(write_file):
    assert read_texts(write_file("text\n" + "a" * 500_000)) == ["a" * 500_000]
    long_text = "a" * (MAX_TEXT_LENGTH + 1)
    for path in (
        write_file("text\n" + long_text),
        write_file(pd.DataFrame({"text": [long_text]}).to_parquet(), "t.parquet"),
    ):
        with pytest.raises(UserError, match=r"(line 2|row 1).*limit.*10,000,000"):
            read_texts(path)


@pytest.mark.parametrize("name", ["packed.csv.gz", "from-a-mac.zip", "plain.xlsx"])
def test_read_table_rejects_archive_over_size_limit(write_file, monkeypatch, name):
    monkeypatch.setattr(streams, "MAX_UNCOMPRESSED_BYTES", 50)
    with pytest.raises(UserError, match="unpacks to more than the limit"):
        read_texts(write_file(FILE_VARIANTS[name], name))
