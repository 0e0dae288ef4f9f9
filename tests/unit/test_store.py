"""The content-addressed store, its keys and the staging directory."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

from foldwise.config.members import TfidfConfig
from foldwise.core.content_hash import hash_content
from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.core.staging import open_staging_directory
from foldwise.core.store import Store, compute_store_key, copy_stored_files

ENTRY_BYTES = 100_000


@dataclass
class Inputs:
    value: object
    description: str = field(default="", compare=False)


def write_entry(store, name, delay=0.0):
    """Complete the entry `name`, and return whether it was complete already."""
    key = compute_store_key(name)
    with store.limit_size([key]), store.open_entry(key, name) as entry:
        time.sleep(delay)
        if not entry.is_complete:
            (entry.directory / "weights").write_bytes(bytes(ENTRY_BYTES))
    return entry.is_complete


def test_hash_content_distinguishes_values_types_and_structure():
    values = [
        *[None, "None", 1, 1.0, True, "1", ["a", "b"], ["ab"], [["a"], "b"], [["a", "b"]], {"a": "b"}],
        *[np.zeros((2, 1)), np.zeros((1, 2)), np.zeros((2, 1), np.int64), np.full((2, 1), np.nan)],
        *[pd.DataFrame({"a": ["x"]}), pd.DataFrame({"a": ["y"]}), pd.DataFrame({"b": ["x"]})],
        *[TfidfConfig(), TfidfConfig(c=2), Inputs(1), Inputs(2)],
    ]
    assert len(set(map(hash_content, values))) == len(values)
    assert hash_content(Inputs(1, "a")) == hash_content(Inputs(1, "b"))


def test_hash_content_reads_a_path_by_content(tmp_path):
    for name, content in {"a": "x", "b": "x", "c": "y"}.items():
        (tmp_path / name).write_text(content)
    assert hash_content(tmp_path / "a") == hash_content(tmp_path / "b") != hash_content(tmp_path / "c")


@pytest.mark.parametrize("value", [print, np.array([None]), {1}])
def test_hash_content_rejects_unsupported_types(value):
    with pytest.raises(TypeError, match="does not support"):
        hash_content(Inputs(value))


def test_store_keeps_the_files_of_an_interrupted_entry(tmp_path):
    for was_interrupted in (False, True):
        with pytest.raises(InterruptedError), Store(tmp_path).open_entry("0" * 32, "a") as entry:  # noqa: PT012
            assert not entry.is_complete
            assert (entry.directory / "partial").exists() == was_interrupted
            (entry.directory / "partial").touch()
            raise InterruptedError


def test_store_discards_a_corrupt_entry(tmp_path):
    write_entry(Store(tmp_path), "a")
    next(tmp_path.rglob("weights")).write_bytes(b"")
    assert [write_entry(Store(tmp_path), "a") for _ in range(2)] == [False, True]


def test_store_is_unaffected_by_writes_to_a_copy(tmp_path):
    store = Store(tmp_path / "store")
    write_entry(store, "a")
    copy_stored_files(next(store.directory.rglob("weights")).parent, tmp_path / "output")
    (tmp_path / "output/weights").write_bytes(b"edited")
    assert write_entry(store, "a")


def test_store_evicts_the_least_recently_used_entries_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDWISE_STORE_GB", f"{2.5 * ENTRY_BYTES / 1e9:f}")
    (tmp_path / "entry-notes").mkdir()
    was_reused = [write_entry(Store(tmp_path), name, delay=0.02) for name in "abacab"]
    assert was_reused == [False, False, True, False, True, False]
    assert len(list(tmp_path.rglob("weights"))) == 2
    assert len(list(tmp_path.glob("*.lock"))) <= 2
    assert (tmp_path / "entry-notes").exists()


def test_store_spares_entries_that_are_in_use_or_about_to_be(tmp_path, monkeypatch):
    write_entry(Store(tmp_path), "a")
    monkeypatch.setenv("FOLDWISE_STORE_GB", "0")
    store = Store(tmp_path)
    with store.open_entry("0" * 32, "open") as entry:
        assert write_entry(store, "a")
        assert entry.directory.exists()
    assert not list(tmp_path.rglob("weights"))


def test_store_lets_one_of_concurrent_runs_train(tmp_path):
    with ThreadPoolExecutor(3) as executor:
        was_reused = executor.map(lambda _: write_entry(Store(tmp_path), "a", delay=0.1), range(3))
    assert sorted(was_reused) == [False, True, True]


@pytest.mark.parametrize(("name", "value"), [("FOLDWISE_STORE_GB", "20GB"), ("FOLDWISE_RETRAIN", "yes")])
def test_store_rejects_invalid_environment_variables(tmp_path, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=f"{name} must be .* got '{value}'"):
        Store(tmp_path)


def test_store_path_is_shared_only_with_temporary_experiments(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    assert ProjectPaths(tmp_path / ".dvc/tmp/exps/standalone/tmp1").store == tmp_path / ".scratch/store"
    assert ProjectPaths(tmp_path / "other").store == tmp_path / "other/.scratch/store"
    monkeypatch.setenv("FOLDWISE_STORE", str(tmp_path / "shared"))
    assert ProjectPaths(tmp_path / "other").store == tmp_path / "shared"


def test_staging_directory_replaces_the_output_only_on_success(tmp_path):
    arguments = (tmp_path / "scratch/member", tmp_path / "models/member")
    with open_staging_directory(*arguments) as directory:
        (directory / "fold0").touch()
    with pytest.raises(InterruptedError), open_staging_directory(*arguments) as directory:  # noqa: PT012
        (directory / "fold1").touch()
        raise InterruptedError
    assert list(tmp_path.rglob("fold?")) == [tmp_path / "models/member/fold0"]


def test_staging_directory_rejects_a_concurrent_run(tmp_path):
    with open_staging_directory(tmp_path / "scratch"), pytest.raises(UserError, match="another process"):
        open_staging_directory(tmp_path / "scratch").__enter__()
