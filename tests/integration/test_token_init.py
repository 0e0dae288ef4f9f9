"""`foldwise init` and `plan` for token classification."""

from pathlib import Path

import pytest

from foldwise.core.errors import UserError
from tests.support.cli import isolate_init, read_project_params, run_cli
from tests.support.entities import make_tagged_texts, write_conll, write_json_lines
from tests.support.planning import build_project_plans, create_planning_project

TEXTS = make_tagged_texts(24)
TOKEN_SETTINGS = {"data.task": "token_classification", "metric": "entity_f1"}


@pytest.mark.parametrize(
    ("name", "columns"),
    [("eng.txt", ["tokens", "tags"]), ("a.jsonl", ["tokens", "tags"]), ("b.jsonl", ["text", "entities"])],
)
def test_init_recognizes_entities_and_takes_plain_text_for_test_and_corpus(tmp_path, monkeypatch, name, columns):
    isolate_init(monkeypatch, tmp_path, commits=False)
    (write_conll if name.endswith(".txt") else write_json_lines)(TEXTS[["id", *columns]], Path(name))
    make_tagged_texts(5, 1)[["id", "text"]].to_csv("new.csv", index=False)
    make_tagged_texts(5, 2)[["text"]].to_csv("corpus.csv", index=False)
    run_cli("init", "project", "--train", name, "--test", "new.csv", "--external", "corpus.csv")
    params = read_project_params()
    assert (params.data.task, params.metric) == ("token_classification", "entity_f1")
    assert [params.data.text, *params.data.target] == columns
    assert params.data.id == (None if name.endswith(".txt") else "id")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.spans": {"document": "id"}}, "finds the spans itself"),
        ({"data.text": ["text", "mood"]}, "tags one text column"),
        ({"data.target": ["liked", "mood"]}, "takes one target"),
        ({"data.symmetric": True}, "symmetric"),
        ({"metric": "accuracy"}, "Choose from 'entity_f1'"),
        ({"span_encoding": "markers"}, "no effect"),
        ({"long_texts": "start"}, "always use windows"),
    ],
)
def test_plan_rejects_settings_that_do_not_apply_to_words(tmp_path_factory, changes, message):
    project = create_planning_project(tmp_path_factory)
    project.set_params(TOKEN_SETTINGS | changes)
    with pytest.raises(UserError, match=message):
        build_project_plans(project)
