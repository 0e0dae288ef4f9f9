"""Constrained field types that several sections share.

Validators raise only an error type. Its message is in `planning.params_loader`, where rewording it retrains nothing.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, ValidationInfo
from pydantic_core import PydanticCustomError

from foldwise.core.custom_code import CUSTOM_PREFIX, CustomCode
from foldwise.tasks.metrics import METRICS


def build_field_error(error_type: str, **context: Any) -> PydanticCustomError:
    """Return a validation error. `context` holds the values that the message for `error_type` needs."""
    return PydanticCustomError(error_type, error_type, context)


def _validate_identifier(name: str) -> str:
    # Names appear in shell commands, in file paths and in the YAML that DVC parses.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) or name.lower() in ("true", "false", "null"):
        raise build_field_error("invalid_identifier")
    return name


def build_choice_validator(*builtin_names: str) -> BeforeValidator:
    """Return a validator that accepts `builtin_names`, and converts `custom.NAME` to a `CustomCode`."""

    def validate_choice(value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, CustomCode) or value in builtin_names:
            return value
        if isinstance(value, dict) and value.keys() == {"name", "source"}:
            return CustomCode(**value)
        if isinstance(value, str) and value.startswith(CUSTOM_PREFIX) and info.context:
            return CustomCode(value.removeprefix(CUSTOM_PREFIX), info.context["read_custom_code"]())
        raise build_field_error("unknown_choice", choices=builtin_names)

    custom_name = Annotated[str, StringConstraints(pattern=rf"^{re.escape(CUSTOM_PREFIX)}\w+$")]
    return BeforeValidator(validate_choice, json_schema_input_type=Literal[builtin_names] | custom_name)


def _remove_zero_width_spaces(text: str) -> str:
    # A zero-width space is the only way to stop `dvc exp run -S` from interpolating `${` in a name.
    return text.replace("\u200b", "")


def as_list(value: Any) -> Any:
    """Wrap a scalar in a list, and convert None to an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def validate_unique(values: list) -> list:
    if len(set(values)) < len(values):
        raise build_field_error("duplicate_entry")
    return values


Name = Annotated[str, AfterValidator(_validate_identifier)]
NonEmptyString = Annotated[str, StringConstraints(min_length=1), AfterValidator(_remove_zero_width_spaces)]
UniqueStrings = Annotated[list[NonEmptyString], BeforeValidator(as_list), AfterValidator(validate_unique)]
Names = Annotated[list[Name], AfterValidator(validate_unique)]
RatioBelowOne = Annotated[float, Field(ge=0, lt=1)]
PositiveRatio = Annotated[float, Field(gt=0, le=1)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
MetricChoice = Annotated[str | CustomCode, build_choice_validator(*METRICS)]
