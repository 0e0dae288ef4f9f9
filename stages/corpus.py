"""Build the unlabeled corpora: split long texts, remove duplicates of labeled text, and sample."""

from foldwise.config.plans import CorpusPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.preparation.corpus import build_corpora


def main(paths: ProjectPaths) -> None:
    plan = CorpusPlan.load(paths.get_plan_path("corpus"))
    build_corpora(paths, plan)


if __name__ == "__main__":
    run_stage(main)
