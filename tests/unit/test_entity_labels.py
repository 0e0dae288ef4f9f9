"""Reading and validating the three input forms of token classification."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import UserError
from foldwise.data.labels.annotations import parse_entities
from foldwise.data.tables import read_chunks, read_table
from foldwise.data.token_lists import parse_text
from foldwise.project.entity_inference import infer_entity_columns
from tests.support.entities import TASK, make_tagged_texts, prepare_entities, write_conll, write_json_lines

TEXTS = make_tagged_texts(16)
TAG_COLUMNS = {"text": "tokens", "target": ["tags"]}


def list_word_tags(dataset):
    return list(zip(dataset.frame["text"], np.array(TASK.classes)[dataset.values.argmax(1)], strict=True))


def replace_row(text, entities):
    """Return `TEXTS` with a new third row."""
    records = TEXTS[["text", "entities"]].to_dict("records")
    records[2] = {"text": text, "entities": entities}
    return pd.DataFrame(records)


def write_form(form, directory):
    """Write `TEXTS` with a column that is neither text nor target. Return the file and its two columns."""
    rows = TEXTS.assign(pos=[["NN"] * len(tags) for tags in TEXTS["tags"]])
    path = directory / f"train.{form.partition(' ')[0]}"
    columns = {"text": "text", "target": ["entities"]} if "offsets" in form else TAG_COLUMNS
    if form in ("conll", "txt"):
        write_conll(rows, path)
        return path, columns
    rows = rows[["id", "pos", columns["text"], *columns["target"]]]
    if "numpy" in form:
        rows = rows.map(lambda cell: str(np.array(cell)))
    elif "spaces" in form:
        rows = rows.assign(tokens=rows["tokens"].str.join(" "), tags=rows["tags"].str.join(" "))
    elif "numbers" in form:
        rows = rows.assign(tags=[list(map(TASK.classes.index, tags)) for tags in rows["tags"]])
    writers = {".csv": pd.DataFrame.to_csv, ".parquet": pd.DataFrame.to_parquet, ".jsonl": write_json_lines}
    writers[path.suffix](rows, path)
    return path, columns


@pytest.mark.parametrize(
    "form",
    ["conll", "txt", "jsonl", "parquet numbers", "csv", "csv numpy", "csv spaces", "jsonl offsets", "csv offsets"],
)
def test_input_forms_are_recognized_and_give_same_tags(tmp_path, form):
    path, columns = write_form(form, tmp_path)
    assert infer_entity_columns(read_table(path, []), {}) == {"task": "token_classification", **columns}
    prepared = prepare_entities(tmp_path, train=path.name, classes=TASK.classes * ("numbers" in form), **columns)
    assert prepared.task.classes == TASK.classes
    assert list_word_tags(prepared.train) == list(zip(TEXTS["tokens"].explode(), TEXTS["tags"].explode(), strict=True))


@pytest.mark.parametrize("labels", [["O", "A", "B", "O"], ["B I", "S", "L", "U"], [["a"], ["b"], [], ["a", "b"]]])
def test_infer_entity_columns_ignores_classes_and_label_lists(tmp_path, labels):
    write_json_lines(pd.DataFrame({"text": ["x", "y z", "w", "v"], "labels": labels}), tmp_path / "train.jsonl")
    assert infer_entity_columns(read_table(tmp_path / "train.jsonl", []), {}) == {}


def test_infer_entity_columns_requires_target_among_several_tag_columns(tmp_path):
    write_json_lines(TEXTS[["tokens", "tags"]].assign(chunks=TEXTS["tags"]), tmp_path / "train.jsonl")
    table = read_table(tmp_path / "train.jsonl", [])
    with pytest.raises(UserError, match=r"any of 'tags', 'chunks'.*--target"):
        infer_entity_columns(table, {})
    assert infer_entity_columns(table, {"target": ["chunks"]})["text"] == "tokens"


@pytest.mark.parametrize("tags", ["B-x I-x B-x O B-y", "I-x I-x B-x O I-y", "B-x E-x S-x O S-y", "B-x L-x U-x O U-y"])
def test_parse_entities_reads_every_tagging_scheme(tags):
    assert parse_entities(tags, parse_text('["a", "bb", "c", "d", "e f"]')) == [(0, 4, "x"), (5, 6, "x"), (9, 12, "y")]


def test_read_conll_skips_markers_and_comments_but_not_hash_tokens(tmp_path):
    path = tmp_path / "a.conll"
    path.write_bytes(b'-DOCSTART- -X- O\r\n\r\n# id = 1\r\n# SYM O\r\n"  P B-x \r\n \r\n\r\nNA N O')
    tables = list(read_chunks(path, [], 1))
    assert [table.get_cells(0)[0] for table in tables] == [["#", '"'], ["NA"]]
    assert [table.get_cells(1)[0] for table in tables] == [["O", "B-x"], ["O"]]
    assert [table.positions for table in tables] == [[4], [8]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tO\nb\n", "line 2 must have 2 columns"),
        ("a\tO\n\nb\tO\nc\tPER\n", "line 3, column 'tags': the tag of token 2, 'c', must be"),
        ("1\ta\tO\n2\tb\tB-x\n", "line 1: the first column must hold the tokens"),
        ("a\tO\n\nb\tO\n", "must have entities of 1 to 499 types, got 0"),
        ("a\nb\n", "has no column 'tags'"),
    ],
)
def test_prepare_rejects_invalid_conll(tmp_path, content, message):
    (tmp_path / "train.conll").write_text(content)
    with pytest.raises(UserError, match=message):
        prepare_entities(tmp_path, train="train.conll", **TAG_COLUMNS)


@pytest.mark.parametrize(
    ("entities", "message"),
    [
        (["O", "O"], "2 tags for 3 tokens"),
        ([0, 1, 0], "data.classes"),
        ([[6, 12, "blame"]], "length, 11, got 6 and 12"),
        ([[-1, 2, "blame"]], "got -1 and 2"),
        ([[0, 5, "blame"], [3, 11, "praise"]], "overlap"),
        ([[2, 3, "blame"]], "must enclose an entity"),
        ([{"start": 0, "end": 2, "label": "blame", "text": "ce"}], "must enclose 'ce', got 'ba'"),
        ([[0, 2.5, "blame"]], "two integer offsets"),
        ([{"start": 0, "end": 2}], "one label"),
        ("[[0, 2", "must hold a list"),
        ([[0, 2, "prase"]], "'prase' is not a known entity type. Did you mean 'praise'"),
    ],
)
def test_prepare_rejects_invalid_entities_with_their_row(tmp_path, entities, message):
    with pytest.raises(UserError, match=rf"train\.jsonl, line 3\b.*{message}"):
        prepare_entities(tmp_path, replace_row("ba ce awful", entities), classes=["blame", "praise"])


def test_prepare_rejects_misspelled_text_column(tmp_path):
    with pytest.raises(UserError, match="has no column 'txet'"):
        prepare_entities(tmp_path, TEXTS, text="txet")


def test_prepare_rejects_two_spellings_of_a_type(tmp_path):
    with pytest.raises(UserError, match="also spelled"):
        prepare_entities(tmp_path, replace_row("ba", [[0, 2, "Blame"]]))


def test_prepare_extends_entity_inside_a_word_and_rejects_shifted_offsets(tmp_path, caplog):
    train = prepare_entities(tmp_path, replace_row("USD100 k", [[0, 3, "blame"], [3, 8, "praise"]])).train
    is_replaced = (train.frame["document"] == "2").to_numpy()
    assert list_word_tags(train[is_replaced]) == [("USD100", "B-blame"), ("k", "B-praise")]
    assert "line 3: the entity (0, 3, 'blame') begins or ends inside a word" in caplog.text
    assert "can exceed the F1 of exact offsets" in caplog.text
    inclusive = [[entity | {"end": entity["end"] - 1} for entity in entities] for entities in TEXTS["entities"]]
    with pytest.raises(UserError, match=r"with the end excluded.*a rule that uses no labels"):
        prepare_entities(tmp_path, TEXTS.assign(entities=inclusive))


def test_prepare_splits_folds_by_text_and_stratifies_by_rarest_type(tmp_path):
    rows = make_tagged_texts(40)[["text", "entities"]]
    for row in range(4):
        rows.at[row, "entities"] = [*rows.at[row, "entities"], [0, 2, "rare"]]
    rows.loc[39] = [rows["text"][38].upper(), []]
    prepared = prepare_entities(tmp_path, rows, folds=4)
    folds = prepared.train.frame.groupby("document")["fold"].agg(set)
    assert set(folds.map(len)) == {1}
    assert folds["38"] == folds["39"]
    assert set.union(*folds[["0", "1", "2", "3"]]) == {0, 1, 2, 3}
    assert prepared.texts["text"].tolist() == rows["text"].tolist()


def test_prepare_scores_only_labeled_and_new_test_texts(tmp_path):
    new_rows = make_tagged_texts(3, 1).assign(entities=[[[0, 2, "blame"]], None, []])
    write_json_lines(pd.concat([new_rows, TEXTS[:1]]), tmp_path / "test.jsonl")
    test = prepare_entities(tmp_path, TEXTS, test="test.jsonl").test
    assert set(test[test.labeled_mask].frame["document"]) == {"0", "2"}
    for rows in (new_rows[["text"]], new_rows.assign(entities=[[], [], []])):
        write_json_lines(rows, tmp_path / "test.jsonl")
        test = prepare_entities(tmp_path, TEXTS, test="test.jsonl").test
        assert len(test) == new_rows["tokens"].str.len().sum()
        assert not test.labeled_mask.any()
    write_json_lines(new_rows.assign(entities=[[], [[0, 2, "city"]], []]), tmp_path / "test.jsonl")
    with pytest.raises(UserError, match=r"test\.jsonl, line 2: 'city' is not a known entity type"):
        prepare_entities(tmp_path, TEXTS, test="test.jsonl")
