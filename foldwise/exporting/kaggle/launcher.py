"""The code that runs in the notebook's kernel, from the bundle's copy of this file. Imports only the standard library.

The kernel may have imported the image's NumPy and pandas, so prediction runs in a subprocess, with the bundle's
libraries first on its path. The bundle is mounted read-only, so they are unpacked into a temporary directory.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL
from tempfile import mkdtemp
from threading import Thread
from zipfile import ZipFile

BUNDLE_FILE = "foldwise-bundle.json"
CODE_DIRECTORY = "code"
MODEL_DIRECTORY = "model"
WHEELS_DIRECTORY = "wheels"
# An input is mounted at NAME, competitions/NAME or datasets/OWNER/NAME, and an archive in it adds one level.
SEARCH_PATTERNS = ["*", "*/*", "*/*/*", "*/*/*/*", "*/*/*/*/*"]
SAMPLE_STEM = "sample.?submission"
TEST_STEM = "(.*[_-])?test"
# The bundled libraries import these if they are installed, but the image's versions were not made for them.
BLOCKED_MODULES = [
    "bottleneck",
    "dask",
    "librosa",
    "matplotlib",
    "numexpr",
    "openvino",  # With it, a distilled model would run on the CPU, in one process per GPU.
    "peft",
    "tensorflow",
    "torchao",
    "torchaudio",
    "torchcodec",
    "torchvision",
]


def run_notebook(
    bundle_directory: Path,
    *,
    start_time: float,
    time_limit_minutes: float | None,
    process_count: int | None,
    input_directory: str,
    test_file: str | None,
    sample_submission: str | None,
    documents: str | None,
    lookup: str | None,
    output_file: str,
) -> None:
    """Write the submission. The notebook describes the arguments, under their names in upper case."""
    if time_limit_minutes is not None and not (type(time_limit_minutes) in (int, float) and time_limit_minutes > 0):
        raise ValueError(f"TIME_LIMIT_MINUTES must be a positive number or None, got {time_limit_minutes!r}.")
    if process_count is not None and not (type(process_count) is int and process_count > 0):
        raise ValueError(f"PROCESS_COUNT must be a positive integer or None, got {process_count!r}.")
    sample_path = find_file("SAMPLE_SUBMISSION", sample_submission, Path(input_directory), SEARCH_PATTERNS, SAMPLE_STEM)
    test_path = find_file("TEST_FILE", test_file, sample_path.parent, ["*"], TEST_STEM)
    output_path = Path(output_file)
    if output_path.resolve() in (test_path.resolve(), sample_path.resolve()):
        raise ValueError(f"OUTPUT_FILE {output_file} is an input, and would be overwritten. Choose another file.")
    print(f"Test file: {test_path}\nSample submission: {sample_path}")
    arguments = {
        "bundle_directory": bundle_directory,
        "test_file": test_path,
        "sample_submission": sample_path,
        "output_file": output_path,
        "deadline": time_limit_minutes and start_time + 60 * time_limit_minutes,
        "process_count": process_count,
        "documents": documents,
        "lookup": lookup,
    }
    library_directory = mkdtemp(prefix="foldwise-libraries-")
    try:
        unpack_libraries(bundle_directory, Path(library_directory))
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(bundle_directory.resolve() / CODE_DIRECTORY), library_directory]),
            "PYTHONSAFEPATH": "1",  # A file in the working directory must not shadow a library.
            "HF_HUB_OFFLINE": "1",
        }
        command = [sys.executable, "-m", "foldwise.exporting.kaggle.submission", json.dumps(arguments, default=str)]
        _run_process(command, environment)
    finally:
        # Deleting thousands of files can take half a minute, which must not count against the time limit.
        Thread(target=shutil.rmtree, args=[library_directory], daemon=True).start()
    print(f"Wrote {output_path}.")


def find_file(setting: str, value: str | None, directory: Path, patterns: list[str], stem_pattern: str) -> Path:
    """Return `value` if it is set, or else the only match of the glob `patterns` whose stem also matches."""
    if value:
        if not Path(value).is_file():
            raise FileNotFoundError(f"{setting} must be a file, got {value!r}. Correct it in the first cell.")
        return Path(value)
    name_pattern = re.compile(rf"{stem_pattern}\..+", re.IGNORECASE)
    candidates = (path for pattern in patterns for path in directory.glob(pattern))
    paths = sorted(path for path in candidates if name_pattern.fullmatch(path.name) and path.is_file())
    if len(paths) != 1:
        raise FileNotFoundError(
            f"Expected one candidate for {setting} in {directory}, got {list(map(str, paths))}. "
            f"Add the competition as an input, or set {setting} in the first cell."
        )
    return paths[0]


def unpack_libraries(bundle_directory: Path, library_directory: Path) -> None:
    """Unpack this Python version's wheels. pip would reject those whose names the upload has changed."""
    versions = sorted(path.name for path in bundle_directory.glob(f"{WHEELS_DIRECTORY}/*"))
    python_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    if versions and python_version not in versions:
        raise RuntimeError(
            f"The bundle has wheels for Python {' and '.join(versions)}, but this notebook runs {python_version}. "
            f"Pin the notebook to an older environment, or export with python_versions=[{python_version!r}]."
        )
    for path in bundle_directory.glob(f"{WHEELS_DIRECTORY}/{python_version}/*"):
        with ZipFile(path) as wheel:
            wheel.extractall(library_directory)
    # Python imports this module at startup, also in the worker processes.
    source = f"import sys\nsys.modules.update(dict.fromkeys({BLOCKED_MODULES!r}))\n"
    (library_directory / "sitecustomize.py").write_text(source)


def _run_process(command: list[str], environment: dict[str, str]) -> None:
    """Run `command`, and print its output, which the cell would not show otherwise."""
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", process_group=0
    ) as process:
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)
        except KeyboardInterrupt:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, SIGKILL)  # Otherwise its workers would keep the GPUs.
            raise
    if process.returncode:
        raise RuntimeError(f"The prediction failed with exit code {process.returncode}. Its error is printed above.")
