"""Predict the test file from the exported model alone."""

from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.evaluation.predictions import predict_test_rows


def main(paths: ProjectPaths) -> None:
    predict_test_rows(paths)


if __name__ == "__main__":
    run_stage(main)
