"""As a library, foldwise leaves the process-wide settings of its host program unchanged."""

import subprocess
import sys
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/format1/regression"
HOST_PROGRAM = """
import gc, logging, sys, warnings
import huggingface_hub.utils, pandas, transformers

def get_settings():
    loggers = map(logging.getLogger, ["", "foldwise", "transformers"])
    return (
        [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
        transformers.logging.get_verbosity(),
        transformers.logging.is_progress_bar_enabled(),
        transformers.logging.set_tqdm_hook(None),
        huggingface_hub.utils.are_progress_bars_disabled(),
        gc.get_threshold(),
        [entry for entry in warnings.filters if "openpyxl" in str(entry)],
    )

expected = get_settings()
import foldwise
foldwise.Predictor.load("refit").predict(pandas.read_csv("input.csv"))
pandas.read_csv("input.csv").to_excel(sys.argv[1], index=False)
foldwise.Predictor.load("refit").predict_file(sys.argv[1], sys.argv[1] + ".csv")
assert get_settings() == expected, (get_settings(), expected)
"""


def test_import_and_predict_leave_logging_warnings_and_gc_unchanged(tmp_path):
    command = [sys.executable, "-c", HOST_PROGRAM, tmp_path / "input.xlsx"]
    result = subprocess.run(command, cwd=FIXTURE_DIRECTORY, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout + result.stderr == ""
