"""Preparation of text pairs: folds, duplicates, corpora and preference labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from foldwise.config.data import CorpusConfig, InputConfig
from foldwise.config.plans import CorpusPlan
from foldwise.core.errors import UserError
from foldwise.data.corpus import build_external_corpus, build_mlm_corpus
from foldwise.data.labels.preference import find_preference_classes
from foldwise.data.shared_texts import group_shared_texts, list_pair_texts
from foldwise.neural.training.targets import WeightedTargets
from foldwise.tasks.base import Thresholds
from foldwise.tasks.preference import PreferenceTask
from foldwise.tasks.scoring import Evaluator
from tests.support.pairs import WINNER_COLUMNS, make_pairs, swap_texts, to_member_frame
from tests.support.training import make_training_config

TEXTS = ["response_a", "response_b"]
PREFERENCE = {"task": "preference", "text": TEXTS, "target": "winner"}
PAIRS = make_pairs(36)


def link_pairs(component_size):
    """Return `PAIRS` as chains of `component_size` rows, in which each second text is the next row's first."""
    is_linked = (PAIRS.index + 1) % component_size > 0
    return PAIRS.assign(response_b=PAIRS["response_a"].shift(-1).str.upper().where(is_linked, PAIRS["response_b"]))


@pytest.mark.parametrize("component_size", [3, 12])
def test_pairs_that_share_a_text_stay_in_one_fold(prepare_frames, capsys, component_size):
    fold_ids = prepare_frames(link_pairs(component_size), **PREFERENCE).train.fold_ids
    assert not np.ptp(fold_ids.reshape(-1, component_size), axis=1).any()
    assert np.bincount(fold_ids).tolist() == [12] * 3
    assert "share a text" not in capsys.readouterr().err


def test_giant_component_is_split_and_its_overlap_is_reported(prepare_frames, capsys):
    fold_ids = prepare_frames(link_pairs(36), **PREFERENCE).train.fold_ids
    boundaries = np.flatnonzero(np.diff(fold_ids))
    assert f"{len({*boundaries, *boundaries + 1})} of 36 pairs" in capsys.readouterr().err
    assert np.bincount(fold_ids).min() >= 9


def test_blank_texts_link_no_pairs():
    assert (
        len(set(group_shared_texts(list_pair_texts(to_member_frame(PAIRS).assign(text=" ")), np.arange(36), 3))) == 36
    )


def test_holdout_drops_swapped_training_pair_and_reports_shared_text(prepare_frames, capsys):
    test = pd.concat([swap_texts(PAIRS[:1]), PAIRS[1:2].assign(response_b="new"), make_pairs(6, seed=1)])
    assert prepare_frames(PAIRS, test, **PREFERENCE).test.labeled_mask.tolist() == [False] + [True] * 7
    assert "2 of 8 pairs share a text with a training pair" in capsys.readouterr().err


def test_pair_corpus_drops_known_texts_and_mlm_reads_each_text(tmp_path):
    external = make_pairs(3, seed=1)
    external.loc[1, "response_b"] = PAIRS["response_a"][0]
    external.to_csv(tmp_path / "external.csv", index=False)
    inputs = InputConfig(text=TEXTS)
    corpora = [{"path": "external.csv"}]
    plan = CorpusPlan(inputs=inputs, external=corpora, generated_weight=None, corpus=CorpusConfig(), seed=0)
    train = to_member_frame(PAIRS[:4]).drop(columns="id")
    corpus = build_external_corpus(plan, Path(tmp_path), train, train[:0])
    assert corpus[["text", "text_pair"]].to_numpy().tolist() == external.loc[[0, 2], TEXTS].to_numpy().tolist()
    assert len(build_mlm_corpus(train, corpus)) == 12


@pytest.mark.parametrize(
    ("labels", "columns", "expected"),
    [
        (["tie", "model_b", "model_a"], TEXTS, ["model_a", "model_b", "tie"]),
        (["model_a", "model_b"], TEXTS[::-1], ["model_b", "model_a"]),
        (["a2", "a1"], ["a1", "a2"], ["a1", "a2"]),
        (["B", "A", "Draw"], ["text1", "text2"], ["A", "B", "Draw"]),
        (["1", "0"], ["response_0", "response_1"], ["0", "1"]),
        (["second", "first"], ["old", "new"], ["first", "second"]),
        (["0", "1"], ["text1", "text2"], []),
        (["yes", "no"], TEXTS, []),
    ],
)
def test_find_preference_classes_matches_labels_to_texts(labels, columns, expected):
    assert find_preference_classes(labels, columns) == expected


