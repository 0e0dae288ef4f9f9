"""Fit the tf-idf baseline on each fold."""

from foldwise.config.plans import MemberPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.training.members import train_member


def main(paths: ProjectPaths) -> None:
    plan = MemberPlan.load(paths.get_plan_path("baseline"))
    train_member(paths, plan)


if __name__ == "__main__":
    run_stage(main)
