"""The `export` stage."""

from pathlib import Path
from tempfile import TemporaryDirectory

from foldwise.config.members import MemberRole
from foldwise.config.plans import ExportPlan
from foldwise.core.files import write_skip_markers
from foldwise.core.paths import ProjectPaths
from foldwise.ensemble.blend import BlendResult
from foldwise.ensemble.stack import StackResult
from foldwise.inference.exported_model import ExportedModel
from foldwise.pipeline.ensembling.weight_averaging import average_member


def export_models(paths: ProjectPaths, plan: ExportPlan) -> None:
    blend_result = BlendResult.load(paths.blend)
    stack_result = StackResult.load(paths.stack)
    final_model = ExportedModel(stack_result.evaluator, stack_result.final, plan.inputs, stack_result.feature_extractor)
    final_model.save(paths.final, paths.members)

    def save_single_model(role: MemberRole, members_directory: Path, output_directory: Path) -> None:
        """Use the parent's thresholds, because a model that has seen all rows has no out-of-fold predictions."""
        assert role.parent
        single_model = final_model.with_single_member(role.name, blend_result.members[role.parent].thresholds)
        single_model.save(output_directory / role.name, members_directory)

    for role in plan.refit:
        save_single_model(role, paths.refit_checkpoints, paths.refit)
    if not plan.refit:
        write_skip_markers("no member is refitted", paths.refit)
    paths.averaged.mkdir(exist_ok=True)
    for role in plan.average:
        assert role.parent
        # Inside the stage's output, which DVC deletes before it reruns a killed stage.
        with TemporaryDirectory(dir=paths.averaged) as members_directory:
            average_member(paths.members / role.parent, role, Path(members_directory, role.name))
            save_single_model(role, Path(members_directory), paths.averaged)
    if not plan.average:
        write_skip_markers("no member is averaged", paths.averaged)
