"""Validate params.yaml, and write one file per stage with only the settings that it uses."""

from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.planning.plan_builder import build_plans


def main(paths: ProjectPaths) -> None:
    for stage, plan in build_plans(paths).items():
        plan.save(paths.get_plan_path(stage))


if __name__ == "__main__":
    run_stage(main)
