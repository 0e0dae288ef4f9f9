"""References to exact versions of pretrained models, local or on the Hugging Face Hub."""

__lazy_modules__ = ["huggingface_hub", "huggingface_hub.errors", "huggingface_hub.utils"]

from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from huggingface_hub.utils import disable_progress_bars

from foldwise.backbones.weight_files import (
    WEIGHT_FILES,
    find_model_directory,
    get_weight_patterns,
    list_weight_files,
)
from foldwise.core.base_config import BaseConfig
from foldwise.core.errors import UserError

TOKENIZER_FILES = ["tokenizer.json", "vocab.txt", "vocab.json", "*.model"]
LOGIN_HINT = "log in with `hf auth login`, or set HF_TOKEN"


class BackboneReference(BaseConfig):
    """One exact version of a pretrained encoder."""

    name: str
    local: bool
    version: str
    """The commit on the Hub, or a digest of the local directory."""

    def get_directory(self, raw_directory: Path) -> Path:
        """Return the checkpoint's directory, after downloading it if necessary."""
        return find_model_directory(
            raw_directory / self.name if self.local else download_snapshot(self.name, self.version)
        )


def find_missing_files(directory: Path) -> str | None:
    """Return a description of the first required file that `directory` lacks, or None."""
    is_present = {
        "config.json": (directory / "config.json").is_file(),
        "weights": bool(list_weight_files(directory)),
        "tokenizer files": any(any(directory.glob(pattern)) for pattern in TOKENIZER_FILES),
    }
    return next((part for part in is_present if not is_present[part]), None)


def download_snapshot(name: str, revision: str | None) -> Path:
    """Return a Hub model's snapshot directory. A cached copy takes precedence, so an upload never changes a run."""
    for weight_file in WEIGHT_FILES:
        with suppress(OSError, ValueError), disable_progress_bars():
            snapshot = _fetch_files(name, revision, weight_file, local_files_only=True)
            if not find_missing_files(find_model_directory(snapshot)):
                return snapshot
    try:
        for weight_file in WEIGHT_FILES:
            snapshot = _fetch_files(name, revision, weight_file, local_files_only=False)
            if list_weight_files(find_model_directory(snapshot)):
                break
    except GatedRepoError:
        raise UserError(
            f"{name} is a gated model. Accept its terms at https://huggingface.co/{name}, then {LOGIN_HINT}."
        ) from None
    except UserError:
        raise
    except Exception as error:  # The Hub client, its HTTP library and the file system raise unrelated types.
        hint = f" For a private model, {LOGIN_HINT}." if isinstance(error, RepositoryNotFoundError) else ""
        first_line = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name!r} is not a directory in data/raw/ and could not be fetched from the Hugging Face Hub "
            f"({first_line}). Check the name and your connection.{hint}"
        ) from None
    return snapshot


def _fetch_files(name: str, revision: str | None, weight_file: str, local_files_only: bool) -> Path:
    """Fetch the configuration, the tokenizer and one format of the weights, and return the snapshot directory."""
    download = partial(snapshot_download, name, revision=revision, local_files_only=local_files_only)
    patterns = ["*.json", "*.jinja", "*.txt", "*.model", *get_weight_patterns(weight_file)]
    snapshot = Path(download(allow_patterns=patterns, ignore_patterns="*/*"))
    subdirectory = find_model_directory(snapshot).relative_to(snapshot)
    if subdirectory.parts:
        download(allow_patterns=[f"{subdirectory.as_posix()}/{pattern}" for pattern in patterns])
    return snapshot
