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
        return np.asarray((np.eye(self.width) if self.code is None else self.code)[self.view.codes], float)


@dataclass(eq=False)
class Slot:
    """The columns of one variable. A discrete one holds `code[class]`, or without a code is one-hot."""

    node: Node
    width: int = 1
    discrete: bool = False
    code: Floats | None = None
    offset: float = 0.0  # added to a number, to put it on a grid
    written: int = 0
    last_read: int = 0
    erased: int | None = None
    columns: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    # With a code: the matrix and the bias that turn the columns into each reading.
    answers: dict[Reading, tuple[Floats, Floats]] = field(default_factory=dict)

    def row(self, value: int) -> Floats:
        return np.asarray(np.eye(1, self.width, value)[0] if self.code is None else self.code[value])


@lru_cache(maxsize=64)
def binary(count: int) -> Floats:
    """±1 codes. The dot product of equal ones is the number of bits, and of others at least 2 less."""
    bits = np.arange(count)[:, None] >> np.arange((count - 1).bit_length()) & 1
    return 2.0 * bits - 1


def numbers_of(view: View) -> Reading:
    return Reading(view, np.array(view.values, np.float64)[:, None])


class Sum:
    """A `Linear`, ready to be read."""

    def __init__(self, linear: Linear) -> None:
        self.linear = linear
        self.readings = [numbers_of(view) for view in linear.views]


def is_exact(code: Floats) -> bool:
    """Whether float32 adds and cancels these numbers without rounding."""
    return not (code % 1).any() and abs(code).max(initial=0) <= _LARGEST_CODE


def one_hot(node: Discrete) -> Slot:
    return Slot(node, len(node.values), discrete=True)


def narrowest(node: Discrete, readings: Sequence[Reading]) -> Slot:
    """Hold just the distinct columns that the readers want, if they are fewer than the classes."""
    size = len(node.values)
    if any(reading.width >= _WORTH_CODING * size for reading in readings):
        return one_hot(node)
    places: dict[bytes, int] = {}
    columns: list[Floats] = []
    chosen = []
    for reading in readings:
        wanted = np.ascontiguousarray(reading.by_class().T)
        varies = (wanted != wanted[:, :1]).any(axis=1)
        found = []
        for column in wanted[varies]:
            found.append(places.setdefault(column.tobytes(), len(places)))
            if len(places) > len(columns):
                columns.append(column)
        if len(columns) >= size:
            return one_hot(node)
        chosen.append((found, np.flatnonzero(varies), wanted[:, 0] * ~varies))
    code = np.array(columns).reshape(len(columns), size).T
    if not isinstance(node, Input) and not is_exact(code):
        return one_hot(node)
    slot = Slot(node, len(columns), discrete=True, code=code)
    for reading, (found, parts, bias) in zip(readings, chosen, strict=True):
        matrix = np.zeros((len(columns), reading.width))
        matrix[found, parts] = 1
        slot.answers[reading] = matrix, bias
    return slot
