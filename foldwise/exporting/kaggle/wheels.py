"""The wheels of a bundle: every library that prediction imports except torch, in the version installed here.

Kaggle's image lacks some of them, has others too old, and changes every few weeks. So only its torch is relied on.
"""

import subprocess
import sys
from importlib.metadata import distributions, version
from pathlib import Path
from tempfile import NamedTemporaryFile

from foldwise.core.errors import UserError

PYTHON_VERSIONS = ("3.12", "3.13")
# Up to the glibc of Ubuntu 22.04, the oldest system of an image with one of these Python versions.
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 36))]
LIBRARIES = [
    "chardet",
    "filelock",
    "huggingface-hub",
    "lightgbm",
    "numpy",
    "openpyxl",
    "pandas",
    "psutil",
    "pyarrow",
    "pydantic",
    "pyspellchecker",
    "rapidfuzz",
    "safetensors",
    "scikit-learn",
    "scipy",
    "tokenizers",
    "tqdm",
    "transformers",
]
# Downloaded without their dependencies, which are torch and those of `LIBRARIES`.
TORCH_DEPENDENTS = ["accelerate", "peft"]


def download_wheels(directory: Path, python_version: str) -> None:
    """Download the wheels for CPython `python_version` on Linux x86-64, from the index that pip is configured with."""
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", f"--dest={directory}"]
    command += [f"--python-version={python_version}", *(f"--platform={platform}" for platform in PLATFORMS)]
    # Indirect dependencies are pinned too. An index has no local versions, such as 1.0+cpu.
    names = {distribution.name for distribution in distributions()}
    with NamedTemporaryFile("w", suffix=".txt") as constraints_file:
        constraints_file.writelines(f"{name}=={version(name).partition('+')[0]}\n" for name in names if name)
        constraints_file.flush()
        for arguments in (LIBRARIES, ["--no-deps", *TORCH_DEPENDENTS]):
            process = subprocess.run(
                [*command, "-c", constraints_file.name, *arguments], capture_output=True, text=True
            )
            if process.returncode:
                raise UserError(
                    f"pip could not download the wheels for Python {python_version}:\n{process.stderr.strip()}\n"
                    "The export needs pip and a package index. If the installed version of a library has no such "
                    "wheel, install a version that has one."
                )
