"""The exception that commands print without a traceback, and helpers for its messages."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

MAX_QUOTED_LENGTH = 40


@dataclass(frozen=True)
class Setting:
    """A key of params.yaml in an error message, optionally with the value to give it."""

    key: str
    value: str | None = None

    def __str__(self) -> str:
        return f"{self.key}: {self.value} in params.yaml" if self.value else f"{self.key} in params.yaml"


class UserError(Exception):
    """An error that the user can fix. Its message names the location, the problem and the fix.

    The message is the concatenation of the arguments. Settings are passed as `Setting` objects, so that
    `foldwise init` can print the matching command-line option instead.
    """

    def __str__(self) -> str:
        return "".join(map(str, self.args))


def format_suggestion(name: str, choices: Iterable[str], fallback: str = "") -> str:
    """Return a sentence that suggests the choice closest to `name`, or else `fallback` or all choices."""
    choices = list(choices)
    if matches := get_close_matches(name, choices, n=1, cutoff=0.7):
        return f"Did you mean {matches[0]!r}?"
    return fallback or f"Choose from {format_names(choices, max_count=30)}."


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    """Return the first `max_count` names in quotes, and the number of the others."""
    quoted = [repr(name if len(name) <= MAX_QUOTED_LENGTH else name[:MAX_QUOTED_LENGTH] + "...") for name in names]
    remainder = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + remainder


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exit with a one-line message on errors whose cause lies outside foldwise."""
    try:
        yield
    except UserError as error:
        raise SystemExit(f"error: {error}") from None
    except Exception as error:
        if type(error).__name__ == "OutOfMemoryError":  # Compared by name, because most stages never import torch.
            raise SystemExit(
                "error: the GPU ran out of memory on a single sequence. "
                "Lower max_length or set gradient_checkpointing: true in params.yaml."
            ) from None
        # safetensors and tokenizers report system errors as text.
        if not isinstance(error, OSError) and "(os error " not in str(error):
            raise
        if isinstance(error, FileNotFoundError) and not error.strerror:  # pyarrow gives only the path.
            error = FileNotFoundError(f"no such file: {error}")
        hint = "Free some disk space" if os.strerror(errno.ENOSPC) in str(error) else "Fix the error"
        raise SystemExit(f"error: {error}. {hint} and rerun the command.") from None
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. Rerun the command to resume.") from None
