"""The recipe that wins Kaggle text competitions, as one reproducible DVC pipeline."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foldwise.api import FitResult, fit
    from foldwise.core.errors import UserError
    from foldwise.inference.predictor import Predictor
    from foldwise.tasks.metrics import Metric

__all__ = ["FitResult", "Metric", "Predictor", "UserError", "fit"]

_MODULE_BY_EXPORT = {
    "FitResult": "api",
    "fit": "api",
    "Metric": "tasks.metrics",
    "Predictor": "inference.predictor",
    "UserError": "core.errors",
}


def __getattr__(name: str) -> Any:
    # Not `__lazy_modules__`: under Python 3.12, importing any submodule would then require every dependency.
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
    return getattr(import_module(f"foldwise.{_MODULE_BY_EXPORT[name]}"), name)
