"""Add a member that was trained elsewhere, after checking its rows, labels and folds."""

from foldwise.config.plans import ImportPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.importing.members import import_member


def main(paths: ProjectPaths, name: str) -> None:
    plan = ImportPlan.load(paths.get_plan_path("imports", name))
    import_member(paths, plan)


if __name__ == "__main__":
    run_stage(main)
