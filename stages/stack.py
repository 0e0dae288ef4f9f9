"""Stack LightGBM on the blend, and select the simplest model that no other beats on held-out rows."""

from foldwise.config.plans import StackPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.ensembling.level2 import stack_members


def main(paths: ProjectPaths) -> None:
    plan = StackPlan.load(paths.get_plan_path("stack"))
    stack_members(paths, plan)


if __name__ == "__main__":
    run_stage(main)
