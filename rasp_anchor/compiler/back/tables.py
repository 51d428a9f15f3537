"""The neurons that write a table of two operands.

Any table can be written cell by cell. Most large ones have a regular part that takes far fewer neurons, as
`fitting.py` finds it, and then only the cells that break the rule get a neuron each.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rasp_anchor.compiler.back.codes import short_code
from rasp_anchor.compiler.back.fitting import Fit, Region, Stairs, fits
from rasp_anchor.compiler.back.neurons import NeuronGroup, write_class
from rasp_anchor.compiler.back.slots import Reading, VariableSlot
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.front.merging import grid_for
from rasp_anchor.compiler.graph import PairTable, Steps, View
from rasp_anchor.compiler.rounding import WHOLE
from rasp_anchor.language.values import Floats, Ints

# Stand-ins for the rest of a model, when weighing a table's neurons against the columns that they need.
_USUAL_WIDTH, _USUAL_ROWS = 32, 64
_WORTH_FITTING = 64  # cells
# These two are numbers of cell neurons, in the readable layout.
_MOST_FLAT_CELLS = 2**10  # more are not doubled
_MOST_CELLS = 2**11  # more give way to a staircase, if one fits


def _operand_reading(view: View, coded: bool) -> Reading:
    return Reading(view, short_code(len(view.values)).held if coded else None)


class CellNeurons(NeuronGroup):
    """A neuron for each row and result, which fires on any column that gives it; or one for each cell.

    The commonest result needs none: it is the bias, and the neurons replace it.
    """

    def __init__(
        self,
        table: PairTable,
        *,
        transposed: bool,
        coded_rows: bool,
        coded_columns: bool,
        written: Ints | None = None,
    ) -> None:
        """A coded operand is read in few columns. Coded columns need a neuron for each cell.

        `written` is what other neurons already write in each cell, in place of the commonest result.
        """
        self.node = table
        self.cells = table.cells.T if transposed else table.cells
        commonest = int(np.bincount(table.cells.ravel()).argmax())
        self.default = commonest if written is None else None
        self.before = np.broadcast_to(commonest, self.cells.shape) if written is None else written
        rows, columns = (table.columns, table.rows) if transposed else (table.rows, table.columns)
        self.readings = [_operand_reading(rows, coded_rows), _operand_reading(columns, coded_columns)]
        if coded_columns:
            self.count = int(np.count_nonzero(self.cells != self.before))
        else:
            ordered = np.sort(self.cells, axis=1)
            is_new_in_row = np.ones(ordered.shape, bool)
            is_new_in_row[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
            self.count = int(np.count_nonzero(is_new_in_row & (ordered != self.default)))

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        rows, columns = np.nonzero(self.cells != self.before)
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
                code = short_code(len(reading.code))
                tested = operand_codes[cell_of_neuron]
                matrix = code.weights[tested].T
                bias += code.biases[tested]
            stream.read(reading, inputs, matrix)
        bias += 1

        slot = stream.slots[self.node]
        neurons = np.arange(self.count)
        if self.default is not None:
            outputs.bias[slot.columns] += slot.row(self.default)
        write_class(slot, outputs, neurons, results[cell_of_neuron], 1)
        write_class(slot, outputs, neurons, self.before[rows, columns][cell_of_neuron], -1)


class FlatCellNeurons(NeuronGroup):
    """Cell neurons in pairs, which pass on none of the noise in their operands.

    An AND's input y is 1 if it holds, and otherwise 0 or less. relu(2y - 1/2) - relu(2y - 3/2) is the same as
    relu(y) there, and stays so until y has moved by a quarter.
    """

    def __init__(self, cells: CellNeurons) -> None:
        self.cells = cells
        self.node = cells.node
        self.readings = cells.readings
        self.count = 2 * cells.count
        self.doubt = 1 / 2

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        climbing = Affine(inputs.weights[:, ::2], inputs.bias[::2])
        self.cells.write(stream, climbing, Affine(outputs.weights[::2], outputs.bias))
        read = np.flatnonzero(climbing.weights.any(axis=1))
        inputs.weights[read] = 2 * climbing.weights[read].repeat(2, axis=1)
        inputs.bias[:] = (2 * climbing.bias[:, None] - [1 / 2, 3 / 2]).ravel()
        np.negative(outputs.weights[::2], out=outputs.weights[1::2])


class DiagonalNeurons(NeuronGroup):
    """A staircase on the sum of a number for the row and a number for the column."""

    def __init__(self, table: PairTable, stairs: Stairs) -> None:
        self.node = table
        self.stairs = stairs
        self.knots = np.union1d(stairs.starts, stairs.starts + 1)
        self.count = len(self.knots)
        self.readings = [
            Reading(table.rows, stairs.sum.rows[:, None].astype(float)),
            Reading(table.columns, stairs.sum.columns[:, None].astype(float)),
        ]

    def load(self, slot: VariableSlot) -> float:
        """The most that float32 has to add up in one of the slot's columns."""
        stairs = self.stairs
        activations = stairs.sum.highest - stairs.starts
        if slot.code is None:  # each stretch of a class adds it once and takes it away once
            return float(2 * np.bincount(stairs.classes).max() * activations.max(initial=0))
        changes = abs(np.diff(slot.code[stairs.classes], axis=0))
        return float((activations @ changes).max(initial=0))

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        for reading in self.readings:
            stream.read(reading, inputs, np.ones((1, self.count)))
        inputs.bias[:] -= self.knots

        # For a whole number x, relu(x - start) - relu(x - start - 1) is exactly 0 or 1.
        slot = stream.slots[self.node]
        classes = self.stairs.classes
        ramps_up = np.searchsorted(self.knots, self.stairs.starts)
        levels_off = np.searchsorted(self.knots, self.stairs.starts + 1)
        outputs.bias[slot.columns] += slot.row(classes[0])
        for neurons, sign in ((ramps_up, 1), (levels_off, -1)):
            write_class(slot, outputs, neurons, classes[1:], sign)
            write_class(slot, outputs, neurons, classes[:-1], -sign)


