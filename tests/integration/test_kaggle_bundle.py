"""The Kaggle bundle and its notebook. No wheel is downloaded, so the notebook uses this environment's libraries."""

import re
import shutil
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest

from foldwise import Predictor, UserError
from foldwise.core.files import hash_paths, read_json
from foldwise.exporting.kaggle import export_kaggle_bundle, submission, workers
from foldwise.exporting.kaggle.schedule import BundleManifest, Job
from foldwise.inference import manifest as manifest_module
from foldwise.inference import predictor as predictor_module
from tests.support.cli import read_directory_state, run_cli
from tests.support.project import ROOT

FIXTURES = ROOT / "tests/fixtures/format1"
BUNDLE = Path("input/datasets/owner/My_Bundle")
TEST_FILE = Path("input/competitions/name/test.csv")
SAMPLE_FILE = TEST_FILE.with_name("sample_submission.csv")


@pytest.fixture(autouse=True)
def _enter_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_inputs(model_directory, test_file, predictions_file, trust_code=False):
    """Lay out a bundle and a competition as Kaggle mounts them, and return the expected submission."""
    export_kaggle_bundle(model_directory, BUNDLE, trust_code, python_versions=())
    TEST_FILE.parent.mkdir(parents=True)
    shutil.copyfile(test_file, TEST_FILE)
    expected = pd.read_csv(predictions_file)
    expected.head(1).to_csv(SAMPLE_FILE, index=False)
    return expected


def create_fixture_inputs(name, trust_code=False):
    directory = FIXTURES / name
    return create_inputs(directory, directory.parent / "input.csv", directory.with_suffix(".csv"), trust_code)


def run_notebook(**settings):
    settings_cell, run_cell = read_json(BUNDLE / "submission.ipynb")["cells"]
    namespace = {}
    exec(settings_cell["source"], namespace)
    assert set(settings) <= set(namespace)
    exec(run_cell["source"], namespace | {"INPUT_DIRECTORY": "input"} | settings)
    return pd.read_csv("submission.csv")


def write_submission_in_process(monkeypatch, job_count=None):
    """Write the submission without worker processes, as if the deadline passed after `job_count` jobs."""

    def run_jobs(model_directory, manifest, frame, devices, deadline):
        members = Predictor.load(model_directory, manifest.trust_code).members
        return ((job, members[job.member].predict(frame, job.folds)) for job in islice(manifest.jobs, job_count))

    monkeypatch.setattr(submission, "run_jobs", run_jobs)
    submission.write_submission(BUNDLE, TEST_FILE, SAMPLE_FILE, "submission.csv")
    return pd.read_csv("submission.csv")


def test_notebook_reproduces_pipeline_predictions_with_two_processes(extended_project, capsys):
    root = extended_project.root
    expected = create_inputs(root / "models/final", root / "data/raw/test.csv", root / "data/predictions.csv")
    Path("pandas.py").write_text("raise SystemExit('imported from the working directory')")
    pd.testing.assert_frame_equal(run_notebook(PROCESS_COUNT=2, TIME_LIMIT_MINUTES=600), expected, atol=1e-5)
    output = capsys.readouterr().out
    assert "CPU, CPU" in output
    assert "Dropped" not in output


def test_notebook_writes_valid_submission_after_expired_time_limit(capsys):
    expected = create_fixture_inputs("context/blend")
    actual = run_notebook(TIME_LIMIT_MINUTES=1e-9)
    assert (list(actual), list(actual["id"])) == (list(expected), list(expected["id"]))
    assert actual.notna().all(axis=None)
    assert re.search(r"Dropped to meet the time limit: baseline .*\nNo model finished", capsys.readouterr().out)


def test_notebook_prints_the_error_of_an_invalid_sample(capsys):
    create_fixture_inputs("context/blend")
    SAMPLE_FILE.write_text("id,first,second\n1,0,0\n")
    with pytest.raises(RuntimeError, match="printed above"):
        run_notebook()
    assert "the model predicts nothing called 'first'" in capsys.readouterr().out
    assert not Path("submission.csv").exists()


@pytest.mark.parametrize(
    ("settings", "extra_file", "message"),
    [
        ({"TIME_LIMIT_MINUTES": "9h"}, None, "TIME_LIMIT_MINUTES must be a positive number or None, got '9h'"),
        ({"PROCESS_COUNT": 0}, None, "PROCESS_COUNT must be a positive integer"),
        ({"TEST_FILE": "absent.csv"}, None, "TEST_FILE must be a file, got 'absent.csv'"),
        ({"OUTPUT_FILE": str(SAMPLE_FILE)}, None, "would be overwritten"),
        ({"BUNDLE_DIRECTORY": "absent"}, None, "Expected one foldwise bundle in absent"),
        ({}, "input/datasets/foldwise-bundle.json", "or set BUNDLE_DIRECTORY"),
        ({}, "input/datasets/sampleSubmission.csv", "or set SAMPLE_SUBMISSION"),
        ({}, "input/competitions/name/prompts_test.csv", "prompts_test.csv.*or set TEST_FILE"),
    ],
)
def test_notebook_rejects_invalid_or_ambiguous_settings(settings, extra_file, message):
    create_fixture_inputs("regression/refit")
    if extra_file:
        Path(extra_file).touch()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        run_notebook(**settings)


