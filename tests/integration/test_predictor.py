"""Prediction with exported models, outside the project that trained them."""

import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from foldwise import Predictor, UserError
from foldwise.cli import app
from foldwise.core.files import read_json
from foldwise.inference import predictor as predictor_module
from foldwise.inference import snapshot_member
from tests.support.project import ROOT, Project
from tests.support.tiny_models import make_reviews


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    """A regression project in which the stack wins, with a refit and a distilled model."""
    project = Project.create(tmp_path_factory.mktemp("trained_project") / "project")
    project.write("train.csv", make_reviews(200))
    project.set_params({"data.task": "regression", "data.target": ["score", "length"], "metric": "rmse", "rounds": {}})
    project.set_params({"mlm.epochs": 0, "stack": {"trees": 60, "lr": 0.1}, "refit": ["a"]})
    project.set_params({"distill": {"backbone": "tiny", "epochs": 8, "int8_tolerance": 0.3}})
    project.repro()
    return project


@pytest.fixture
def model(trained_project, tmp_path):
    return shutil.copytree(trained_project.root / "models/final", tmp_path / "model", copy_function=shutil.copyfile)


def run_predict_command(*arguments):
    return CliRunner().invoke(app, ["predict", *map(str, arguments)])


def test_predict_command_reproduces_the_pipeline_without_dvc_or_git(trained_project, model, tmp_path):
    assert read_json(trained_project.root / "metrics/details.json")["final_model"] == "stack"
    script = "import sys; sys.modules['dvc'] = None; from foldwise.cli import app; app()"
    command = [sys.executable, "-c", script, "predict", model, trained_project.raw / "test.csv", "-o", "out.csv"]
    subprocess.run(command, cwd=tmp_path, env={"PATH": "", "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}, check=True)
    assert (tmp_path / "out.csv").read_text() == (trained_project.root / "data/predictions.csv").read_text()


@pytest.mark.parametrize("name", ["final", "distilled", "refit/a"])
def test_prediction_is_independent_of_other_rows(trained_project, name):
    predictor = Predictor.load(trained_project.root / "models" / name)
    texts = make_reviews(1001, seed=9)["text"].tolist()
    together = predictor.predict(texts)[["score", "length"]]
    for row in (0, 500, 1000):
        alone = predictor.predict([texts[row]])[["score", "length"]]
        assert (np.abs(alone.iloc[0] - together.iloc[row]) < 1e-3 * together.std()).all()


@pytest.mark.parametrize("name", ["final", "distilled", "refit/a"])
def test_exported_model_has_no_pickle_training_text_or_absolute_path(trained_project, name):
    files = [path for path in (trained_project.root / "models" / name).rglob("*") if path.is_file()]
    assert {path.suffix for path in files} <= {".json", ".safetensors", ".onnx", ".xml", ".bin"}
    content = b"".join(path.read_bytes() for path in files)
    private_strings = [str(trained_project.root.parent), str(ROOT), sys.prefix, *make_reviews(200)["text"]]
    assert [string for string in private_strings if string.encode() in content] == []


def test_export_copies_only_the_members_in_use(completed_project):
    final = Predictor.load(completed_project.root / "models/final")
    exported = {path.parent for path in completed_project.root.glob("models/final/members/**/member.json")}
    assert exported == {member.directory for member in final.members.values()}
    assert len(exported) < 4


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.json", None, "has no model.json"),
        ("model.json", lambda content: content[:100], "model.json is damaged"),
        ("model.json", lambda content: content.replace(b'"score"', b'"scone"'), "model.json is damaged"),
        ("model.json", lambda content: content.replace(b'"format": ', b'"format": 9'), "Upgrade foldwise"),
        ("members/**/*.safetensors", None, "safetensors is missing or damaged"),
        ("members/**/*.safetensors", lambda content: content[:-4] + b"oops", "safetensors is missing or damaged"),
    ],
)
def test_load_rejects_a_damaged_incomplete_or_newer_model(model, file, damage, message):
    path = next(model.glob(file))
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(UserError, match=message):
        Predictor.load(model)


