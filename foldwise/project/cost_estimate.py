"""Estimates of the time and disk space of each stage, from the plans and the measured speed of this machine."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from foldwise.config.members import FINETUNE_ROUND, MemberRole, NetworkConfig, ResolvedProbeConfig
from foldwise.config.plans import (
    BlendPlan,
    CorpusPlan,
    DistillPlan,
    ExportPlan,
    GeneratePlan,
    ImportPlan,
    MemberPlan,
    PreparePlan,
    PseudoLabelPlan,
    ResolvedDistillConfig,
    StackPlan,
    StagePlan,
)
from foldwise.config.training import OptimizerConfig
from foldwise.core.columns import is_text_only
from foldwise.core.dataset import Dataset
from foldwise.data.chunking import can_split_into_chunks
from foldwise.data.inputs import INPUT_READERS
from foldwise.data.prepare import PreparedData
from foldwise.ensemble.cost import estimate_stack_seconds
from foldwise.ensemble.oof import OofPredictions
from foldwise.importing.loader import load_import
from foldwise.importing.member_archive import MemberArchive
from foldwise.members.base import load_member
from foldwise.members.curves import sample_validation_rows
from foldwise.neural.hardware import get_device
from foldwise.neural.retrieval import MAX_QUERIES
from foldwise.project.generation_cost import SERVER_TOKENS_PER_SECOND, estimate_generation_seconds
from foldwise.project.network_profile import RETRIEVER_KEY, NetworkProfile, get_sample_mask, profile_networks
from foldwise.project.project_data import ProjectData
from foldwise.project.scoring_cost import time_scoring
from foldwise.project.throughput import time_trainer
from foldwise.project.timing import MeasurementCache, Overhead, measure_seconds
from foldwise.tasks.scoring import Evaluator

# `plan`, `predict` and `report` have no plan of their own.
UNPLANNED_STAGE_COUNT = 3
REPORT_SECONDS = 2
IMPORT_SAMPLE_ROW_COUNT = 16
# Verifying the fused path and capturing its CUDA graphs. This is an allowance, not a measurement.
GPU_MODEL_SETUP_SECONDS = 5
LINEAR_PROBE_PASS_COUNT = 50
PROBE_OPERATIONS_PER_SECOND = 1e9
# Tracing and quantizing the distilled model takes this many start-up times, and stores this many copies of it.
EXPORT_STARTUP_MULTIPLE = 8
EXPORT_SIZE_MULTIPLE = 2.25
# In a program that has imported torch already, the start-up time is unknown.
MIN_EXPORT_SECONDS = 60
# A step of meta pseudo labels trains on three batches and predicts three, which costs about four training passes.
META_PASS_COUNT = 4
# The rate at which weight averaging reads and sums checkpoints.
AVERAGING_BYTES_PER_SECOND = 3e8


class StageCost(NamedTuple):
    stage: str
    seconds: float
    disk_bytes: float = 0


class CostEstimator:
    """Estimates any number of plans for one project's data, and measures each backbone and trainer only once."""

    def __init__(self, data: ProjectData, raw_directory: Path, overhead: Overhead) -> None:
        self.data = data
        self.raw_directory = raw_directory
        self.overhead = overhead
        self.cache = MeasurementCache()

    def profile_networks(self, plans: Mapping[str, StagePlan]) -> dict[str, NetworkProfile]:
        """Generated texts count as external texts with the lengths of the training texts."""
        corpus_plan = plans["corpus"]
        generate_plan = plans["generate"]
        assert isinstance(corpus_plan, CorpusPlan)
        assert isinstance(generate_plan, GeneratePlan)
        prepared = self.data.prepared
        build_member_rows = INPUT_READERS[corpus_plan.row_unit].build_member_rows
        external = self.cache.get_or_measure("rows", partial(build_member_rows, self.data.external))
        profiles = profile_networks(plans, prepared, external, self.raw_directory, self.cache)
        if not (generation := generate_plan.generation):
            return profiles
        ratio = min(generation.topics * generation.answers, corpus_plan.corpus.size) / len(prepared.train)
        return {key: replace(entry, external=entry.external + entry.train * ratio) for key, entry in profiles.items()}

    def estimate_stage_costs(self, plans: Mapping[str, StagePlan]) -> list[StageCost]:
        """Return the cost of each stage or group of stages in a first run. `plans` is the result of `build_plans`."""
        costs = list(_PlanEstimator(self, plans).iter_costs())
        stage_count = len(plans) + UNPLANNED_STAGE_COUNT
        return [
            *costs,
            StageCost(f"starting {stage_count} stages, and DVC", stage_count * self.overhead.stage_seconds),
            StageCost("DVC's cache, unless it can clone files", 0, sum(cost.disk_bytes for cost in costs)),
        ]

    def estimate_seconds(self, plans: Mapping[str, StagePlan]) -> float:
        return sum(cost.seconds for cost in self.estimate_stage_costs(plans))


