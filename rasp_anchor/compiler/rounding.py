"""How far float32 may take a number from its true value, and the grid that makes a staircase exact."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rasp_anchor.language.values import Floats

ROUNDING = 2.0**-24  # the relative error of one float32 operation
WHOLE = 2**24 - 2**17  # float32 adds whole numbers exactly below 2**24; the rest is room for biases
LARGEST, SMALLEST = 1e30, 1e-30  # well inside float32, so that gains cannot overflow


def next_power_of_two(number: float) -> float:
    """The least that is no smaller. Multiplying by one never rounds."""
    return 2.0 ** math.ceil(math.log2(number))


@dataclass(frozen=True)
class Bounds:
    """The true value v lies in [low, high], and the computed one within `absolute + relative * |v|` of it."""

    low: float
    high: float
    absolute: float = 0.0
    relative: float = 0.0

    @property
    def magnitude(self) -> float:
        """The largest size of the true value."""
        return max(-self.low, self.high)

    @property
    def worst(self) -> float:
        """The largest error."""
        return self.absolute + self.relative * self.magnitude

    def error(self, value: Any) -> Any:
        return self.absolute + self.relative * abs(value)

    def times(self, factor: float) -> "Bounds":
        low, high = sorted((self.low * factor, self.high * factor))
        return Bounds(low, high, self.absolute * abs(factor), self.relative)

    def widened(self, error: float) -> "Bounds":
        return replace(self, absolute=self.absolute + error) if error else self


def add_bounds(terms: Sequence[Bounds]) -> Bounds:
    """A sum in any order, each of whose terms has a rounded weight and a rounded product."""
    low = sum(term.low for term in terms)
    high = sum(term.high for term in terms)
    rounding = (len(terms) + 1) * ROUNDING
    have_one_sign = all(term.low >= 0 for term in terms) or all(term.high <= 0 for term in terms)
    if have_one_sign:  # nothing cancels, so errors stay small beside the value
        relative = max((term.relative for term in terms), default=0.0) + rounding
        return Bounds(low, high, sum(term.absolute for term in terms), relative)
    if len(terms) == 1:
        return replace(terms[0], relative=terms[0].relative + rounding)
    return Bounds(low, high, sum(term.worst + rounding * term.magnitude for term in terms))


def mean_bounds(source: Bounds, most: int) -> Bounds:
    """A mean of up to `most` terms, each times a rounded 1/n."""
    if most <= 1:
        return source
    if source.low >= 0 or source.high <= 0:
        return replace(source, relative=source.relative + (most + 2) * ROUNDING)
    # The k-th partial sum is at most k/n of the largest term.
    own_error = (most / 2 + 3) * ROUNDING * source.magnitude
    return Bounds(source.low, source.high, source.worst + own_error)


@dataclass(frozen=True)
class Grid:
    """Adding a number to ±`offset` makes float32 itself round it to a multiple of `unit`.

    The embedding puts the offset into a staircase's column, and the sublayer that writes the last term of the
    source takes it away again. What is left is the source, on the grid. There the sums of a staircase have
    few enough digits to be exact.
    """

    unit: float
    rising: bool  # whether the ReLUs open upwards

    @property
    def offset(self) -> float:
        """Between 2**23 and 2**24 units, neighbouring float32 numbers are one unit apart. This is midway."""
        return 1.5 * 2**23 * self.unit

    def rounded(self, numbers: Floats) -> Floats:
        return np.round(numbers / self.unit) * self.unit


def fit_grid(
    below: Floats, above: Floats, loads: tuple[float, float], bounds: Bounds, reach: float, writers: int
) -> Grid | None:
    """The finest grid for a step between each point `below` and the one `above` it, if any will do.

    `loads` is the most that one output sums if the ReLUs open upwards, and downwards. `reach` bounds the
    column's partial sums, and each of its `writers` rounds by half a unit.
    """
    rising_load, falling_load = loads
    unit_for_exact_sums = min(loads) / WHOLE
    unit_to_stay_on_grid = 1.01 * (reach + bounds.worst) / 2**22  # the grid spans 2**22 units each way
    needed = max(unit_for_exact_sums, unit_to_stay_on_grid, SMALLEST)
    unit = next_power_of_two(needed)

    # Each step lies midway between two points, and neither may be rounded across it.
    error = bounds.error(np.maximum(abs(below), abs(above)))
    room = (above - below) / 2 - error
    if not (room > unit * writers / 2).all():
        return None
    return Grid(unit, rising=rising_load <= falling_load)
