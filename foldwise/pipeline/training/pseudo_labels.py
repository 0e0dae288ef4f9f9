"""The `pseudo_label` stage: one set of pseudo-labels per fold, from the teachers that did not train on that fold.

A student of the mean of all folds' teachers would receive its own validation labels through them, and would score
well out of fold even on labels that are pure noise. For the same reason, the soft labels of fold k's training rows
come from fold k's teachers, which trained on them. Their out-of-fold predictions come from models that saw fold k.
"""

__lazy_modules__ = ["foldwise.members.meta_teacher"]

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from foldwise.config.plans import MemberPlan, PseudoLabelPlan
from foldwise.core.arrays import FloatArray
from foldwise.core.columns import get_document_indices, get_shard_mask, get_whole_document_mask, has_words
from foldwise.core.dataset import Dataset
from foldwise.core.distributed import wait_for_all_ranks
from foldwise.core.files import skip_stage
from foldwise.core.paths import ProjectPaths
from foldwise.core.staging import open_staging_directory
from foldwise.core.store import Store
from foldwise.members.base import Member, load_member
from foldwise.members.cross_fit import TRAINING_ID_PREFIX, cross_fit
from foldwise.members.manifest import MemberManifest
from foldwise.members.meta_teacher import MetaTeacherTrainer
from foldwise.members.pseudo_label_filter import filter_pseudo_labels
from foldwise.pipeline.training.members import build_training_context, create_member_trainer
from foldwise.tasks.base import Task
from foldwise.tasks.kinds import load_task

logger = logging.getLogger(__name__)


def generate_pseudo_labels(paths: ProjectPaths, plan: PseudoLabelPlan) -> None:
    output_path = paths.get_pseudo_label_path(plan.round)
    if not plan.teachers:
        skip_stage("there is no unlabeled corpus")
        Dataset.create_empty().save(output_path)
        return
    task = load_task(paths.task)
    external_frame = pd.read_parquet(paths.external_corpus)
    train_data = Dataset.load(paths.train)
    predictions_by_teacher = []
    training_row_tables = []
    for key in plan.teachers:
        with _open_teacher(paths, plan, key, task, train_data) as teacher:
            predictions_by_teacher.append(_predict_corpus(paths, plan, teacher, train_data, external_frame))
            if plan.labels_training_rows:
                training_row_tables.append(predict_training_rows(teacher, train_data))
    tables = [combine_teachers(plan, task, external_frame, predictions_by_teacher, teacher.manifest)]
    if training_row_tables:
        soft_labels = np.average([table.values for table in training_row_tables], 0, list(plan.teachers.values()))
        tables.append(Dataset(training_row_tables[0].frame, soft_labels))
    _concat_tables(tables).save(output_path)


def predict_training_rows(teacher: Member, train_data: Dataset) -> Dataset:
    """Return the id, fold and soft label of each fold's training rows, from that fold's model."""
    tables = []
    for fold in teacher.manifest.trained_folds:
        train_mask = train_data.fold_ids != fold
        input_mask = get_whole_document_mask(train_data.frame, train_mask)
        values = teacher.predict(train_data.frame[input_mask], [fold]).values[0]
        frame = (TRAINING_ID_PREFIX + train_data.frame[["id"]][train_mask]).assign(fold=fold)
        tables.append(Dataset(frame, values[train_mask[input_mask]]))
    return _concat_tables(tables)


def combine_teachers(
    plan: PseudoLabelPlan,
    task: Task,
    external_frame: pd.DataFrame,
    predictions_by_teacher: Sequence[Sequence[FloatArray]],
    manifest: MemberManifest,
) -> Dataset:
    """Average the teachers within each fold, and return the id, fold and soft label of each row that the filters keep.

    Args:
        predictions_by_teacher: Teachers x trained folds x external rows x outputs.
        manifest: Any teacher's, because all have the same folds.
    """
    document_indices = get_document_indices(external_frame) if has_words(external_frame) else None
    tables = []
    for fold, *fold_predictions in zip(manifest.trained_folds, *predictions_by_teacher, strict=True):
        teacher_predictions = np.stack(fold_predictions)
        soft_labels = np.average(teacher_predictions, 0, list(plan.teachers.values()))
        candidate_mask = np.ones(len(external_frame), bool)
        if plan.selection.share_per_fold:
            candidate_mask = get_shard_mask(external_frame, fold, manifest.folds)
        keep_mask = filter_pseudo_labels(
            task, teacher_predictions, soft_labels, candidate_mask, plan.selection, document_indices
        )
        if not keep_mask.all():
            logger.info(f"fold {fold + 1}: {keep_mask.sum():,} of {len(keep_mask):,} pseudo-labels are kept.")
        tables.append(Dataset(external_frame[["id"]].assign(fold=fold), soft_labels)[keep_mask])
    return _concat_tables(tables)


def _concat_tables(tables: Sequence[Dataset]) -> Dataset:
    return Dataset(pd.concat([table.frame for table in tables]), np.concatenate([table.values for table in tables]))


@contextmanager
def _open_teacher(
    paths: ProjectPaths, plan: PseudoLabelPlan, key: str, task: Task, train_data: Dataset
) -> Iterator[Member]:
    """Yield the teacher `key`.

    dvc.yaml cannot depend on the output of `probe`, which may have no stage. A probe is therefore cross-fitted here
    too, and the store gives its folds to whichever stage runs second.
    """
    if key not in plan.probes:
        yield load_member(paths.members / key, task)
        return
    probe_plan = plan.probes[key]
    with open_staging_directory(paths.scratch / "teachers" / plan.round / key) as directory:
        trainer = create_member_trainer(paths, probe_plan, train_data.frame)
        cross_fit(trainer, train_data, directory, probe_plan.only_folds, store=Store(paths.store))
        yield load_member(directory, task)
        wait_for_all_ranks()  # The first process deletes the directory next.


def _predict_corpus(
    paths: ProjectPaths, plan: PseudoLabelPlan, teacher: Member, train_data: Dataset, external_frame: pd.DataFrame
) -> Sequence[FloatArray]:
    """Return external rows x outputs for each trained fold of `teacher`."""
    manifest = teacher.manifest
    assert manifest.role
    if not (plan.meta and manifest.role.key in plan.meta_teachers):
        if plan.selection.share_per_fold:  # Each fold then uses only the rows that its own model predicted.
            return [teacher.predict_fold_shards(external_frame)] * len(manifest.trained_folds)
        return list(teacher.predict(external_frame).values)
    config = plan.meta_teachers[manifest.role.key]
    context = build_training_context(
        paths, MemberPlan(role=manifest.role, config=config), train_data.frame, external_frame
    )
    trainer = MetaTeacherTrainer(config, context, teacher.directory, plan.meta)
    with open_staging_directory(paths.scratch / "meta" / plan.round / manifest.role.name) as directory:
        cross_fit(trainer, train_data, directory, manifest.only_folds or (), store=Store(paths.store))
        predictions = [trainer.load_pseudo_labels(directory, fold) for fold in manifest.trained_folds]
        wait_for_all_ranks()  # The first process deletes the directory next.
    return predictions
