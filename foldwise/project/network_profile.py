"""The cost model of one neural network: token counts of the data, multiplied by its measured speed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from foldwise.backbones.resolver import BackboneReference
from foldwise.backbones.word_vectors import WordVectorReference
from foldwise.config.members import MemberRole, NetworkConfig, ResolvedProbeConfig
from foldwise.config.plans import CorpusPlan, DistillPlan, MemberPlan, MlmPlan, ResolvedMlmConfig, StagePlan
from foldwise.config.training import OptimizerConfig, TrainingConfig
from foldwise.core.arrays import BoolArray, IntArray
from foldwise.core.columns import get_document_indices
from foldwise.data.prepare import PreparedData
from foldwise.neural.modeling.loading import load_backend_tokenizer
from foldwise.neural.modeling.pretrained import load_tokenizer
from foldwise.neural.modeling.word_embeddings import build_embedding_checkpoint
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import get_lengths
from foldwise.project.throughput import EncoderProfile, time_encoder
from foldwise.project.timing import MeasurementCache

SAMPLE_ROW_COUNT = 2000
MAX_TIMED_WORD_VECTORS = 20_000
BYTES_PER_PARAMETER = 4
HALF_PRECISION_BYTES = 2
RETRIEVER_KEY = "retriever"


@dataclass(frozen=True)
class Workload:
    """An amount of model input."""

    example_count: float
    token_count: float

    def __add__(self, other: "Workload") -> "Workload":
        return Workload(self.example_count + other.example_count, self.token_count + other.token_count)

    def __mul__(self, factor: float) -> "Workload":
        return Workload(self.example_count * factor, self.token_count * factor)


@dataclass(frozen=True)
class NetworkProfile:
    """A network's speed, and the size of the data in its tokens. Large tables are sampled."""

    name: str
    """Its key in `members`, or else its member key."""
    mlm_config: ResolvedMlmConfig | None
    training_config: TrainingConfig
    encoder: EncoderProfile
    token_lengths: IntArray
    """The length of each sampled training example before truncation."""
    distinct_token_count: int
    unknown_token_fraction: float | None
    """The fraction of the training tokens that are [UNK]. None without a pretrained tokenizer."""
    train: Workload
    external: Workload
    test: Workload
    auxiliary: Workload

    @property
    def disk_bytes(self) -> int:
        """The size of one fold's checkpoints."""
        if self.training_config.lora and self.encoder.size:
            return self.training_config.seeds * self.encoder.size.adapter_parameter_count * HALF_PRECISION_BYTES
        return self.training_config.seeds * self.encoder.parameter_count * BYTES_PER_PARAMETER

    @property
    def base_disk_bytes(self) -> int:
        """The size of the base model that all adapters share, if it is published in half precision."""
        return self.encoder.parameter_count * HALF_PRECISION_BYTES if self.training_config.lora else 0

    def estimate_inference_seconds(self, workload: Workload) -> float:
        return self.training_config.seeds * workload.token_count * self.encoder.predict_seconds_per_token

    def estimate_training_seconds(self, workload: Workload, config: OptimizerConfig) -> float:
        encoder = self.encoder
        parameter_count = encoder.layer_parameter_count + self.distinct_token_count * encoder.hidden_size
        pass_count = 1 + (1 - config.awp_start) * bool(config.awp)
        epoch_seconds = pass_count * workload.token_count * encoder.train_seconds_per_token
        epoch_seconds += self._estimate_update_seconds(workload, config, parameter_count)
        return self.training_config.seeds * config.epochs * epoch_seconds

    def estimate_mlm_seconds(self, config: ResolvedMlmConfig) -> float:
        encoder = self.encoder
        corpus = self.train + self.external
        layer_seconds = corpus.token_count * encoder.train_seconds_per_token
        # The head multiplies each masked token by the embedding table, at the layers' cost per parameter.
        predicted_fraction = 1 if encoder.size and encoder.size.family.is_causal else config.mask_rate
        head_ratio = predicted_fraction * encoder.embedding_parameter_count / encoder.layer_parameter_count
        head_seconds = head_ratio * layer_seconds
        update_seconds = self._estimate_update_seconds(corpus, config, encoder.parameter_count)
        seconds = config.epochs * (head_seconds + layer_seconds + update_seconds)
        if encoder.lacks_mlm_head:
            seconds += config.head_epochs * (head_seconds + self.estimate_inference_seconds(corpus))
        return seconds

    def _estimate_update_seconds(self, workload: Workload, config: OptimizerConfig, parameter_count: int) -> float:
        return (
            math.ceil(workload.example_count / config.batch_size)
            * parameter_count
            * self.encoder.update_seconds_per_parameter
        )


