"""A user-defined pooling head, loss or metric.

Plans and exported models store its source. An edit therefore reruns only the stages that use it, and an exported
model is self-contained.
"""

import sys
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

from foldwise.core.errors import UserError, format_suggestion

CUSTOM_CODE_FILE = "stages/custom.py"
CUSTOM_PREFIX = "custom."


@dataclass(frozen=True)
class CustomCode:
    name: str
    source: str

    def __str__(self) -> str:
        return CUSTOM_PREFIX + self.name

    def load(self) -> Any:
        """Execute `source`, and return the object that it defines as `name`."""
        definitions = vars(_load_module(self.source))
        if self.name not in definitions:
            names = [name for name in definitions if not name.startswith("_")]
            hint = format_suggestion(self.name, names) if names else "Define it there."
            raise UserError(f"{CUSTOM_CODE_FILE} does not define {self.name!r}. {hint}")
        return definitions[self.name]


@cache
def _load_module(source: str) -> ModuleType:
    module = ModuleType("foldwise_custom")
    sys.modules[module.__name__] = module  # `dataclass` looks the module up by name.
    exec(compile(source, CUSTOM_CODE_FILE, "exec"), vars(module))
    return module
