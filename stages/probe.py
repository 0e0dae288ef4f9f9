"""Fit an SVR, ridge or logistic regression on an encoder's embeddings, for each fold."""

from foldwise.config.plans import MemberPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.training.members import train_member


def main(paths: ProjectPaths, probe: str) -> None:
    plan = MemberPlan.load(paths.get_plan_path("probe", probe))
    train_member(paths, plan)


if __name__ == "__main__":
    run_stage(main)
