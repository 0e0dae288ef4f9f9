"""Train a member on each fold, and predict that fold's validation rows."""

__lazy_modules__ = ["foldwise.neural.launch"]

from foldwise.config.members import NetworkConfig
from foldwise.config.plans import MemberPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.neural.launch import relaunch_distributed
from foldwise.pipeline.training.members import train_member


def main(paths: ProjectPaths, member: str) -> None:
    plan = MemberPlan.load(paths.get_plan_path("finetune", member))
    if isinstance(plan.config, NetworkConfig):
        relaunch_distributed()
    train_member(paths, plan)


if __name__ == "__main__":
    run_stage(main)
