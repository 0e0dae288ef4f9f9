"""Adapt a member's backbone to the training and external text by masked language modeling (MLM)."""

__lazy_modules__ = ["foldwise.neural.launch"]

from foldwise.config.plans import MlmPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.neural.launch import relaunch_distributed
from foldwise.pipeline.training.pretraining import build_initial_checkpoint


def main(paths: ProjectPaths, member: str) -> None:
    plan = MlmPlan.load(paths.get_plan_path("mlm", member))
    if plan.pretraining:
        relaunch_distributed()
    build_initial_checkpoint(paths, plan)


if __name__ == "__main__":
    run_stage(main)
