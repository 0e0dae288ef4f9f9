"""Validation of the `generate` section."""

import pytest

from foldwise.core.errors import UserError
from tests.support.generation import save_plan


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": {"spans": {"document": "essay"}}}, "span task"),
        ({"data": {"context": ["question"]}}, "no entry for 'question'"),
        ({"data": {"context": ["question"]}, "context": {"questoin": "topic"}}, "Did you mean 'question'"),
        ({"answer_prompt": "{topic} {qualty}"}, "Did you mean 'quality'"),
        ({"answer_prompt": "{topic.__class__}"}, "cannot hold"),
        ({"answer_prompt": "${topic}"}, "plain braces"),
        ({"answer_prompt": "Write."}, "nothing to answer"),
        ({"topic_prompt": "{source}"}, "cannot hold"),
        ({"source_prompt": "Write."}, "lacks {topic}"),
        ({"answer_prompt": "{topic}", "source_prompt": "On {topic}"}, "`source_prompt` has no effect"),
        ({"answer_prompt": "{topic}", "examples": 2}, "`examples` has no effect"),
        ({"answer_prompt": "{topic}", "qualities": ["a"]}, "`qualities` has no effect"),
        ({"batch_size": 2}, "`batch_size` has no effect"),
        ({"url": None, "concurrency": 2}, "`concurrency` has no effect"),
        ({"extra_body": "top_p: 1"}, "must be a JSON object"),
        ({"extra_body": '{"stream": true}'}, "the stage sets"),
        ({"weight": 2}, "`weight` has no effect"),
        ({"url": "http://me:secret@127.0.0.1/v1"}, "must not contain credentials"),
        ({"url": "http://127.0.0.1/v1?key=secret"}, "must not contain credentials"),
        ({"url": "127.0.0.1:8000"}, "must be an HTTP or HTTPS URL"),
        ({"url": "http://127.0.0.1:secret/v1"}, "must be an HTTP or HTTPS URL"),
        ({"url": "http://127.0.0.1/v1/chat/completions"}, "base address"),
        ({"key_variable": "hf_secret"}, "name of an environment variable"),
    ],
)
def test_plan_generation_rejects_invalid_settings(settings, message):
    with pytest.raises(UserError, match=message) as error_info:
        save_plan(**{"url": "http://127.0.0.1/v1", "model": "mock"} | settings)
    assert "secret" not in str(error_info.value)
