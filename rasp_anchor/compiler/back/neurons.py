"""MLP neurons. Those that write a discrete variable see only whole numbers, so float32 is exact."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from rasp_anchor.compiler.back.slots import Reading, SumReading, VariableSlot, binary
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.front.merging import grid_for
from rasp_anchor.compiler.graph import Curve, Node, PairTable, Real, Steps, View
from rasp_anchor.compiler.rounding import WHOLE, Grid
from rasp_anchor.language.values import Ints, is_number

# Stand-ins for the rest of a model, when weighing a table's neurons against the columns that they need.
_USUAL_WIDTH, _USUAL_ROWS = 32, 64
_LARGEST_TERM = 2**13


class NeuronGroup(ABC):
    """Neighbouring neurons of one MLP, with one job: usually to write `node`."""

    node: Node | None = None
    count: int
    readings: Sequence[Reading] = ()
    # They are kept from firing at BOS, with this much to spare since the record of BOS is not exact.
    doubt: float | None = 0.0

    @abstractmethod
    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        """`inputs` maps the stream to these neurons, and `outputs` maps them back."""


def _write_class(slot: VariableSlot, outputs: Affine, neurons: Ints, classes: Ints, sign: int) -> None:
    """Make each of the distinct `neurons` add or take away its class."""
    if slot.code is None:
        outputs.weights[neurons, slot.columns[classes]] += sign
    else:
        outputs.weights[neurons[:, None], slot.columns] += sign * slot.code[classes]


def _write_stairs(slot: VariableSlot, outputs: Affine, knots: Ints, starts: Ints, classes: Ints) -> None:
    """From `classes[i]` to the next as the input passes from `starts[i]` to one more.

    For a whole number x, relu(x - start) - relu(x - start - 1) is exactly 0 or 1. Neurons bend at `knots`.
    """
    ramps_up = np.searchsorted(knots, starts)
    levels_off = np.searchsorted(knots, starts + 1)
    outputs.bias[slot.columns] += slot.row(classes[0])
    for neurons, sign in ((ramps_up, 1), (levels_off, -1)):
        _write_class(slot, outputs, neurons, classes[1:], sign)
        _write_class(slot, outputs, neurons, classes[:-1], -sign)


def _operand_reading(view: View, coded: bool) -> Reading:
    return Reading(view, binary(len(view.values)) if coded else None)


class CellNeurons(NeuronGroup):
    """A neuron for each row and result, which fires on any column that gives it; or one for each cell.

    The commonest result needs none: it is the bias, and the neurons replace it.
    """

    def __init__(self, table: PairTable, *, transposed: bool, coded_rows: bool, coded_columns: bool) -> None:
        """A coded operand is read in binary, which is narrow. Coded columns need a neuron for each cell."""
        self.node = table
        self.cells = table.cells.T if transposed else table.cells
        self.default = int(np.bincount(table.cells.ravel()).argmax())
        rows, columns = (table.columns, table.rows) if transposed else (table.rows, table.columns)
        self.readings = [_operand_reading(rows, coded_rows), _operand_reading(columns, coded_columns)]
        if coded_columns:
            self.count = int(np.count_nonzero(self.cells != self.default))
        else:
            ordered = np.sort(self.cells, axis=1)
            is_new_in_row = np.ones(ordered.shape, bool)
            is_new_in_row[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
            self.count = int(np.count_nonzero(is_new_in_row & (ordered != self.default)))

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        rows, columns = np.nonzero(self.cells != self.default)
        results = self.cells[rows, columns]
        _, column_reading = self.readings
        if column_reading.code is None:  # cells with the same row and result share a neuron
            row_and_result = rows * (self.cells.max() + 1) + results
            _, cell_of_neuron, neuron_of_cell = np.unique(
                row_and_result, return_index=True, return_inverse=True
            )
        else:
            cell_of_neuron = neuron_of_cell = np.arange(len(rows))

        # Each neuron is an AND: an operand adds 0 if it fits, and at most -1 if not. The bias adds 1.
        bias = inputs.bias
        for reading, operand_codes in zip(self.readings, (rows, columns), strict=True):
            if reading.code is None:
                matrix = np.zeros((reading.width, self.count), np.float32)
                matrix[operand_codes, neuron_of_cell] = 1
                bias -= 1
            else:
                matrix = reading.code[operand_codes[cell_of_neuron]].T
                bias -= reading.width
            stream.read(reading, inputs, matrix)
        bias += 1

        slot = stream.slots[self.node]
        neurons = np.arange(self.count)
        outputs.bias[slot.columns] += slot.row(self.default)
        _write_class(slot, outputs, neurons, results[cell_of_neuron], 1)
        _write_class(slot, outputs, neurons, np.full(self.count, self.default), -1)


class DiagonalNeurons(NeuronGroup):
    """A table that depends only on the sum, or the difference, of two whole numbers: a staircase on that."""

    def __init__(
        self, table: PairTable, terms: tuple[Ints, Ints], sign: int, sums: Ints, classes: Ints
    ) -> None:
        """`terms` are the operands' numbers. `first + sign * second == sums[i]` gives `classes[i]`."""
        risers = np.flatnonzero(classes[1:] != classes[:-1])
        self.node = table
        self.starts = sums[risers]
        self.classes = classes[np.append(risers, -1)]
        self.knots = np.union1d(self.starts, self.starts + 1)
        self.count = len(self.knots)
        self.span = int(sums[-1] - sums[0])
        self.sign = float(sign)
        row_terms, column_terms = terms
        self.readings = [
            Reading(table.rows, row_terms[:, None].astype(float)),
            Reading(table.columns, column_terms[:, None].astype(float)),
        ]

    def is_exact(self, slot: VariableSlot) -> bool:
        """Whether the sums in the slot's columns stay within the whole numbers that float32 adds exactly."""
        if slot.code is None:  # each stretch of a class adds it once and takes it away once
            load = 2 * np.bincount(self.classes).max()
        else:
            changes = abs(np.diff(slot.code[self.classes], axis=0))
            load = changes.sum(axis=0).max(initial=0)
        return bool(load * self.span < WHOLE)

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        for reading, sign in zip(self.readings, (1, self.sign), strict=True):
            stream.read(reading, inputs, np.full((1, self.count), sign))
        inputs.bias[:] -= self.knots
        _write_stairs(stream.slots[self.node], outputs, self.knots, self.starts, self.classes)


