"""Train a member once on the auxiliary rows. Every fold of its fine-tuning then starts from that model."""

__lazy_modules__ = ["foldwise.neural.launch"]

from foldwise.config.plans import MemberPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.neural.launch import relaunch_distributed
from foldwise.pipeline.training.members import train_on_auxiliary_data


def main(paths: ProjectPaths, member: str) -> None:
    plan = MemberPlan.load(paths.get_plan_path("auxiliary", member))
    if plan.config:
        relaunch_distributed()
    train_on_auxiliary_data(paths, plan)


if __name__ == "__main__":
    run_stage(main)
