"""The Kaggle bundle: a model, its inference code and libraries, and a notebook that writes a submission offline.

At export, `bundle` writes it. On Kaggle, `notebook` calls `launcher`, which runs `submission` in a subprocess.
"""

from foldwise.exporting.kaggle.bundle import export_kaggle_bundle

__all__ = ["export_kaggle_bundle"]
