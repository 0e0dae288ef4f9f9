"""Whether `time_limit` holds, and what each limit scores: one new process and project per data set and limit.

    python -m benchmarks.time_limit --data train.csv,holdout.csv --data other.csv --limit 3m --limit 15m

The columns and the task are inferred, or given per data set as in `train.csv,test.csv,target=label,text=excerpt`.
A key may repeat. The backbones should be downloaded already. Nothing else should run on the machine.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks.support.project import REPOSITORY_ROOT
from foldwise.core.files import read_json
from foldwise.core.paths import ProjectPaths
from foldwise.project.time_limit import parse_time_limit

MAX_LIMIT_FRACTION = 1.1
FIT_PROGRAM = "import json, sys, foldwise; foldwise.fit(**json.loads(sys.argv[1]))"


def parse_data_set(specification: str) -> dict[str, str | list[str]]:
    """Return the arguments of `fit` for `TRAIN[,TEST][,KEY=VALUE...]`."""
    parts = specification.split(",")
    values = defaultdict(list)
    for key, value in zip(("train", "test"), (part for part in parts if "=" not in part), strict=False):
        values[key].append(value)
    for key, value in (part.split("=", 1) for part in parts if "=" in part):
        values[key].append(value)
    return {key: entries[0] if len(entries) == 1 else entries for key, entries in values.items()}


def run_timed(command: list[str], directory: Path) -> float:
    """Return the wall seconds of `command`, including the start of its process."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT), "PATH": search_path, "FOLDWISE_RETRAIN": "1"}
    start_time = time.perf_counter()
    subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=True)
    return time.perf_counter() - start_time


def run_fit(arguments: dict[str, str | list[str]], root: Path) -> float:
    return run_timed(
        [sys.executable, "-c", FIT_PROGRAM, json.dumps(arguments | {"output_directory": str(root)})], Path()
    )


def run_dvc(arguments: dict[str, str | list[str]], root: Path) -> float:
    """Return the seconds of `dvc repro`, which the limit of `init` applies to."""
    options = [
        f"--{key.replace('_', '-')}={value}"
        for key, values in arguments.items()
        for value in (values if isinstance(values, list) else [values])
    ]
    run_timed([sys.executable, "-c", "from foldwise.cli import app; app()", "init", str(root), *options], Path())
    return run_timed([sys.executable, "-m", "dvc", "repro"], root)


def describe_run(paths: ProjectPaths) -> str:
    params = yaml.safe_load(paths.params.read_bytes())
    scores = ", ".join(f"{split} {tree['final']:.4f}" for split, tree in read_json(paths.scores).items())
    settings = ", ".join(
        f"{key} {params[key]}" for key in ("folds", "only_folds", "epochs", "max_length") if params.get(key)
    )
    return f"{params['metric']}: {scores}; {'+'.join(params['members'])}, {settings}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", action="append", required=True, metavar="TRAIN[,TEST][,KEY=VALUE...]")
    parser.add_argument("--limit", action="append", required=True, help="such as 3m")
    parser.add_argument("--dvc", action="store_true", help="time `dvc repro` after `foldwise init`, instead of `fit`")
    options = parser.parse_args()
    overrun_count = 0
    for arguments in map(parse_data_set, options.data):
        for limit in options.limit:
            title = f"{arguments['train']}, limit {limit}"
            with TemporaryDirectory() as directory:
                root = Path(directory, "project")
                try:
                    seconds = (run_dvc if options.dvc else run_fit)(arguments | {"time_limit": limit}, root)
                except subprocess.CalledProcessError as error:
                    print(f"{title}: {error.stderr.strip().splitlines()[-1]}", flush=True)
                    continue
                fraction = seconds / parse_time_limit(limit)
                overrun_count += fraction > MAX_LIMIT_FRACTION
                print(f"{title}: {seconds:.0f} s, {fraction:.0%} of it; {describe_run(ProjectPaths(root))}", flush=True)
    if overrun_count:
        raise SystemExit(f"{overrun_count} runs took more than {MAX_LIMIT_FRACTION:.0%} of their limit.")


if __name__ == "__main__":
    main()
