"""Validation of the rules between keys, and of the files and members that keys refer to."""

from collections.abc import Sequence

from foldwise.config.data import DataConfig
from foldwise.config.imports import IMPORTED_ROUND
from foldwise.config.members import FINETUNE_ROUND, MemberKindConfig
from foldwise.config.schema import MemberConfig, PipelineConfig
from foldwise.config.training import TrainingConfig
from foldwise.core.custom_code import CustomCode
from foldwise.core.errors import UserError, format_names, format_suggestion
from foldwise.core.normalization import normalize_name
from foldwise.planning.pairs import validate_pair_data, validate_pair_networks
from foldwise.planning.params_loader import MISSING_KEY_MESSAGE, KeyPath, ParamsSourceMap
from foldwise.planning.sections import SectionPath, get_member_sections, get_network_sections, validate_task_keys
from foldwise.planning.sources import resolve_raw_path
from foldwise.planning.teaching import validate_teaching
from foldwise.tasks.kinds import TASK_CLASSES
from foldwise.tasks.metrics import Metric, get_metric, list_metrics

PROBE_MODELS_BY_ACTIVATION = {"identity": ["svr", "ridge"], "softmax": ["logistic"], "sigmoid": ["logistic"]}
# These are keys of metrics/scores.json.
RESERVED_ROUND_NAMES = {FINETUNE_ROUND, "baseline", "probe", "blend", "stack", "final", "refit", "distill"}


def validate_data_config(params: PipelineConfig, source_map: ParamsSourceMap) -> None:
    """Validate the `data` section and the metric."""
    data = params.data
    _validate_paths(data, source_map)
    _validate_spans(data, source_map)
    validate_pair_data(data, source_map)
    validate_task_keys(data.task, {("data",): data}, source_map)
    if params.metric:
        with source_map.locate_errors(["metric"]):
            _validate_metric(params.metric, data.task)
    if data.classes and len(data.target) > 1:
        raise source_map.build_error(["data", "classes"], "the target columns name the classes. Remove this key.")
    input_columns: dict[str, Sequence[str | None]] = {
        "id": [data.id],
        "text": data.text_columns,
        "topic": [data.topic],
        "context": data.context,
        "numbers": data.numbers,
        "categories": data.categories,
        "spans": [data.spans.type] if data.spans else [],
    }
    targets = set(map(normalize_name, data.target))
    for key, names in input_columns.items():
        for name in names:
            if name and normalize_name(name) in targets:
                raise source_map.build_error(["data", key], f"column {name!r} is also the target. Name another.")


def _validate_metric(name: str | CustomCode, task_kind: str) -> None:
    metric = get_metric(name, task_kind)
    if not isinstance(metric, Metric):
        raise UserError(
            f"{name} must be a foldwise.Metric, got {type(metric).__name__}. Wrap the function in foldwise.Metric(...)."
        )
    if not metric.supports(task_kind):
        hint = f"Choose from {format_names(list_metrics(task_kind))}."
        if isinstance(name, CustomCode):
            hint = f"Add {task_kind!r} to its task_kinds={metric.task_kinds!r}, or choose another metric."
        raise UserError(f"{name} does not score {task_kind}. {hint}")


def _validate_paths(data: DataConfig, source_map: ParamsSourceMap) -> None:
    paths_by_key: dict[tuple[str, ...], Sequence[str | None]] = {
        ("train",): [data.train],
        ("test",): [data.test],
        ("external",): [corpus.path for corpus in data.external],
        ("auxiliary",): [table.path for table in data.auxiliary],
        ("lookup", "tables"): data.lookup.tables if data.lookup else [],
        ("spans", "folder"): data.spans.folder if data.spans else [],
    }
    for key_path, names in paths_by_key.items():
        with source_map.locate_errors(["data", *key_path]):
            for name in filter(None, names):
                resolve_raw_path(name, source_map.paths)
            if len(set(names)) < len(names):
                raise UserError(f"must not contain duplicates, got {names}.")


def _validate_spans(data: DataConfig, source_map: ParamsSourceMap) -> None:
    spans = data.spans
    if not data.text and not (spans and spans.start):
        raise source_map.build_error(["data", "text"], MISSING_KEY_MESSAGE)
    if not spans:
        return
    with source_map.locate_errors(["data", "spans"]):
        if spans.folder and spans.column:
            raise UserError("`folder` and `column` are mutually exclusive. Remove one of them.")
        if bool(spans.start) != bool(spans.end):
            raise UserError("offsets require both `start` and `end`. Add the missing key.")
        if spans.start and not (spans.folder or spans.column):
            raise UserError("offsets require the documents. Add `folder` or `column`.")


