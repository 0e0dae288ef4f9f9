"""Reading a trained member from a git revision or a DVC experiment, without a checkout."""

from pathlib import Path

from dvc.api import DVCFileSystem
from dvc.exceptions import DvcException
from dvc.output import Output
from dvc.repo import Repo

from foldwise.config.imports import IMPORTED_ROUND
from foldwise.core.errors import UserError, format_suggestion
from foldwise.core.paths import ProjectPaths
from foldwise.importing.member_archive import MemberArchive
from foldwise.members.manifest import MEMBER_MANIFEST_FILE
from foldwise.project.scaffold import RELATIVE_PATHS

SHORT_HASH_LENGTH = 10


def fetch_member(paths: ProjectPaths, revision: str, key: str, archive: MemberArchive) -> None:
    """Write the member `key` of `revision` to `archive`, from the DVC cache or else the default remote."""
    try:
        with Repo(str(paths.root), rev=revision) as repo:
            _validate_member(repo, revision, key)
            sources = {
                RELATIVE_PATHS.members / key: archive.member,
                RELATIVE_PATHS.get_oof_path(key): archive.oof,
                RELATIVE_PATHS.task: archive.task,
                RELATIVE_PATHS.train: archive.train,
            }
            archive.directory.mkdir()
            file_system = DVCFileSystem(repo)
            for source, destination in sources.items():
                file_system.get(f"/{source.as_posix()}", str(destination), recursive=True)
            commit = repo.get_rev()[:SHORT_HASH_LENGTH]
    except (DvcException, FileNotFoundError) as error:
        raise UserError(
            f"cannot read {key} from the revision {revision!r}: {error}. `dvc exp list -A` lists the experiments. "
            "`dvc exp pull` and `dvc fetch` download those of others, with their files."
        ) from None
    if not (archive.member / MEMBER_MANIFEST_FILE).is_file():
        raise UserError(f"{key} was skipped in the revision {revision!r}, so it has no model. Choose another --member.")
    archive.write_record(f"{key} of {revision} ({commit})")


def _validate_member(repo: Repo, revision: str, key: str) -> None:
    """Raise unless the revision's dvc.lock records that the member was trained on that revision's prepared rows."""
    outputs: dict[Path, Output] = {Path(output.def_path): output for output in repo.index.outs if output.hash_info}
    members = {
        path.relative_to(RELATIVE_PATHS.members).as_posix(): output
        for path, output in outputs.items()
        if path.is_relative_to(RELATIVE_PATHS.members)
        and not path.is_relative_to(RELATIVE_PATHS.members / IMPORTED_ROUND)
    }
    if not members:
        raise UserError(f"the revision {revision!r} has no trained member in its dvc.lock. Choose another --rev.")
    if key not in members:
        raise UserError(f"the revision {revision!r} trained no member {key!r}. {format_suggestion(key, members)}")
    for dependency in members[key].stage.deps:
        path = Path(dependency.def_path)
        if path in (RELATIVE_PATHS.train, RELATIVE_PATHS.task):
            entry = repo.index.data["repo"][path.parts]
            if entry.hash_info.value != dependency.hash_info.value:
                raise UserError(
                    f"in the revision {revision!r}, {path} changed after {key} was trained, so its training rows are "
                    "unknown. Choose a --rev that was committed after a complete `dvc repro`."
                )
