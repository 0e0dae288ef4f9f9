"""The stages that train a member: `baseline`, `auxiliary`, `finetune`, `probe`, `student` and `refit`."""

__lazy_modules__ = [
    "pandas",
    "foldwise.core.dataset",
    "foldwise.core.store",
    "foldwise.members.base",
    "foldwise.members.cross_fit",
    "foldwise.members.manifest",
    "foldwise.tasks.kinds",
]

from functools import partial
from pathlib import Path

import pandas as pd

from foldwise.backbones.checkpoint import resolve_weights_directory
from foldwise.config.members import NetworkConfig, ResolvedProbeConfig
from foldwise.config.plans import BlendPlan, MemberPlan
from foldwise.core import tracking
from foldwise.core.dataset import Dataset
from foldwise.core.files import hash_paths, skip_stage, write_json
from foldwise.core.paths import ProjectPaths
from foldwise.core.staging import open_staging_directory
from foldwise.core.store import Store
from foldwise.members.base import MemberTrainer, TrainingContext, create_trainer
from foldwise.members.cross_fit import cross_fit, fit_all_rows, get_fold_pseudo_labels, get_fold_teacher_labels
from foldwise.members.manifest import MEMBER_MANIFEST_FILE
from foldwise.tasks.kinds import load_task


def train_member(paths: ProjectPaths, plan: MemberPlan) -> None:
    """Train one model per fold, and save the member with its out-of-fold predictions."""
    output_directory = paths.members / plan.role.key
    oof_path = paths.get_oof_path(plan.role.key)
    if not plan.config:
        skip_stage("there is no unlabeled corpus", output_directory)
        Dataset.create_empty().save(oof_path)
        return
    train_data = Dataset.load(paths.train)
    external_frame = None
    get_pseudo_labels = None
    get_teacher_labels = None
    if plan.role.stage == "student":
        pseudo_label_path = paths.get_pseudo_label_path(plan.role.round)
        external_frame = pd.read_parquet(paths.external_corpus)
        pseudo_labels = Dataset.load(pseudo_label_path)
        get_pseudo_labels = partial(get_fold_pseudo_labels, pseudo_labels, external_frame)
        get_teacher_labels = partial(get_fold_teacher_labels, pseudo_labels, train_data.frame)
    store = Store(paths.store)
    # Not a dependency of the stage, so that another metric retrains nothing.
    metric = BlendPlan.load(paths.get_plan_path("blend")).metric if tracking.is_enabled() else None
    with open_staging_directory(paths.get_scratch_directory(output_directory), output_directory) as directory:
        trainer = create_member_trainer(paths, plan, train_data.frame, external_frame)
        oof = cross_fit(
            trainer,
            train_data,
            directory,
            plan.only_folds,
            get_pseudo_labels,
            get_teacher_labels,
            store=store,
            live_metric=metric,
        )
        oof.save(oof_path)


def refit_member(paths: ProjectPaths, plan: MemberPlan) -> None:
    """Train one model on all labeled rows."""
    output_directory = paths.refit_checkpoints / plan.role.name
    if not plan.config:
        skip_stage(f"{plan.role.name} is not in `refit`, or `only_folds` is set", output_directory)
        return
    _fit_single_model(paths, plan, Dataset.load(paths.train), output_directory)


def train_on_auxiliary_data(paths: ProjectPaths, plan: MemberPlan) -> None:
    """Train the model that all folds continue from. It reads no training row, so it leaks no label into any fold."""
    output_directory = paths.auxiliary_checkpoints / plan.role.name
    if not plan.config:
        skip_stage(f"{plan.role.name} trains on no auxiliary data", output_directory)
        return
    _fit_single_model(paths, plan, Dataset.load(paths.auxiliary), output_directory)
    # The manifest has the member's name, which would enter the store key of every fold that starts from this model.
    (output_directory / MEMBER_MANIFEST_FILE).unlink(missing_ok=True)


def _fit_single_model(paths: ProjectPaths, plan: MemberPlan, data: Dataset, output_directory: Path) -> None:
    with open_staging_directory(paths.get_scratch_directory(output_directory), output_directory) as directory:
        fit_all_rows(create_member_trainer(paths, plan, data.frame), data, directory, store=Store(paths.store))


def write_probe_checksum(paths: ProjectPaths, plan: MemberPlan) -> None:
    """Hash the member that a probe reads, if any. dvc.yaml cannot express a dependency that only some probes have."""
    write_json(paths.checksums / f"{plan.role.name}.json", hash_paths(_list_checkpoints(paths, plan)))


def _list_checkpoints(paths: ProjectPaths, plan: MemberPlan) -> list[Path]:
    """Return the outputs of earlier stages that hold the member's initial weights."""
    match plan.config:
        case NetworkConfig():
            return [paths.mlm / plan.role.name]
        case ResolvedProbeConfig(member_key=str(member_key)):
            return [paths.members / member_key]
    return []


def create_member_trainer(
    paths: ProjectPaths, plan: MemberPlan, frame: pd.DataFrame, external_frame: pd.DataFrame | None = None
) -> MemberTrainer:
    assert plan.config
    return create_trainer(plan.config, build_training_context(paths, plan, frame, external_frame))


def build_training_context(
    paths: ProjectPaths, plan: MemberPlan, frame: pd.DataFrame, external_frame: pd.DataFrame | None
) -> TrainingContext:
    auxiliary_member = None
    checkpoint = next(iter(_list_checkpoints(paths, plan)), None)
    if checkpoint and isinstance(plan.config, NetworkConfig):
        checkpoint = resolve_weights_directory(checkpoint, paths.raw)
        if plan.config.starts_from_auxiliary:
            auxiliary_member = paths.auxiliary_checkpoints / plan.role.name
    elif isinstance(plan.config, ResolvedProbeConfig) and plan.config.backbone:
        checkpoint = plan.config.backbone.get_directory(paths.raw)
    return TrainingContext(plan.role, load_task(paths.task), frame, checkpoint, external_frame, auxiliary_member)
