"""`foldwise init` on files without a header row, in other encodings, and with columns that inference skips."""

import json
from pathlib import Path

import pandas as pd
import pytest

from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.data.prepare import prepare_data
from foldwise.planning.params_loader import read_params
from foldwise.planning.plan_builder import plan_preparation
from tests.support.cli import PROJECT_PATHS, isolate_init, run_cli
from tests.support.tiny_models import make_reviews

TRAIN = make_reviews(24)
TEST = make_reviews(8, seed=1)


@pytest.fixture(autouse=True)
def _isolate_init(tmp_path, monkeypatch):
    isolate_init(monkeypatch, tmp_path, commits=False)


def run_init(*options, train="train.csv", succeeds=True):
    return run_cli("init", PROJECT_PATHS.root, "--train", train, *options, succeeds=succeeds)


def prepare_project():
    return prepare_data(plan_preparation(*read_params(PROJECT_PATHS)), PROJECT_PATHS.raw)


@pytest.mark.parametrize(
    "frame",
    [
        TRAIN[["liked", "text"]],
        TRAIN[["id", "text", "score"]],
        TRAIN[["text", "stars", "stars"]],
        TRAIN[["text", "liked"]].assign(text=["Great", *TRAIN["text"][1:]]),
        TRAIN[["text"]].assign(label=[f"class {row}" for row in range(24)]),
    ],
)
def test_init_rejects_file_without_header_row(frame):
    frame.to_csv("train.csv", index=False, header=False)
    output = run_init(succeeds=False)
    assert "train.csv seems to have no header row" in output
    assert "--columns" in output


@pytest.mark.parametrize("header", [["0", "1"], ["message", "yes"], ["What did you think of it?", "Liked"]])
def test_init_accepts_unusual_header_row(header):
    TRAIN[["text", "liked"]].to_csv("train.csv", index=False, header=header)
    run_init()
    assert len(prepare_project().train) == 24


@pytest.mark.parametrize("test_columns", [["liked", "text"], ["text"]])
@pytest.mark.parametrize("options", [["--columns", "liked, body"], ["--columns", "liked", "--columns", "body"]])
def test_init_columns_keeps_first_rows(options, test_columns):
    TRAIN[["liked", "text"]].to_csv("train.csv", index=False, header=False)
    TEST[test_columns].to_csv("test.csv", index=False, header=False)
    run_init("--test", "test.csv", *options)
    prepared = prepare_project()
    assert prepared.train.frame["text"].tolist() == TRAIN["text"].tolist()
    assert prepared.test.frame["text"].tolist() == TEST["text"].tolist()
    assert prepared.test.labeled_mask.all() == ("liked" in test_columns)


def test_init_keeps_first_line_of_corpus_without_header_row():
    TRAIN[["text", "liked"]].to_csv("train.csv", index=False)
    Path("corpus.txt").write_text("\n".join(TEST["text"]))
    run_init("--external", "corpus.txt")
    assert pd.read_parquet("project/data/raw/external1.parquet")["text"].tolist() == TEST["text"].tolist()


def test_init_encoding_applies_to_training_and_test_tables():
    for name, frame in {"train": TRAIN, "test": TEST}.items():
        frame[["text", "liked"]].assign(text=frame["text"] + " £5").to_csv(f"{name}.csv", encoding="cp850", index=False)
    assert "train.csv: reading as cp850" in run_init("--test", "test.csv", "--encoding", "cp850")
    prepared = prepare_project()
    assert {text[-2:] for rows in (prepared.train, prepared.test) for text in rows.frame["text"]} == {"£5"}


def test_init_reads_windows_1252_with_byte_runs_and_unnamed_columns():
    rows = [f"{liked},{text} for å£1‰Û÷,,," for liked, text in zip(TRAIN["liked"], TRAIN["text"], strict=True)]
    sentence = "Thanks for your message and have a good weekend, "
    content = "\r\n".join(["v1,v2,,,", *(row.replace(",", f",{sentence[:-2]} ", 1) for row in rows)])
    Path("train.csv").write_bytes(content.encode("cp1252"))
    run_init()
    assert prepare_project().train.frame["text"].tolist() == pd.read_csv("train.csv", encoding="cp1252")["v2"].tolist()


@pytest.mark.parametrize("orient", ["records", "columns"])
def test_init_reads_json_document(orient):
    TRAIN[["text", "liked"]].to_json("train.json", orient=orient)
    run_init(train="train.json")
    assert prepare_project().train.frame["text"].tolist() == TRAIN["text"].tolist()


def test_init_names_unused_text_columns():
    TRAIN[["id", "text", "liked"]].assign(title=TRAIN["text"].str[:12]).to_csv("train.csv", index=False)
    output = run_init()
    assert "the model does not read them: 'title'." in output
    assert "data.context" in output


PAIRS = TRAIN[["text", "text", "liked"]].set_axis(["first", "second", "label"], axis=1)
SIMPLE = TRAIN[["text", "liked"]]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (PAIRS.rename(columns={"second": "other"}), [], "list the others in data.context"),
        (PAIRS, ["--text", "a", "--text", "b", "--text", "c"], "--text takes one column or a pair, got 'a', 'b', 'c'"),
        (SIMPLE, ["--train", "other.csv"], "--train takes one value"),
        (PAIRS.set_axis(["text", "label", "label"], axis=1), [], "columns 2 and 3 are each named 'label'"),
        (TRAIN[["text", "liked", "liked"]], [], "columns 2 and 3 are each named 'liked'"),
        (TRAIN[["text", "stars", "stars", "liked"]].set_axis(["text", "y", "y", "b"], axis=1), [], "each named 'y'"),
        (
            TRAIN[["text"]].assign(labels=["1", "2", "7", "1,2", "2,7", "7"] * 4),
            ["--task", "classification"],
            "'labels' holds lists",
        ),
        (SIMPLE.assign(text=""), [], "column 'text' is blank"),
        (SIMPLE.assign(liked="yes"), [], "column 'liked' is 'yes' in every row"),
        (SIMPLE, ["--encoding", "cp99"], "must be a Python text codec, such as cp1251, gbk or utf-8, got 'cp99'"),
        (SIMPLE, ["--columns", "text,text"], "columns must give each column a distinct name"),
        (SIMPLE, ["--columns", "a,b,c"], "has 2 columns, but 3 are named: 'a', 'b', 'c'"),
        (SIMPLE, ["--columns", "body,label"], "line 1 looks like a header row"),
    ],
)
def test_init_error_names_cause(frame, options, message):
    frame.to_csv("train.csv", index=False)
    assert message in run_init(*options, succeeds=False)


def test_init_rejects_json_label_lists_as_single_classes():
    records = [{"text": text, "labels": ["a", "b"][: 1 + row % 2]} for row, text in enumerate(TRAIN["text"])]
    Path("train.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert "column 'labels' holds lists" in run_init("--task", "classification", train="train.jsonl", succeeds=False)


@pytest.mark.parametrize("option", [["--encoding", "cp1251"], ["--columns", "text,liked"]])
def test_init_rejects_format_option_without_effect(option):
    SIMPLE.to_parquet("train.parquet")
    assert f"{option[0][2:]} applies only to" in run_init(*option, train="train.parquet", succeeds=False)


def test_params_reject_three_text_columns():
    Path("params.yaml").write_text("data: {task: regression, train: t.csv, text: [a, b, c], target: y}\nmembers: {}")
    with pytest.raises(UserError, match=r"data\.text: must be one column or two different ones, got .*data\.context"):
        read_params(ProjectPaths(Path()))
