"""The format of an exported model: JSON and tensors, with no pickle, training text or absolute path."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from foldwise.backbones.adapters import BASE_PREFIX, list_base_models
from foldwise.config.data import InputConfig
from foldwise.core.files import write_atomically
from foldwise.core.serialization import dump_dataclass
from foldwise.ensemble.combiner import Combiner
from foldwise.ensemble.features import FeatureExtractor
from foldwise.inference.manifest import MEMBERS_DIRECTORY, write_manifest
from foldwise.neural.checkpoints import VALIDATION_FILE
from foldwise.tasks.base import Thresholds
from foldwise.tasks.scoring import Evaluator


@dataclass(frozen=True)
class ExportedModel:
    """The content of `model.json`. The aliases here and in the nested classes are the stored names."""

    evaluator: Annotated[Evaluator, Field(alias="scoring")]
    combiner: Combiner
    inputs: InputConfig
    feature_extractor: Annotated[FeatureExtractor, Field(alias="featuriser")]

    def with_single_member(self, key: str, thresholds: Thresholds) -> Self:
        """Return a model for the same task that uses only the member `key`, and no stacker features."""
        inputs = self.inputs.model_copy(update={"numbers": [], "categories": []})
        return type(self)(self.evaluator, Combiner({key: 1.0}, thresholds=thresholds), inputs, FeatureExtractor())

    def save(self, output_directory: Path, members_directory: Path) -> None:
        """Write the model, with a copy of each member in `members_directory` that the combiner uses."""
        with write_atomically(output_directory) as staging_directory:
            for key in self.combiner.members:
                _copy_member(members_directory, key, staging_directory / MEMBERS_DIRECTORY)
            # Prediction does not need a custom metric's source.
            evaluator = replace(self.evaluator, custom_metric=None)
            model = ExportedModel(evaluator, self.combiner, self.inputs, self.feature_extractor)
            write_manifest(staging_directory, dump_dataclass(model))


def _copy_member(members_directory: Path, key: str, output_directory: Path) -> None:
    """Copy a member. An adapter's base model goes beside the members, so that those with the same one share it."""
    ignore = shutil.ignore_patterns(VALIDATION_FILE, f"{BASE_PREFIX}*")
    shutil.copytree(members_directory / key, output_directory / key, ignore=ignore, copy_function=shutil.copyfile)
    for base_directory in list_base_models(members_directory / key):
        if not (output_directory / base_directory.name).exists():
            shutil.copytree(base_directory, output_directory / base_directory.name, copy_function=shutil.copyfile)
