"""`foldwise import`: copying a member from another experiment or commit, and registering it in params.yaml."""

import yaml
from pydantic import TypeAdapter, ValidationError

from foldwise.config.fields import Name
from foldwise.config.imports import IMPORTED_ROUND, ImportConfig
from foldwise.core.errors import UserError
from foldwise.core.files import write_atomically
from foldwise.core.paths import ProjectPaths
from foldwise.data.prepare import prepare_data
from foldwise.importing.member_archive import MemberArchive
from foldwise.planning.imports import plan_import
from foldwise.planning.params_loader import ParamsSourceMap, read_params
from foldwise.planning.plan_builder import plan_preparation
from foldwise.project import version_pin
from foldwise.project.params_editor import ParamsEditor
from foldwise.project.revisions import fetch_member

SECTION_KEY = "imports"


def import_from_revision(paths: ProjectPaths, name: str, revision: str, member_key: str, trust_code: bool) -> None:
    """Add `imports.NAME`. Nothing is changed unless the member was trained on the project's current rows and folds."""
    params, source_map = read_params(paths)
    version_pin.check_pin(paths.root)
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise UserError(
            f"NAME must start with a letter and contain only letters, digits, '_' and '-', got {name!r}."
        ) from None
    config = ImportConfig(model=f"{IMPORTED_ROUND}/{name}", trust_code=trust_code)
    directory = paths.raw / IMPORTED_ROUND / name
    if name in params.imports:
        raise source_map.build_error([SECTION_KEY, name], "this name is in use. Choose another NAME.")
    if directory.exists():
        raise UserError(f"{directory} exists already. Choose another NAME, or delete that directory.")
    prepare_plan = plan_preparation(params, source_map)
    plan = plan_import(name, config, prepare_plan)
    with write_atomically(directory) as staging_directory:
        archive = MemberArchive(staging_directory)
        fetch_member(paths, revision, member_key, archive)
        prepared = prepare_data(prepare_plan, paths.raw)
        archive.load_member(plan, prepared.task, prepared.train, f"{member_key} of {revision}")
    register_import(source_map, name, config)
    print(f"Copied {member_key} of {revision} to {directory}/, and added it to {paths.params} as {plan.role.key}.")
    print("Next: dvc repro")


def register_import(source_map: ParamsSourceMap, name: str, config: ImportConfig) -> None:
    """Rewrite only the section's lines. A round trip of the others could respell a value, and so retrain a member."""
    path = source_map.paths.params
    lines = [f"{line}\n" for line in path.read_text("utf-8").removesuffix("\n").split("\n")]
    root = source_map.root
    assert isinstance(root, yaml.MappingNode)
    key_lines = {key.value: key.start_mark.line for key, _ in root.value}
    start = key_lines.get(SECTION_KEY, len(lines))
    stop = min((line for line in key_lines.values() if line > start), default=len(lines))
    if root.flow_style:
        start = 0
        stop = len(lines)
    editor = ParamsEditor("".join(lines[start:stop]) or f"{SECTION_KEY}: {{}}")
    editor.update({SECTION_KEY: {name: config.model_dump(exclude_defaults=True)}})
    editor.values[SECTION_KEY].fa.set_block_style()
    lines[start:stop] = [editor.dump_yaml()]
    path.write_text("".join(lines), "utf-8")
