"""Near duplicates share a fold and are left out of the holdout score. Templated texts are not near duplicates."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from foldwise.data.duplicates import normalize_texts
from foldwise.data.near_duplicates import cluster_texts

WORDS = np.array([f"word{index}" for index in range(3000)])
HAN_WORDS = np.array([chr(0x4E00 + index) + chr(0x5E00 + index % 700) for index in range(3000)])
BOILERPLATE = " ".join(f"preamble{index}" for index in range(60))


def make_families(word_count, words=WORDS, separator=" ", family_count=200, seed=0):
    """Return rows of random texts, each followed by three one-word variants with the same random label."""
    rng = np.random.default_rng(seed)
    rows = []
    for family in range(family_count):
        original = rng.choice(words, word_count)
        label = rng.choice(["yes", "no"])
        for variant in range(4):
            text = original.copy()
            if variant:
                text[rng.integers(word_count)] = rng.choice(words)
            rows.append({"text": separator.join(text), "label": label, "family": family})
    return pd.DataFrame(rows)


def make_templated(kind, row_count, seed):
    rng = np.random.default_rng(seed)
    templates = {
        "one slot": lambda: f"Please book me a flight to city{rng.integers(10**6)} for tomorrow morning",
        "slot grid": lambda: "The customer c{} ordered a new p{} in s{} last week".format(*rng.integers(12, size=3)),
        "boilerplate": lambda: f"{BOILERPLATE} {' '.join(rng.choice(WORDS, 6))}",
    }
    texts = [templates[kind]() for _ in range(row_count)]
    return pd.DataFrame({"text": texts, "label": rng.choice(["yes", "no"], row_count)})


@pytest.fixture
def prepare_tables(prepare_frames):
    return partial(prepare_frames, folds=4, id=None, target="label")


FAMILY_TABLES = {
    "6 words": lambda: make_families(6),
    "12 words": lambda: make_families(12),
    "200 words": lambda: make_families(200),
    "without the originals": lambda: make_families(12).query("index % 4 > 0"),
    "chinese after a digit": lambda: make_families(12, HAN_WORDS, "").assign(text=lambda rows: "1" + rows["text"]),
    "after boilerplate": lambda: make_families(12).assign(text=lambda rows: BOILERPLATE + " " + rows["text"]),
}


@pytest.mark.parametrize("kind", FAMILY_TABLES)
def test_prepare_keeps_near_duplicates_in_one_fold(prepare_tables, kind):
    table = FAMILY_TABLES[kind]()
    train = prepare_tables(table).train
    assert pd.Series(train.fold_ids).groupby(table["family"].to_numpy()).nunique().max() == 1
    assert train.frame["group"].nunique() == 200
    assert np.ptp(np.bincount(train.fold_ids)) <= 4


def test_prepare_leaves_near_duplicates_out_of_the_holdout_only(prepare_tables):
    table = make_families(12)
    is_variant = table.index % 4 > 0
    new_rows = make_families(12, family_count=10, seed=1)
    prepared = prepare_tables(table[~is_variant], pd.concat([table[is_variant], new_rows]))
    assert prepared.test.labeled_mask.tolist() == [False] * 600 + [True] * 40
    assert (prepared.train.fold_ids == prepare_tables(table[~is_variant]).train.fold_ids).all()


@pytest.mark.parametrize("kind", ["one slot", "slot grid", "boilerplate"])
@pytest.mark.parametrize("row_count", [40, 600])
def test_prepare_does_not_collapse_templated_texts(prepare_tables, kind, row_count):
    train = make_templated(kind, row_count, seed=0)
    test = make_templated(kind, 100, seed=1)
    prepared = prepare_tables(train, test[~test["text"].isin(train["text"])])
    assert prepared.train.frame["group"].nunique() >= train["text"].nunique() / 2
    assert np.ptp(np.bincount(prepared.train.fold_ids)) <= 2
    assert prepared.test.labeled_mask.mean() > 0.7


def test_prepare_groups_near_duplicates_only_under_the_same_context(prepare_tables):
    table = make_families(12, family_count=50)
    table["prompt"] = np.where(table.index % 4 < 3, "Describe the weather.", "Name a colour.")
    groups = prepare_tables(table, context=["prompt"]).train.frame["group"].to_numpy().reshape(-1, 4)
    assert (groups[:, :3] == groups[:, :1]).all()
    assert (groups[:, 3] != groups[:, 0]).all()


def test_prepare_never_merges_large_user_groups_and_reports_it(prepare_tables, capsys):
    table = make_families(12, family_count=50).drop_duplicates("text")
    table["author"] = table.index % 4
    folds = prepare_tables(table, group="author").train.fold_ids
    assert pd.crosstab(folds, table["author"].to_numpy()).astype(bool).sum(axis=1).tolist() == [1] * 4
    assert f"{len(table)} rows have a near duplicate in another group" in capsys.readouterr().err


def test_cluster_texts_links_reordered_and_truncated_copies():
    rng = np.random.default_rng(0)
    sentences = [" ".join(rng.choice(WORDS, 15)) for _ in range(4)]
    copies = [sentences, sentences[::-1], sentences[:3]]
    others = [[sentences[0], *rng.choice(WORDS, 45)] for _ in range(20)]
    clusters = cluster_texts([" ".join(parts) for parts in copies + others])
    assert len(set(clusters[:3])) == 1
    assert len(set(clusters)) == 21


def test_normalize_texts_ignores_only_case_spacing_and_punctuation():
    assert len(set(normalize_texts(["It's  fine.", "its fine", "IT\u2019S\u00a0FINE!"]))) == 1
    distinct_texts = ["ok \U0001f600", "ok \U0001f621", ":)", ":(", "\u0915\u093f", "\u0915\u0940", "1+1", "11", ""]
    distinct_texts += ["great :)", "great :(", "-5 stars", "5 stars", "1.0/10", "10/10"]
    assert len(set(normalize_texts(distinct_texts))) == len(distinct_texts)
