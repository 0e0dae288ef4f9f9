"""Chart layout, with coordinates in percent.

The browser renders SVG from these coordinates, so a chart fits any width without scaling its font, and names in any
script remain text.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import NamedTuple, Self

import numpy as np

from foldwise.core.arrays import FloatArray

MAX_TICKS = 6
MARGIN_FRACTION = 0.04
SI_PREFIXES = [(1e9, "G"), (1e6, "M"), (1e3, "k")]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    is_integer: bool = False

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Self:
        numbers = list(values)
        low = float(min(numbers))
        high = float(max(numbers))
        is_integer = all(isinstance(number, np.integer) for number in numbers)
        value_range = high - low
        if value_range <= 1e-9 * abs(high):
            value_range = abs(high) or 1.0
        return cls(low - MARGIN_FRACTION * value_range, high + MARGIN_FRACTION * value_range, is_integer)

    def to_percent(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    @property
    def ticks(self) -> dict[float, str]:
        """The label of each tick, by its value."""
        min_step = max((self.high - self.low) / MAX_TICKS, int(self.is_integer))
        magnitude = 10.0 ** floor(log10(min_step))
        factors = (1, 2, 5, 10) if self.is_integer else (1, 2, 2.5, 5, 10)
        step = next(factor * magnitude for factor in factors if factor * magnitude >= min_step)
        values = [step * multiple for multiple in range(ceil(self.low / step), floor(self.high / step) + 1)]
        unit, suffix = next(((unit, suffix) for unit, suffix in SI_PREFIXES if step >= unit / 2), (1, ""))
        return {value: f"{value / unit:.8g}{suffix if value else ''}" for value in values}


class Series(NamedTuple):
    name: str
    x: FloatArray
    y: FloatArray
    color_index: int = 0


@dataclass(frozen=True)
class Chart:
    x_title: str
    y_title: str
    lines: list[Series]
    scatter_series: tuple[Series, ...] = ()
    reference_line: Series | None = None

    @property
    def axes(self) -> tuple[Axis, Axis]:
        all_series = [*self.lines, *self.scatter_series, *filter(None, [self.reference_line])]
        _, x_arrays, y_arrays, _ = zip(*all_series, strict=True)
        return Axis.from_values(np.concatenate(x_arrays)), Axis.from_values(np.concatenate(y_arrays))


def compute_binned_means(name: str, x: FloatArray, y: FloatArray, color_index: int) -> Series:
    """Return the means of `x` and `y` in up to ten quantile bins of `x`. Equal values of `x` share a bin."""
    edges = np.quantile(x, np.linspace(0, 1, np.clip(len(x) // 15, 2, 10) + 1)[1:-1])
    bin_ids = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    sizes = np.bincount(bin_ids)
    return Series(name, np.bincount(bin_ids, x) / sizes, np.bincount(bin_ids, y) / sizes, color_index)
