"""Locale-aware number parsing, with a decimal point or comma. An ambiguous value is rejected."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from foldwise.core.errors import UserError, format_names

NA_VALUES = {"", "na", "n/a", "#n/a", "nan", "null"}
UNICODE_SIGN_TABLE = str.maketrans("\u2212\uff0d\uff0e", "--.")  # The Unicode minus sign, and full-width - and .

# For each decimal separator, the valid thousands separators and the pattern of a number.
THOUSANDS_SEPARATORS = {".": ", '\u2019", ",": ". '\u2019"}
NUMBER_PATTERNS = {
    separator: re.compile(
        rf"[-+]?(?=[{separator}]?\d)(\d*|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)([{separator}]\d*)?(e[-+]?\d+)?"
    )
    for separator, groups in THOUSANDS_SEPARATORS.items()
}
PLAIN_NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?", re.ASCII)


def parse_numbers(cells: Sequence[str], format_location: Callable[[int], str]) -> np.ndarray:
    """Parse one column as float64. Unambiguous values, such as 3,5 or 2.75, determine how 1,234 is parsed.

    `format_location` maps a row index to its location, for errors.
    """
    # A column that a program wrote, such as millions of predictions, needs no locale detection.
    if all(map(PLAIN_NUMBER_PATTERN.fullmatch, cells)) and np.isfinite(numbers := np.array(cells, np.float64)).all():
        return numbers
    parses_by_cell = {cell: _parse_by_decimal_separator(cell) for cell in dict.fromkeys(cells)}
    separators = {separator for parses in parses_by_cell.values() if len(parses) == 1 for separator in parses}
    values = {}
    for cell, parses in parses_by_cell.items():
        candidates = set(parses.values())
        if len(candidates) > 1 and separators <= {"."} and "." in cell:
            candidates = {parses["."]}
        elif len(candidates) > 1 and separators == {","} and "," in cell:
            candidates = {parses[","]}
        if len(candidates) != 1 or math.isinf(min(candidates)):
            location = format_location(cells.index(cell))
            raise UserError(f"{location}: {format_names([cell])} {_format_parse_error(sorted(candidates))}")
        values[cell] = candidates.pop()
    return np.array([values[cell] for cell in cells], dtype=np.float64)


def _parse_by_decimal_separator(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal separator with which it is valid."""
    text = " ".join(cell.lower().translate(UNICODE_SIGN_TABLE).split())
    if text in NA_VALUES:
        return dict.fromkeys(NUMBER_PATTERNS, math.nan)
    return {
        separator: float(re.sub(f"[{THOUSANDS_SEPARATORS[separator]}]", "", text).replace(",", "."))
        for separator, pattern in NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }


def _format_parse_error(candidates: list[float]) -> str:
    if len(candidates) > 1:
        return (
            f"could mean {candidates[0]:g} or {candidates[1]:g}. "
            "Write the column with decimal points and no thousands separators."
        )
    return "is not a finite number. Write one such as 3.5, without a unit, or leave the cell empty."
