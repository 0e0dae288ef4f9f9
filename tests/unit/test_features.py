"""Feature extraction for the stacker."""

import numpy as np
import pandas as pd
import pytest

from foldwise.config.plans import StackPlan
from foldwise.ensemble.features import TOPIC_FEATURE, FeatureExtractor
from foldwise.ensemble.prediction_features import compute_aggregate_features, compute_topic_statistics

SPANS = pd.DataFrame(
    {
        "document": ["a", "b", "a", "a"],
        "document_text": ["one two three", "four", "one two three", "one two three"],
        "text": ["three", "four", "one", "two"],
        "start": [8, 0, 0, 4],
        "end": [13, 4, 3, 7],
        "type": ["claim", "claim", "lead", "claim"],
    }
)


def fit_extractor(frame, stack=None, **inputs):
    return FeatureExtractor.fit(frame, StackPlan(stack=stack or {}, inputs=inputs, seed=0))


def test_text_statistics_describe_each_row():
    features = FeatureExtractor().transform(pd.DataFrame({"text": ["", 'Go, go! "Wonderfull" 42?\n\nDon\u2019t']}))
    assert np.isfinite(features).all(axis=None)
    assert features.loc[1, ["words", "sentences", "paragraphs", "quotation marks"]].tolist() == [6, 2, 2, 2]
    assert features.loc[1, ["distinct words", "misspellings"]].tolist() == [5, 1]


def test_context_features_count_quotes_ngrams_and_names():
    rows = pd.DataFrame(
        {"text": ['Zorblax said "the sea is wide" and "ea is"'], "context_0": ["The sea is wide, Zorblax."]}
    )
    features = fit_extractor(rows, context="source").transform(rows).iloc[0]
    assert features["passages quoted from 'source'"] == 1
    assert features["number of 3-word runs from 'source'"] == 2
    assert features["share of words from the context"] == 5 / 8
    assert features["misspellings"] == FeatureExtractor().transform(rows[["text"]])["misspellings"][0] - 1


def test_feature_extractor_encodes_user_columns_without_storing_their_values():
    train = pd.DataFrame({"text": "x", "number_0": [1.0, 2.0], "category_0": ["north school", "south school"]})
    extractor = fit_extractor(train, numbers="age", categories="school")
    features = extractor.transform(train.assign(category_0=["south school", "new"]))
    assert features["'school' (category)"].tolist() == [extractor.transform(train)["'school' (category)"][1], -1]
    assert features["'age'"].tolist() == [1, 2]
    assert "north" not in repr(extractor)


def test_span_features_follow_document_order():
    features = fit_extractor(SPANS).transform(SPANS)
    assert features["span number"].tolist() == [2, 0, 0, 1]
    assert features["spans of its type"].tolist() == [2, 1, 1, 2]
    assert features["document's words"].tolist() == [3, 1, 3, 3]
    aggregates = compute_aggregate_features(np.array([[30.0], [5], [10], [20]]), features, [], [0])
    np.testing.assert_array_equal(aggregates["previous span's prediction"][:, 0], [20, np.nan, np.nan, 10])
    np.testing.assert_array_equal(aggregates["next span's prediction"][:, 0], [np.nan, np.nan, 20, 30])
    assert aggregates["document's mean prediction"][:, 0].tolist() == [20, 5, 20, 20]


def test_transform_out_of_fold_hides_a_topic_that_is_independent_of_the_text():
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"text": [" ".join(f"w{n}" for n in rng.integers(999, size=20)) for _ in range(300)]})
    train = train.assign(topic=rng.choice(["a", "b"], 300), fold=np.arange(300) % 3)
    predicted_topics = fit_extractor(train).transform_out_of_fold(train, seed=0)[TOPIC_FEATURE]
    assert (predicted_topics == (train["topic"] == "b")).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("has_topic_column", [False, True])
def test_topic_features_of_new_texts_use_the_stored_statistics(has_topic_column):
    rng = np.random.default_rng(0)
    words = [["car", "road", "fuel", "drive"], ["vote", "state", "senate", "poll"]]
    train = pd.DataFrame({"text": [" ".join(rng.choice([*words[row % 2], "the"], 9)) for row in range(40)]})
    extractor = (
        fit_extractor(train.assign(topic=["cars", "votes"] * 20))
        if has_topic_column
        else fit_extractor(train, {"topics": 2})
    )
    statistics = compute_topic_statistics(np.resize([[1.0], [7.0]], (40, 1)), extractor.transform(train))
    features = extractor.transform(pd.DataFrame({"text": ["a senate poll", "my car needs fuel", "unheard"]}))
    assert compute_aggregate_features(np.zeros((3, 1)), features, statistics, [0])["topic's mean"][:2, 0].tolist() == [
        7,
        1,
    ]
    assert features[TOPIC_FEATURE][0] != features[TOPIC_FEATURE][1]
