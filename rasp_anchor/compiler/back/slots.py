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
def binary(count: int) -> Floats:
    """±1 codes. The dot product of equal ones is the number of bits, and of others at least 2 less."""
    places = np.arange((count - 1).bit_length())
    bits = (np.arange(count)[:, None] >> places) & 1
    return 2.0 * bits - 1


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

    # A column is one dimension of a reading, as a vector over the classes. A constant one is only a bias.
    place_of_column: dict[bytes, int] = {}
    columns: list[Floats] = []
    wirings = []
    for reading in readings:
        wanted = np.ascontiguousarray(reading.by_class().T)
        varies = (wanted != wanted[:, :1]).any(axis=1)
        places = []
        for column in wanted[varies]:
            key = column.tobytes()
            if key not in place_of_column:
                place_of_column[key] = len(columns)
                columns.append(column)
            places.append(place_of_column[key])
        if len(columns) >= class_count:
            return one_hot(node)
        bias = wanted[:, 0] * ~varies
        wirings.append((places, np.flatnonzero(varies), bias))

    code = np.array(columns).reshape(len(columns), class_count).T
    if not isinstance(node, Input) and not is_exact(code):  # only an embedding can write any number exactly
        return one_hot(node)
    slot = VariableSlot(node, len(columns), discrete=True, code=code)
    for reading, (places, dimensions, bias) in zip(readings, wirings, strict=True):
        matrix = np.zeros((len(columns), reading.width))
        matrix[places, dimensions] = 1
        slot.answers[reading] = matrix, bias
    return slot
