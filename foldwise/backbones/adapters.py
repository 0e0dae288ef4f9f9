"""The files of a LoRA checkpoint: an adapter, and the frozen base model that all folds share.

A base model's directory is named after its source's checksum, so that an exported model needs one copy for all members.
"""

from pathlib import Path

from foldwise.backbones.weight_files import list_weight_files
from foldwise.core.base_config import BaseConfig
from foldwise.core.errors import UserError
from foldwise.core.files import hash_paths

ADAPTER_MANIFEST_FILE = "adapter.json"
ADAPTER_WEIGHTS_FILE = "adapter.safetensors"
# A member's key cannot contain a dot.
BASE_PREFIX = "base."


class AdapterManifest(BaseConfig):
    base: str
    """The name of the base model's directory, which is inside the checkpoint's directory or one of its parents."""
    markers: list[str]
    """The names of the marker tokens whose embeddings the adapter holds."""
    first_marker_id: int


def is_adapter_checkpoint(directory: Path) -> bool:
    return (directory / ADAPTER_MANIFEST_FILE).is_file()


def find_base_model(directory: Path) -> tuple[str, Path]:
    """Return the name and the directory of a checkpoint's base model. A full checkpoint is its own base model."""
    if not is_adapter_checkpoint(directory):
        return BASE_PREFIX + hash_paths([directory / "config.json", *list_weight_files(directory)]), directory
    name = AdapterManifest.load(directory / ADAPTER_MANIFEST_FILE).base
    for parent in [directory, *directory.parents]:
        if parent / name in list_base_models(parent):
            return name, parent / name
    raise UserError(f"{directory} is an adapter of {name}, which is missing. Copy the whole model directory again.")


def list_base_models(directory: Path) -> list[Path]:
    return sorted(directory.glob(f"{BASE_PREFIX}*"))
