"""Reading, deduplicating and planning `data.auxiliary`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from foldwise.core.errors import UserError
from tests.support.planning import build_project_plans, create_planning_project
from tests.support.tiny_models import make_reviews, save_vectors

TRAIN = make_reviews(30)
OTHER = make_reviews(10, seed=2)[["text", "liked", "score"]]


@pytest.fixture
def read_auxiliary(prepare_frames):
    def read(frame, train=TRAIN, test=None, **data):
        frame.to_csv("data/raw/other.csv", index=False)
        return prepare_frames(train, test, **{"auxiliary": ["other.csv"]} | data).auxiliary

    return read


@pytest.fixture
def project(tmp_path_factory):
    project = create_planning_project(tmp_path_factory)
    project.write("other.csv", OTHER)
    project.set_params({"data.auxiliary": ["other.csv"]})
    return project


def test_auxiliary_rows_lose_near_duplicates_of_training_and_test_texts(read_auxiliary):
    long_text = " ".join(f"word{index}" for index in range(40))
    train = TRAIN.copy()
    train.loc[:2, "text"] = [long_text, "the cat sat on mats", "a text without any label"]
    train.loc[2, "liked"] = None
    test = make_reviews(5, seed=1)
    duplicates = [
        f"a quotation in other words: {' '.join(long_text.split()[:14])}",
        "the cat sat on rugs",
        "A text, without any label!",
        test["text"][0].upper(),
    ]
    other = pd.concat([pd.DataFrame({"text": duplicates, "liked": "yes"}), OTHER])
    rows = read_auxiliary(other, train, test)
    assert rows.frame["text"].tolist() == OTHER["text"].tolist()
    assert rows.values[:, 1].tolist() == (OTHER["liked"] == "yes").tolist()


def test_auxiliary_tables_have_their_own_format_and_need_no_stacker_columns(read_auxiliary):
    Path("data/raw/old.csv").write_bytes("очень хорошо,YES,2\nno label,,\n".encode("cp1251"))
    source = {"path": "old.csv", "encoding": "cp1251", "columns": ["text", "liked", "length"]}
    rows = read_auxiliary(OTHER, auxiliary=["other.csv", source], weight="length", numbers=["stars"])
    assert rows.frame["text"].tolist() == [*OTHER["text"], "очень хорошо"]
    assert rows.frame["id"].is_unique
    assert rows.sample_weights.tolist() == [1] * 10 + [2]
    assert rows.values[-1].tolist() == [0, 1]


def test_auxiliary_labels_are_not_treated_as_placeholders(read_auxiliary):
    data = {"task": "regression", "target": "stars", "metric": "rmse"}
    np.testing.assert_array_equal(read_auxiliary(OTHER.assign(stars=-1), **data).values, np.full((10, 1), -1))


def test_auxiliary_rows_in_training_groups_are_reported(read_auxiliary, caplog):
    read_auxiliary(OTHER.assign(stars=[1, 2] + [9] * 8), group="stars")
    assert "other.csv: 2 rows share a data.group value" in caplog.text


@pytest.mark.parametrize(
    ("frame", "data", "message"),
    [
        (OTHER.assign(liked=["yes", "yess"] * 5), {}, r"other.csv.*3: 'yess' in column 'liked' is not a known class"),
        (OTHER.assign(mood=["glad", "Glad"] * 5), {"target": "mood"}, "other.csv.*could be one class or two"),
        (OTHER.drop(columns="liked"), {}, "other.csv has no column 'liked'"),
        (OTHER.assign(liked=""), {}, "other.csv has no labeled row"),
        (OTHER.assign(text=""), {}, "other.csv: column 'text' is blank"),
        (OTHER[:0], {}, "other.csv has no labeled row"),
        (OTHER.assign(length=0), {"weight": "length"}, "other.csv.*must hold a weight above 0"),
        (OTHER.assign(score="high"), {"task": "regression", "target": "score", "metric": "rmse"}, "other.csv.*high"),
        (TRAIN, {}, "other.csv: every labeled row repeats.*data.auxiliary"),
    ],
)
def test_prepare_rejects_an_invalid_auxiliary_table(read_auxiliary, frame, data, message):
    with pytest.raises(UserError, match=message):
        read_auxiliary(frame, **data)


def test_auxiliary_plan_overrides_the_members_optimizer_keys(project):
    save_vectors(project.raw / "vectors.txt", informative=True)
    members = {
        "a": {"backbone": "tiny", "seeds": 2, "reinit_layers": 1},
        "b": {"backbone": "tiny", "auxiliary": {"epochs": 0}},
        "c": {"vectors": "vectors.txt", "width": 4},
    }
    project.set_params({"members": members, "auxiliary.lr": 0.5, "refit": ["a"], "average": ["a"], "epochs": 2})
    plans = build_project_plans(project)
    training = plans["auxiliary/a"].config.training
    assert (training.lr, training.epochs, training.seeds) == (0.5, 2, 1)
    assert plans["auxiliary/b"].config is None
    assert plans["auxiliary/c"].config.training.lr == 2e-3
    stages = ["finetune/a", "student/student1/a", "refit/a", "finetune/b"]
    assert [plans[stage].config.starts_from_auxiliary for stage in stages] == [True, True, True, False]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.auxiliary": ["othr.csv"]}, "auxiliary: .*othr.csv does not exist"),
        ({"data.auxiliary": ["other.csv"] * 2}, "auxiliary: must not contain duplicates"),
        ({"auxiliary.awp_start": 0.5}, "awp_start: awp is 0"),
    ],
)
def test_build_plans_rejects_invalid_auxiliary_settings(project, changes, message):
    project.set_params(changes)
    with pytest.raises(UserError, match=message):
        build_project_plans(project)
