"""The submission notebook. It is the same for every model, so no user text can become code in it."""

from typing import Any

from foldwise.exporting.kaggle.launcher import BUNDLE_FILE, CODE_DIRECTORY, SEARCH_PATTERNS

SETTINGS_CELL = """\
# Add the foldwise bundle and the competition as inputs, select a GPU accelerator, and turn the internet off.

TIME_LIMIT_MINUTES = None  # Drops the least useful fold models to finish in time. None runs all of them.
PROCESS_COUNT = None  # None starts one process per GPU.

INPUT_DIRECTORY = "/kaggle/input"
BUNDLE_DIRECTORY = None  # None searches INPUT_DIRECTORY.
SAMPLE_SUBMISSION = None  # None searches INPUT_DIRECTORY for sample_submission.*.
TEST_FILE = None  # None takes test.* or *_test.* beside the sample submission.
DOCUMENTS = None  # The directory of a span task's documents. None searches beside the test file.
LOOKUP = None  # A table with the context columns that the test file lacks. None searches beside the test file.
OUTPUT_FILE = "submission.csv"
"""

RUN_CELL = f"""\
import runpy
import time
from pathlib import Path

start_time = time.time()
root = Path(BUNDLE_DIRECTORY or INPUT_DIRECTORY)
patterns = [pattern[:-1] + {BUNDLE_FILE!r} for pattern in {SEARCH_PATTERNS!r}]
bundles = [path.parent for pattern in patterns for path in root.glob(pattern)]
if len(bundles) != 1:
    raise FileNotFoundError(
        f"Expected one foldwise bundle in {{root}}, got {{list(map(str, bundles))}}. "
        "Add the bundle as an input, or set BUNDLE_DIRECTORY in the first cell."
    )
launcher = runpy.run_path(str(bundles[0] / "{CODE_DIRECTORY}/foldwise/exporting/kaggle/launcher.py"))
launcher["run_notebook"](
    bundles[0],
    start_time=start_time,
    time_limit_minutes=TIME_LIMIT_MINUTES,
    process_count=PROCESS_COUNT,
    input_directory=INPUT_DIRECTORY,
    test_file=TEST_FILE,
    sample_submission=SAMPLE_SUBMISSION,
    documents=DOCUMENTS,
    lookup=LOOKUP,
    output_file=OUTPUT_FILE,
)
"""


def build_notebook() -> dict[str, Any]:
    """Return the notebook in nbformat 4.4."""
    cells: list[dict[str, Any]] = [
        {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": [], "source": source.rstrip()}
        for source in (SETTINGS_CELL, RUN_CELL)
    ]
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 4}