def _whole_numbers(view: View) -> list[int | None] | None:
    """The view's values as numbers, if all are small and whole but for one, such as None."""
    numbers: list[int | None] = []
    for value in view.values:
        is_small_and_whole = is_number(value) and abs(value) < _LARGEST_TERM and value % 1 == 0
        numbers.append(int(value) if is_small_and_whole else None)
    others = numbers.count(None)
    if others > 1 or others == len(numbers):
        return None
    return numbers


def _diagonals(table: PairTable, slot: VariableSlot) -> DiagonalNeurons | None:
    """The table as a staircase, if its result depends only on the operands' sum or difference."""
    rows = _whole_numbers(table.rows)
    columns = _whole_numbers(table.columns)
    if rows is None or columns is None:
        return None
    # The value that is no number gets this one. Sums with it lie below all others.
    far = -4 * max(abs(number or 0) for number in rows + columns) - 1
    for sign in (1, -1):
        row_terms = np.array([far if number is None else number for number in rows])
        column_terms = np.array([far * sign if number is None else number for number in columns])
        totals = row_terms[:, None] + sign * column_terms
        lowest = totals.min()
        class_by_total = np.full(totals.max() - lowest + 1, -1)
        class_by_total[totals - lowest] = table.cells
        total_decides_class = (class_by_total[totals - lowest] == table.cells).all()
        if total_decides_class:
            occurring = np.flatnonzero(class_by_total >= 0)
            terms = row_terms, column_terms
            neurons = DiagonalNeurons(table, terms, sign, occurring + lowest, class_by_total[occurring])
            return neurons if neurons.is_exact(slot) else None
    return None