def profile_networks(
    plans: Mapping[str, StagePlan],
    prepared: PreparedData,
    external: pd.DataFrame,
    raw_directory: Path,
    cache: MeasurementCache,
) -> dict[str, NetworkProfile]:
    """Return the profile of each fine-tuned network, frozen probe, distilled model and retriever, by its key."""
    frames = [prepared.train.frame, external, prepared.test.frame, prepared.auxiliary.frame]
    samples = [frame[get_sample_mask(frame)] for frame in frames]
    span_types = prepared.task.span_types

    def profile_network(
        name: str,
        backbone: BackboneReference | WordVectorReference,
        training_config: TrainingConfig,
        mlm_config: ResolvedMlmConfig | None = None,
    ) -> NetworkProfile:
        key = (repr(backbone), training_config.model_dump_json(exclude={"epochs", "lr"}), bool(mlm_config))
        profile = cache.get_or_measure(key, lambda: measure_network(name, backbone, training_config, mlm_config))
        return replace(profile, name=name, training_config=training_config, mlm_config=mlm_config)

    def measure_network(
        name: str,
        backbone: BackboneReference | WordVectorReference,
        training_config: TrainingConfig,
        mlm_config: ResolvedMlmConfig | None,
    ) -> NetworkProfile:
        unknown_token_fraction = None
        with TemporaryDirectory() as temporary_directory:
            if isinstance(backbone, WordVectorReference):
                directory = Path(temporary_directory)
                vectors = backbone.model_copy(update={"words": min(backbone.words, MAX_TIMED_WORD_VECTORS)})
                build_embedding_checkpoint(vectors, raw_directory, samples[0], directory)
                tokenizer = load_backend_tokenizer(directory)
            else:
                directory = backbone.get_directory(raw_directory)
                pretrained_tokenizer = load_tokenizer(directory)
                unknown_token_fraction = _compute_unknown_fraction(pretrained_tokenizer, samples[0]["text"])
                tokenizer = pretrained_tokenizer.backend_tokenizer
            builder = ExampleBuilder(tokenizer, training_config, span_types, prepared.task.symmetric)
            examples_by_table = [builder.build_examples(sample) if len(sample) else [] for sample in samples]
            train_examples = examples_by_table[0]
            encoder = time_encoder(directory, training_config, builder, train_examples, pretrains=bool(mlm_config))
        workloads = [
            Workload(len(examples), sum(map(len, examples))) * (len(frame) / max(1, len(sample)))
            for frame, sample, examples in zip(frames, samples, examples_by_table, strict=True)
        ]
        unlimited_config = training_config.model_copy(update={"max_length": 2**31})
        whole_examples = ExampleBuilder(tokenizer, unlimited_config, span_types).build_examples(samples[0])
        return NetworkProfile(
            name,
            mlm_config,
            training_config,
            encoder,
            get_lengths(whole_examples),
            len(np.unique(np.concatenate([example.input_ids for example in train_examples]))),
            unknown_token_fraction,
            *workloads,
        )

    mlm_plans = {plan.name: plan for plan in plans.values() if isinstance(plan, MlmPlan)}
    profiles = {}
    for plan in plans.values():
        match plan:
            case MemberPlan(role=MemberRole(stage="finetune") as role, config=NetworkConfig(training=training_config)):
                mlm_plan = mlm_plans[role.name]
                assert mlm_plan.backbone
                profiles[role.key] = profile_network(
                    role.name, mlm_plan.backbone, training_config, mlm_plan.pretraining
                )
            case MemberPlan(role=role, config=ResolvedProbeConfig() as probe) if probe.backbone and probe.training:
                profiles[role.key] = profile_network(role.key, probe.backbone, probe.training)
            case DistillPlan(distillation=student) if student:
                profiles[student.role.key] = profile_network(student.role.key, student.backbone, student.training)
            case CorpusPlan(retrieval=retrieval) if retrieval:
                profiles[RETRIEVER_KEY] = profile_network(RETRIEVER_KEY, retrieval.backbone, retrieval.training)
    return profiles


def _compute_unknown_fraction(tokenizer: Any, texts: pd.Series) -> float:
    input_ids = tokenizer(texts.tolist(), add_special_tokens=False, verbose=False)["input_ids"]
    unknown_count = sum(ids.count(tokenizer.unk_token_id) for ids in input_ids)
    return unknown_count / max(1, sum(map(len, input_ids)))


def get_sample_mask(frame: pd.DataFrame, row_count: int = SAMPLE_ROW_COUNT) -> BoolArray:
    """Select about `row_count` random rows, without splitting a document."""
    document_indices = get_document_indices(frame)
    document_count = document_indices.max(initial=-1) + 1
    ranks = np.random.default_rng(0).permutation(document_count)[document_indices]
    return ranks * len(frame) < row_count * document_count
