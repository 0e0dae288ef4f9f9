"""`foldwise init` on files of text pairs and of preferences."""

from pathlib import Path

import pytest

from foldwise.core.paths import ProjectPaths
from foldwise.planning.plan_builder import build_plans
from foldwise.project.defaults import DatasetSize, choose_initial_config
from tests.support.cli import isolate_init, read_project_params, run_cli, run_init
from tests.support.pairs import WINNER_COLUMNS, make_pairs

PAIRS = make_pairs(24)
TEXTS = ["response_a", "response_b"]


@pytest.fixture(autouse=True)
def _isolate_init(monkeypatch, tmp_path):
    isolate_init(monkeypatch, tmp_path, commits=False)


@pytest.mark.parametrize(
    ("names", "is_symmetric"),
    [
        (["question1", "question2", "is_duplicate"], True),
        (["Sentence A", "Sentence B", "relatedness_score"], True),
        (["premise", "hypothesis", "label"], False),
        (["text", "text_pair", "label"], False),
    ],
)
def test_init_recognizes_pair_by_column_names(names, is_symmetric):
    run_init(PAIRS[[*TEXTS, "gap"]].set_axis(names, axis=1))
    data = read_project_params().data
    assert (data.text, data.target, data.symmetric) == (names[:2], names[2:], is_symmetric)


def test_init_prefers_column_named_text_to_pair():
    run_init(PAIRS[["prompt", *TEXTS, "gap"]].rename(columns={"prompt": "text"}))
    assert read_project_params().data.text == "text"


def test_init_names_columns_of_headerless_pair_file_and_keeps_first_row():
    PAIRS[["gap", *TEXTS]].to_csv("train.csv", index=False, header=False)
    output = run_cli("init", "project", "--train", "train.csv", "--symmetric")
    data = read_project_params().data
    assert (data.columns, data.text, data.task) == (["target", "text1", "text2"], ["text1", "text2"], "regression")
    assert data.symmetric
    assert "the file has no header row" in output


@pytest.mark.parametrize("targets", [["winner"], WINNER_COLUMNS])
def test_init_recognizes_preferences_with_prompt(targets):
    run_init(PAIRS[["id", "prompt", *TEXTS, *targets]].assign(model_a="alpha-7b", model_b="beta-13b"))
    params = read_project_params()
    data = params.data
    assert (data.task, data.text, data.context, data.target) == ("preference", TEXTS, ["prompt"], targets)
    assert params.metric == "log_loss"
    assert [member.pair_encoding for member in params.networks.values()] == ["cross", "cross", "bi"]


def test_init_reads_numeric_labels_of_pair_as_classes():
    run_init(PAIRS[TEXTS].assign(label=[1, 2] * 12))
    assert read_project_params().data.task == "classification"


@pytest.mark.parametrize("is_sentence_encoder", [False, True])
def test_init_adds_bi_encoder_only_for_sentence_encoder(backbone, is_sentence_encoder):
    if is_sentence_encoder:
        (backbone / "modules.json").write_text("[]")
    PAIRS[TEXTS].apply(lambda texts: texts.str[::-1]).to_csv("external.csv", index=False)
    options = ["--text", "response_b", "--text", "response_a", "--backbone", backbone, "--external", "external.csv"]
    run_init(PAIRS[[*TEXTS, "gap"]], *options)
    plans = build_plans(ProjectPaths(Path("project")))
    assert plans["prepare"].data.text == TEXTS[::-1]
    assert ("finetune/backbone-bi" in plans) == is_sentence_encoder
    assert [name for name, plan in plans.items() if getattr(plan, "pretraining", None)] == ["mlm/backbone"]


def test_gpu_default_takes_bi_encoder_from_sentence_encoder():
    (member,) = choose_initial_config(True, DatasetSize()).choose_bi_encoder(compares_texts=False).values()
    assert member["backbone"] == "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--text", "prompt", "--symmetric"], "--text: `symmetric` needs a text pair"),
        (["--text", "prompt", "--task", "preference"], "--text: preference needs a text pair"),
        (["--text", "prompt", "--text", "prompt"], "--text: names must be unique"),
        (["--task", "preference"], "Declare them with --class, in the order first text, second text"),
    ],
)
def test_init_rejects_invalid_pair_options(options, message):
    assert message in run_init(PAIRS[["prompt", *TEXTS]].assign(label=[0, 1] * 12), *options, succeeds=False)


def test_init_prefers_much_longer_column_to_pair():
    addresses = {"address_1": PAIRS["id"].astype(str) + " Upper Main Street", "address_2": "Flat on first floor"}
    run_init(PAIRS[["gap"]].assign(review=(PAIRS["prompt"] + " ") * 5, **addresses))
    assert read_project_params().data.text == "review"


def test_init_rejects_pair_from_series_of_three_texts():
    table = PAIRS[[*TEXTS, "prompt", "gap"]].rename(columns={"prompt": "response_c"})
    assert "the text could be any of" in run_init(table, succeeds=False)
