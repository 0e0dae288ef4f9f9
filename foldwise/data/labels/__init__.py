"""Label parsing: target columns to an array of rows x outputs, with one `LabelReader` per kind of task."""

from typing import Any

from foldwise.config.data import DataConfig
from foldwise.data.labels.base import LabelReader
from foldwise.data.labels.classification import MAX_CLASSES, ClassificationLabelReader
from foldwise.data.labels.multilabel import LabelColumnsReader, LabelListReader
from foldwise.data.labels.preference import PreferenceColumnsReader, PreferenceLabelReader
from foldwise.data.labels.probabilities import SoftClassLabelReader
from foldwise.data.labels.regression import RegressionLabelReader
from foldwise.data.labels.token_classification import TokenClassificationLabelReader

__all__ = ["LABEL_READERS", "MAX_CLASSES", "LabelReader", "select_label_reader"]

LABEL_READERS: dict[str, type[LabelReader[Any]]] = {
    "classification": ClassificationLabelReader,
    "multilabel": LabelListReader,
    "preference": PreferenceLabelReader,
    "regression": RegressionLabelReader,
    "token_classification": TokenClassificationLabelReader,
}
# These replace the reader in `LABEL_READERS` if there are several target columns.
MULTICOLUMN_LABEL_READERS: dict[str, type[LabelReader[Any]]] = {
    "classification": SoftClassLabelReader,
    "multilabel": LabelColumnsReader,
    "preference": PreferenceColumnsReader,
}


def select_label_reader(data: DataConfig) -> type[LabelReader[Any]]:
    readers = LABEL_READERS | MULTICOLUMN_LABEL_READERS if len(data.target) > 1 else LABEL_READERS
    return readers[data.task]
