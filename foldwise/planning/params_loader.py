"""Parsing of `params.yaml`. Values agree with DVC's, and errors name the line and the key."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from foldwise.config.data import DataConfig
from foldwise.config.members import get_public_kind_classes
from foldwise.config.schema import MemberConfig, PipelineConfig, get_member_config_class
from foldwise.core.custom_code import CUSTOM_CODE_FILE, CUSTOM_PREFIX
from foldwise.core.errors import UserError, format_names, format_suggestion
from foldwise.core.paths import ProjectPaths

KeyPath = Sequence[str | int]

MAX_LISTED_KEYS = 10
MISSING_KEY_MESSAGE = "this key is required. Add it."
_MAPPING_MESSAGE = "must be a mapping, got {value}. Write it as {{key: value}} or {{}}."
# By pydantic's error types and those that `config` raises.
_MESSAGE_TEMPLATES = {
    "missing": MISSING_KEY_MESSAGE,
    "model_type": _MAPPING_MESSAGE,
    "dict_type": _MAPPING_MESSAGE,
    "invalid_identifier": (
        "must start with a letter, contain only letters, digits, '_' and '-', and not be true, false or null, "
        "got {value}."
    ),
    "duplicate_entry": "must not contain duplicates, got {value}.",
    "text_list": "must be one column or two different ones, got {value}. List any others in data.context.",
    "invalid_class_weights": "must be 'balanced' or weights such as {{spam: 3}}, got {value}.",
    "invalid_template": "must contain {{text}} exactly once, got {value}.",
    "unknown_choice": f"must be {{choices}}, or {CUSTOM_PREFIX}NAME from {CUSTOM_CODE_FILE}, got {{value}}.",
}


class _StringScalarLoader(yaml.SafeLoader):
    """Loads scalars as strings, which the schema converts.

    PyYAML resolves them by YAML 1.1 (`5e-06` is a string, `no` is false, `010` is 8), and DVC does not.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


@dataclass(frozen=True)
class SettingLocation:
    """Where a setting is written. It is the first argument of a planning error, and precedes each further message."""

    path: Path
    line: int | None
    """The line of the key, or of its nearest parent if the key is absent. Lines count from 1."""
    key: str
    """The dotted key, such as `data.target`. Empty for the file as a whole."""

    def __str__(self) -> str:
        position = f"{self.path}, line {self.line}" if self.line else self.path
        return f"{position}: {self.key}: " if self.key else f"{position}: "


@dataclass(frozen=True)
class ParamsSourceMap:
    """Maps key paths to lines of params.yaml, and builds errors that start with a `SettingLocation`."""

    paths: ProjectPaths
    root: yaml.Node | None

    def load_content(self) -> Any:
        """Return a new copy of the parsed file."""
        return self.root and _StringScalarLoader("").construct_document(self.root)

    def build_error(self, key_path: KeyPath, *message_parts: object) -> UserError:
        return UserError(self.get_location(key_path), *message_parts)

    @contextmanager
    def locate_errors(self, key_path: KeyPath) -> Iterator[None]:
        """Prefix the location of `key_path` to any `UserError` that the block raises."""
        try:
            yield
        except UserError as error:
            raise self.build_error(key_path, *error.args) from None

    def get_location(self, key_path: KeyPath) -> SettingLocation:
        node = self.root
        line = None
        for key in key_path:
            entries = node.value if isinstance(node, yaml.MappingNode) else []
            entry = next((entry for entry in entries if entry[0].value == key), None)
            if not entry:
                break
            key_node, node = entry
            line = key_node.start_mark.line + 1
        return SettingLocation(self.paths.params, line, ".".join(map(str, key_path)))


def read_params(paths: ProjectPaths) -> tuple[PipelineConfig, ParamsSourceMap]:
    """Parse params.yaml and validate each key by itself. `build_plans` validates the rules between keys."""
    file_location = SettingLocation(paths.params, None, "")
    if not paths.params.is_file():
        raise UserError(file_location, "no such file. Run this command in the root directory of a foldwise project.")
    try:
        source_map = ParamsSourceMap(paths, yaml.compose(paths.params.read_bytes(), _StringScalarLoader))
        content = source_map.load_content()
    except yaml.YAMLError as yaml_error:
        raise UserError(file_location, f"not valid YAML. Fix this error:\n{yaml_error}") from None
    return validate_params(content, source_map), source_map


