"""Resolution of the files and backbones that params.yaml names to versions whose changes DVC detects."""

import os
from itertools import islice
from pathlib import Path
from pickle import PROTO
from typing import Any
from zipfile import is_zipfile

from safetensors import SafetensorError, safe_open

from foldwise.backbones.families import BackboneFamily, get_family
from foldwise.backbones.resolver import BackboneReference, download_snapshot, find_missing_files
from foldwise.backbones.weight_files import list_weight_files
from foldwise.backbones.word_vectors import (
    FORMAT_HINT,
    RecurrentConfig,
    WordVectorReference,
    iter_vector_lines,
    parse_vector,
)
from foldwise.config.schema import MemberConfig
from foldwise.core.errors import UserError, format_suggestion
from foldwise.core.files import hash_paths, read_json
from foldwise.core.paths import ProjectPaths
from foldwise.planning.unlisted_backbones import inspect_unlisted_backbone

VALIDATED_VECTOR_LINES = 100


def resolve_raw_path(name: str, paths: ProjectPaths) -> Path:
    """Return the path of `name` in data/raw/. Raise unless it exists and DVC would detect a change to it."""
    relative_path = Path(os.path.normpath(name))
    if relative_path.is_absolute() or ".." in relative_path.parts:
        raise UserError(
            f"{name} is outside {paths.raw}/, where DVC would miss a change to it. "
            f"Copy or link it into {paths.raw}/ and give its path from there."
        )
    path = paths.raw
    for part in relative_path.parts:
        if not (path / part).exists():
            existing_names = sorted(entry.name for entry in path.glob("[!.]*"))
            hint = format_suggestion(part, existing_names) if existing_names else "Put it there."
            raise UserError(f"{path / part} does not exist (paths start in {paths.raw}/). {hint}")
        path = path / part
        if path.is_dir() and path.is_symlink():
            raise UserError(
                f"{path} is a link to a directory, and DVC misses changes behind such links. "
                "Copy the directory, or link its files one by one."
            )
    return path


def resolve_backbone(name: str, revision: str | None, paths: ProjectPaths) -> BackboneReference:
    """Pin `name`, a directory in data/raw/ or a Hub model, to its current version."""
    if (paths.raw / name).is_dir() or name.startswith((".", "/", "~")) or (paths.root / name).is_dir():
        if revision:
            raise UserError(f"{name} is a directory, which has no revisions. Remove `revision`.")
        return BackboneReference(name=name, local=True, version=hash_paths([resolve_raw_path(name, paths)]))
    return BackboneReference(name=name, local=False, version=download_snapshot(name, revision).name)


def resolve_word_vectors(member: MemberConfig, paths: ProjectPaths) -> WordVectorReference:
    """Validate the first lines of each file in `member.vectors`, and pin the files to their current content."""
    files = [resolve_raw_path(name, paths) for name in member.vectors]
    for path in files:
        if not [parse_vector(path, *entry) for entry in islice(iter_vector_lines(path), VALIDATED_VECTOR_LINES)]:
            raise UserError(f"{path} contains no vectors. {FORMAT_HINT}")
    recurrent_config = RecurrentConfig.merge_configs(member)
    return WordVectorReference(files=member.vectors, version=hash_paths(files), **dict(recurrent_config))


def inspect_backbone(backbone: BackboneReference, paths: ProjectPaths) -> tuple[BackboneFamily, dict[str, Any]]:
    """Return the backbone's family and config.json. Raise unless its files are complete and it can be trained."""
    directory = backbone.get_directory(paths.raw)
    location = str(directory) if backbone.local else backbone.name
    if missing := find_missing_files(directory):
        raise UserError(f"{location} has no {missing}. Save the model and its tokenizer in one directory.")
    for path in directory.glob("*.json"):
        try:
            read_json(path)
        except ValueError as error:
            raise UserError(f"{path} is damaged ({error}). Fetch or copy the model again.") from None
    validate_weights(directory, location)
    config = read_json(directory / "config.json")
    family = get_family(config)
    if not family.is_listed:
        family, sizes = inspect_unlisted_backbone(backbone.name, directory)
        return family, config | sizes
    # Such a model reuses a listed type's name for other layers, so transformers' own class would load it wrongly.
    if "AutoModel" in config.get("auto_map", {}):
        raise UserError(
            f"{backbone.name} is a {config['model_type']!r} model that foldwise cannot train, because it needs remote "
            "code. Choose another backbone."
        )
    return family, config


def validate_weights(directory: Path, model_name: str) -> None:
    """Raise if a weight file is damaged, or in the format of PyTorch before 1.6."""
    for path in list_weight_files(directory):
        if path.suffix == ".safetensors":
            try:
                safe_open(path, "numpy")
            except SafetensorError as error:
                raise UserError(f"{path} is damaged ({error}). Fetch or copy the model again.") from None
            continue
        with path.open("rb") as file:
            is_pickle = file.read(1) == PROTO
        if is_pickle:
            raise UserError(
                f"{model_name} has its weights in {path.name}, in the format of PyTorch before 1.6, which cannot be "
                "loaded safely. For a Hub model, set `revision: refs/pr/N` to the pull request that adds "
                "model.safetensors; https://huggingface.co/spaces/safetensors/convert opens one. For a file that you "
                "trust, run `torch.save(torch.load(path, weights_only=False), path)` on a local copy."
            )
        if not is_zipfile(path):
            raise UserError(f"{path} is damaged (it is not a zip archive). Fetch or copy the model again.")
