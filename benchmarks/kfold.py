"""Time, memory and accuracy of the example's whole `finetune` stage, against a tuned Trainer k-fold script."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

from benchmarks.support.project import REPOSITORY_ROOT, run_module, run_stages
from benchmarks.support.timing import print_header, print_row
from foldwise.core.dataset import Dataset
from foldwise.core.paths import ProjectPaths

MEMBER_NAME = "minilm"
COMMAND_LINES = {
    "foldwise": f"stages.finetune {MEMBER_NAME}",
    "Trainer": f"benchmarks.baselines.trainer_kfold {MEMBER_NAME}",
}


def compare_targets(paths: ProjectPaths) -> None:
    """Print one row per implementation. The project must have run up to the member's `mlm` stage."""
    y_true = Dataset.load(paths.train).values.argmax(1)
    print_header("", "seconds", "peak GB", "CV accuracy")
    for name, command_line in COMMAND_LINES.items():
        usage = run_module(paths.root, command_line)
        y_pred = Dataset.load(paths.get_oof_path(f"finetune/{MEMBER_NAME}")).values.argmax(1)
        print_row(name, f"{usage.seconds:.1f}", f"{usage.peak_gigabytes:.1f}", f"{np.mean(y_pred == y_true):.4f}")


def main() -> None:
    params = yaml.safe_load(ProjectPaths(REPOSITORY_ROOT).params.read_text())
    params["mlm"]["epochs"] = 0
    del params["members"][MEMBER_NAME]["frozen_layers"]  # The baseline trains every layer.
    with TemporaryDirectory() as project_directory:
        paths = ProjectPaths(Path(project_directory))
        paths.params.write_text(yaml.safe_dump(params, sort_keys=False))
        run_stages(paths.root, "example", "plan", "prepare", f"mlm {MEMBER_NAME}")
        compare_targets(paths)


if __name__ == "__main__":
    main()
