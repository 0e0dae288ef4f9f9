"""The start-up of the `foldwise` command."""

import subprocess
import sys
from importlib.metadata import version

from tests.support.cli import run_cli
from tests.support.project import ROOT


def test_version_option_prints_installed_version():
    assert run_cli("--version") == f"foldwise {version('foldwise')}\n"


def test_help_imports_no_slow_package():
    script = (
        "import sys; from foldwise.cli import app; app(['--help'], standalone_mode=False)\n"
        "print({'numpy', 'pandas', 'pydantic', 'torch', 'dvc'} & sys.modules.keys())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert "predict" in output
    assert output.splitlines()[-1] == "set()"
