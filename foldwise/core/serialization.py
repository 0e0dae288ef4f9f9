"""Validated JSON serialization of dataclasses. A field annotated with `Field(alias=NAME)` is stored as NAME."""

from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from foldwise.core.files import read_json, write_json


class JsonFileMixin:
    """Adds `save` and `load` to a dataclass."""

    def save(self, path: Path) -> None:
        write_json(path, dump_dataclass(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        return parse_dataclass(cls, read_json(path))


def dump_dataclass(instance: object) -> dict[str, Any]:
    return _get_adapter(instance.__class__).dump_python(instance, mode="json", by_alias=True)


def parse_dataclass[T](cls: type[T], content: dict[str, Any]) -> T:
    """Invert `dump_dataclass`. Keys that are not fields of `cls` are ignored."""
    return _get_adapter(cls).validate_python(content)


_get_adapter: Any = cache(TypeAdapter)
