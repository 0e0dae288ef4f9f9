"""Writing the directory that is uploaded as a Kaggle data set."""

import logging
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from foldwise.core.errors import UserError, format_names
from foldwise.core.files import read_json, write_json
from foldwise.exporting.kaggle import launcher
from foldwise.exporting.kaggle.notebook import build_notebook
from foldwise.exporting.kaggle.schedule import BundleManifest, order_jobs
from foldwise.exporting.kaggle.wheels import PYTHON_VERSIONS, download_wheels
from foldwise.exporting.output import stage_output_directory
from foldwise.inference.manifest import MANIFEST_FILE, read_manifest
from foldwise.inference.predictor import Predictor

logger = logging.getLogger(__name__)

PACKAGE_DIRECTORY = Path(__file__).parents[2]
NOTEBOOK_FILE = "submission.ipynb"
METADATA_FILE = "dataset-metadata.json"
MAX_SLUG_LENGTH = 50


def export_kaggle_bundle(
    model_directory: Path,
    output_directory: Path,
    trust_code: bool = False,
    python_versions: Iterable[str] = PYTHON_VERSIONS,
) -> None:
    """Write the bundle of a model.

    Args:
        model_directory: Any model that `Predictor.load` accepts.
        output_directory: A new or empty directory. It appears complete or not at all.
        trust_code: Whether the notebook may execute the model's custom pooling head.
        python_versions: The versions to download wheels for. With none, the notebook uses the installed libraries.

    Raises:
        UserError: `output_directory` is not empty, the model cannot be loaded, or pip cannot download a wheel.
    """
    with stage_output_directory(output_directory, model_directory) as staging_directory:
        _write_bundle(model_directory, staging_directory, trust_code, python_versions)
    logger.info(
        f"Replace YOUR_USERNAME in {METADATA_FILE}, upload the directory with `kaggle datasets create --dir-mode zip "
        f"-p DIR`, and import {NOTEBOOK_FILE} as a notebook."
    )


def _write_bundle(
    model_directory: Path, output_directory: Path, trust_code: bool, python_versions: Iterable[str]
) -> None:
    predictor = Predictor.load(model_directory, trust_code)
    if lookup_keys := [key for key, member in predictor.members.items() if member.manifest.is_lookup]:
        raise UserError(
            f"{model_directory} uses the imported predictions of {format_names(lookup_keys)}, so it cannot predict a "
            "hidden test set. Submit data/predictions.csv, or remove them from `imports` and run `dvc repro`."
        )
    trainings = {key: member.manifest.training for key, member in predictor.members.items()}
    if quantized_keys := [key for key, training in trainings.items() if training and training.quantization]:
        raise UserError(
            f"{model_directory} has quantization in {format_names(quantized_keys)}, and a bundle has no bitsandbytes. "
            "Train them without it, or list them in blend.exclude."
        )
    model_files = [MANIFEST_FILE, *read_json(model_directory / MANIFEST_FILE)["content"]["files"]]
    for python_version in python_versions:
        logger.info(f"Downloading the wheels for Python {python_version}.")
        download_wheels(output_directory / launcher.WHEELS_DIRECTORY / python_version, python_version)

    model_copy = output_directory / launcher.MODEL_DIRECTORY
    _copy_files(model_directory, model_copy, model_files)
    read_manifest(model_copy)  # Verifies the copy's checksums.
    source_files = [path.relative_to(PACKAGE_DIRECTORY) for path in PACKAGE_DIRECTORY.rglob("*.py")]
    _copy_files(PACKAGE_DIRECTORY, output_directory / launcher.CODE_DIRECTORY / "foldwise", source_files)

    manifests = {key: member.manifest for key, member in predictor.members.items()}
    jobs = order_jobs(predictor.model.combiner, manifests)
    BundleManifest(jobs, trust_code).save(output_directory / launcher.BUNDLE_FILE)
    write_json(output_directory / NOTEBOOK_FILE, build_notebook())
    slug = "-".join(["foldwise", *re.findall("[a-z0-9]+", output_directory.name.lower())])[:MAX_SLUG_LENGTH].rstrip("-")
    metadata = {"title": slug, "id": f"YOUR_USERNAME/{slug}", "licenses": [{"name": "unknown"}]}
    write_json(output_directory / METADATA_FILE, metadata)


def _copy_files(source_directory: Path, destination_directory: Path, names: Iterable[str | Path]) -> None:
    for name in names:
        (destination_directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source_directory / name, destination_directory / name)
