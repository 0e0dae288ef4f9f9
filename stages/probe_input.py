"""Record which weights a probe reads, so that it reruns only when those change."""

from foldwise.config.plans import MemberPlan
from foldwise.core.paths import ProjectPaths
from foldwise.core.stage_runner import run_stage
from foldwise.pipeline.training.members import write_probe_checksum


def main(paths: ProjectPaths, probe: str) -> None:
    plan = MemberPlan.load(paths.get_plan_path("probe", probe))
    write_probe_checksum(paths, plan)


if __name__ == "__main__":
    run_stage(main)
