"""The checkpoint that a member's fine-tuning starts from: the output of MLM, or else the backbone itself."""

from pathlib import Path

from foldwise.backbones.resolver import BackboneReference
from foldwise.backbones.word_vectors import WordVectorReference
from foldwise.core.base_config import BaseConfig

CHECKPOINT_FILE = "checkpoint.json"


class InitialCheckpoint(BaseConfig):
    backbone: BackboneReference | WordVectorReference
    mlm_losses: dict[str, float]
    """The validation loss before and after pretraining. Empty if MLM was off."""


def resolve_weights_directory(mlm_directory: Path, raw_directory: Path) -> Path:
    """Return the directory with the weights that the `mlm` stage's output in `mlm_directory` refers to."""
    checkpoint = InitialCheckpoint.load(mlm_directory / CHECKPOINT_FILE)
    if checkpoint.mlm_losses or isinstance(checkpoint.backbone, WordVectorReference):
        return mlm_directory
    return checkpoint.backbone.get_directory(raw_directory)
