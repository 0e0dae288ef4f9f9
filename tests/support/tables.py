"""One small table in many file formats, and helpers for the table reader's tests."""

import csv
import gzip
import io
import json
import zipfile

import pandas as pd
from openpyxl import Workbook

from foldwise.data.tables import read_table

IDS = ["007", "1e10", "12E3", "7"]
TEXTS = ['Café, "très" bon; oui', "NA", "null\n\nNone", " It\u2019s fine "]
SCORES = [3.5, -2.0, 1234.25, 0.125]
FRAME = pd.DataFrame({"id": IDS, "text": TEXTS, "score": SCORES})
CSV = FRAME.to_csv(index=False)
BODY = CSV.partition("\n")[2]
JSONL = FRAME.to_json(orient="records", lines=True, force_ascii=False)


def create_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def serialize_workbook(workbook):
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def create_workbook(**sheets):
    workbook = Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


GRID = [list(FRAME.columns), *FRAME.to_numpy().tolist()]
FILE_VARIANTS = {
    "plain.csv": CSV,
    "UPPER.CSV": CSV,
    "byte-order-mark.csv": CSV.encode("utf-8-sig"),
    "utf-16.csv": CSV.encode("utf-16"),
    "utf-16-unmarked.csv": CSV.encode("utf-16-le"),
    "windows-1252.csv": CSV.encode("cp1252"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "semicolons.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "separator-line.csv": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "title.csv": 'Essays, spring "term"\n\n' + CSV,
    "title-is-a-column-name.csv": "Text,,\n" + CSV,
    "empty-rows.csv": "\nid,text,score\n,,\n\n  \n" + BODY + "\n,,\n",
    "untidy-header.csv": " ID,Text\u00a0,SCORE \n" + BODY,
    "header-ends-in-comma.csv": "id,text,score,\n" + BODY,
    "rows-end-in-comma.csv": "id,text,score\n" + FRAME.assign(end="").to_csv(index=False, header=False),
    "repeated-header.csv": FRAME[:2].to_csv(index=False) + FRAME[2:].to_csv(index=False),
    "pandas-index.csv": FRAME.to_csv(),
    "all-quoted.tsv": FRAME.to_csv(index=False, sep="\t", quoting=csv.QUOTE_ALL),
    "plain.tsv": FRAME.to_csv(index=False, sep="\t"),
    "excel-unicode.txt": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "from-a-mac.zip": create_zip({"data/": "", "data/t.csv": CSV, "__MACOSX/data/._t.csv": "x"}),
    "plain.jsonl": JSONL,
    "windows.jsonl": (JSONL + "\n").replace("\n", "\r\n").encode("utf-16"),
    "mixed-case-keys.jsonl": JSONL.replace('"text"', '"Text"', 2),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "array.json": FRAME.to_json(orient="records"),
    "indented-array.json": FRAME.to_json(orient="records", indent=2).encode("utf-8-sig"),
    "wrapped-array.json": json.dumps({"version": 1, "data": FRAME.to_dict("records")}),
    "lists.json": json.dumps(FRAME.to_dict("list"), indent=1),
    **{f"{orient}.json": FRAME.to_json(orient=orient) for orient in ("columns", "index", "split")},
    "table.json": FRAME.to_json(orient="table", index=False),
    "plain.parquet": FRAME.to_parquet(),
    "pandas-index.parquet": FRAME.set_axis([9, 3, 4, 1]).to_parquet(),
    "parquet.zip": create_zip({"t.parquet": FRAME.to_parquet()}),
    "plain.xlsx": serialize_workbook(create_workbook(data=GRID)),
    "notes-and-title.xlsx": serialize_workbook(
        create_workbook(notes=[["Read me"]], data=[["Essays"], [], *GRID[:2], [], *GRID[2:]])
    ),
}


def read_texts(path):
    return read_table(path, ["text"]).get_text_column("text")


def save_file(directory, content, name="t.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
