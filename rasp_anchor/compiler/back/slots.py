"""Columns of the residual stream: what readers want from them, and how they hold it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.compiler.graph import Discrete, Input, Linear, Node, View
from rasp_anchor.compiler.rounding import Grid
from rasp_anchor.language.values import Floats, Ints

_WORTH_CODING = 0.9  # a reading nearly as wide as the classes leaves no room for another
_LARGEST_CODE = 2**15
_LARGEST_COMBINATION = 2**11  # of columns, whose terms then still add up exactly in any reader
# The search for a combination takes time, so it is made only for narrow readings of small variables.
_MOST_COMBINED, _MOST_ENTRIES = 3, 2**15


@dataclass(frozen=True, eq=False)
class Reading:
    """A reader wants `code[the view's value]`, or without a code the one-hot vector, as a linear function."""

    view: View
    code: NDArray[Any] | None = None
    is_rounded: bool = False  # in a sum with fractions, where terms that cancel would cost precision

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
    grid: Grid | None = None  # what a staircase's source is rounded to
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


class SumReading:
    """A `Linear`, ready to be read. Each of its views is one column, with the number."""

    def __init__(self, linear: Linear) -> None:
        self.linear = linear
        numbers = [np.array(view.values, np.float64)[:, None] for view in linear.views]
        is_whole = not linear.reals and not linear.constant % 1 and all(map(is_exact, numbers))
        pairs = zip(linear.views, numbers, strict=True)
        self.readings = [Reading(view, code, is_rounded=not is_whole) for view, code in pairs]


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
    for reading in sorted(readings, key=lambda reading: (-reading.width, -len(reading.view.values))):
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
        bias = wanted[0] * ~varies
        may_combine = not reading.is_rounded and is_exact(wanted) and reading.width <= _MOST_COMBINED
        if not may_combine:
            return self._hold(wanted.T[varies]), np.eye(reading.width)[varies], bias

        weights = np.zeros((len(self.held) + reading.width, reading.width))
        for dimension in np.flatnonzero(varies):
            column = np.ascontiguousarray(wanted[:, dimension])
            multiples = None if column.tobytes() in self._places else self._combination(column)
            if multiples is None:
                weights[self._hold(column[None]), dimension] = 1
            else:
                weights[: len(self.held), dimension] = multiples[:-1]
                bias[dimension] = multiples[-1]
        return np.arange(len(self.held)), weights[: len(self.held)], bias

    def _combination(self, column: Floats) -> Floats | None:
        """Whole multiples of the held columns, and last a constant, that add up to this column.

        So shifts read the same columns of the index, since (i - d)² is linear in i and i².
        """
        if not 0 < len(self.held) * len(column) <= _MOST_ENTRIES:
            return None
        basis = np.column_stack([*self.held, np.ones(len(column))])
        is_whole = ~(basis % 1).any(axis=0)
        multiples: Floats = np.linalg.lstsq(basis * is_whole, column)[0].round()
        is_small = (abs(basis) @ abs(multiples)).max() <= _LARGEST_COMBINATION
        return multiples if is_small and np.array_equal(basis @ multiples, column) else None

    def _hold(self, columns: Floats) -> Ints:
        places = []
        for column in np.ascontiguousarray(columns):
            place = self._places.setdefault(column.tobytes(), len(self.held))
            if place == len(self.held):
                self.held.append(column)
            places.append(place)
        return np.array(places, np.intp)
