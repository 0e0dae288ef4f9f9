"""Validate the user's tables, locate their spans, and assign the folds."""

from foldwise.config.plans import PreparePlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.preparation.tables import prepare_tables


def main(paths: ProjectPaths) -> None:
    plan = PreparePlan.load(paths.get_plan_path("prepare"))
    prepare_tables(paths, plan)


if __name__ == "__main__":
    run_stage(main)
