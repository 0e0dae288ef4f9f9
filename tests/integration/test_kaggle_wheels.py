"""Downloading a Kaggle bundle's wheels with pip, from a local directory, and unpacking them."""

import os
import sys
from importlib.metadata import version
from zipfile import ZipFile

import pytest

from foldwise import UserError
from foldwise.exporting.kaggle import wheels
from foldwise.exporting.kaggle.launcher import unpack_libraries

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def write_wheel(directory, name, wheel_version, tag="py3-none-any", requirement=None):
    path = directory / f"{name}-{wheel_version}-{tag}.whl"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {wheel_version}\n"
    directory.mkdir(parents=True, exist_ok=True)
    with ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{name}-{wheel_version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        requires = f"Requires-Dist: {requirement}\n" if requirement else ""
        wheel.writestr(f"{name}-{wheel_version}.dist-info/METADATA", metadata + requires)
    return path


@pytest.fixture
def index_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(wheels, "LIBRARIES", ["pandas"])
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    return tmp_path / "index"


def test_download_wheels_selects_installed_versions_for_the_target_without_torch(index_directory, tmp_path):
    expected = [
        write_wheel(index_directory, "accelerate", version("accelerate"), requirement="torch"),
        write_wheel(index_directory, "numpy", version("numpy"), "cp312-cp312-manylinux_2_28_x86_64"),
        write_wheel(index_directory, "pandas", version("pandas"), requirement="numpy"),
        write_wheel(index_directory, "peft", version("peft"), requirement="torch"),
    ]
    write_wheel(index_directory, "numpy", "999")
    write_wheel(index_directory, "numpy", version("numpy"), "cp313-cp313-manylinux_2_28_x86_64")
    write_wheel(index_directory, "torch", version("torch"))
    wheels.download_wheels(tmp_path / "wheels", "3.12")
    assert sorted(path.name for path in tmp_path.glob("wheels/*")) == [path.name for path in expected]


@pytest.mark.usefixtures("index_directory")
def test_download_wheels_names_the_missing_library(tmp_path):
    with pytest.raises(UserError, match=r"(?s)for Python 3\.12.*pandas"):
        wheels.download_wheels(tmp_path / "wheels", "3.12")


def test_unpack_libraries_takes_this_python_version_and_ignores_file_names(tmp_path):
    path = write_wheel(tmp_path / "wheels" / PYTHON_VERSION, "current", "1.0+cpu")
    path.rename(path.with_name(path.name.replace("+", "")))
    write_wheel(tmp_path / "wheels/3.0", "other", "1.0")
    unpack_libraries(tmp_path, tmp_path / "libraries")
    assert {path.name for path in tmp_path.glob("libraries/*.py")} == {"current.py", "sitecustomize.py"}


def test_unpack_libraries_rejects_a_python_version_without_wheels(tmp_path):
    write_wheel(tmp_path / "wheels/3.0", "other", "1.0")
    with pytest.raises(RuntimeError, match=f"wheels for Python 3.0, but this notebook runs {PYTHON_VERSION}"):
        unpack_libraries(tmp_path, tmp_path)
