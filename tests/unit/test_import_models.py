"""Imported models, and the validation of the `imports` section."""

import numpy as np
import pandas as pd
import pytest

from foldwise.config.imports import ImportConfig
from foldwise.config.members import MemberRole, TfidfConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.custom_code import CustomCode
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.importing.member_archive import MemberArchive
from foldwise.members.base import TrainingContext, create_trainer, load_member
from foldwise.members.cross_fit import cross_fit
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.planning.params_loader import read_params
from foldwise.project.member_import import register_import
from foldwise.tasks.kinds import save_task
from tests.support.imports import ImportFixture
from tests.support.planning import REGRESSION, build_project_plans, create_planning_project
from tests.support.project import REMOVE
from tests.support.tiny_models import make_reviews

ROWS = make_reviews(60).assign(split=np.arange(60) % 3)
TABLES = {"oof": "train.csv", "test": "test.csv"}


def write_archive(directory, fixture):
    """Train a tf-idf member on the fixture's rows, and save it as `foldwise import` does."""
    archive = MemberArchive(directory)
    prepared = fixture.prepared
    context = TrainingContext(MemberRole(stage="baseline", round="baseline"), prepared.task, prepared.train.frame)
    cross_fit(create_trainer(TfidfConfig(), context), prepared.train, archive.member, fixture.plan.only_folds).save(
        archive.oof
    )
    save_task(prepared.task, archive.task)
    prepared.train.save(archive.train)
    archive.write_record("baseline of old")
    return archive


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    return write_archive(root / "model", ImportFixture.create(root / "raw", ROWS, fold="split"))


@pytest.mark.parametrize("only_folds", [[], [0]])
def test_imported_model_matches_reordered_rows_and_renumbered_folds(tmp_path, archive, only_folds):
    rows = ROWS[::-1].assign(split=(ROWS["split"] + 1) % 3)
    fixture = ImportFixture.create(tmp_path / "raw", rows, only_folds=only_folds, fold="split", weight="length")
    imported = fixture.load(model=str(archive.directory))
    source_oof = Dataset.load(archive.oof)
    expected_oof = source_oof[source_oof.get_fold_mask([2] * len(only_folds))]
    np.testing.assert_array_equal(imported.oof.values, expected_oof.values[::-1])
    frame = fixture.prepared.test.frame
    expected = load_member(archive.member, fixture.prepared.task).predict(frame, [2] * len(only_folds))
    np.testing.assert_array_equal(fixture.save_member(imported).predict(frame).values, expected.values)
    assert imported.manifest.role.key == "imported/x"


@pytest.mark.parametrize(
    ("rows", "data", "message"),
    [
        (ROWS, {"fold": None}, "3 folds differ from this project's 3"),
        (ROWS.assign(split=ROWS["split"].mask(ROWS.index == 0, 1)), {}, "in at least 1 of 60 rows"),
        (ROWS[1:], {}, "with the extra ids 'r0-0'"),
        (pd.concat([ROWS, make_reviews(1, 5).assign(split=0)]), {}, "without ids 'r5-0'"),
        (ROWS.assign(text=ROWS["text"].mask(ROWS.index == 3, "new")), {}, "other texts for the ids 'r0-3'"),
        (ROWS.assign(mood=np.roll(ROWS["mood"], 1)), {}, "other labels for the ids"),
        (ROWS, {"classes": ["sour", "a:b", "glad"]}, r"output names must be \['prob_sour'"),
        (ROWS, {"target": "liked"}, "output names must be"),
        (ROWS, {"task": "regression", "target": "score"}, "kind must be regression, got classification"),
        (ROWS, {"context": ["liked"]}, "inputs must be 'text', 'context_0', got 'text'"),
    ],
)
def test_imported_model_rejects_changed_data(tmp_path, archive, rows, data, message):
    fixture = ImportFixture.create(tmp_path / "raw", rows, **{"fold": "split"} | data)
    with pytest.raises(UserError, match=message):
        fixture.load(model=str(archive.directory))


