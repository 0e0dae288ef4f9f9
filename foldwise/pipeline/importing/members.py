"""The `imports` stage."""

from foldwise.config.plans import ImportPlan
from foldwise.core.dataset import Dataset
from foldwise.core.files import write_atomically
from foldwise.core.paths import ProjectPaths
from foldwise.importing.loader import load_import
from foldwise.members.manifest import MEMBER_MANIFEST_FILE
from foldwise.tasks.kinds import load_task


def import_member(paths: ProjectPaths, plan: ImportPlan) -> None:
    """Validate the member against the prepared rows, and save it as a training stage would."""
    member = load_import(plan, paths.raw, load_task(paths.task), Dataset.load(paths.train), Dataset.load(paths.test))
    with write_atomically(paths.members / plan.role.key) as directory:
        member.save_files(directory)
        member.manifest.save(directory / MEMBER_MANIFEST_FILE)
    member.oof.save(paths.get_oof_path(plan.role.key))
