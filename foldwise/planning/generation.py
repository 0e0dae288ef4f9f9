"""Validation and resolution of the `generate` section."""

import json
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from foldwise.backbones.resolver import BackboneReference
from foldwise.config.data import DataConfig
from foldwise.config.generation import (
    PLACEHOLDER,
    BaseGenerateConfig,
    ContextRole,
    GenerateConfig,
    ResolvedGenerateConfig,
)
from foldwise.core.errors import UserError, format_names, format_suggestion
from foldwise.core.paths import ProjectPaths
from foldwise.planning.sources import resolve_backbone, validate_weights

PLACEHOLDERS_BY_PROMPT = {
    "topic_prompt": ["subject", "number", "examples"],
    "source_prompt": ["subject", "number", "examples", "topic"],
    "answer_prompt": ["subject", "number", "examples", "topic", "source", "quality"],
}
RESERVED_REQUEST_FIELDS = {"model", "messages", "stream", "n", "seed", "temperature", "max_tokens"}


def plan_generation(config: GenerateConfig, data: DataConfig, seed: int, paths: ProjectPaths) -> ResolvedGenerateConfig:
    """Validate `config`, and pin a local model's version. The caller adds the section's location to errors."""
    if data.spans:
        raise UserError("generated text has no spans, so a span task cannot use it. Remove this section.")
    if data.has_pairs:
        raise UserError("generated text has no pairs. Remove this section, and list tables of pairs in data.external.")
    for key in PLACEHOLDERS_BY_PROMPT:
        _validate_template(key, getattr(config, key))
    context_roles = _resolve_context_roles(config.context, data.context)
    with_sources = "source" in context_roles or "{source}" in config.answer_prompt
    for key, reason in _find_unused_keys(config, data, with_sources):
        if getattr(config, key) != GenerateConfig.model_fields[key].default:
            raise UserError(f"`{key}` has no effect, because {reason}. Remove it.")
    backbone = None
    if config.url:
        _validate_server(config.url, config.key_variable)
        _validate_extra_body(config.extra_body)
    else:
        backbone = _resolve_chat_model(config.model, config.revision, paths)
    return ResolvedGenerateConfig(
        **dict(BaseGenerateConfig.merge_configs(config)),
        backbone=backbone,
        context=context_roles,
        generates_sources=with_sources,
        seed=seed,
    )


def _validate_template(key: str, template: str) -> None:
    allowed_names = PLACEHOLDERS_BY_PROMPT[key]
    if match := re.search(r"[${]\{", template):
        raise UserError(f"`{key}` contains {match[0]!r}. Write a placeholder in plain braces, as in {{subject}}.")
    for name in PLACEHOLDER.findall(template):
        if name not in allowed_names:
            raise UserError(f"`{key}` cannot hold the placeholder {{{name}}}. {format_suggestion(name, allowed_names)}")
    if key == "source_prompt" and "{topic}" not in template:
        raise UserError("`source_prompt` lacks {topic}, so the source texts would not match their topics. Add it.")
    if key == "answer_prompt" and "{topic}" not in template and "{source}" not in template:
        raise UserError("`answer_prompt` has neither {topic} nor {source}, so there is nothing to answer. Add one.")


def _resolve_context_roles(role_by_column: dict[str, ContextRole], columns: list[str]) -> list[ContextRole]:
    for column in role_by_column:
        if column not in columns:
            hint = format_suggestion(column, columns) if columns else "Remove `context`."
            raise UserError(f"`context` names {column!r}, which is not in data.context. {hint}")
    if missing_columns := [column for column in columns if column not in role_by_column]:
        raise UserError(
            f"`context` has no entry for {format_names(missing_columns)}. "
            f"Give each column `topic`, `source` or `blank`, as in context: {{{missing_columns[0]}: topic}}."
        )
    return [role_by_column[column] for column in columns]


def _find_unused_keys(config: GenerateConfig, data: DataConfig, with_sources: bool) -> Iterator[tuple[str, str]]:
    """Yield each key that would have no effect, with the reason."""
    if config.url:
        for key in ("revision", "batch_size"):
            yield key, "the server at `url` runs the model"
    else:
        for key in ("key_variable", "concurrency", "retries", "timeout", "extra_body"):
            yield key, "`url` is not set"
    if not with_sources:
        yield "source_prompt", "neither `answer_prompt` nor `context` uses a source text"
    prompts = config.topic_prompt + config.source_prompt * with_sources + config.answer_prompt
    for key, placeholder in {"subjects": "{subject}", "qualities": "{quality}", "examples": "{examples}"}.items():
        if placeholder not in prompts:
            yield key, f"no prompt contains {placeholder}"
    if not data.external:
        yield "weight", "there is no other corpus"


def _validate_server(url: str, key_variable: str | None) -> None:
    """Validate both keys without printing their values, which may contain a secret by mistake."""
    if any(character in url for character in "@?#"):
        raise UserError(
            "`url` must not contain credentials or a query, because it is saved in the plan. Remove them, "
            "and put the API key in the environment variable that `key_variable` names."
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or not url.isprintable():
        raise UserError("`url` must be an HTTP or HTTPS URL, such as http://localhost:8000/v1.")
    if parts.path.rstrip("/").endswith("/completions"):
        raise UserError("`url` must be the server's base address. End it before /chat/completions.")
    # Some API keys are valid variable names too, but they are rarely upper-case.
    if key_variable and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", key_variable):
        raise UserError(
            "`key_variable` must be the upper-case name of an environment variable, such as LLM_KEY. "
            "Do not write the API key itself in this file."
        )


def _validate_extra_body(text: str) -> None:
    try:
        fields = json.loads(text)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise UserError("""`extra_body` must be a JSON object in quotes, as in extra_body: '{"top_p": 0.9}'.""")
    if reserved_fields := sorted(fields.keys() & RESERVED_REQUEST_FIELDS):
        raise UserError(f"`extra_body` must not contain {format_names(reserved_fields)}, which the stage sets.")


def _resolve_chat_model(name: str, revision: str | None, paths: ProjectPaths) -> BackboneReference:
    backbone = resolve_backbone(name, revision, paths)
    directory = backbone.get_directory(paths.raw)
    config_path = directory / "tokenizer_config.json"
    has_inline_template = config_path.exists() and b'"chat_template"' in config_path.read_bytes()
    if not has_inline_template and not any(directory.glob("chat_template.*")):
        raise UserError(f"{name} has no chat template. Name an instruction-tuned model, or set `url` to a server.")
    validate_weights(directory, name)
    return backbone
