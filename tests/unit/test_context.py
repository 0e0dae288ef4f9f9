"""Context columns and lookup tables."""

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import UserError
from tests.support.tiny_models import make_reviews


def test_lookup_table_supplies_topics_without_context(prepare_frames, tmp_path):
    table = make_reviews(30)
    stars = table["stars"].unique()
    pd.DataFrame({"stars": stars, "subject": stars % 2}).to_csv(tmp_path / "data/raw/subjects.csv")
    prepared = prepare_frames(table, topic="subject", lookup={"tables": "subjects.csv", "key": "stars"})
    assert prepared.train.frame["topic"].tolist() == list(map(str, table["stars"] % 2))


def test_lookup_table_supplies_context_and_numbers(prepare_frames, tmp_path):
    prompts = tmp_path / "data/raw/prompts.csv"
    lookup = {"tables": "prompts.csv", "key": "stars"}
    prompts.write_text("stars,question,level\n1,One?,10\n2,Two?,20\n3,Three?,\n 4 ,Four?,40\n")
    table = make_reviews(30)
    frame = prepare_frames(table, context=["question", "mood"], numbers="level", lookup=lookup).train.frame
    assert frame["context_0"].tolist() == [["One?", "Two?", "Three?", "Four?"][stars - 1] for stars in table["stars"]]
    assert frame["context_1"].tolist() == table["mood"].tolist()
    np.testing.assert_array_equal(frame["number_0"], 10 * table["stars"].mask(table["stars"] == 3))
    with pytest.raises(UserError, match=r"train\.csv, line 2: stars '7' is not in"):
        prepare_frames(table.assign(stars=7), context="question", lookup=lookup)
    prompts.write_text(prompts.read_text() + "2,Other?,20\n")
    with pytest.raises(UserError, match=r"prompts\.csv, line 6: '2' is listed again"):
        prepare_frames(table, context="question", lookup=lookup)


def test_prepare_does_not_group_equal_texts_with_different_contexts(prepare_frames):
    table = make_reviews(30).assign(question=lambda rows: rows["text"], text="yes")
    assert prepare_frames(table, context="question").train.frame["group"].nunique() == 30