def test_predict_keeps_index_and_ids_and_flags_each_row(trained_project):
    predictor = Predictor.load(trained_project.root / "models/refit/a")
    frame = pd.DataFrame({"id": [7, 7, 9, 1], "Text ": ["good", None, " ", "bad " * 99]}, index=list("wxyz"))
    predictions = predictor.predict(frame, flags=True)
    assert predictions["id"].to_dict() == {"w": 7, "x": 7, "y": 9, "z": 1}
    assert predictions["text_blank"].tolist() == [False, True, True, False]
    assert predictions["text_truncated"].tolist() == [False, False, False, True]
    assert predictions.attrs == {"text_blank": 2, "text_truncated": 1}
    assert list(predictor.predict([])) == ["row", "score", "length"]
    with pytest.raises(UserError, match=r"pass \[text\]"):
        predictor.predict("good")


def test_predict_file_in_chunks_equals_predict(trained_project, model, tmp_path, monkeypatch):
    texts = make_reviews(25, seed=4)[["text"]].assign(other=1)
    texts.loc[20, "text"] = ""
    texts.to_csv(tmp_path / "in.csv", index=False)
    monkeypatch.setattr(predictor_module, "ROWS_PER_CHUNK", 10)
    result = run_predict_command(model, tmp_path / "in.csv", "-o", tmp_path / "out.parquet")
    assert "Predicted 25 rows. 1 texts were blank." in result.stderr
    streamed = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(streamed, Predictor.load(model).predict(texts), atol=1e-3)


def test_predict_file_never_overwrites_its_input(model, tmp_path):
    (tmp_path / "in.csv").write_text("text\ngood\n")
    assert "would be overwritten" in run_predict_command(model, tmp_path / "in.csv", "-o", tmp_path / "in.csv").output
    assert (tmp_path / "in.csv").read_text() == "text\ngood\n"


def test_predict_file_follows_the_sample_submission_columns(trained_project, model, tmp_path):
    (tmp_path / "sample.csv").write_text("essay,Length,score\nx,0,0\n")
    run_predict_command(
        model, trained_project.raw / "test.csv", "-o", tmp_path / "out.csv", "--like", tmp_path / "sample.csv"
    )
    expected = trained_project.predictions[["id", "length", "score"]].set_axis(["essay", "Length", "score"], axis=1)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected)


def test_submission_takes_ids_from_the_input_even_if_training_had_none(model, tmp_path):
    predictor = Predictor.load(model)
    predictor = replace(
        predictor, model=replace(predictor.model, inputs=predictor.model.inputs.model_copy(update={"id": None}))
    )
    source, sample, output = (tmp_path / name for name in ("in.csv", "sample.csv", "out.csv"))
    sample.write_text("key,score\n")
    source.write_text("key,text\n7001,good\n")
    predictor.predict_file(source, output, like=sample)
    assert pd.read_csv(output)["key"].tolist() == [7001]
    source.write_text("text\ngood\n")
    with pytest.raises(UserError, match="no column 'key'"):
        predictor.predict_file(source, output, like=sample)


def test_predictor_is_picklable(trained_project):
    predictor = Predictor.load(trained_project.root / "models/distilled")
    assert pickle.loads(pickle.dumps(predictor)).predict(["ba"]).equals(predictor.predict(["ba"]))


def test_predict_accepts_an_unpaired_surrogate(model):
    assert len(Predictor.load(model).predict(["good \ud83d"])) == 1


def test_single_models_are_scored_only_on_the_holdout(trained_project):
    assert trained_project.scores["holdout"].keys() - trained_project.scores["cv"].keys() == {"distill", "refit"}
    constant = make_reviews(40, seed=1)[["score", "length"]].std().mean()
    assert (
        max(trained_project.scores["holdout"]["distill"], trained_project.scores["holdout"]["refit"]["a"])
        < 0.7 * constant
    )


def test_distilled_model_predicts_without_torch_or_without_openvino(trained_project, monkeypatch):
    directory = trained_project.root / "models/distilled"
    texts = make_reviews(50, seed=6)["text"].tolist()
    assert read_json(directory / "members/distill/member.json")["graph"] == "model.int8.xml"
    script = f"""
import sys; sys.modules["torch"] = None
from foldwise import Predictor
print(Predictor.load({str(directory)!r}).predict({texts!r})["score"].tolist())"""
    int8 = np.array(json.loads(subprocess.check_output([sys.executable, "-c", script])))
    monkeypatch.setattr(snapshot_member, "find_spec", lambda _: None)
    fp32 = Predictor.load(directory).predict(texts)["score"]
    assert 0 < np.sqrt(np.square(int8 - fp32).mean()) < 0.3 * fp32.std()
