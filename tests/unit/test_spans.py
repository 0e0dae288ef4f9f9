"""Span alignment, and reading spans with their documents."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import UserError
from foldwise.data.span_alignment import ABSENT, EXACT, FUZZY, NORMALIZED, align_spans
from tests.support.documents import save_documents
from tests.support.tiny_models import make_essays

ESSAY = "Cars are bad. I know it: no\xa0cars! Smog fills the whole big city every day. Cars are bad."
FROM_COLUMN = {"document": "essay", "column": "whole", "type": "kind"}


def test_align_spans_matches_exact_normalized_and_fuzzy_or_appends():
    texts = ["Cars are bad. ", "NO cars!", "Smog filled the whole big city every day", "Buses!", "Cars are bad.", "no"]
    document, ranges, match_types = align_spans(ESSAY, texts)
    assert match_types == [EXACT, NORMALIZED, FUZZY, ABSENT, EXACT, EXACT]
    aligned = [document[start:end] for start, end in ranges]
    assert aligned[:2] + aligned[3:] == ["Cars are bad.", "no\xa0cars!", "Buses!", "Cars are bad.", "no"]
    assert "fills the whole big city" in aligned[2]
    assert (ranges[0][0], ranges[4][0], ranges[5][0]) == (0, ESSAY.rindex("Cars"), ESSAY.index("no\xa0"))


@pytest.mark.parametrize("order", [1, -1])
def test_align_spans_gives_repeated_span_the_free_occurrence(order):
    ranges = align_spans(ESSAY, ["Cars are bad. I know it", "Cars are bad."][::order]).ranges[::order]
    assert [start for start, _ in ranges] == [0, ESSAY.rindex("Cars")]


def test_align_spans_prefers_whole_word_to_exact_case():
    assert align_spans("The price was fair. Rice was cold.", ["rice"]).ranges == [(20, 24)]


def test_read_spans_moves_only_mismatched_offset_to_nearest_occurrence(prepare_frames, capsys):
    document = "The food was great. The wine was bad. Later the food was awful. The wine too."
    table = pd.DataFrame({"text": ["food", "wine"] * 4, "a": [48, 66] * 4, "liked": ["yes", "no"] * 4})
    table = table.assign(id=table.index, b=table["a"] + 4, essay=table.index // 2)
    table["whole"] = document + table["essay"].astype(str)
    frame = prepare_frames(table, spans={"document": "essay", "column": "whole", "start": "a", "end": "b"}).train.frame
    assert frame["start"].tolist() == [48, 68] * 4
    assert "4 away from their offsets" in capsys.readouterr().err


def test_read_spans_rejects_document_name_in_two_directories(prepare_frames, tmp_path):
    train = make_essays(9)
    test = make_essays(2, seed=1)
    raw_directory = tmp_path / "data/raw"
    test["essay"] = test["essay"].str.replace("e1", "e0")
    for directory, spans in {"clean": train, "train": train.assign(document="Other"), "test": test}.items():
        save_documents(raw_directory / directory, spans)
    with pytest.raises(UserError, match=r"'e0-0' could be .*test/e0-0\.txt or .*clean/e0-0\.txt"):
        prepare_frames(train, test, spans={"document": "essay", "folder": "clean"})
    save_documents(raw_directory / "train", train)
    prepared = prepare_frames(train, test, spans={"document": "essay", "folder": ["train", "test"]})
    assert prepared.test.frame["document_text"].tolist() == test["whole"].tolist()
    (raw_directory / "train/e0-0.txt").write_bytes("\u00e9t\u00e9 ".encode() * 9 + b"\xc3")
    with pytest.raises(UserError, match=r"e0-0\.txt"):
        prepare_frames(train, spans={"document": "essay", "folder": "train"})


def test_read_spans_agrees_for_offsets_texts_directories_and_columns(prepare_frames, tmp_path):
    spans = make_essays(12)
    spans["from"] = [document.index(text) for text, document in spans[["text", "whole"]].to_numpy()]
    spans["to"] = spans["from"] + spans["text"].str.len()
    directory = tmp_path / "data/raw/essays"
    save_documents(directory, spans)
    for file, encoding in zip(sorted(directory.iterdir()), ["utf-16", "utf-8-sig", "cp1252"], strict=False):
        file.write_text(file.read_text(), encoding, newline="\r\n")
    offsets = {"start": "from", "end": "to"}
    from_directory = FROM_COLUMN | {"column": None, "folder": "essays"}
    expected = prepare_frames(spans, spans=FROM_COLUMN).train.frame
    assert expected["text"].tolist() == spans["text"].tolist()
    assert expected.groupby("document")["fold"].nunique().max() == 1
    for table, options in [
        (spans, {"spans": from_directory}),
        (spans, {"spans": from_directory | offsets, "text": None}),
        (spans.assign(to=spans["to"] - 3), {"spans": FROM_COLUMN | offsets}),
        (spans.assign(document=spans["whole"].mask(spans["essay"].duplicated())), {"spans": FROM_COLUMN}),
    ]:
        pd.testing.assert_frame_equal(prepare_frames(table, **options).train.frame, expected)


def test_prepare_groups_duplicate_spans_by_document(prepare_frames):
    spans = make_essays(12)
    copies = spans.assign(id=spans["id"] + "c", essay=spans["essay"] + "c", document=spans["whole"].str.upper())
    train = prepare_frames(pd.concat([spans, copies]), spans=FROM_COLUMN).train
    np.testing.assert_array_equal(train.fold_ids[: len(spans)], train.fold_ids[len(spans) :])
    same_span = spans.assign(text="ba be")
    assert prepare_frames(same_span, spans=FROM_COLUMN).train.frame["group"].nunique() == 12


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"essay": " "}, {}, "line 2: column 'essay' is blank"),
        ({}, {"context": "mood"}, "column 'mood' differs between the spans of one document"),
        ({"essay": "one"}, {}, "the rows of document 'one' differ"),
        ({"whole": "Something else"}, {}, "spans are not in their documents"),
        ({}, {"spans": {"document": "essay", "folder": "."}}, "line 2: there is no file e0-0.txt"),
        (
            {"a": 0, "b": 999},
            {"text": None, "spans": FROM_COLUMN | {"start": "a", "end": "b"}},
            "line 2: the offsets must be .* got 0 and 999",
        ),
        ({"a": 1, "b": 9}, {"text": None, "spans": FROM_COLUMN | {"start": "a", "end": "b"}}, "inside a word"),
        (
            {},
            {"test": make_essays(2, seed=1).assign(kind="Goood")},
            "test.csv, line 2: .* type 'goood'. Did you mean 'good'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_spans_rejects_invalid_spans_with_location(prepare_frames, changes, options, message):
    with pytest.raises(UserError, match=message):
        prepare_frames(make_essays(12).assign(**changes), **{"spans": FROM_COLUMN} | options)