def _can_code(view: View) -> bool:
    """A long staircase can write only one-hot values exactly."""
    if not isinstance(view.node, Steps):
        return True
    code_by_class = binary(len(view.values))[view.codes]
    return grid_for(view.node, code_by_class) is not None


def table_neurons(table: PairTable, slot: VariableSlot, other_cells: int | None) -> NeuronGroup:
    """The cheapest way to write a table. `other_cells`, the size of other tables, is for compact only."""
    compact = other_cells is not None
    code_rows = compact and _can_code(table.rows)
    code_columns = compact and _can_code(table.columns)
    options: list[NeuronGroup] = [
        CellNeurons(table, transposed=False, coded_rows=code_rows, coded_columns=False),
        CellNeurons(table, transposed=True, coded_rows=code_columns, coded_columns=False),
    ]
    if code_rows and code_columns:
        options.append(CellNeurons(table, transposed=False, coded_rows=True, coded_columns=True))
    needs_many_neurons = min(option.count for option in options) > sum(table.cells.shape) // 2
    if needs_many_neurons and (diagonals := _diagonals(table, slot)):
        options.append(diagonals)

    def cost(option: NeuronGroup) -> int:
        """In the compact layout, a guess at the model's parameters: a wider stream costs in every layer."""
        if other_cells is None:
            return option.count
        width = _USUAL_WIDTH + sum(reading.width for reading in option.readings)
        return (_USUAL_ROWS + other_cells + option.count) * width

    return min(options, key=cost)


class StaircaseNeurons(NeuronGroup):
    """A staircase on a number that float32 has rounded to a grid."""

    def __init__(self, steps: Steps, grid: Grid, source: VariableSlot) -> None:
        risers = steps.risers()
        middles = (steps.points[risers] + steps.points[risers + 1]) / 2
        self.node = steps
        self.grid = grid
        self.source = source
        self.starts = np.floor((middles + grid.offset) / grid.unit).astype(np.int64)  # in the grid's units
        self.classes = steps.codes[np.append(risers, -1)]
        if not grid.rising:  # the same staircase, on minus the number
            self.starts = -1 - self.starts[::-1]
            self.classes = self.classes[::-1]
        self.knots = np.union1d(self.starts, self.starts + 1)
        self.count = len(self.knots)
        self.doubt = np.ceil(steps.source.bounds().worst / grid.unit) + 8

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        direction = 1 if self.grid.rising else -1
        inputs.weights[self.source.columns] = direction / self.grid.unit
        inputs.bias[:] = -self.knots
        _write_stairs(stream.slots[self.node], outputs, self.knots, self.starts, self.classes)


class CurveNeurons(NeuronGroup):
    """A piecewise linear function of a sum, added to a real node."""

    def __init__(self, node: Real, curve: Curve) -> None:
        self.node = node
        self.curve = curve
        self.total = SumReading(curve.source)
        self.count = len(curve.knots)
        self.readings = self.total.readings
        self.doubt = sum(curve.source.sizes()) + float(abs(curve.knots).max())

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        curve = self.curve
        stream.read_sum(self.total, inputs, curve.signs)
        inputs.bias[:] -= curve.signs * curve.knots
        stream.write_number(self.node, outputs.weights, curve.slopes)
        stream.write_number(self.node, outputs.bias, curve.level)


class EraserNeurons(NeuronGroup):
    """A neuron for each dead column, which takes away what it holds so that it can be used again."""

    doubt = None  # these fire at BOS too

    def __init__(self) -> None:
        self.count = 0
        self._lowest: dict[int, float] = {}

    def erase(self, column: int, lowest: float) -> None:
        self._lowest[column] = min(lowest, 0)  # inputs are 0 at BOS
        self.count += 1

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        columns = list(self._lowest)
        lowest = np.array(list(self._lowest.values()))
        neurons = np.arange(self.count)
        # x - relu(x - lowest) - lowest is 0 for any x that the column can hold.
        inputs.weights[columns, neurons] = 1
        inputs.bias[:] = -lowest
        outputs.weights[neurons, columns] = -1
        outputs.bias[columns] -= lowest
