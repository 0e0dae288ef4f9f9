"""Retrain a member on each fold's gold labels and that fold's pseudo-labels."""

__lazy_modules__ = ["foldwise.neural.launch"]

from foldwise.config.plans import MemberPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.neural.launch import relaunch_distributed
from foldwise.pipeline.training.members import train_member


def main(paths: ProjectPaths, round_name: str, member: str) -> None:
    plan = MemberPlan.load(paths.get_plan_path("student", round_name, member))
    if plan.config:
        relaunch_distributed()
    train_member(paths, plan)


if __name__ == "__main__":
    run_stage(main)
