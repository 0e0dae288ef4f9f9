"""Label the external corpus once per fold, with the teachers that did not train on that fold."""

__lazy_modules__ = ["foldwise.neural.launch"]

from foldwise.config.plans import PseudoLabelPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.neural.launch import relaunch_distributed
from foldwise.pipeline.training.pseudo_labels import generate_pseudo_labels


def main(paths: ProjectPaths, round_name: str) -> None:
    plan = PseudoLabelPlan.load(paths.get_plan_path("pseudo_label", round_name))
    if plan.teachers:
        relaunch_distributed()
    generate_pseudo_labels(paths, plan)


if __name__ == "__main__":
    run_stage(main)
