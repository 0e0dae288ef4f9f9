"""Write the plots, the report and the label issues, and print each model's score."""

from foldwise.config.plans import EvaluationPlan, ReportPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.reporting.report import write_report


def main(paths: ProjectPaths) -> None:
    plan = EvaluationPlan.load(paths.get_plan_path("evaluate"))
    write_report(paths, plan, ReportPlan.load(paths.get_plan_path("report")))


if __name__ == "__main__":
    run_stage(main)
