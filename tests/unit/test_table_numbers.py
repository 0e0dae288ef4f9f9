"""Numeric columns are parsed with either decimal separator, and ambiguous values are rejected."""

from functools import partial

import numpy as np
import pytest

from foldwise.core.errors import UserError
from foldwise.data.tables import read_table
from tests.support.tables import save_file


@pytest.fixture
def write_file(tmp_path):
    return partial(save_file, tmp_path)


def read_scores(write_file, *cells):
    path = write_file("text\tscore\n" + "".join(f"x\t{cell}\n" for cell in cells), "t.tsv")
    return read_table(path, ["score"]).get_numeric_column("score")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" 3 ", "+1e-3", ".5", "\u22122", "\uff13\uff0e\uff15"], [3, 0.001, 0.5, -2, 3.5]),
        (["", "NA", "n/a", "NaN", "null"], [np.nan] * 5),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,234", "3,5", "0,125"], [1.234, 3.5, 0.125]),
        (["1.234,5", "1 234,5", "1.234.567"], [1234.5, 1234.5, 1234567]),
        (["1,234.5", "1'234.5", "1,234,567"], [1234.5, 1234.5, 1234567]),
    ],
)
def test_parse_numbers_accepts_locale_formats(write_file, cells, expected):
    np.testing.assert_array_equal(read_scores(write_file, *cells), expected)


@pytest.mark.parametrize("cells", [("7", "1,234"), ("3,5", "1.234"), ("2.5", "1,234")])
def test_parse_numbers_rejects_ambiguous_separator(write_file, cells):
    with pytest.raises(UserError, match=r"line 3, column 'score': '1.234' could mean 1\.234 or 1234"):
        read_scores(write_file, *cells)


@pytest.mark.parametrize("cell", ["inf", "1e999", "45%", "1_000", "1,2,3", "-", "10²", "#DIV/0!"])
def test_parse_numbers_rejects_invalid_cell_with_location(write_file, cell):
    with pytest.raises(UserError, match=f"line 3, column 'score': '{cell}' is not a finite number"):
        read_scores(write_file, "1", cell)
