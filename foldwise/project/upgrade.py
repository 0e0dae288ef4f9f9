"""`foldwise pin`: upgrading a project to the installed foldwise.

Checksums of the pipeline files as foldwise wrote them distinguish an outdated file from one that the user edited.
"""

from pathlib import Path

from foldwise.core.errors import UserError, format_names
from foldwise.core.files import read_json
from foldwise.core.paths import ProjectPaths
from foldwise.project import cache, scaffold, version_pin
from foldwise.project.scaffold import CHECKSUM_FILE, PIPELINE_FILE, STAGES_DIRECTORY, compute_checksum
from foldwise.project.version_pin import REQUIREMENTS_FILE

# Every version of each pipeline file from before projects had a checksum file. The list is closed.
LEGACY_CHECKSUMS_PATH = Path(__file__).with_name("legacy_checksums.json")


def upgrade_project(paths: ProjectPaths, replace_stages: bool) -> None:
    """Pin the installed foldwise, and replace the pipeline files that the user has not edited.

    Args:
        paths: A project that `foldwise init` created. Its params.yaml and stages/custom.py are never changed.
        replace_stages: Whether to replace edited files too. Otherwise they are kept, and if this version also
            changes one of them, `UserError` is raised before anything is written.
    """
    root = paths.root
    has_pipeline = (root / STAGES_DIRECTORY).is_dir() and (root / PIPELINE_FILE).is_file()
    if not has_pipeline or version_pin.is_source_checkout(root):
        raise UserError("this directory has no foldwise pin. Run this in a project that `foldwise init` created.")
    new_files = scaffold.get_pipeline_files()
    current_files = {
        path: (root / path).read_text("utf-8", errors="replace") for path in new_files if (root / path).is_file()
    }
    changed_files = {path: text for path, text in new_files.items() if current_files.get(path) != text}
    if paths.custom_code.exists():
        changed_files.pop(paths.custom_code.relative_to(root), None)
    if not replace_stages:
        differing_files = {path: text for path, text in current_files.items() if path in changed_files}
        for path in _find_edited_files(root, differing_files, new_files):
            del changed_files[path]
            print(f"Kept your edits to {path.as_posix()}. `foldwise pin --stages` would replace it.")

    requirements = {REQUIREMENTS_FILE: version_pin.set_pin_line(version_pin.read_requirements(root))}
    scaffold.write_files(root, changed_files | scaffold.build_generated_files(new_files) | requirements)
    print(f"{REQUIREMENTS_FILE} pins {version_pin.get_code_fingerprint()}.")
    if changed_files:
        print(f"Replaced {format_names(map(Path.as_posix, changed_files))}. `git diff` shows the changes.")
    cache.migrate_cache(root)


def _find_edited_files(root: Path, current_files: dict[Path, str], new_files: dict[Path, str]) -> list[Path]:
    """Return those of `current_files` that the user edited. Raise if the new version also changes one of them."""
    try:
        recorded_checksums = dict(read_json(root / CHECKSUM_FILE))
    except (FileNotFoundError, TypeError, ValueError):  # Without the record, a file can only be kept.
        recorded_checksums = {}
    legacy_checksums = read_json(LEGACY_CHECKSUMS_PATH)
    edited_paths = []
    conflicts = []
    for path, text in current_files.items():
        name = path.as_posix()
        if compute_checksum(text) not in [recorded_checksums.get(name), *legacy_checksums.get(name, [])]:
            edited_paths.append(path)
            if compute_checksum(new_files[path]) != recorded_checksums.get(name):
                conflicts.append(name)
    if conflicts:
        raise UserError(
            f"{format_names(conflicts, max_count=len(conflicts))}: edited in this project, and also changed by the "
            "installed foldwise. Nothing was written. Commit your edits, run `foldwise pin --stages` to replace "
            "the files, and reapply the edits that `git diff` shows."
        )
    return edited_paths
