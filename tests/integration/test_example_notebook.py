"""examples/fit.ipynb in a real kernel, on a tiny model."""

import nbformat
from nbclient import NotebookClient

from tests.support.project import ROOT

# A notebook has no handler or level on the logger, unlike the other tests.
CHECK_CELL = """
import gc, logging
logger = logging.getLogger("foldwise")
assert (logger.level, logger.handlers, logger.propagate) == (logging.NOTSET, [], True)
assert gc.get_threshold() == gc_threshold
_ = foldwise.fit(train, backbone=backbone, preset="fast", output_directory="run", verbose=False)
"""


def test_example_notebook_trains_and_shows_progress(backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "examples/fit.ipynb", as_version=4)
    cells = {cell.id: cell for cell in notebook.cells}
    cells[
        "parameters"
    ].source = f"import gc\ngc_threshold = gc.get_threshold()\nbackbone = '{backbone}'\nrow_count = 40"
    notebook.cells.append(nbformat.v4.new_code_cell(CHECK_CELL))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert "] finetune@backbone" in "".join(output.get("text", "") for output in cells["fit"].outputs)
    assert "prob_positive" in cells["predict"].outputs[-1].data["text/plain"]
    assert notebook.cells[-1].outputs == []
