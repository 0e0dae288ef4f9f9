"""Score each member, and search the weights of their blend."""

from foldwise.config.plans import BlendPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.ensembling.level2 import blend_members


def main(paths: ProjectPaths) -> None:
    plan = BlendPlan.load(paths.get_plan_path("blend"))
    blend_members(paths, plan)


if __name__ == "__main__":
    run_stage(main)
