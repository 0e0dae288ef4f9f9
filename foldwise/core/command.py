"""Process-wide settings for foldwise's commands. A program that imports the library gets none of them."""

import atexit
import gc
import logging
import sys
import warnings
from threading import RLock

from tqdm import tqdm

from foldwise.core import distributed

# Most objects come from imports and live until exit, so frequent cycle detection finds nothing.
GC_THRESHOLD = 200_000

_is_command = False


class _ConsoleHandler(logging.Handler):
    """Writes the first process's records to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if distributed.get_rank() == 0:
            tqdm.write(record.getMessage(), file=sys.stderr)


_console_handler = _ConsoleHandler()


def configure_command() -> None:
    """Configure logging, warnings and garbage collection for a process that runs one command."""
    global _is_command
    _is_command = True
    configure_logging()
    warnings.filterwarnings("ignore", module="openpyxl")  # They concern styles and what saving would lose.
    # tqdm's default lock is a semaphore, whose tracker process prints a warning when a stage is killed.
    tqdm.set_lock(RLock())
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_freeze_gc_at_exit)


def configure_logging() -> None:
    """Print the library's messages and progress bars on standard error."""
    logger = logging.getLogger("foldwise")
    logger.setLevel(logging.INFO)
    logger.addHandler(_console_handler)
    logger.propagate = False


def is_command() -> bool:
    return _is_command


def _freeze_gc_at_exit() -> None:
    # Triton prints a long leak report unless its objects are collected.
    if "triton" not in sys.modules:
        gc.freeze()