def test_imported_model_rejects_missing_folds_custom_code_and_edits(tmp_path):
    fixture = ImportFixture.create(tmp_path / "raw", only_folds=[1])
    archive = write_archive(fixture.raw / "old", fixture)
    with pytest.raises(UserError, match=r"only 1 of 3 folds. Set only_folds: \[2\]"):
        ImportFixture.create(fixture.raw).load(model="old")
    with pytest.raises(UserError, match=r"has no import\.json"):
        fixture.load(model="old/member")

    manifest_path = archive.member / MEMBER_MANIFEST_FILE
    training = TrainingConfig(pooling=CustomCode("Head", "class Head: ..."))
    MemberManifest.load(manifest_path).model_copy(update={"training": training}).save(manifest_path)
    with pytest.raises(UserError, match="was edited or is damaged"):
        fixture.load(model="old")
    archive.write_record("baseline of old")
    with pytest.raises(UserError, match=r"imports\.x\.trust_code: true"):
        fixture.load(model="old")
    assert fixture.load(model="old", trust_code=True).manifest.has_custom_code


def test_imported_model_accepts_reordered_documents_of_token_classification(tmp_path):
    rows = ROWS.assign(entities=[[{"start": 0, "end": text.index(" "), "label": "FIRST"}] for text in ROWS["text"]])
    rows["entities"] = rows["entities"].astype(str).str.replace("'", '"')
    data = {"task": "token_classification", "target": "entities", "fold": "split"}
    archive = write_archive(tmp_path / "model", ImportFixture.create(tmp_path / "raw", rows, **data))
    imported = ImportFixture.create(tmp_path / "raw", rows[::-1], **data).load(model=str(archive.directory))
    expected = Dataset.load(archive.oof).get_values_by_id(imported.oof.frame["id"])
    np.testing.assert_array_equal(imported.oof.values, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"imports.x": {}}, "imports.x: must have exactly one of"),
        ({"imports.x": TABLES | {"model": "tiny"}}, "imports.x: must have exactly one of"),
        ({"imports.x": {"oof": "train.csv"}}, "imports.x.test: this key is required"),
        ({"imports.x": {"model": "tiny", "logits": True}}, "imports.x.logits: this key has no effect"),
        ({"imports.x": {"model": "../tiny"}}, "imports.x.model: .* is outside"),
        ({"imports.x": TABLES | {"logits": True}} | REGRESSION, "regression has no probabilities"),
        ({"imports.x": TABLES, "data.test": REMOVE}, "data.test, which is not set"),
        ({"imports.x": TABLES, "data.task": "token_classification", "metric": REMOVE}, "cannot import predictions"),
        ({"imports.x": TABLES, "distill.backbone": "tiny"}, "distill: the final model must label new texts"),
        ({"imports.x": TABLES, "pseudo_label.teachers": {"x": 1}}, "'x' is not a member"),
        ({"imports.x": TABLES, "refit": ["x"]}, "'x' is imported"),
        ({"imports.x": TABLES, "rounds": {"imported": "finetune"}}, "Rename this round"),
    ],
)
def test_plan_rejects_import(tmp_path_factory, changes, message):
    project = create_planning_project(tmp_path_factory)
    project.set_params(changes)
    with pytest.raises(UserError, match=message):
        build_project_plans(project)


def test_import_changes_only_its_own_plan_and_the_blend(tmp_path_factory):
    project = create_planning_project(tmp_path_factory)
    old_plans = build_project_plans(project)
    project.set_params({"imports.x": TABLES})
    plans = build_project_plans(project)
    assert {name for name, plan in plans.items() if plan != old_plans.get(name)} == {"imports/x", "blend"}


@pytest.mark.parametrize("section", ["", "imports: {}\n", "imports:\n  old: {model: old}  # Kept\n\n# Folds\n"])
def test_register_import_keeps_all_other_lines(tmp_path, section):
    head = 'data: {task: classification, train: "t.csv", text: t, target: y, classes: [False, True]}\n'
    tail = "members: {a: {backbone: b}}\nrounds: {}\nstudents:   []"
    paths = ProjectPaths(tmp_path)
    paths.params.write_text(head + section + tail)
    old_params, source_map = read_params(paths)
    config = ImportConfig(model="imported/no")
    register_import(source_map, "no", config)
    assert read_params(paths)[0].imports == old_params.imports | {"no": config}
    assert set((head + section + tail).splitlines()) - set(paths.params.read_text().splitlines()) <= {"imports: {}"}
