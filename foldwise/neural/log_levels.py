"""Scoped suppression of other libraries' log output."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

from foldwise.core.command import is_command

# Overlapping blocks in two threads would otherwise restore each other's levels.
_lock = RLock()


@contextmanager
def suppress_log_warnings(logger_name: str) -> Iterator[None]:
    """Raise a logger's level to ERROR in this block. In a command the level stays, and a host program's is restored."""
    logger = logging.getLogger(logger_name)
    with _lock:
        previous_level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            if not is_command():
                logger.setLevel(previous_level)
