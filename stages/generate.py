"""Generate unlabeled text with a language model."""

from foldwise.config.plans import GeneratePlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.preparation.generation import generate_texts


def main(paths: ProjectPaths) -> None:
    plan = GeneratePlan.load(paths.get_plan_path("generate"))
    generate_texts(paths, plan)


if __name__ == "__main__":
    run_stage(main)