@pytest.mark.parametrize("name", ["regression/stack", "spans/stack", "context/blend", "custom/final"])
def test_write_submission_matches_stored_predictions_across_chunks(name, monkeypatch):
    expected = create_fixture_inputs(name, trust_code=True)
    monkeypatch.setattr(predictor_module, "ROWS_PER_CHUNK", 5)
    pd.testing.assert_frame_equal(write_submission_in_process(monkeypatch), expected, rtol=1e-4, atol=1e-4)


def test_write_submission_names_dropped_jobs_and_uses_the_others(monkeypatch, capsys):
    expected = create_fixture_inputs("regression/stack")
    jobs = BundleManifest.load(BUNDLE / "foldwise-bundle.json").jobs
    actual = write_submission_in_process(monkeypatch, len(jobs) - 2)
    assert f"Dropped to meet the time limit: {jobs[-2]}, {jobs[-1]}.\n" in capsys.readouterr().err
    assert actual["score"].corr(expected["score"]) > 0.9
    assert actual["id"].equals(expected["id"])


def test_run_jobs_reports_a_failed_process(capfd):
    frame = pd.DataFrame({"text": ["good"]})
    manifest = BundleManifest([Job("baseline", (0,))], trust_code=False)
    with pytest.raises(UserError, match=r"exited during baseline \(fold0\)"):
        list(workers.run_jobs(Path("absent"), manifest, frame, [""], None))
    assert "has no model.json" in capfd.readouterr().err


@pytest.mark.parametrize(("visible_devices", "expected"), [("", ["0", "1"]), ("3,1,9", ["3", "1"])])
def test_list_gpus_follows_cuda_visible_devices(visible_devices, expected, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert workers.list_gpus() == expected


def test_export_requires_trust_code_for_a_custom_head():
    output = run_cli("export", FIXTURES / "custom/final", "--format", "kaggle", "-o", "bundle", succeeds=False)
    assert "--trust-code" in output
    assert not list(Path().iterdir())


def test_bundle_has_only_listed_model_files_and_a_valid_slug():
    model_directory = shutil.copytree(FIXTURES / "regression/refit", Path("model"))
    (model_directory / "private.csv").touch()
    create_inputs(model_directory, FIXTURES / "regression/input.csv", FIXTURES / "regression/refit.csv")
    assert sorted(path.name for path in (BUNDLE / "model").iterdir()) == ["members", "model.json"]
    assert read_json(BUNDLE / "dataset-metadata.json")["id"] == "YOUR_USERNAME/foldwise-my-bundle"


def test_export_kaggle_bundle_does_not_overwrite_an_earlier_bundle():
    create_fixture_inputs("regression/refit")
    state = read_directory_state(BUNDLE)
    with pytest.raises(UserError, match="not an empty directory"):
        export_kaggle_bundle(FIXTURES / "context/blend", BUNDLE, python_versions=())
    assert read_directory_state(BUNDLE) == state


def test_export_kaggle_bundle_rejects_a_model_file_outside_the_model(monkeypatch):
    model_directory = shutil.copytree(FIXTURES / "regression/refit", Path("model"))
    Path("notes.txt").touch()
    content = manifest_module.read_manifest(model_directory)
    files = content["files"] | {"../notes.txt": hash_paths([Path("notes.txt")])}
    with monkeypatch.context() as patch:
        patch.setattr(manifest_module, "_hash_files", lambda *_: files)
        manifest_module.write_manifest(model_directory, content)
    with pytest.raises(UserError, match=r"inside its directory, got '\.\./notes\.txt'"):
        export_kaggle_bundle(model_directory, Path("bundle"), python_versions=())
    assert not Path("bundle").exists()


def test_notebook_runs_a_distilled_model_in_pytorch_even_if_openvino_is_installed():
    create_fixture_inputs("regression/distilled")
    (BUNDLE / "code/openvino.py").write_text("raise SystemExit('imported OpenVINO')")
    expected = pd.read_csv(FIXTURES / "regression/distilled.torch.csv")
    pd.testing.assert_frame_equal(run_notebook(), expected, rtol=1e-4, atol=1e-4)