@pytest.mark.parametrize(
    "settings",
    [{}, {"target": WINNER_COLUMNS}, {"target": WINNER_COLUMNS[::-1]}, {"target": "code", "classes": ["1", "2", "0"]}],
    ids=str,
)
def test_preference_label_layouts_give_equal_labels(prepare_frames, settings):
    train, test = (
        pairs.assign(code=pairs[WINNER_COLUMNS] @ [1, 2, 0], winner=pairs["winner"].replace("tie", "tie (bothbad)"))
        for pairs in (PAIRS, make_pairs(9, seed=1))
    )
    train.loc[train["winner_tie"].idxmax(), "winner"] = "tie"
    prepared = prepare_frames(train, test.replace("tie (bothbad)", "Tie"), **PREFERENCE | settings)
    assert prepared.train.values.tolist() == train[WINNER_COLUMNS].to_numpy().tolist()
    assert prepared.test.values.tolist() == test[WINNER_COLUMNS].to_numpy().tolist()


def test_preference_accepts_table_whose_first_text_always_wins(prepare_frames):
    prepared = prepare_frames(PAIRS.assign(winner="a"), **PREFERENCE, classes=["a", "b"])
    assert prepared.train.values.tolist() == [[1, 0]] * 36


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"winner": [*PAIRS["winner"][:3], "model_c", *PAIRS["winner"][4:]]}, {}, "line 5: 'model_c' in column"),
        ({"winner": [0, 1] * 18}, {}, "do not name both of the texts.*data.classes"),
        ({}, {"classes": ["a", "b", "c", "d"]}, "data.classes in params.yaml must have two or three names"),
        ({"winner_tie": 1}, {"target": WINNER_COLUMNS}, r"line \d+: .* must sum to 1"),
        ({"winner": "a"}, {"classes": ["a", "b"], "metric": "auc"}, "one of the two texts never wins"),
        ({"response_b": " "}, {}, "column 'response_b' is blank"),
    ],
)
def test_prepare_rejects_invalid_preferences(prepare_frames, changes, settings, message):
    with pytest.raises(UserError, match=message):
        prepare_frames(PAIRS.assign(**changes), **PREFERENCE | settings)


def test_preference_metrics_equal_scikit_learn():
    rng = np.random.default_rng(0)
    task = PreferenceTask(["y"], ["a", "b", "tie"])
    classes = rng.integers(3, size=60)
    values = rng.dirichlet(np.ones(3), 60)
    expected = {
        "log_loss": metrics.log_loss(classes, values),
        "accuracy": metrics.accuracy_score(classes, values.argmax(1)),
        "macro_f1": metrics.f1_score(classes, values.argmax(1), average="macro"),
        "auc": metrics.roc_auc_score(classes, values, multi_class="ovr"),
    }
    arrays = (task.encode_labels(classes), values, task.encode_labels(values.argmax(1)))
    assert {name: Evaluator(task, name).score(*arrays) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("class_count", [2, 3])
def test_preference_thresholds_treat_both_texts_equally(class_count):
    rng = np.random.default_rng(0)
    task = PreferenceTask(["y"], ["a", "b", "tie"][:class_count])
    y_true = task.encode_labels(rng.integers(class_count + 3, size=60).clip(3) - 3)
    candidates = task.list_threshold_candidates(y_true, rng.dirichlet(np.ones(class_count), 60))
    assert {candidate.divisors[0] == candidate.divisors[1] for candidate in candidates} == {True}


def test_constant_preference_scores_chance_when_first_text_always_wins():
    task = PreferenceTask(["y"], ["a", "b"])
    values = np.full((10, 2), 0.5)
    y_true = task.encode_labels(np.zeros(10, int))
    assert Evaluator(task, "accuracy").score(y_true, values, task.apply_thresholds(values, Thresholds())) == 0.5


def test_balanced_preference_weights_ignore_position_of_winner():
    task = PreferenceTask(["y"], ["a", "b", "tie"])
    labels = task.encode_labels(np.array([0, 0, 0, 1, 2]))
    weights = WeightedTargets.from_labels(task, make_training_config(class_weights="balanced"), labels).weights
    assert weights / weights[0] == pytest.approx([1, 1, 1, 1, 2])
