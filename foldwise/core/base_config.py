"""The base class of every configuration section, stage plan and manifest."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from foldwise.core.files import read_json, write_json


class BaseConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def merge_configs(cls, *layers: "BaseConfig") -> Self:
        """Build this class from the fields that `layers` set explicitly. Later layers take precedence."""
        explicit_values = {key: getattr(layer, key) for layer in layers for key in layer.model_fields_set}
        return cls(**{key: value for key, value in explicit_values.items() if key in cls.model_fields})

    def save(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate(read_json(path))
