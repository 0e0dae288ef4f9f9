"""Distill the final model into one small model, and export it, also as ONNX."""

from foldwise.config.plans import DistillPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.distillation.student import distill_model


def main(paths: ProjectPaths) -> None:
    plan = DistillPlan.load(paths.get_plan_path("distill"))
    distill_model(paths, plan)


if __name__ == "__main__":
    run_stage(main)
