"""The `generate` stage: prompt chaining, filtering and the completion cache."""

import os
import subprocess
import sys
from threading import Event

import pandas as pd
import pytest

from foldwise.config.plans import GeneratePlan
from foldwise.core.dataset import save_frame
from foldwise.core.errors import UserError
from foldwise.core.files import has_skip_marker, read_json
from tests.support.generation import (
    PATHS,
    REQUEST_COUNT,
    ROOT,
    get_prompt,
    make_completion,
    make_error,
    run_mock_server,
    save_plan,
    start_stage_process,
)


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(monkeypatch):
    with run_mock_server(monkeypatch) as server:
        yield server


def read_counts():
    return read_json(PATHS.generated_corpus.with_name("counts.json"))


def test_generate_stage_feeds_corpus_and_sends_no_user_text(project, server):
    project.set_params(
        {"data.external": [], "generate": {"url": server.url, "model": "mock", "topics": 2, "answers": 3}}
    )
    project.set_params({"corpus.cut": False})
    project.repro("corpus")
    generated = pd.read_parquet(project.root / PATHS.generated_corpus)
    assert list(generated.columns) == ["text", "generated_by"]
    assert list(generated["generated_by"]) == ["mock"] * 6
    assert set(generated["text"]) == set(pd.read_parquet(project.root / PATHS.external_corpus)["text"])
    assert set(generated["text"]) < set(pd.read_parquet(project.root / PATHS.mlm_corpus)["text"])
    prompts = " ".join(map(get_prompt, server.bodies))
    for name in ("train.csv", "test.csv"):
        assert not any(text in prompts for text in pd.read_csv(project.raw / name)["text"])


def test_generate_stage_imports_no_backend_when_off():
    GeneratePlan(generation=None).save(PATHS.get_plan_path("generate"))
    code = (
        "import pathlib, sys, stages.generate as stage; stage.main(stage.ProjectPaths(pathlib.Path())); "
        "assert not {'torch', 'openai'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True, timeout=60)
    assert has_skip_marker(PATHS.generated_corpus.parent)


def test_generator_fills_context_columns_and_never_renders_completions(server):
    topic = "Why {source} and ${quality} and {0}?"
    source = r"Since {topic} \1 {{examples}}."
    server.script = lambda number, body: {1: make_completion(topic), 2: make_completion(source)}.get(number)
    rows = server.generate(
        {"context": ["passage", "title", "question"]},
        context={"question": "topic", "passage": "source", "title": "blank"},
        topics=1,
        qualities=["weak", "strong"],
        answer_prompt='{topic}|{source}|{quality}|{"a": 1}',
    )
    assert rows.filter(like="context_").to_numpy().tolist() == [[source, "", topic]] * 3
    assert set(rows.dtypes.astype(str)) == {"str"}
    prompts = sorted(map(get_prompt, server.bodies[2:]))
    assert prompts == [f'{topic}|{source}|{quality}|{{"a": 1}}' for quality in ("strong", "weak", "weak")]


def test_generator_skips_unused_source_texts(server):
    server.generate(answer_prompt="Answer {topic}")
    assert len(server.bodies) == REQUEST_COUNT - 2


def test_generator_includes_examples_and_drops_their_copies(server):
    save_frame(pd.DataFrame({"text": ["My own {topic} text."]}), PATHS.train_texts)
    server.script = lambda number, body: make_completion("my own {topic} text") if number == REQUEST_COUNT else None
    assert len(server.generate(examples=2)) == 5
    assert sum("My own {topic} text." in get_prompt(body) for body in server.bodies) == 6


def test_completion_cache_resumes_after_truncated_entry(server):
    stall_event = Event()
    server.script = lambda number, body: (stall_event.set() or server.stall()) if number == 7 else None
    save_plan(url=server.url, model="mock", concurrency=1)
    with start_stage_process() as process:
        stall_event.wait(60)
        process.kill()
    assert len(server.answered) == 6
    PATHS.completion_cache.write_bytes(PATHS.completion_cache.read_bytes()[:-9] + b"\xff\0")
    for _ in range(2):
        assert len(server.generate()) == 6
        assert len(server.answered) == REQUEST_COUNT + 1


def test_completion_cache_requests_only_new_completions(server):
    small = server.generate()
    large = server.generate(topics=3, answers=4)
    assert set(small["text"]) < set(large["text"])
    assert len(server.bodies) == 3 + 3 + 12
    server.generate(temperature=0.5)
    assert len(server.bodies) == 18 + REQUEST_COUNT


def test_generator_drops_counts_and_caches_unusable_completions(server):
    answers = [
        make_completion("Bees dance \ud83d."),
        make_completion("bees  DANCE"),
        make_completion(" \n"),
        make_completion(None),
        make_completion("I'm sorry, but I can't help with that."),
        make_completion(None, refusal="no"),
        make_error(400, code="content_filter"),
        make_completion("This is a poor answer about bees."),
        make_completion("Ants march. And th", "length"),
    ]
    server.script = lambda number, body: answers[number - 3] if number > 2 else None
    for _ in range(2):
        rows = server.generate(topics=1, answers=9, qualities=["poor"], concurrency=1)
        assert list(rows["text"]) == ["Bees dance .", "Ants march."]
    expected = {"asked": 9, "kept": 2, "refused": 3, "empty": 2, "repeated": 1, "graded": 1, "cut": 1}
    assert read_counts()["answers"] == expected
    assert len(server.bodies) == 11


def test_generator_raises_without_usable_completion(server):
    server.script = lambda number, body: make_completion("")
    with pytest.raises(UserError, match=r"no usable topic.*2 empty"):
        server.generate()


def test_generator_suggests_extra_body_if_server_does_not_sample(server, capsys):
    server.script = lambda number, body: (
        None if body.get("sample") is True or number < 5 else make_completion("The same.")
    )
    assert len(server.generate()) == 1
    assert "extra_body" in capsys.readouterr().err
    assert len(server.generate(extra_body='{"sample": true}')) == 6
