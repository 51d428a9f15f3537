"""MLP neurons. Those that write a discrete variable see only whole numbers, so float32 is exact."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from rasp_anchor.compiler.back.slots import Reading, Slot, Sum, binary
from rasp_anchor.compiler.back.stream import Affine, Stream
from rasp_anchor.compiler.front.merging import grid_for
from rasp_anchor.compiler.graph import Curve, Node, Real, Steps, Table, View
from rasp_anchor.compiler.rounding import WHOLE, Grid
from rasp_anchor.language.values import Ints, is_number

# Stand-ins for the rest of a model, when weighing a table's neurons against the columns that they need.
_USUAL_WIDTH, _USUAL_ROWS = 32, 64
_LARGEST_TERM = 2**13


class Neurons(ABC):
    node: Node | None = None
    count: int
    readings: Sequence[Reading] = ()
    # They are kept from firing at BOS, with this much to spare since the record of BOS is not exact.
    doubt: float | None = 0.0

    @abstractmethod
    def write(self, stream: Stream, inputs: Affine, outputs: Affine) -> None:
        """`inputs` maps the stream to these neurons, and `outputs` maps them back."""


def _write_class(slot: Slot, outputs: Affine, neurons: Ints, classes: Ints, sign: int) -> None:
    """Make each of the distinct `neurons` add or take away its class."""
    if slot.code is None:
        outputs.weights[neurons, slot.columns[classes]] += sign
    else:
        outputs.weights[neurons[:, None], slot.columns] += sign * slot.code[classes]


def _write_stairs(slot: Slot, outputs: Affine, knots: Ints, starts: Ints, classes: Ints) -> None:
    """From `classes[i]` to the next as the input passes from `starts[i]` to one more."""
    outputs.bias[slot.columns] += slot.row(classes[0])
    for neurons, sign in ((np.searchsorted(knots, starts), 1), (np.searchsorted(knots, starts + 1), -1)):
        _write_class(slot, outputs, neurons, classes[1:], sign)
        _write_class(slot, outputs, neurons, classes[:-1], -sign)


class Cells(Neurons):
    """A neuron for each row and result, which fires on any column that gives it; or one for each cell.

    The commonest result needs none: it is the bias, and the neurons replace it.
    """

    def __init__(self, table: Table, *, transposed: bool, coded_rows: bool, coded_columns: bool) -> None:
        self.node, self.cells = table, table.cells.T if transposed else table.cells
        self.default = int(np.bincount(table.cells.ravel()).argmax())
        views = (table.columns, table.rows) if transposed else (table.rows, table.columns)
        self.readings = [
            Reading(view, binary(len(view.values)) if coded else None)
            for view, coded in zip(views, (coded_rows, coded_columns), strict=True)
        ]
        if coded_columns:
            self.count = int(np.count_nonzero(self.cells != self.default))
        else:
            ordered = np.sort(self.cells, axis=1)
            fresh = np.ones(ordered.shape, bool)
            fresh[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
            self.count = int(np.count_nonzero(fresh & (ordered != self.default)))

    def write(self, stream: Stream, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        rows, columns = np.nonzero(self.cells != self.default)
        results, neurons, everyone = self.cells[rows, columns], np.arange(len(rows)), np.arange(self.count)
        firsts = neurons
        if self.readings[1].code is None:
            keys = rows * (self.cells.max() + 1) + results
            _, firsts, neurons = np.unique(keys, return_index=True, return_inverse=True)
        bias = inputs.bias
        for reading, places in zip(self.readings, (rows, columns), strict=True):
            if reading.code is None:
                matrix = np.zeros((reading.width, self.count), np.float32)
                matrix[places, neurons] = 1
                bias -= 1
            else:
                matrix = reading.code[places[firsts]].T
                bias -= reading.width
            stream.read(reading, inputs, matrix)
        bias += 1  # each operand now adds 0 if it fits, and at most -1 if not
        slot = stream.slots[self.node]
        outputs.bias[slot.columns] += slot.row(self.default)
        _write_class(slot, outputs, everyone, results[firsts], 1)
        _write_class(slot, outputs, everyone, np.full(self.count, self.default), -1)


class Diagonals(Neurons):
    """A table that depends only on the sum, or the difference, of two whole numbers: a staircase on that."""

    def __init__(self, table: Table, terms: tuple[Ints, Ints], sign: int, sums: Ints, classes: Ints) -> None:
        risers = np.flatnonzero(classes[1:] != classes[:-1])
        self.node, self.starts, self.classes = table, sums[risers], classes[np.append(risers, -1)]
        self.knots = np.union1d(self.starts, self.starts + 1)
        self.count, self.span = len(self.knots), int(sums[-1] - sums[0])
        self.sign = float(sign)
        views = (table.rows, table.columns)
        self.readings = [Reading(view, term[:, None] * 1.0) for view, term in zip(views, terms, strict=True)]

    def write(self, stream: Stream, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        for reading, sign in zip(self.readings, (1, self.sign), strict=True):
            stream.read(reading, inputs, np.full((1, self.count), sign))
        inputs.bias[:] -= self.knots
        _write_stairs(stream.slots[self.node], outputs, self.knots, self.starts, self.classes)


def _whole_numbers(view: View) -> list[int | None] | None:
    """The view's values as numbers, if all are small and whole but for one, such as None."""
    numbers = [
        int(v) if is_number(v) and abs(v) < _LARGEST_TERM and v % 1 == 0 else None for v in view.values
    ]
    return numbers if numbers.count(None) < min(2, len(numbers)) else None