class RegionNeurons(NeuronGroup):
    """Lets a function of one operand through wherever a sum z is 0 or more: a neuron a column, and one more.

    For a whole number z and -m <= v <= m, relu(2mz + m + v) - relu(2mz + m) is v if z >= 0, and else 0.
    """

    def __init__(self, table: PairTable, region: Region, slot: VariableSlot, default: int) -> None:
        self.node = table
        self.region = region
        self.count = slot.width + 1
        self.default = slot.row(default)
        passed = np.eye(slot.width)[region.classes] if slot.code is None else slot.code[region.classes]
        self.largest = float(abs(passed - self.default).max(initial=1))
        codes: list[Floats] = [
            terms[:, None].astype(float) for terms in (region.sum.rows, region.sum.columns)
        ]
        codes[region.axis] = np.hstack([codes[region.axis], passed])
        self.readings = [Reading(table.rows, codes[0]), Reading(table.columns, codes[1])]

    def load(self, _: VariableSlot) -> float:
        """The most that float32 has to add up, in a neuron or in one of the slot's columns."""
        total = self.region.sum
        reach = abs(total.rows).max() + abs(total.columns).max() + abs(self.region.edge) + 2
        return float(2 * self.largest * reach)

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        slot = stream.slots[self.node]
        for reading in self.readings:
            to_every_neuron = np.full((1, self.count), 2 * self.largest)
            to_its_own_neuron = np.eye(reading.width - 1, self.count)
            stream.read(reading, inputs, np.vstack([to_every_neuron, to_its_own_neuron]))
        inputs.bias[:] += self.largest * (1 - 2 * self.region.edge)
        inputs.bias[:-1] -= self.default
        outputs.weights[np.arange(slot.width), slot.columns] = 1
        outputs.weights[-1, slot.columns] = -1


def _can_code(view: View) -> bool:
    """A long staircase can write only one-hot values exactly."""
    if not isinstance(view.node, Steps):
        return True
    code_by_class = short_code(len(view.values)).held[view.codes]
    return grid_for(view.node, code_by_class) is not None


