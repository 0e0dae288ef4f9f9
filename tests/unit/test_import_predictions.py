"""Imported out-of-fold and test predictions."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import UserError
from tests.support.imports import ImportFixture
from tests.support.tiny_models import make_essays, make_reviews

CLASS_COLUMNS = ["prob_a:b", "prob_glad", "prob_sour"]
BINARY = {"target": "liked", "classes": ["no", "yes"]}
REGRESSION = {"task": "regression", "target": "score"}


def make_rows(row_count, seed=0):
    rows = make_reviews(row_count, seed)
    return rows.assign(
        other=rows["text"][::-1].to_numpy() + " too",
        winner=np.where(rows["liked"] == "yes", "a", "b"),
        good=(rows["stars"] > 2).astype(int),
        long=(rows["length"] > 800).astype(int),
    )


@pytest.fixture
def create_fixture(tmp_path):
    def create(train=None, test=None, **data):
        train = make_rows(60) if train is None else train
        return ImportFixture.create(tmp_path / "raw", train, make_rows(20, 1) if test is None else test, **data)

    return create


def assert_imports(fixture, imported, expected_oof, expected_test):
    names = fixture.prepared.task.output_names
    assert imported.oof.frame["id"].tolist() == expected_oof["id"].tolist()
    np.testing.assert_allclose(imported.oof.values, expected_oof[names])
    values = fixture.save_member(imported).predict(fixture.prepared.test.frame).values
    np.testing.assert_allclose(values, [expected_test[names]] * len(fixture.plan.only_folds or range(3)))


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"task": "regression", "target": ["score", "stars"]},
        {"task": "multilabel", "target": ["good", "long"]},
        {"task": "preference", "target": "winner", "classes": ["a", "b"], "text": ["text", "other"]},
        {"train": make_essays(15), "test": make_essays(5, 1), "spans": {"document": "essay", "column": "whole"}},
    ],
    ids=lambda data: data.get("task", "spans" if data else "classification"),
)
def test_import_matches_shuffled_rows_and_columns(create_fixture, data):
    fixture = create_fixture(**data)
    oof, test = fixture.make_tables()
    renamed_oof = oof.assign(fold=oof["fold"].map({0: "c", 1: "a", 2: "b"})).rename(columns={"fold": "kfold"})
    imported = fixture.load_tables(renamed_oof.iloc[::-1, ::-1], test.iloc[::-1, ::-1])
    assert imported.manifest.origin.folds_verified
    assert_imports(fixture, imported, oof, test)


def rename_by_position(table):
    return table.rename(columns=dict(zip(CLASS_COLUMNS, ["p2", "p0", "p1"], strict=True)))


def keep_column(name, new_name, convert=lambda values: values):
    return lambda table: table.filter(["id", "fold"]).assign(**{new_name: convert(table[name])})


@pytest.mark.parametrize(
    ("data", "convert", "config"),
    [
        ({}, lambda table: table.rename(columns=lambda name: name.removeprefix("prob_").upper()), {}),
        ({}, rename_by_position, {"columns": ["p2", "p0", "p1"]}),
        ({}, lambda table: table.rename(columns={"id": "key", "fold": "split"}), {"id": "key", "fold": "split"}),
        ({}, lambda table: table.assign(**np.log(table[CLASS_COLUMNS]) + 3), {"logits": True}),
        (BINARY, keep_column("prob_yes", "target"), {}),
        (BINARY, keep_column("prob_no", "no"), {}),
        (BINARY, keep_column("prob_yes", "logit", lambda values: np.log(values / (1 - values))), {"logits": True}),
        (REGRESSION, keep_column("score", "prediction"), {}),
        ({"task": "multilabel", "target": ["good", "long"]}, lambda table: table.assign(good=1, long=0), {}),
    ],
)
def test_import_reads_column_layouts(create_fixture, data, convert, config):
    fixture = create_fixture(**data)
    oof, test = fixture.make_tables()
    assert_imports(fixture, fixture.load_tables(convert(oof), convert(test), **config), oof, test)


def test_import_applies_columns_only_to_the_table_that_has_them(create_fixture):
    fixture = create_fixture()
    oof, test = fixture.make_tables()
    assert_imports(fixture, fixture.load_tables(rename_by_position(oof), test, columns=["p2", "p0", "p1"]), oof, test)


def test_import_matches_integer_ids_written_as_floats(create_fixture):
    fixture = create_fixture(make_rows(60).assign(id=range(60)))
    oof, test = fixture.make_tables()
    assert_imports(fixture, fixture.load_tables(oof.astype(float), test), oof, test)


def test_import_without_fold_column_is_unverified(create_fixture):
    fixture = create_fixture()
    oof, test = fixture.make_tables()
    assert not fixture.load_tables(oof.drop(columns="fold"), test).manifest.origin.folds_verified


@pytest.mark.parametrize(
    ("convert", "config", "message"),
    [
        (lambda oof: oof.assign(fold=np.roll(oof["fold"], 1)), {}, "3 folds differ from this project's 3"),
        (lambda oof: oof.assign(fold=oof["fold"] * 2 + oof.index % 2), {}, "6 folds differ"),
        (lambda oof: oof.assign(fold=-1), {}, "1 folds differ"),
        (lambda oof: oof[1:], {}, "lacks the ids 'r0-0' of train.csv"),
        (lambda oof: oof.assign(id=oof["id"].str.upper()), {}, "and has the other ids 'R0-0'"),
        (lambda oof: pd.concat([oof, oof[:1]]), {}, "line 62: duplicate id 'r0-0', first used at .*line 2"),
        (lambda oof: pd.concat([oof, oof[:1].assign(id="r1-0")]), {}, "line 62: train.csv lacks the ids 'r1-0'"),
        (lambda oof: oof.assign(prob_glad=oof["prob_glad"].mask(oof.index == 4)), {}, "line 6: .*glad' is blank"),
        (lambda oof: oof.assign(**np.log(oof[CLASS_COLUMNS])), {}, "from 0 to 1.*imports.x.logits: true"),
        (lambda oof: oof, {"logits": True}, "holds probabilities"),
        (lambda oof: oof.assign(**oof[CLASS_COLUMNS] / 2), {}, "must sum to 1, got 0.5"),
        (lambda oof: oof.assign(**oof[CLASS_COLUMNS].round()), {}, "holds labels"),
        (lambda oof: oof.drop(columns="prob_sour"), {}, "one prediction column for each of"),
        (rename_by_position, {}, "list them in that order in imports.x.columns"),
        (rename_by_position, {"columns": ["p0", "p1"]}, "must name one column for each of"),
        (rename_by_position, {"columns": ["p0", "p2", "p1"]}, "have a correlation of -0"),
        (lambda oof: oof, {"columns": ["p0", "p1", "p2"]}, "no column 'p0'"),
        (lambda oof: oof, {"fold": "split"}, "no column 'split'"),
    ],
)
def test_import_rejects_oof_table(create_fixture, convert, config, message):
    fixture = create_fixture()
    oof, test = fixture.make_tables()
    with pytest.raises(UserError, match=message):
        fixture.load_tables(convert(oof), test, **config)


def test_import_rejects_oof_table_as_test_table_with_row_numbers(create_fixture):
    fixture = create_fixture(id=None)
    oof = fixture.make_tables()[0].rename(columns={"id": "row"})
    with pytest.raises(UserError, match=r"test\.csv lacks the ids '20'"):
        fixture.load_tables(oof, oof)


@pytest.mark.parametrize("table_index", [0, 1])
def test_import_rejects_label_column_as_predictions(create_fixture, table_index):
    fixture = create_fixture(**REGRESSION)
    tables = fixture.make_tables()
    labels = [make_rows(60), make_rows(20, 1)][table_index]["score"]
    tables[table_index] = tables[table_index].assign(prediction=tables[table_index]["score"], score=labels)
    with pytest.raises(UserError, match="the predictions equal the labels"):
        fixture.load_tables(*tables)


def test_import_rejects_unnamed_column_of_unordered_classes(create_fixture):
    train = make_rows(60).replace({"liked": {"yes": "cat", "no": "dog"}})
    fixture = create_fixture(train, make_rows(20, 1)[["id", "text"]], target="liked")
    with pytest.raises(UserError, match="could refer to either class"):
        fixture.load_tables(*map(keep_column("prob_dog", "pred"), fixture.make_tables()))


def test_import_ignores_unlabeled_training_rows(create_fixture):
    train = make_rows(60)
    fixture = create_fixture(train.assign(mood=train["mood"].mask(train.index == 7)))
    oof, test = fixture.make_tables()
    imported = fixture.load_tables(pd.concat([oof, pd.DataFrame({"id": ["r0-7"], "fold": [-1]})]), test)
    assert_imports(fixture, imported, oof, test)


@pytest.mark.parametrize("other_rows", ["predicted", "blank", "absent"])
def test_import_needs_only_the_rows_of_only_folds(create_fixture, other_rows):
    fixture = create_fixture(only_folds=[1])
    oof, test = fixture.make_tables()
    scored_oof = oof[oof["fold"] == 1]
    tables = {"predicted": oof, "blank": scored_oof.reindex(oof.index).assign(id=oof["id"]), "absent": scored_oof}
    assert_imports(fixture, fixture.load_tables(tables[other_rows], test), scored_oof, test)


@pytest.mark.parametrize("column", ["id", "text"])
def test_lookup_member_rejects_row_that_is_not_a_test_row(create_fixture, column):
    fixture = create_fixture()
    member = fixture.save_member(fixture.load_tables(*fixture.make_tables()))
    with pytest.raises(UserError, match="cannot predict new text, because its member imported/x"):
        member.predict(fixture.prepared.test.frame[:1].assign(**{column: "new"}))
