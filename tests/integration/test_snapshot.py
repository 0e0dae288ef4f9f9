"""A loaded Predictor never mixes two models, whatever happens to its directory."""

import gc
import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

from foldwise import Predictor, UserError
from foldwise.core.files import read_json
from foldwise.inference.manifest import write_manifest
from foldwise.members.kinds import network

FIXTURES = Path(__file__).parents[1] / "fixtures/format1/regression"
ROWS = pd.read_csv(FIXTURES / "input.csv")


def copy_with_other_weights(source, destination):
    """Write a valid model with the files of `source`, in which every floating-point tensor is halved."""
    shutil.copytree(source, destination, dirs_exist_ok=True)
    for path in destination.rglob("*.safetensors"):
        tensors = load_file(source / path.relative_to(destination))
        halved = {
            name: array / 2 if array.dtype.kind == "f" and array.ndim else array for name, array in tensors.items()
        }
        save_file(halved, path.with_suffix(".new"), metadata={"format": "pt"})
        path.write_bytes(path.with_suffix(".new").read_bytes())
        path.with_suffix(".new").unlink()
    content = read_json(destination / "model.json")["content"]
    (destination / "model.json").unlink()
    write_manifest(destination, content)


def replace_directory(directory):
    shutil.rmtree(directory)
    copy_with_other_weights(FIXTURES / directory.name, directory)


@pytest.fixture(autouse=True)
def _hold_weights_by_descriptor(monkeypatch):
    """Treat the fixtures' weight files as large, as real ones are."""
    monkeypatch.setattr("foldwise.inference.snapshot.MAX_IN_MEMORY_BYTES", 4000)


@pytest.fixture(scope="module")
def expected():
    return {name: Predictor.load(FIXTURES / name).predict(ROWS) for name in ("stack", "refit", "distilled")}


@pytest.mark.parametrize(
    ("name", "change", "was_used"),
    [
        ("stack", replace_directory, False),
        ("stack", replace_directory, True),
        ("stack", shutil.rmtree, False),
        ("distilled", shutil.rmtree, False),
    ],
)
def test_predictor_keeps_its_model_after_the_directory_changes(expected, tmp_path, name, change, was_used):
    directory = shutil.copytree(FIXTURES / name, tmp_path / name)
    predictor = Predictor.load(directory)
    if was_used:
        predictor.predict(ROWS)
    change(directory)
    pd.testing.assert_frame_equal(predictor.predict(ROWS), expected[name])


def test_predictor_repeats_a_call_during_which_the_directory_changed(expected, tmp_path, monkeypatch):
    directory = shutil.copytree(FIXTURES / "refit", tmp_path / "refit")
    predictor = Predictor.load(directory)
    original_predict = network.MEMBER.predict_folds

    def predict_after_replacement(member, *arguments):
        if member.directory.is_relative_to(directory):
            replace_directory(directory)
        return original_predict(member, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(network.MEMBER, "predict_folds", predict_after_replacement)
        pd.testing.assert_frame_equal(predictor.predict(ROWS), expected["refit"])
    assert not Predictor.load(directory).predict(ROWS).equals(expected["refit"])


def test_predictor_raises_after_its_weights_are_overwritten_in_place(tmp_path):
    directory = shutil.copytree(FIXTURES / "refit", tmp_path / "refit")
    predictor = Predictor.load(directory)
    copy_with_other_weights(FIXTURES / "refit", directory)
    with pytest.raises(UserError, match=r"overwritten in place.*Predictor\.load again"):
        predictor.predict(ROWS)


def test_pickled_predictor_keeps_its_model_or_raises(expected, tmp_path):
    directory = shutil.copytree(FIXTURES / "refit", tmp_path / "refit")
    predictor = Predictor.load(directory)
    predictor.predict(ROWS)
    pickled_before = pickle.dumps(predictor)
    replace_directory(directory)
    with pytest.raises(UserError, match="holds another model"):
        pickle.loads(pickled_before)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(predictor)).predict(ROWS), expected["refit"])


def test_predictor_copies_files_only_after_a_change_and_removes_the_copy(tmp_path, monkeypatch):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    directory = shutil.copytree(FIXTURES / "refit", tmp_path / "refit")
    predictor = Predictor.load(directory)
    predictor.predict(ROWS)
    assert not list(temporary_directory.glob("foldwise-*"))
    shutil.rmtree(directory)
    predictor.predict(ROWS)
    assert len(list(temporary_directory.glob("foldwise-*"))) == 1
    del predictor
    gc.collect()
    assert not list(temporary_directory.glob("foldwise-*"))
