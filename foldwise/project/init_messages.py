"""The output of `foldwise init`. It names options and original files, because the user has no params.yaml yet."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from foldwise.core.errors import Setting, UserError
from foldwise.planning.params_loader import SettingLocation
from foldwise.tasks.kinds import TASK_CLASSES
from foldwise.tasks.metrics import METRICS

OPTION_BY_SETTING = {
    "metric": "--metric",
    "data.classes": "--class",
    **{
        f"data.{key}": f"--{key}"
        for key in ("train", "test", "external", "text", "target", "id", "group", "task", "encoding", "columns")
    },
}
# An option of `init` that is also an argument of `fit`, with its value if that is a task or a metric.
OPTION_PATTERN = re.compile(
    r"(?<!\S)--(train|test|external|text|target|id|group|task|metric|class|symmetric|backbone|recipe|preset|time-limit)\b"
    rf"(?: ({'|'.join([*TASK_CLASSES, *METRICS])})\b)?"
)


@dataclass
class InitSummary:
    choices: dict[str, str] = field(default_factory=dict)
    """Each setting's value and the reason for it."""
    notes: list[str] = field(default_factory=list)

    def format_choices(self) -> str:
        return "\n".join(f"  {key:<9} {choice}" for key, choice in self.choices.items())


def format_message_part(part: object) -> str:
    """Return one argument of a `UserError` as text, with a setting replaced by its option if it has one."""
    match part:
        case Setting(key=key, value=value) if key in OPTION_BY_SETTING:
            return f"{OPTION_BY_SETTING[key]} {value}" if value else OPTION_BY_SETTING[key]
        case SettingLocation(key=key):  # The line number would refer to a file that is about to be deleted.
            return f"{OPTION_BY_SETTING.get(key, key)}: " if key else ""
    return str(part)


def convert_options_to_arguments(message: str) -> str:
    """Return a message for a caller of `fit`: `--task regression` becomes `task="regression"`."""

    def format_argument(match: re.Match[str]) -> str:
        name = "classes" if match[1] == "class" else match[1].replace("-", "_")
        return f'{name}="{match[2]}"' if match[2] else f"`{name}`"

    return OPTION_PATTERN.sub(format_argument, message)


@contextmanager
def translate_messages(staging_directory: Path, original_paths: Mapping[Path, Path]) -> Iterator[None]:
    """Make errors and log records refer to options and original files.

    Args:
        staging_directory: The temporary root of the project, which is removed from all other paths.
        original_paths: Maps each staged copy to the user's file. It may grow inside the block.
    """
    logged_messages = set()

    def replace_paths(message: str) -> str:
        # In reverse order, a path comes before its prefixes: `train.csv` before the directory `train`.
        for staged_path in sorted(original_paths, key=str, reverse=True):
            message = message.replace(str(staged_path), str(original_paths[staged_path]))
        return message.replace(f"{staging_directory}{os.sep}", "")

    def filter_record(record: logging.LogRecord) -> bool:
        """Drop repeats, since both a file and its copy are read."""
        record.msg = replace_paths(record.getMessage())
        record.args = None
        is_new = record.msg not in logged_messages
        logged_messages.add(record.msg)
        return is_new

    handlers = list(logging.getLogger("foldwise").handlers)
    for handler in handlers:
        handler.addFilter(filter_record)
    try:
        yield
    except UserError as error:
        raise UserError(replace_paths("".join(map(format_message_part, error.args)))) from None
    finally:
        for handler in handlers:
            handler.removeFilter(filter_record)