def validate_params(content: Any, source_map: ParamsSourceMap) -> PipelineConfig:
    """Validate each key of `content`, which is params.yaml as parsed or an edited copy."""
    context = {"read_custom_code": partial(source_map.paths.custom_code.read_text, "utf-8")}
    try:
        return PipelineConfig.model_validate(content, context=context)
    except ValidationError as error:
        raise _build_user_error(error.errors(), content, source_map) from None


def parse_data_section(data: dict[str, Any], paths: ProjectPaths) -> DataConfig:
    """Validate a `data` section that is not in params.yaml yet."""
    try:
        return DataConfig.model_validate(data)
    except ValidationError as error:
        errors: list[Any] = [details | {"loc": ("data", *details["loc"])} for details in error.errors()]
        raise _build_user_error(errors, {"data": data}, ParamsSourceMap(paths, None)) from None


def _build_user_error(errors: list[ErrorDetails], content: Any, source_map: ParamsSourceMap) -> UserError:
    # A misspelled key also causes a missing one, so only the misspelling is reported.
    errors = [error for error in errors if error["type"] == "extra_forbidden"] or errors
    messages: dict[SettingLocation, str] = {}
    for error in errors:
        key_path, message = _describe_validation_error(error, content)
        # For a union of a mapping and a literal, pydantic reports both. The mapping's error is the specific one.
        if not (error["type"] == "literal_error" and isinstance(error["input"], dict) and len(errors) > 1):
            messages[source_map.get_location(key_path)] = message
    parts = [part for location, message in messages.items() for part in ("\n", location, message)]
    return UserError(*parts[1:])


def _describe_validation_error(error: ErrorDetails, content: Any) -> tuple[KeyPath, str]:
    """Return the key path and the message for an error in `content`, the parsed file."""
    # pydantic adds path elements of its own, such as `[key]` and `dict[str,float]`.
    key_path = [key for key in error["loc"] if not re.fullmatch(r"(\[key|dict\[.*)\]", str(key))]
    value = error["input"]
    if error["type"] == "extra_forbidden":
        return key_path, _describe_unknown_key(key_path, content)
    if error["type"] == "unknown_kind":
        kinds = format_names(get_public_kind_classes(), max_count=20)
        return [*key_path, "kind"], f"must be {kinds}, or absent for a neural network, got {value['kind']!r}."
    if template := _MESSAGE_TEMPLATES.get(error["type"]):
        choices = format_names(error.get("ctx", {}).get("choices", []), max_count=20)
        return key_path, template.format(value=repr(value), choices=choices)
    rule = re.sub(r"^\w+ should", "must", error["msg"].removeprefix("Value error, "))
    rule = re.sub(r"(, unable to| after validation).*", "", rule)
    return key_path, f"{rule}, got {value!r}."


def _describe_unknown_key(key_path: KeyPath, content: Any) -> str:
    section_class: Any = PipelineConfig
    for depth, key in enumerate(key_path[:-1]):
        if depth == 1 and key_path[0] == "members":
            section_class = get_member_config_class(content["members"][key])
        elif get_origin(section_class) in (list, dict):
            section_class = get_args(section_class)[-1]
        else:
            section_class = section_class.model_fields[key].annotation
        # Unwraps `Section | None` and `Annotated[Section, ...]`.
        if get_origin(section_class) not in (None, list, dict):
            section_class = get_args(section_class)[0]
    keys = list(section_class.model_fields)
    if "kind" in keys:
        kind = section_class.model_fields["kind"].default
        return f"unknown key for `kind: {kind}`. {_suggest_key(str(key_path[-1]), keys)}"
    if section_class is MemberConfig:
        keys.append("kind")
    return f"unknown key. {_suggest_key(str(key_path[-1]), keys)}"


def _suggest_key(name: str, keys: list[str]) -> str:
    acronym = "".join(word[:1] for word in name.split("_"))  # Such as `lr` for `learning_rate`.
    if len(acronym) > 1 and acronym in keys:
        name = acronym
    fallback = "Remove it, or look it up in foldwise's docs/settings.md." if len(keys) > MAX_LISTED_KEYS else ""
    return format_suggestion(name, keys, fallback)


def resolve_dotted_key(content: dict[str, Any], dotted_key: str) -> tuple[dict[str, Any], str]:
    """Return the section of `content` that holds `dotted_key`, and the key's name in it. Missing sections are added."""
    *parents, name = dotted_key.split(".")
    for parent in parents:
        content = content.setdefault(parent, {})
    return content, name
