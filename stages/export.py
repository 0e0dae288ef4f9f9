"""Write the self-contained final model, and one model per refitted or averaged member."""

from foldwise.config.plans import ExportPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.ensembling.export import export_models


def main(paths: ProjectPaths) -> None:
    plan = ExportPlan.load(paths.get_plan_path("export"))
    export_models(paths, plan)


if __name__ == "__main__":
    run_stage(main)
