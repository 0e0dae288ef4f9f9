"""Train a member once more, on all labeled rows."""

__lazy_modules__ = ["foldwise.neural.launch"]

from foldwise.config.plans import MemberPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.neural.launch import relaunch_distributed
from foldwise.pipeline.training.members import refit_member


def main(paths: ProjectPaths, member: str) -> None:
    plan = MemberPlan.load(paths.get_plan_path("refit", member))
    if plan.config:
        relaunch_distributed()
    refit_member(paths, plan)


if __name__ == "__main__":
    run_stage(main)