def validate_stage_config(params: PipelineConfig, source_map: ParamsSourceMap) -> None:
    """Validate the sections of the stages after `prepare`, except `generate`."""
    _validate_member_references(params, source_map)
    _validate_rounds(params, source_map)
    _validate_networks(params, source_map)
    _validate_probes(params, source_map)
    validate_pair_networks(params, source_map)
    validate_teaching(params, source_map)
    validate_task_keys(
        params.data.task, {(): params, **get_network_sections(params), ("blend",): params.blend}, source_map
    )
    if params.data.topic and params.stack.topics:
        message = "`stack.topics` and `data.topic` are mutually exclusive. Remove one of them."
        raise source_map.build_error(["stack", "topics"], message)
    if params.distill and params.distill.class_weights:
        message = "the soft labels already reflect the members' class weights. Remove this key."
        raise source_map.build_error(["distill", "class_weights"], message)
    if params.distill and params.distill.seeds > 1:
        message = f"must be 1 for a distilled model, got {params.distill.seeds}. Remove this key."
        raise source_map.build_error(["distill", "seeds"], message)


def _validate_member_references(params: PipelineConfig, source_map: ParamsSourceMap) -> None:
    if not params.networks:
        raise source_map.build_error(["members"], "at least one member must have `backbone` or `vectors`. Add one.")
    references: list[tuple[KeyPath, str]] = [
        *((["students"], name) for name in params.students),
        *((["refit"], name) for name in params.refit),
        *((["probes", name, "member"], probe.member) for name, probe in params.probes.items() if probe.member),
    ]
    for key_path, name in references:
        member = params.members.get(name)
        if member is None and name.removeprefix(f"{IMPORTED_ROUND}/") in params.imports:
            message = f"{name!r} is imported, so only the blend and the stack can use it. "
            raise source_map.build_error(key_path, message, f"Choose from {format_names(params.networks)}.")
        if member is None:
            message = f"{name!r} is not a member. {format_suggestion(name, params.networks)}"
            raise source_map.build_error(key_path, message)
        if isinstance(member, MemberKindConfig):
            message = f"must name a neural network, got {name!r} with `kind: {member.kind}`. "
            raise source_map.build_error(key_path, message, f"Choose from {format_names(params.networks)}.")


def _validate_rounds(params: PipelineConfig, source_map: ParamsSourceMap) -> None:
    earlier_rounds = [FINETUNE_ROUND]
    for name, teacher in params.rounds.items():
        if name in RESERVED_ROUND_NAMES:
            raise source_map.build_error(["rounds", name], "this name is reserved. Use another, such as student1.")
        if teacher not in earlier_rounds:
            message = f"must be an earlier round, got {teacher!r}. {format_suggestion(teacher, earlier_rounds)}"
            raise source_map.build_error(["rounds", name], message)
        earlier_rounds.append(name)
    if params.rounds and params.has_corpus and not params.students:
        message = "must not be empty if there are rounds. List a member, or set rounds: {}."
        raise source_map.build_error(["students"], message)


def _validate_networks(params: PipelineConfig, source_map: ParamsSourceMap) -> None:
    data = params.data
    sections: dict[SectionPath, PipelineConfig | MemberConfig] = {(): params, **get_member_sections(params)}
    for key_path, section in sections.items():
        min_length, max_length = section.mlm.mask_run
        if min_length > max_length:
            message = f"must be [minimum, maximum], got [{min_length}, {max_length}]. Swap the two."
            raise source_map.build_error([*key_path, "mlm", "mask_run"], message)
    networks: dict[SectionPath, TrainingConfig] = {(): params, **get_network_sections(params)}
    for key_path, network in networks.items():
        if data.context and len(network.context_tokens) not in (0, len(data.context)):
            message = f"must have one number for each of {format_names(data.context)}, got {network.context_tokens}."
            raise source_map.build_error([*key_path, "context_tokens"], message)
    for name, member in params.networks.items():
        if member.backbone and member.vectors:
            message = "`backbone` and `vectors` are mutually exclusive. Remove one of them."
            raise source_map.build_error(["members", name], message)


def _validate_probes(params: PipelineConfig, source_map: ParamsSourceMap) -> None:
    task_kind = params.data.task
    models = PROBE_MODELS_BY_ACTIVATION[TASK_CLASSES[task_kind].activation]
    for name, probe in params.probes.items():
        if bool(probe.member) == bool(probe.backbone):
            message = "must have exactly one of `member` (fine-tuned) and `backbone` (frozen)."
            raise source_map.build_error(["probes", name], message)
        if probe.model not in models:
            message = f"{probe.model} does not support {task_kind}. Choose from {format_names(models)}."
            raise source_map.build_error(["probes", name, "model"], message)