class _PlanEstimator:
    def __init__(self, estimator: CostEstimator, plans: Mapping[str, StagePlan]) -> None:
        self.plans = plans
        self.data = estimator.data
        self.raw_directory = estimator.raw_directory
        self.overhead = estimator.overhead
        self.cache = estimator.cache
        self.profiles = estimator.profile_networks(plans)
        """By member key. Students are added with their parent's profile."""
        self.startup_seconds = self.overhead.torch_stage_seconds
        (prepare_plan,) = self._list_plans(PreparePlan)
        prepared = _resplit_folds(self.data.prepared, prepare_plan)
        self.prepared = prepared
        trained_folds = prepare_plan.only_folds or range(prepared.train.fold_count)
        self.model_count = len(trained_folds)
        self.oof_data = prepared.train[prepared.train.get_fold_mask(trained_folds)]
        self.holdout_fraction = prepared.test.labeled_mask.sum() / max(1, len(prepared.test))
        self.oof_fraction = len(self.oof_data) / len(prepared.train)
        self.train_fraction = 1 - self.oof_fraction / self.model_count
        """The mean fraction of the labeled rows that one fold's model trains on."""
        validation_mask = prepared.train.get_fold_mask(trained_folds[:1])
        self.curve_fraction = float(sample_validation_rows(prepared.train.frame, validation_mask).mean())
        """The fraction of the labeled rows that a fold's model predicts after each epoch but the last."""
        self.ensemble: list[tuple[NetworkProfile, int]] = []
        """Each neural member that is estimated so far, with its number of encoders."""

    def iter_costs(self) -> Iterator[StageCost]:
        baseline_seconds = sum(map(self._estimate_trainer_seconds, self._list_member_plans("baseline")))
        yield StageCost("plan, prepare, corpus, baseline", self.data.seconds + baseline_seconds)
        yield from self._iter_corpus_costs()
        for profile in self.profiles.values():
            if profile.mlm_config:
                seconds = profile.estimate_mlm_seconds(profile.mlm_config)
                yield self._build_training_cost(f"mlm@{profile.name}", seconds, profile)
        yield from map(self._estimate_import, self._list_plans(ImportPlan))
        yield from map(self._estimate_auxiliary, self._list_member_plans("auxiliary"))
        yield from map(self._estimate_member, self._list_member_plans("finetune") + self._list_member_plans("probe"))
        for round_plan in self._list_plans(PseudoLabelPlan):
            if round_plan.teachers:
                yield from self._iter_round_costs(round_plan)
        yield from map(self._estimate_refit, self._list_member_plans("refit"))
        yield from self._iter_ensemble_costs()

    def _iter_corpus_costs(self) -> Iterator[StageCost]:
        (generate_plan,) = self._list_plans(GeneratePlan)
        if config := generate_plan.generation:
            seconds = self.cache.get_or_measure(
                "generate", lambda: estimate_generation_seconds(config, self.raw_directory)
            )
            if config.backbone:
                yield StageCost("generate, at most", self.startup_seconds + seconds)
            else:
                yield StageCost(f"generate, at {SERVER_TOKENS_PER_SECOND} tokens/s per request", seconds)
        if retriever := self.profiles.get(RETRIEVER_KEY):
            queries = retriever.train * min(1, MAX_QUERIES / len(self.prepared.train))
            candidates = retriever.external * max(1, self.data.candidate_count / max(1, len(self.data.external)))
            yield StageCost(
                "retrieval", self.startup_seconds + retriever.estimate_inference_seconds(queries + candidates)
            )

    def _iter_ensemble_costs(self) -> Iterator[StageCost]:
        """These are upper bounds: members without weight are not exported, and predict only if there is a holdout."""
        (blend_plan,) = self._list_plans(BlendPlan)
        (stack_plan,) = self._list_plans(StackPlan)
        task = self.prepared.task
        train = self.prepared.train
        test = self.prepared.test
        member_count = len(blend_plan.members)
        evaluator = Evaluator.from_metric(task, blend_plan.metric)
        scoring = self.cache.get_or_measure("scoring", lambda: time_scoring(evaluator, train))
        feature_seconds = scoring.feature_seconds * bool(stack_plan.stack.trees)
        split_count = len(OofPredictions.from_dataset(self.oof_data, {}).get_all_splits())
        seconds = scoring.estimate_selection_seconds(len(self.oof_data), split_count, member_count)
        seconds += len(train) * feature_seconds + self.cache.get_or_measure(
            (repr(stack_plan), self.model_count, train.fold_count),
            lambda: estimate_stack_seconds(task, self.oof_data, stack_plan.stack),
        )
        export_bytes = sum(count * profile.disk_bytes + profile.base_disk_bytes for profile, count in self.ensemble)
        yield StageCost("blend, stack, export", seconds, export_bytes)

        (export_plan,) = self._list_plans(ExportPlan)
        yield from map(self._estimate_average, export_plan.average)
        (distill_plan,) = self._list_plans(DistillPlan)
        if distill_plan.distillation:
            yield self._estimate_distillation(distill_plan.distillation)

        seconds = REPORT_SECONDS + self.startup_seconds * (bool(len(test)) + test.labeled_mask.any())
        seconds += sum(count * profile.estimate_inference_seconds(profile.test) for profile, count in self.ensemble)
        seconds += 2 * len(test) * feature_seconds  # `evaluate` computes them again.
        for split in (self.oof_data, test[test.labeled_mask]):
            seconds += scoring.estimate_bootstrap_seconds(split, member_count)
        yield StageCost("predict, evaluate, report", seconds)

    def _build_training_cost(self, stage: str, seconds: float, profile: NetworkProfile, count: int = 1) -> StageCost:
        """Add the fixed costs of a stage that saves `count` times the checkpoints of one fold."""
        disk_bytes = count * profile.disk_bytes + profile.base_disk_bytes
        seconds += self.startup_seconds + disk_bytes * self.overhead.seconds_per_checkpoint_byte
        if get_device().type == "cuda":
            seconds += count * profile.training_config.seeds * GPU_MODEL_SETUP_SECONDS
        return StageCost(stage, seconds, disk_bytes)

    def _list_plans[Plan: StagePlan](self, plan_class: type[Plan]) -> list[Plan]:
        return [plan for plan in self.plans.values() if isinstance(plan, plan_class)]

    def _list_member_plans(self, stage: str) -> list[MemberPlan]:
        return [plan for plan in self._list_plans(MemberPlan) if plan.role.stage == stage and plan.config]

    def _estimate_trainer_seconds(self, plan: MemberPlan) -> float:
        """Extrapolate linearly in the number of characters from a run on a sample."""
        assert plan.config
        measure = partial(time_trainer, plan.config, plan.role, self.prepared.task, self.prepared.train)
        profile = self.cache.get_or_measure(repr(plan.config), measure)
        train_characters = self.prepared.train.frame["text"].str.len().sum()
        test_characters = self.prepared.test.frame["text"].str.len().sum()
        fit_seconds = train_characters * self.model_count * self.train_fraction * profile.fit_seconds
        return fit_seconds + (train_characters + test_characters) * profile.setup_seconds

    def _estimate_member(self, plan: MemberPlan, external_fraction: float = 0) -> StageCost:
        """Estimate a cross-fitted member. A student's folds each train on `external_fraction` of the corpus."""
        role = plan.role
        stage = f"{role.stage}@{'-'.join(role.stage_arguments[1:])}"
        encoder_count = self.model_count
        match plan.config:
            case NetworkConfig(training=config, schedule=schedule):
                profile = self.profiles[role.key]
                seconds = profile.estimate_training_seconds(profile.train * self.train_fraction, config)
                epoch_count = config.epochs
                if schedule:
                    epoch_count += schedule.gold_epochs + schedule.pseudo_epochs * (schedule.schedule == "two_stage")
                    gold_config = config.model_copy(update={"epochs": schedule.gold_epochs})
                    seconds += profile.estimate_training_seconds(profile.train * self.train_fraction, gold_config)
                    if schedule.schedule == "two_stage":
                        config = config.model_copy(update={"epochs": schedule.pseudo_epochs})
                    seconds += profile.estimate_training_seconds(profile.external * external_fraction, config)
                seconds += profile.estimate_inference_seconds(profile.train * self.curve_fraction) * (epoch_count - 1)
                seconds *= encoder_count
                seconds += profile.estimate_inference_seconds(profile.train * self.oof_fraction)
            case ResolvedProbeConfig(member_key=member_key, model=model):
                # A probe uses one seed, and all folds share a frozen encoder.
                profile = self.profiles[member_key or role.key]
                profile = replace(profile, training_config=profile.training_config.model_copy(update={"seeds": 1}))
                if not member_key:
                    encoder_count = 1
                seconds = encoder_count * profile.estimate_inference_seconds(profile.train)
                seconds += self.model_count * self._estimate_probe_fit_seconds(model, profile.encoder.hidden_size)
            case _:
                return StageCost(stage, self._estimate_trainer_seconds(plan))
        self.ensemble.append((profile, encoder_count))
        return self._build_training_cost(stage, seconds, profile, encoder_count)

    def _iter_round_costs(self, round_plan: PseudoLabelPlan) -> Iterator[StageCost]:
        external_fraction = 1 / self.prepared.train.fold_count if round_plan.selection.share_per_fold else 1
        seconds = 0.0
        for key in round_plan.teachers:
            probe_config = round_plan.probes[key].config if key in round_plan.probes else None
            teacher = self.profiles.get(getattr(probe_config, "member_key", None) or key)
            if not teacher:  # A tf-idf model's predictions take little time.
                continue
            training_passes = bool(probe_config) + round_plan.labels_training_rows * self.train_fraction
            seconds += teacher.estimate_inference_seconds(teacher.train * training_passes)
            if round_plan.meta and key in round_plan.meta_teachers:
                meta_config = OptimizerConfig(epochs=round_plan.meta.epochs)
                seconds += META_PASS_COUNT * teacher.estimate_training_seconds(teacher.external, meta_config)
                seconds += teacher.estimate_inference_seconds(teacher.external)
            else:
                seconds += teacher.estimate_inference_seconds(teacher.external * external_fraction)
        yield StageCost(f"pseudo_label@{round_plan.round}", self.startup_seconds + self.model_count * seconds)
        for plan in self._list_member_plans("student"):
            if plan.role.round == round_plan.round:
                assert plan.role.parent
                self.profiles[plan.role.key] = self.profiles[plan.role.parent]
                yield self._estimate_member(plan, external_fraction)

    def _estimate_import(self, plan: ImportPlan) -> StageCost:
        """Estimate the time that an imported model adds to `predict`, from a few test rows."""
        stage = f"imports@{plan.role.name}"
        if not plan.config.model:
            return StageCost(stage, 0)
        prepared = self.data.prepared
        directory = MemberArchive(self.raw_directory / plan.config.model).member

        def time_prediction() -> float:
            load_import(plan, self.raw_directory, prepared.task, prepared.train, prepared.test)  # Checks `trust_code`.
            member = load_member(directory, prepared.task)
            frame = prepared.test.frame[get_sample_mask(prepared.test.frame, IMPORT_SAMPLE_ROW_COUNT)]
            return measure_seconds(lambda: member.predict(frame)) * len(prepared.test) / len(frame)

        seconds = self.cache.get_or_measure(stage, time_prediction) if len(prepared.test) else 0
        disk_bytes = sum(path.stat().st_size for path in directory.rglob("*"))
        return StageCost(stage, seconds + disk_bytes * self.overhead.seconds_per_checkpoint_byte, disk_bytes)

    def _estimate_auxiliary(self, plan: MemberPlan) -> StageCost:
        assert isinstance(plan.config, NetworkConfig)
        profile = replace(self.profiles[f"{FINETUNE_ROUND}/{plan.role.name}"], training_config=plan.config.training)
        seconds = profile.estimate_training_seconds(profile.auxiliary, plan.config.training)
        return self._build_training_cost(f"auxiliary@{plan.role.name}", seconds, profile)

    def _estimate_refit(self, plan: MemberPlan) -> StageCost:
        assert plan.role.parent
        profile = self.profiles[plan.role.parent]
        seconds = profile.estimate_training_seconds(profile.train, profile.training_config)
        seconds += profile.estimate_inference_seconds(profile.test * self.holdout_fraction)
        return self._build_training_cost(f"refit@{plan.role.name}", seconds, profile)

    def _estimate_average(self, role: MemberRole) -> StageCost:
        """Estimate the time that one averaged model adds to `export` and `evaluate`."""
        assert role.parent
        profile = self.profiles[role.parent]
        seed_count = profile.training_config.seeds
        seconds = self.model_count * profile.disk_bytes / AVERAGING_BYTES_PER_SECOND
        seconds += profile.estimate_inference_seconds(profile.test * self.holdout_fraction) / seed_count
        return StageCost(role.key, seconds, profile.disk_bytes / seed_count)

    def _estimate_distillation(self, config: ResolvedDistillConfig) -> StageCost:
        """Assume that the same fraction of external texts as of training texts can be split into chunks."""
        frame = self.prepared.train.frame
        chunked_fraction = float(frame["text"].map(can_split_into_chunks).mean()) if is_text_only(frame) else 0.0
        seconds = max(MIN_EXPORT_SECONDS, EXPORT_STARTUP_MULTIPLE * self.overhead.import_seconds)
        for teacher, encoder_count in self.ensemble:
            chunks = (teacher.train + teacher.external) * chunked_fraction
            whole_texts = teacher.external * (1 - chunked_fraction)
            seconds += teacher.estimate_inference_seconds(chunks * config.passes + whole_texts * encoder_count)
        student = self.profiles[config.role.key]
        transfer_set = student.train * chunked_fraction + student.external
        transfer_config = config.training.model_copy(update={"epochs": config.passes})
        seconds += student.estimate_training_seconds(transfer_set, transfer_config)
        seconds += student.estimate_training_seconds(student.train, config.training)
        seconds += student.estimate_inference_seconds(student.test * self.holdout_fraction)
        return StageCost("distill", seconds, EXPORT_SIZE_MULTIPLE * student.disk_bytes)

    def _estimate_probe_fit_seconds(self, model: str, embedding_size: int) -> float:
        """Estimate one fold's linear model or SVR from its number of multiplications."""
        row_count = self.train_fraction * len(self.prepared.train)
        pass_count = row_count if model == "svr" else LINEAR_PROBE_PASS_COUNT
        return (
            pass_count * row_count * embedding_size * self.prepared.train.values.shape[1] / PROBE_OPERATIONS_PER_SECOND
        )


def _resplit_folds(prepared: PreparedData, plan: PreparePlan) -> PreparedData:
    """Return data with the fold count of `plan`. Only the folds' sizes matter here, so they are not stratified."""
    if plan.data.fold or plan.folds == prepared.train.fold_count:
        return prepared
    frame = prepared.train.frame
    frame = frame.assign(fold=frame["group"].factorize()[0] % plan.folds)
    return replace(prepared, train=Dataset(frame, prepared.train.values))
