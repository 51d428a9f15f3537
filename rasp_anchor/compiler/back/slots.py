"""Columns of the residual stream: what readers want from them, and how they hold it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.compiler.graph import Discrete, Input, Linear, Node, View
from rasp_anchor.language.values import Floats, Ints

_WORTH_CODING = 0.9  # a reading nearly as wide as the classes leaves no room for another
_LARGEST_CODE = 2**15
# How many points with odd coordinates lie on a sphere, its dimensions, and its radius squared. Larger ones
# would save columns too, but a staircase that writes them would soon be inexact.
_SPHERES = ((8, 2, 10), (16, 2, 130), (24, 3, 11), (48, 3, 35), (72, 3, 59), (120, 3, 131), (128, 4, 28))


@dataclass(frozen=True, eq=False)
class Reading:
    """A reader wants `code[the view's value]`, or without a code the one-hot vector, as a linear function."""

    view: View
    code: NDArray[Any] | None = None

    @property
    def width(self) -> int:
        return len(self.view.values) if self.code is None else int(self.code.shape[1])

    def by_class(self) -> Floats:
        """The wanted vector for each class of the view's node."""
        code = np.eye(self.width) if self.code is None else self.code
        return np.asarray(code[self.view.codes], float)


@dataclass(eq=False)
class VariableSlot:
    """The columns of one variable. A discrete one holds `code[class]`, or without a code is one-hot."""

    node: Node
    width: int = 1
    discrete: bool = False
    code: Floats | None = None
    offset: float = 0.0  # added to a number, to put it on a grid
    written: int = 0  # these three are stages
    last_read: int = 0
    erased: int | None = None
    columns: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    # With a code: the matrix and the bias that turn the columns into each reading.
    answers: dict[Reading, tuple[Floats, Floats]] = field(default_factory=dict)

    def row(self, value: int) -> Floats:
        """What the columns hold for one class."""
        if self.code is None:
            return np.asarray(np.eye(1, self.width, value)[0])
        return np.asarray(self.code[value])


@lru_cache(maxsize=64)
def short_codes(count: int) -> Floats:
    """Vectors of odd numbers, all of one length, in few dimensions.

    The dot product of a code with itself is that length squared, and with any other at least 2 less.
    """
    for most, dimensions, length_squared in _SPHERES:
        if 4 < count <= most:
            odd = np.arange(-11.0, 12, 2)
            points = np.stack(np.meshgrid(*[odd] * dimensions, indexing="ij"), axis=-1).reshape(
                -1, dimensions
            )
            on_the_sphere: Floats = points[(points**2).sum(axis=1) == length_squared]
            return on_the_sphere[:count]
    return binary(count)


def binary(count: int) -> Floats:
    """The widest such codes, which have the smallest numbers: ±1."""
    places = np.arange((count - 1).bit_length())
    bits = (np.arange(count)[:, None] >> places) & 1
    return 2.0 * bits - 1


def self_score(codes: Floats) -> int:
    """The dot product of each of these codes with itself."""
    return int(codes[0] @ codes[0])


def numbers_of(view: View) -> Reading:
    """The reading of a view whose values are numbers, as one column with the number."""
    return Reading(view, np.array(view.values, np.float64)[:, None])


class SumReading:
    """A `Linear`, ready to be read."""

    def __init__(self, linear: Linear) -> None:
        self.linear = linear
        self.readings = [numbers_of(view) for view in linear.views]


def is_exact(code: Floats) -> bool:
    """Whether float32 adds and cancels these numbers without rounding."""
    return not (code % 1).any() and abs(code).max(initial=0) <= _LARGEST_CODE


def one_hot(node: Discrete) -> VariableSlot:
    return VariableSlot(node, len(node.values), discrete=True)


def narrowest(node: Discrete, readings: Sequence[Reading]) -> VariableSlot:
    """Hold just the distinct columns that the readers want, if they are fewer than the classes."""
    class_count = len(node.values)
    if any(reading.width >= _WORTH_CODING * class_count for reading in readings):
        return one_hot(node)

    columns = _Columns()
    wirings = {}
    for reading in sorted(readings, key=lambda reading: -reading.width):
        wirings[reading] = columns.provide(reading)
        if len(columns.held) >= class_count:
            return one_hot(node)

    code = np.array(columns.held).reshape(len(columns.held), class_count).T
    if not isinstance(node, Input) and not is_exact(code):  # only an embedding can write any number exactly
        return one_hot(node)
    slot = VariableSlot(node, len(columns.held), discrete=True, code=code)
    for reading, (places, weights, bias) in wirings.items():
        matrix = np.zeros((slot.width, reading.width))
        np.add.at(matrix, places, weights)
        slot.answers[reading] = matrix, bias
    return slot


class _Columns:
    """The columns of one variable, each a vector over its classes, as its readers ask for them."""

    def __init__(self) -> None:
        self.held: list[Floats] = []
        self._places: dict[bytes, int] = {}
        self._one_hot: list[View] = []  # views that are held one-hot, but for their first value

    def provide(self, reading: Reading) -> tuple[Ints, Floats, Floats]:
        """The places of some columns, and the weights and the bias that turn those into the reading."""
        wanted = reading.by_class()
        if is_exact(wanted):
            # Any function of a one-hot view is linear, so one that is nearly as wide might as well be one.
            is_wide = 2 <= len(reading.view.values) - 1 <= reading.width
            for view in [*self._one_hot, reading.view] if is_wide else self._one_hot:
                values, classes, groups = np.unique(view.codes, return_index=True, return_inverse=True)
                by_value = wanted[classes]
                if (by_value[groups] == wanted).all():
                    if view not in self._one_hot:
                        self._one_hot.append(view)
                    indicators = (view.codes == values[1:, None]).astype(float)
                    return self._hold(indicators), by_value[1:] - by_value[0], by_value[0]

        varies = (wanted != wanted[:1]).any(axis=0)  # a constant dimension is only a bias
        return self._hold(wanted.T[varies]), np.eye(reading.width)[varies], wanted[0] * ~varies

    def _hold(self, columns: Floats) -> Ints:
        places = []
        for column in np.ascontiguousarray(columns):
            place = self._places.setdefault(column.tobytes(), len(self.held))
            if place == len(self.held):
                self.held.append(column)
            places.append(place)
        return np.array(places, np.intp)
