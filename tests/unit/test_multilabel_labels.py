"""Reading multi-label targets and soft class labels, and the errors for invalid ones."""

from pathlib import Path

import numpy as np
import pytest

from foldwise.config.data import DataConfig
from foldwise.core.errors import UserError
from foldwise.data.labels import select_label_reader
from foldwise.data.tables import Table

NAN = np.nan


def make_table(columns):
    cells = list(columns.values())
    return Table(Path("train.csv"), list(columns), cells.__getitem__, range(2, len(cells[0]) + 2))


def read_labels(columns, test_columns=None, task="multilabel", **settings):
    """Return the classes, and the labels of `test_columns` or else of `columns`."""
    data = DataConfig(task=task, train="train.csv", text="text", target=list(columns), **settings)
    reader_class = select_label_reader(data)
    reader = reader_class.from_training_table(make_table(columns), data, "log_loss")
    labels = reader.read_labels()
    reader.validate_labels(labels[np.isfinite(labels).any(1)], "log_loss")
    if test_columns:
        labels = reader_class.from_test_table(make_table(test_columns), reader.task, data).read_holdout_labels(
            labels, data
        )
    return reader.task.classes, labels


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["a|b", "b", "[]"], ["a", "b"]),
        (["a, x; b", "b;", "[]"], ["a, x", "b"]),
        (["a x, b", " b ", "[]"], ["a x", "b"]),
        (["a b", "b", "[]"], ["a", "b"]),
        (["9,10", "10", "[]"], ["9", "10"]),
        (['["a, x", "\\u00e9"]', '["é"]', "[]"], ["a, x", "é"]),
        (["""["a's", 'b']""", "('b',)", "set()"], ["a's", "b"]),
        (["['a' 'b']", "[b]", "[ ]"], ["a", "b"]),
        (["[1_1, 1_2]", "[1_2, null]", "[]"], ["1_1", "1_2"]),
        (["[007 010]", "[010]", "[]"], ["007", "010"]),
        (["[ 'a' 'b', ]", "['b']", "[]"], ["a", "b"]),
        (["[ 9 10]", "[10.0]", "[]"], ["9", "10"]),
        ([["a", "b"], ["b", "b"], []], ["a", "b"]),
    ],
)
def test_label_lists_parse_in_every_format(cells, classes):
    actual_classes, labels = read_labels({"y": [*cells, ""]})
    assert actual_classes == classes
    np.testing.assert_array_equal(labels, [[1, 1], [0, 1], [0, 0], [NAN, NAN]])


def test_label_lists_of_indices_take_declared_names():
    classes, labels = read_labels({"y": ["0,2", "1"]}, classes=["joy", "fear", "anger"])
    assert (classes, labels.tolist()) == (["joy", "fear", "anger"], [[1, 0, 1], [0, 1, 0]])


def test_label_columns_read_words_fractions_and_blanks():
    _, labels = read_labels({"a": ["Yes", "no", ""], "b": ["0,25", "NA", "1"]})
    np.testing.assert_array_equal(labels, [[1, 0.25], [0, NAN], [NAN, 1]])


def test_holdout_placeholders_and_unknown_labels_are_not_scored():
    _, labels = read_labels({"a": ["1", "0"], "b": ["0", "1"]}, {"a": ["-1", "1"], "b": ["-1", "0"]})
    np.testing.assert_array_equal(labels, [[NAN, NAN], [1, 0]])
    _, labels = read_labels({"y": ["a|b", "[]"]}, {"y": ["a|new", "?", "[]", ""]})
    np.testing.assert_array_equal(labels, [[1, 0], [NAN, NAN], [0, 0], [NAN, NAN]])


def test_soft_class_labels_are_normalized():
    classes, labels = read_labels({"b": ["0.33", ""], "a": ["0.66", ""]}, task="classification")
    assert classes == ["b", "a"]
    np.testing.assert_allclose(labels, [[1 / 3, 2 / 3], [NAN, NAN]])


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"a": ["1", "2"], "b": ["0", "1"]}, {}, "line 3: column 'a' must hold a value from 0 to 1, got 2"),
        ({"a": ["1", "x"], "b": ["0", "1"]}, {}, "line 3, column 'a': 'x' is not a finite number"),
        ({"a": ["1", ""], "b": ["0", "1"]}, {}, "'a' is 1 in every labeled row.*write 0 for an absent label"),
        ({"a": ["1", "0"], "prob_a": ["0", "1"]}, {}, "two columns named 'prob_a'"),
        ({"y": ["joy|fear", "faer"]}, {"classes": ["joy", "fear"]}, "line 3: 'faer' .* Did you mean 'fear'"),
        ({"y": ["1,2", "3"]}, {"classes": ["a", "b", "c"]}, "line 3: '3' in column 'y' is not a known label"),
        ({"y": ["a|b", "[]"]}, {"classes": ["a", "b", "c"]}, "'c' is 0 in every labeled row.*data.classes"),
        ({"y": ["a|b", "a,b"]}, {}, "line 3: 'a,b' .* another separator"),
        ({"y": ["a|b", "['a', 'b'"]}, {}, "line 3: .* has unbalanced brackets"),
        ({"y": ["a|b", '{"a": 1}']}, {}, "line 3: .* is not a flat list"),
        ({"y": ["[0, 1, 0]", "[1, 0, 1]"]}, {}, "holds vectors with one value per label"),
        ({"y": ["0", "1"]}, {}, "no cell of column 'y' lists several labels.*classification"),
        ({"a": ["1", "1"], "b": ["0", "1"]}, {"task": "classification"}, "line 3: .* sum to 1, got 2.*multilabel"),
        ({"a": ["1", "1"], "b": ["0", ""]}, {"task": "classification"}, "line 3: .* got a blank cell"),
    ],
)
def test_invalid_labels_raise_with_location_and_fix(columns, settings, message):
    with pytest.raises(UserError, match=message):
        read_labels(columns, **settings)
