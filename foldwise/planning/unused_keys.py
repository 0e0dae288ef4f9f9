"""Detection of keys that would have no effect. A disabled stage may keep its section."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from foldwise.backbones.word_vectors import RecurrentConfig
from foldwise.config.data import DataConfig
from foldwise.config.members import FINETUNE_ROUND
from foldwise.config.schema import PipelineConfig
from foldwise.config.training import EncodingConfig, MlmConfig, OptimizerConfig, StudentScheduleConfig, TrainingConfig
from foldwise.core.base_config import BaseConfig
from foldwise.planning.params_loader import KeyPath, ParamsSourceMap
from foldwise.planning.resolution import TRANSFORMER_KEYS
from foldwise.tasks.kinds import TASK_CLASSES

NO_CORPUS_REASON = "there is no unlabeled text"

# For each key that would have no effect in a section, the reason.
ReasonByKey = dict[str, str]
UnusedKeys = Iterator[tuple[KeyPath, str]]


class _Section(NamedTuple):
    key_path: KeyPath
    config: BaseConfig
    reasons: ReasonByKey


def validate_no_unused_keys(
    params: PipelineConfig, source_map: ParamsSourceMap, resolved_configs: Mapping[str, TrainingConfig] | None = None
) -> None:
    """Raise for the first key in `params` that is set and would have no effect.

    `resolved_configs` has each network's training keys by name, with the defaults that depend on its backbone.
    """
    for key_path, reason in find_unused_keys(params, resolved_configs):
        raise source_map.build_error(key_path, f"{reason}, so this key has no effect. Remove it.")


def find_unused_keys(
    params: PipelineConfig, resolved_configs: Mapping[str, TrainingConfig] | None = None
) -> UnusedKeys:
    return chain(_find_unused_network_keys(params, resolved_configs or {}), _find_unused_stage_keys(params))


def _find_unused_network_keys(params: PipelineConfig, resolved_configs: Mapping[str, TrainingConfig]) -> UnusedKeys:
    """Check the training, `mlm`, `auxiliary` and `student` keys. A member with a `kind` inherits none of them."""
    data = params.data
    training_configs = {
        name: resolved_configs.get(name) or TrainingConfig.merge_configs(params, member)
        for name, member in params.networks.items()
    }
    network_sections = []
    mlm_sections = []
    auxiliary_sections = []
    for name, member in params.networks.items():
        reasons = _get_training_reasons(training_configs[name], data)
        if member.vectors:
            reasons |= dict.fromkeys([*TRANSFORMER_KEYS, "revision"], f"{name} is not a transformer")
        else:
            reasons |= dict.fromkeys(RecurrentConfig.model_fields, f"{name} has no `vectors`")
        if name not in params.students and member.student.model_fields_set:
            reasons["student"] = f"{name} is not in students"
        network_sections.append(_Section(["members", name], member, reasons))
        mlm_reasons = _get_optimizer_reasons(MlmConfig.merge_configs(params.mlm, member.mlm))
        mlm_sections.append(_Section(["members", name, "mlm"], member.mlm, mlm_reasons))
        if params.uses_auxiliary_data(name):
            auxiliary = params.get_auxiliary_config(name)
            auxiliary_reasons = _get_optimizer_reasons(TrainingConfig.merge_configs(training_configs[name], auxiliary))
            auxiliary_sections.append(_Section(["members", name, "auxiliary"], member.auxiliary, auxiliary_reasons))
    if distill := params.distill:
        reasons = _get_training_reasons(TrainingConfig.merge_configs(params, distill), data)
        if not data.has_plain_text_rows:
            reasons["int8_tolerance"] = "models with pairs, spans, tags or context are not exported as graphs"
            if not params.has_corpus:
                reasons["passes"] = (
                    "there is no corpus, and texts with pairs, spans, tags or context are not split into chunks"
                )
        network_sections.append(_Section(["distill"], distill, reasons))
    student_sections = []
    for name in params.students:
        member = params.networks[name]
        student = params.get_student_config(name)
        reasons = _get_optimizer_reasons(TrainingConfig.merge_configs(training_configs[name], student))
        reasons |= _get_schedule_reasons(student, params)
        student_sections.append(_Section(["members", name, "student"], member.student, reasons))

    # `seed` also seeds the fold split, and `mlm`, `auxiliary` and `student` are checked key by key.
    exempt_keys = {"seed", "mlm", "auxiliary", "student"}
    if any(probe.backbone for probe in params.probes.values()):
        # A frozen encoder reads the top-level encoding keys, even if every member overrides them.
        encoder_reasons = _get_training_reasons(params, data)
        exempt_keys |= EncodingConfig.model_fields.keys() - encoder_reasons.keys() - {"gradient_checkpointing"}
    yield from _find_unused_defaults([], params, network_sections, exempt_keys)
    yield from _find_unused_defaults(["mlm"], params.mlm, mlm_sections)
    yield from _find_unused_defaults(["auxiliary"], params.auxiliary, auxiliary_sections)
    yield from _find_unused_defaults(["student"], params.student, student_sections)


def _find_unused_defaults(
    key_path: KeyPath, defaults: BaseConfig, sections: Sequence[_Section], exempt_keys: Collection[str] = ()
) -> UnusedKeys:
    """Yield the unused keys of `sections`, and the keys of `defaults` that each section overrides or does not use."""
    yield from _find_unused_section_keys(sections)
    if not sections:
        return
    for key in sorted(defaults.model_fields_set.difference(exempt_keys)):
        inheritors = [section for section in sections if key not in section.config.model_fields_set]
        if not inheritors:
            yield [*key_path, key], "every neural network overrides it"
        elif getattr(defaults, key) and all(key in section.reasons for section in inheritors):
            yield [*key_path, key], inheritors[0].reasons[key]


def _find_unused_section_keys(sections: Sequence[_Section]) -> UnusedKeys:
    for key_path, config, reasons in sections:
        for key in sorted(config.model_fields_set & reasons.keys()):
            # An empty value, such as `class_weights: null`, requests no effect.
            if getattr(config, key):
                yield [*key_path, key], reasons[key]


def _collect_reasons(*rules: tuple[object, str, str]) -> ReasonByKey:
    """Each rule is a condition, the space-separated keys that are unused if it is true, and the reason."""
    return {key: reason for condition, keys, reason in rules if condition for key in keys.split()}


def _get_task_reasons(data: DataConfig, config: TrainingConfig | None = None) -> ReasonByKey:
    return TASK_CLASSES[data.task].find_unused_keys(dict(data) | dict(config or {}))


def _get_optimizer_reasons(config: OptimizerConfig) -> ReasonByKey:
    return _collect_reasons(
        (not config.awp, "awp_start", "awp is 0"), (config.layer_decay == 1, "layer_groups", "layer_decay is 1")
    )


def _get_training_reasons(config: TrainingConfig, data: DataConfig) -> ReasonByKey:
    has_spans = data.has_span_rows
    return (
        _get_optimizer_reasons(config)
        | _get_task_reasons(data, config)
        | _collect_reasons(
            (not data.has_pairs, "pair_encoding", "data.text is not a pair"),
            (not data.spans, "span_encoding", "data.spans is not set"),
            (not has_spans, "document_vector", "data.spans is not set"),
            (has_spans, "long_texts", "documents of spans always use windows"),
            (has_spans, "pool_context", "each span is pooled separately"),
            (not has_spans and config.long_texts != "windows", "window_overlap", f"long_texts is {config.long_texts}"),
            (config.pooling in ("first", "last", "first_last"), "pool_context", f"pooling is {config.pooling}"),
            (not data.context, "context_tokens pool_context", "data.context is empty"),
            (config.loss != "focal", "focal_gamma", "the loss is not focal"),
        )
    )


def _get_schedule_reasons(config: StudentScheduleConfig, params: PipelineConfig) -> ReasonByKey:
    lacks_corpus = params.trains_students and not params.has_corpus
    return _get_task_reasons(params.data) | _collect_reasons(
        (config.schedule == "concat", "pseudo_epochs", "schedule: concat has no separate first stage"),
        (config.schedule == "two_stage", "pseudo_weight", "schedule: two_stage never mixes gold and pseudo-labels"),
        (config.schedule == "two_stage", "gold_epochs", "schedule: two_stage already ends with `epochs` on gold rows"),
        (config.schedule == "concat" and not config.gold_epochs, "gold_lr_share", "gold_epochs is 0"),
        (lacks_corpus, "pseudo_epochs pseudo_weight gold_epochs gold_lr_share sharpening noise", NO_CORPUS_REASON),
        (lacks_corpus and config.schedule == "two_stage", "schedule", NO_CORPUS_REASON),
    )


def _find_unused_stage_keys(params: PipelineConfig) -> UnusedKeys:
    data = params.data
    task_reasons = _get_task_reasons(data)
    first_teachers = params.pseudo_label.teachers or params.networks
    teacher_counts = [
        len(first_teachers if teacher_round == FINETUNE_ROUND else params.students)
        for teacher_round in params.rounds.values()
    ]
    data_reasons = _collect_reasons(
        (not params.stack.trees, "numbers categories topic", "only the stacker reads it, and stack.trees is 0"),
        (not (data.context or data.numbers or data.categories or data.topic), "lookup", "no column is joined from it"),
    )
    corpus_reasons = _collect_reasons(
        (not params.corpus.retriever, "candidates", "corpus.retriever is not set"),
        (not data.is_text_only, "cut", "texts with pairs, spans or context are not split into chunks"),
    )
    pseudo_label_reasons = _collect_reasons(
        (max(teacher_counts, default=0) == 1, "keep_agreed", "no round has two teachers"),
        (
            params.trains_students and not params.has_corpus,
            "keep_confident keep_agreed share_per_fold meta",
            NO_CORPUS_REASON,
        ),
    )
    sections = [
        _Section(["data"], data, task_reasons | data_reasons),
        _Section(["corpus"], params.corpus, corpus_reasons),
        _Section(["pseudo_label"], params.pseudo_label, task_reasons | pseudo_label_reasons),
        _Section(["blend"], params.blend, task_reasons),
    ]
    for name, probe in params.probes.items():
        reasons = _collect_reasons((probe.member, "revision", "the probe has no `backbone`"))
        sections.append(_Section(["probes", name], probe, reasons))
    yield from _find_unused_section_keys(sections)
    if len(data.external) + bool(params.generate) == 1 and any(corpus.weight != 1 for corpus in data.external):
        yield ["data", "external", "weight"], "there is one corpus"
