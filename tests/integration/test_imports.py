"""`foldwise import` and imported predictions, in a project under DVC."""

import shutil
from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from foldwise import Predictor, UserError
from foldwise.core.dataset import Dataset
from foldwise.core.files import read_json
from foldwise.core.paths import ProjectPaths
from foldwise.exporting.kaggle import export_kaggle_bundle
from tests.support.cli import run_cli
from tests.support.project import REMOVE, Project

LEVEL2_STAGES = {"blend", "stack", "export", "distill", "predict", "evaluate", "report"}


def run_import(project, name, revision, key, succeeds=True):
    with chdir(project.root):
        return run_cli("import", name, "--rev", revision, "--member", key, succeeds=succeeds)


@pytest.fixture(scope="module")
def imported_run(tmp_path_factory):
    """A project with an untrained network, which imports the trained one of the experiment `trained`."""
    project = Project.create(tmp_path_factory.mktemp("imports") / "project")
    project.run_command("git add -A && git commit -qm start && git tag start")
    changes = {"members.b": REMOVE, "data.external": REMOVE, "mlm.epochs": 0, "stack.trees": 0, "blend.baseline": False}
    project.set_params(changes | {"metric": "log_loss"})
    project.repro()
    project.run_command("git add -A && dvc exp save -n trained")
    source_scores = project.scores
    project.set_params({"lr": 1e-9, "head_lr": 1e-9, "epochs": 1})
    project.repro()
    run_import(project, "old", "trained", "finetune/a")
    return SimpleNamespace(project=project, source_scores=source_scores, stages=project.repro())


def test_import_reblends_without_training(imported_run):
    project = imported_run.project
    assert imported_run.stages == {"plan", "prepare", "corpus", "imports@old"} | LEVEL2_STAGES
    for split, scores in imported_run.source_scores.items():
        assert project.scores[split]["imported"]["old"] == scores["finetune"]["a"]
    origin = read_json(project.root / "metrics/details.json")["imports"]["imported/old"]
    assert origin["folds_verified"]
    assert origin["source"].startswith("finetune/a of trained (")
    predictor = Predictor.load(project.root / "models/final")
    assert "imported/old" in predictor.members
    assert len(predictor.predict(["A new text."])) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("new", "missing", "finetune/a"), "cannot read finetune/a from the revision 'missing'"),
        (("new", "start", "finetune/a"), "has no trained member"),
        (("new", "trained", "finetune/b"), "Did you mean 'finetune/a'?"),
        (("new", "trained", "student1/a"), "student1/a was skipped"),
        (("old", "trained", "baseline"), "this name is in use"),
        (("../new", "trained", "baseline"), "NAME must start with a letter"),
    ],
)
def test_import_rejects_arguments_and_changes_nothing(imported_run, arguments, message):
    project = imported_run.project
    params = (project.root / "params.yaml").read_text()
    assert message in run_import(project, *arguments, succeeds=False)
    assert (project.root / "params.yaml").read_text() == params
    assert [path.name for path in (project.raw / "imported").iterdir()] == ["old"]


def test_import_rejects_other_folds_stale_revision_and_missing_cache(imported_run, tmp_path):
    project = imported_run.project.copy(tmp_path / "copy")
    project.set_params({"seed": 1})
    assert "folds differ from this project's" in run_import(project, "new", "trained", "baseline", succeeds=False)
    project.repro("prepare")
    project.run_command("git add dvc.lock params.yaml && git commit -qm stale")
    assert "changed after baseline was trained" in run_import(project, "new", "HEAD", "baseline", succeeds=False)
    shutil.rmtree(project.root / ".dvc/cache")
    assert "dvc fetch" in run_import(project, "new", "trained", "baseline", succeeds=False)


def test_check_estimates_an_imported_model(imported_run):
    with chdir(imported_run.project.root):
        (line,) = [line for line in run_cli("check").splitlines() if line.startswith("imports@old")]
    assert line.split()[2::2] == ["s", "kB"]


def test_imported_predictions_are_blended_and_reported(imported_run, tmp_path, capsys):
    project = imported_run.project.copy(tmp_path / "copy")
    paths = ProjectPaths(project.root)
    # Nearly exact on the training rows and uninformative on the test rows, as in-sample predictions are.
    train_data = Dataset.load(paths.train)
    test_frame = pd.read_csv(project.raw / "test.csv")
    probabilities = np.linspace(0.4, 0.6, len(test_frame))
    project.write("oof.csv", train_data.frame[["id"]].assign(prob_yes=train_data.values[:, 1].clip(0.001, 0.999)))
    project.write("submission.csv", test_frame[["id"]].assign(prob_yes=probabilities))
    project.set_params({"imports.teammate": {"oof": "oof.csv", "test": "submission.csv"}})
    project.repro()

    np.testing.assert_allclose(project.predictions["prob_yes"], probabilities)
    assert not read_json(paths.details)["imports"]["imported/teammate"]["folds_verified"]
    for output in (capsys.readouterr().out, paths.report.read_text()):
        assert "imported/teammate is unverified" in output
        assert "imported/teammate may be in-sample" in output
        assert "predicts only the test rows" in output
    predictor = Predictor.load(paths.final)
    np.testing.assert_allclose(predictor.predict(test_frame[::-2])["prob_yes"], probabilities[::-2])
    with pytest.raises(UserError, match="cannot predict new text"):
        predictor.predict(["A new text."])
    with pytest.raises(UserError, match="cannot predict a hidden test set"):
        export_kaggle_bundle(paths.final, tmp_path / "bundle", python_versions=())
