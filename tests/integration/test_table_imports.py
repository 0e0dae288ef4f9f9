"""The table reader does not import slow libraries that it may not need."""

import subprocess
import sys


def test_tables_import_does_not_load_openpyxl():
    code = "import sys, foldwise.data.tables; sys.exit('openpyxl' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