def sturdy_neurons(table: PairTable, slot: VariableSlot, finest_step: float) -> Sequence[NeuronGroup]:
    """For the readable layout: the fewest neurons that do not make the model more sensitive to noise.

    A staircase weighs each column of an operand by its number, and so its noise too. That does no harm if the
    model must already tell apart numbers `finest_step` apart, and cannot be helped if the table is huge.
    """
    by_row = CellNeurons(table, transposed=False, coded_rows=False, coded_columns=False)
    by_column = CellNeurons(table, transposed=True, coded_rows=False, coded_columns=False)
    by_cells = min(by_row, by_column, key=lambda cells: cells.count)
    is_huge = by_cells.count > _MOST_CELLS
    may_do_no_harm = finest_step <= 1 / 2  # no staircase reads less noise than one column has
    fitted: list[list[NeuronGroup] | None] = []
    if _needs_many_neurons(table, by_cells) and (is_huge or may_do_no_harm):
        fitted = [_fitted(table, slot, fit, can_code=False) for fit in fits(table, region_cost=None)]
    options: list[Sequence[NeuronGroup]] = [[by_cells], *filter(None, fitted)]
    fewest = min(options, key=_count)
    if is_huge or (fewest[0] is not by_cells and _noise_gain(fewest) * finest_step <= 1 / 2):
        return fewest
    return [FlatCellNeurons(by_cells) if by_cells.count <= _MOST_FLAT_CELLS else by_cells]


def _noise_gain(groups: Sequence[NeuronGroup]) -> float:
    """How many times the noise in one column these neurons read."""
    weights = [reading.by_class() for group in groups for reading in group.readings]
    return math.sqrt(sum((each**2).sum() for each in weights))


def _needs_many_neurons(table: PairTable, by_cells: CellNeurons) -> bool:
    """Whether a staircase could take fewer."""
    return by_cells.count > sum(table.cells.shape) // 2


def smallest_neurons(table: PairTable, slot: VariableSlot, other_cells: int) -> Sequence[NeuronGroup]:
    """For the compact layout. `other_cells` is the size of the model's other tables."""

    def parameters(groups: Sequence[NeuronGroup]) -> int:
        """A guess at the whole model's, since a wider stream costs in every layer."""
        width = _USUAL_WIDTH + sum(reading.width for group in groups for reading in group.readings)
        return (_USUAL_ROWS + other_cells + _count(groups)) * width

    return min(_compact_options(table, slot), key=parameters)


def _count(groups: Sequence[NeuronGroup]) -> int:
    return sum(group.count for group in groups)


def _compact_options(table: PairTable, slot: VariableSlot) -> Iterator[Sequence[NeuronGroup]]:
    code_rows = _can_code(table.rows)
    code_columns = _can_code(table.columns)
    by_row = CellNeurons(table, transposed=False, coded_rows=code_rows, coded_columns=False)
    by_column = CellNeurons(table, transposed=True, coded_rows=code_columns, coded_columns=False)
    yield [by_row]
    yield [by_column]
    can_code = code_rows and code_columns
    if can_code:
        yield [CellNeurons(table, transposed=False, coded_rows=True, coded_columns=True)]

    is_large = table.cells.size >= _WORTH_FITTING
    if is_large or (_needs_many_neurons(table, by_row) and _needs_many_neurons(table, by_column)):
        for fit in fits(table, region_cost=slot.width + 1 if is_large else None):
            if groups := _fitted(table, slot, fit, can_code):
                yield groups


def _fitted(table: PairTable, slot: VariableSlot, fit: Fit, can_code: bool) -> list[NeuronGroup] | None:
    """The neurons for a fit and its exceptions, unless float32 could not add up what they write."""
    default = int(fit.stairs.classes[0])
    regular: list[DiagonalNeurons | RegionNeurons] = [DiagonalNeurons(table, fit.stairs)]
    regular += [RegionNeurons(table, region, slot, default) for region in fit.regions]
    if sum(group.load(slot) for group in regular) >= WHOLE:
        return None
    if np.array_equal(fit.cells, table.cells):
        return [*regular]
    if not can_code:
        return None
    exceptions = CellNeurons(table, transposed=False, coded_rows=True, coded_columns=True, written=fit.cells)
    return [*regular, exceptions]
