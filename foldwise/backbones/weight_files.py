"""Discovery of the weight files in a pretrained model's directory."""

from pathlib import Path, PurePosixPath

from foldwise.core.errors import UserError
from foldwise.core.files import read_json

# In order of preference. Variants such as pytorch_model.generator.bin or model.fp16.safetensors are never loaded.
WEIGHT_FILES = ["model.safetensors", "pytorch_model.bin"]
MODULES_FILE = "modules.json"


def get_weight_patterns(weight_file: str) -> list[str]:
    """Return the glob patterns of `weight_file` and of its shards."""
    return [weight_file, weight_file.replace(".", "-*-of-*.")]


def find_model_directory(directory: Path) -> Path:
    """Return the directory with the transformer's files. sentence-transformers before 2.0 used a subdirectory."""
    if list_weight_files(directory) or not (directory / MODULES_FILE).is_file():
        return directory
    try:
        subdirectory = PurePosixPath(read_json(directory / MODULES_FILE)[0]["path"])
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{directory / MODULES_FILE} is damaged ({error!r}). Fetch or copy the model again.") from None
    if subdirectory.is_absolute() or ".." in subdirectory.parts:
        raise UserError(
            f"{directory / MODULES_FILE} names {subdirectory}, which is outside the model. Set backbone to it."
        )
    return directory / subdirectory


def list_weight_files(directory: Path) -> list[Path]:
    """Return the files that transformers would load: one file, or all shards of an index. Empty if any is missing."""
    for name in WEIGHT_FILES:
        if (directory / name).is_file():
            return [directory / name]
        index_file = directory / f"{name}.index.json"
        if index_file.is_file():
            shards = _list_shards(index_file)
            if all(map(Path.is_file, shards)):
                return shards
    return []


def _list_shards(index_file: Path) -> list[Path]:
    try:
        return [index_file.parent / name for name in sorted(set(read_json(index_file)["weight_map"].values()))]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{index_file} is damaged ({error!r}). Fetch or copy the model again.") from None
