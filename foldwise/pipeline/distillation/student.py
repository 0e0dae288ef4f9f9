"""The `distill` stage."""

__lazy_modules__ = [
    "pandas",
    "foldwise.core.columns",
    "foldwise.core.dataset",
    "foldwise.core.store",
    "foldwise.inference.predictor",
    "foldwise.members.base",
    "foldwise.members.cross_fit",
    "foldwise.pipeline.distillation.transfer_set",
]

import pandas as pd

from foldwise.config.members import NetworkConfig
from foldwise.config.plans import DistillPlan
from foldwise.config.training import StudentScheduleConfig
from foldwise.core.columns import is_text_only
from foldwise.core.dataset import Dataset
from foldwise.core.files import skip_stage
from foldwise.core.paths import ProjectPaths
from foldwise.core.staging import open_staging_directory
from foldwise.core.store import Store
from foldwise.inference.predictor import Predictor
from foldwise.members.base import TrainingContext, create_trainer
from foldwise.members.cross_fit import fit_all_rows
from foldwise.pipeline.distillation.transfer_set import build_transfer_set, mix_targets, split_unseen_texts


def distill_model(paths: ProjectPaths, plan: DistillPlan) -> None:
    config = plan.distillation
    if not config:
        skip_stage("params.yaml has no `distill` section, or `only_folds` is set", paths.distilled)
        return
    from foldwise.serving.onnx_export import export_graphs  # Needs the optional `distill` dependencies.

    teacher = Predictor.load(paths.final, trust_code=True)
    task = teacher.model.evaluator.task
    train_data = Dataset.load(paths.train)
    # On its own training rows the final model would repeat the labels, so its OOF predictions are used there.
    oof_path = paths.get_cv_prediction_path("final")
    oof = Dataset.load(oof_path).get_values_by_id(train_data.frame["id"])
    mixed_data = Dataset(train_data.frame, mix_targets(train_data.values, oof, config.gold_weight))
    external_frame = pd.read_parquet(paths.external_corpus)
    unseen_frame = None
    if config.int8_tolerance and is_text_only(train_data.frame):
        external_frame, unseen_frame = split_unseen_texts(external_frame, config.training.seed)
    transfer_frame, soft_labels = build_transfer_set(
        teacher, train_data.frame, external_frame, config.passes, config.training
    )
    teacher_model = teacher.model
    del teacher  # Releases its resident networks, which can fill half of the memory that the student trains in.
    # The transfer set already contains each pass, so it gets one epoch.
    schedule = StudentScheduleConfig(schedule="two_stage", pseudo_epochs=1)
    network_config = NetworkConfig(training=config.training, schedule=schedule, pseudo_batch_multiple=2)
    context = TrainingContext(
        config.role, task, train_data.frame, config.backbone.get_directory(paths.raw), transfer_frame
    )
    key = config.role.key
    with open_staging_directory(paths.get_scratch_directory(paths.distilled)) as work_directory:
        fit_all_rows(
            create_trainer(network_config, context),
            mixed_data,
            work_directory / key,
            soft_labels,
            store=Store(paths.store),
        )
        export_graphs(work_directory / key, task, train_data.frame, config.int8_tolerance, unseen_frame)
        teacher_model.with_single_member(key, teacher_model.combiner.thresholds).save(paths.distilled, work_directory)
