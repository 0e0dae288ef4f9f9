"""Reading the input of a prediction: blank rows, other encodings, and files without a header row."""

from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from foldwise import Predictor
from foldwise.cli import app
from foldwise.config.data import InputConfig
from foldwise.data.inputs import InputReader
from foldwise.data.tables import write_table

MODEL_DIRECTORY = Path(__file__).parents[1] / "fixtures/format1/custom/final"
TEXTS = [None, "good ba", None, None, "bad be", None]


@pytest.fixture(scope="module")
def predictor():
    return Predictor.load(MODEL_DIRECTORY, trust_code=True)


def read_inputs(path, **inputs):
    reader = InputReader.from_table_path(
        path, InputConfig(text="text", **inputs), root=path.parent
    ).with_path_overrides(None, None)
    return pd.concat(reader.read_inputs(table, None) for table in reader.read_chunks(path, 2))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_predict_file_keeps_blank_rows(predictor, tmp_path, suffix):
    frame = pd.DataFrame({"text": TEXTS, "note": TEXTS})
    path = tmp_path / f"input{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path, index=False)
    predictor.predict_file(path, tmp_path / "output.parquet", flags=True)
    actual = pd.read_parquet(tmp_path / "output.parquet")
    assert actual["text_blank"].tolist() == [text is None for text in TEXTS]
    pd.testing.assert_frame_equal(actual, predictor.predict(frame, flags=True), atol=1e-5)


def test_reader_skips_empty_lines_between_delimited_rows(tmp_path):
    (tmp_path / "input.csv").write_text("text,note\n\na,1\n  \n,\nb,2\n\n")
    assert read_inputs(tmp_path / "input.csv")["text"].tolist() == ["a", "", "b"]


def test_reader_drops_padding_after_last_id(tmp_path):
    (tmp_path / "input.csv").write_text("id,text\n1,a\n,\n3,b\n,\n,\n")
    assert read_inputs(tmp_path / "input.csv", id="id")["text"].tolist() == ["a", "", "b"]


def test_reader_gives_blank_row_blank_lookup_values(tmp_path):
    write_table(pd.DataFrame({"key": ["k"], "prompt": ["why"]}), tmp_path / "prompts.csv")
    (tmp_path / "input.csv").write_text("text,key\na,k\n,\nb,k\n")
    inputs = read_inputs(tmp_path / "input.csv", context=["prompt"], lookup={"tables": ["prompts.csv"], "key": "key"})
    assert inputs["context_0"].tolist() == ["why", "", "why"]


def test_predict_command_takes_encoding_and_columns(predictor, tmp_path):
    frame = pd.DataFrame({"note": ["x", "y"], "text": ["good ba", "bad be"]})
    frame.to_csv(tmp_path / "input.csv", index=False, header=False, encoding="cp500")
    arguments = ["predict", MODEL_DIRECTORY, tmp_path / "input.csv", "-o", tmp_path / "output.parquet", "--trust-code"]
    result = CliRunner().invoke(app, [*map(str, arguments), "--encoding", "cp500", "--columns", "note,text"])
    assert result.exit_code == 0, result.output
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "output.parquet"), predictor.predict(frame), atol=1e-5)


def test_reader_applies_encoding_to_documents_and_lookup_tables(tmp_path):
    (tmp_path / "essays").mkdir()
    files = {"input.csv": "essay,text\ne1,£5\n", "essays/e1.txt": "It cost £5", "prompts.csv": "essay,prompt\ne1,£?\n"}
    for name, content in files.items():
        (tmp_path / name).write_text(content, encoding="cp850")
    inputs = InputConfig(
        text="text",
        context=["prompt"],
        lookup={"tables": ["prompts.csv"], "key": "essay"},
        spans={"document": "essay", "folder": ["essays"]},
    )
    path = tmp_path / "input.csv"
    reader = InputReader.from_table_path(path, inputs, root=tmp_path).with_format(path, "cp850", [])
    (table,) = reader.read_chunks(path, 10)
    row = reader.read_inputs(table, None).iloc[0]
    assert row[["text", "document_text", "context_0"]].tolist() == ["£5", "It cost £5", "£?"]