def _diagonals(table: Table, slot: Slot) -> Diagonals | None:
    rows, columns = _whole_numbers(table.rows), _whole_numbers(table.columns)
    if rows is None or columns is None:
        return None
    far = -4 * max(abs(number or 0) for number in rows + columns) - 1  # sums with it lie below all others
    for sign in (1, -1):
        u = np.array([far if number is None else number for number in rows])
        v = np.array([far * sign if number is None else number for number in columns])
        totals = u[:, None] + sign * v
        low = totals.min()
        found = np.full(totals.max() - low + 1, -1)
        found[totals - low] = table.cells
        if (found[totals - low] == table.cells).all():
            sums = np.flatnonzero(found >= 0)
            plan = Diagonals(table, (u, v), sign, sums + low, found[sums])
            if slot.code is None:
                load = 2 * np.bincount(plan.classes).max()
            else:
                load = abs(np.diff(slot.code[plan.classes], axis=0)).sum(axis=0).max(initial=0)
            return plan if load * plan.span < WHOLE else None
    return None


def _can_code(view: View) -> bool:
    """A long staircase can write only one-hot values exactly."""
    return not isinstance(view.node, Steps) or bool(grid_for(view.node, binary(len(view.values))[view.codes]))


def table_neurons(table: Table, slot: Slot, other_cells: int | None) -> Neurons:
    """The cheapest way to write a table. `other_cells`, the size of other tables, is for compact only."""
    compact = other_cells is not None
    rows, columns = (compact and _can_code(view) for view in (table.rows, table.columns))
    options: list[Neurons] = [
        Cells(table, transposed=False, coded_rows=rows, coded_columns=False),
        Cells(table, transposed=True, coded_rows=columns, coded_columns=False),
    ]
    if rows and columns:
        options.append(Cells(table, transposed=False, coded_rows=True, coded_columns=True))
    if min(option.count for option in options) > sum(table.cells.shape) // 2:
        options += filter(None, [_diagonals(table, slot)])

    def cost(option: Neurons) -> int:
        if other_cells is None:
            return option.count
        width = _USUAL_WIDTH + sum(reading.width for reading in option.readings)
        return (_USUAL_ROWS + other_cells + option.count) * width

    return min(options, key=cost)


class Levels(Neurons):
    """A staircase on a number that float32 has rounded to a grid."""

    def __init__(self, steps: Steps, grid: Grid, source: Slot) -> None:
        risers = steps.risers()
        middles = (steps.points[risers] + steps.points[risers + 1]) / 2
        self.node, self.grid, self.source = steps, grid, source
        self.starts = np.floor((middles + grid.offset) / grid.unit).astype(np.int64)
        self.classes = steps.codes[np.append(risers, -1)]
        if not grid.rising:
            self.starts, self.classes = -1 - self.starts[::-1], self.classes[::-1]
        self.knots = np.union1d(self.starts, self.starts + 1)
        self.count, self.doubt = len(self.knots), np.ceil(steps.source.bounds().worst / grid.unit) + 8

    def write(self, stream: Stream, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        inputs.weights[self.source.columns] = (1 if self.grid.rising else -1) / self.grid.unit
        inputs.bias[:] = -self.knots
        _write_stairs(stream.slots[self.node], outputs, self.knots, self.starts, self.classes)


class Bends(Neurons):
    """A piecewise linear function of a sum, added to a real node."""

    def __init__(self, node: Real, curve: Curve) -> None:
        self.node, self.curve, self.total = node, curve, Sum(curve.source)
        self.count, self.readings = len(curve.knots), self.total.readings
        self.doubt = sum(curve.source.sizes()) + float(abs(curve.knots).max())

    def write(self, stream: Stream, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        curve = self.curve
        stream.read_sum(self.total, inputs, curve.signs)
        inputs.bias[:] -= curve.signs * curve.knots
        stream.write_number(self.node, outputs.weights, curve.slopes)
        stream.write_number(self.node, outputs.bias, curve.level)


class Erasers(Neurons):
    """A neuron for each dead column, which takes away what it holds so that it can be used again."""

    doubt = None  # these fire at BOS too

    def __init__(self) -> None:
        self.count = 0
        self._lowest: dict[int, float] = {}

    def erase(self, column: int, lowest: float) -> None:
        self._lowest[column] = min(lowest, 0)  # inputs are 0 at BOS
        self.count += 1

    def write(self, stream: Stream, inputs: Affine, outputs: Affine) -> None:
        columns, lowest, neurons = (
            list(self._lowest),
            np.array(list(self._lowest.values())),
            np.arange(self.count),
        )
        inputs.weights[columns, neurons] = 1
        inputs.bias[:] = -lowest
        outputs.weights[neurons, columns] = -1
        outputs.bias[columns] -= lowest
