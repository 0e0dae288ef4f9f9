"""Score every model, in CV and on the test rows that have labels."""

from foldwise.config.plans import EvaluationPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.evaluation.predictions import evaluate_models


def main(paths: ProjectPaths) -> None:
    plan = EvaluationPlan.load(paths.get_plan_path("evaluate"))
    evaluate_models(paths, plan)


if __name__ == "__main__":
    run_stage(main)
