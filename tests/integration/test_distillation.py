"""The transfer set, which the distilled model trains on before the gold labels."""

from dataclasses import replace
from weakref import WeakSet

import numpy as np
import pandas as pd
import pytest

from foldwise import Predictor
from foldwise.config.members import MemberRole, NetworkConfig
from foldwise.config.training import StudentScheduleConfig
from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths
from foldwise.data.chunking import can_split_into_chunks, split_into_chunks
from foldwise.members.base import TrainingContext, create_trainer
from foldwise.members.cross_fit import fit_all_rows
from foldwise.pipeline.distillation import student
from foldwise.pipeline.distillation.transfer_set import build_transfer_set, split_unseen_texts
from foldwise.planning.plan_builder import build_plans
from tests.support.tiny_models import make_reviews
from tests.support.training import REGRESSION_TASK, REVIEWS, make_training_config, predict_member


def make_passages(count, seed):
    sentences = make_reviews(12 * count, seed)["text"].to_numpy().reshape(count, -1)
    return pd.DataFrame({"text": [" ".join(passage) for passage in sentences]})


@pytest.fixture(scope="module")
def teacher(completed_project):
    return Predictor.load(completed_project.root / "models/final")


def test_chunks_cover_the_whole_text_and_differ_between_passes():
    rng = np.random.default_rng(0)
    for text in make_passages(20, seed=0)["text"]:
        splits = {tuple(split_into_chunks(text, rng)) for _ in range(6)}
        assert len(splits) > 1
        assert all(" ".join(chunks) == text and all(chunk.endswith(".") for chunk in chunks) for chunks in splits)


@pytest.mark.parametrize("text", ["", "Short. Yet two sentences, and that is all there is to this one.", "word " * 100])
def test_chunking_skips_short_texts_and_single_sentences(text):
    assert not can_split_into_chunks(text)


def test_transfer_set_labels_short_texts_with_the_final_model_in_each_pass(teacher):
    external_frame = make_reviews(10, seed=2)[["text"]]
    frame, soft_labels = build_transfer_set(
        teacher, make_reviews(20)[["text"]], external_frame, 2, make_training_config()
    )
    assert frame["text"].tolist() == 2 * external_frame["text"].tolist()
    np.testing.assert_allclose(soft_labels, np.tile(teacher.predict_arrays(external_frame).values, (2, 1)))


def test_transfer_set_labels_each_chunk_with_one_folds_blend(teacher):
    train_frame = make_passages(5, seed=1)
    frame, soft_labels = build_transfer_set(
        teacher, train_frame, train_frame[:0], 2, make_training_config(max_length=512)
    )
    assert " ".join(frame["text"]) == " ".join(2 * train_frame["text"].tolist())
    by_member = teacher.predict_members(frame)
    by_fold = sum(weight * by_member[key].values for key, weight in teacher.model.combiner.weights.items())
    distances = np.abs(by_fold - soft_labels).max(2)
    assert distances.min(0).max() < 1e-5
    assert set(distances.argmin(0)) == {0, 1, 2}


def test_transfer_set_samples_the_chunks_of_a_text_far_over_max_length(teacher):
    train_frame = pd.DataFrame({"text": [" ".join(make_passages(30, seed=1)["text"])]})
    assert (
        len(build_transfer_set(teacher, train_frame, train_frame[:0], 2, make_training_config(max_length=96))[0])
        == 2 * 4
    )


def test_transfer_set_omits_a_stacker_that_needs_feature_columns(teacher):
    model = teacher.model
    external_frame = make_reviews(10, seed=2)[["text"]]
    blend = replace(model.combiner, trees=None)
    inputs = model.inputs.model_copy(update={"numbers": ["price"]})
    feature_teacher = replace(teacher, model=replace(model, inputs=inputs, combiner=replace(blend, trees=object())))
    expected = replace(teacher, model=replace(model, combiner=blend)).predict_arrays(external_frame).values
    np.testing.assert_allclose(
        build_transfer_set(feature_teacher, external_frame, external_frame, 1, make_training_config())[1], expected
    )


def test_student_retains_the_transfer_set_after_the_gold_phase(backbone, tmp_path):
    transfer_frame = make_reviews(1500, seed=3)
    train_data = Dataset(REVIEWS[:4].assign(text="ba"), np.zeros((4, 1)))
    schedule = StudentScheduleConfig(schedule="two_stage", pseudo_epochs=1)
    config = NetworkConfig(training=make_training_config(epochs=1), schedule=schedule, pseudo_batch_multiple=2)
    role = MemberRole(stage="distill", round="distill")
    trainer = create_trainer(config, TrainingContext(role, REGRESSION_TASK, train_data.frame, backbone, transfer_frame))
    fit_all_rows(trainer, train_data, tmp_path / "student", transfer_frame[["score"]].to_numpy())
    assert (
        np.corrcoef(predict_member(tmp_path / "student", REGRESSION_TASK, REVIEWS)[0, :, 0], REVIEWS["score"])[0, 1]
        > 0.7
    )


@pytest.mark.parametrize(("text_count", "unseen_count"), [(0, 0), (319, 0), (320, 32), (5000, 320)])
def test_split_unseen_texts_holds_out_every_copy_of_a_text(text_count, unseen_count):
    frame = pd.DataFrame({"text": 2 * [f"text {index}" for index in range(text_count)]})
    transfer_frame, unseen_frame = split_unseen_texts(frame, seed=0)
    assert unseen_frame["text"].nunique() == unseen_count
    assert len(transfer_frame) + len(unseen_frame) == len(frame)
    assert set(transfer_frame["text"]).isdisjoint(unseen_frame["text"])


def test_distill_releases_the_teachers_models_before_the_student_trains(completed_project_copy, monkeypatch):
    project = completed_project_copy
    project.set_params({"distill": {"backbone": "tiny"}})
    paths = ProjectPaths(project.root)
    caches = WeakSet()

    def record_teacher(teacher, *arguments):
        caches.update(member.cache for member in teacher.members.values())
        return build_transfer_set(teacher, *arguments)

    def interrupt_training(*_, **__):
        raise InterruptedError(f"cache_count={len(caches)}")

    monkeypatch.setattr(student, "build_transfer_set", record_teacher)
    monkeypatch.setattr(student, "fit_all_rows", interrupt_training)
    with pytest.raises(InterruptedError, match="cache_count=0"):
        student.distill_model(paths, build_plans(paths)["distill"])
