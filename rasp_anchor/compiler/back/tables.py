"""The neurons that write a table of two operands.

Any table can be written cell by cell. Most large ones have a regular part that takes far fewer neurons, as
`fitting.py` finds it, and then only the cells that break the rule get a neuron each.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rasp_anchor.compiler.back.fitting import Fit, Region, Stairs, fits
from rasp_anchor.compiler.back.neurons import NeuronGroup, write_class, write_stairs
from rasp_anchor.compiler.back.slots import Reading, VariableSlot, self_score, short_codes
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.front.merging import grid_for
from rasp_anchor.compiler.graph import PairTable, Steps, View
from rasp_anchor.compiler.rounding import WHOLE
from rasp_anchor.language.values import Floats, Ints

# Stand-ins for the rest of a model, when weighing a table's neurons against the columns that they need.
_USUAL_WIDTH, _USUAL_ROWS = 32, 64
_WORTH_FITTING = 64  # cells


def _operand_reading(view: View, coded: bool) -> Reading:
    return Reading(view, short_codes(len(view.values)) if coded else None)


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
                matrix = reading.code[operand_codes[cell_of_neuron]].T
                bias -= self_score(reading.code)
            stream.read(reading, inputs, matrix)
        bias += 1

        slot = stream.slots[self.node]
        neurons = np.arange(self.count)
        if self.default is not None:
            outputs.bias[slot.columns] += slot.row(self.default)
        write_class(slot, outputs, neurons, results[cell_of_neuron], 1)
        write_class(slot, outputs, neurons, self.before[rows, columns][cell_of_neuron], -1)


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
        write_stairs(stream.slots[self.node], outputs, self.knots, self.stairs.starts, self.stairs.classes)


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
    code_by_class = short_codes(len(view.values))[view.codes]
    return grid_for(view.node, code_by_class) is not None


def table_neurons(table: PairTable, slot: VariableSlot, other_cells: int | None) -> Sequence[NeuronGroup]:
    """The cheapest way to write a table. `other_cells`, the size of other tables, is for compact only."""
    compact = other_cells is not None

    def cost(groups: Sequence[NeuronGroup]) -> int:
        """In the compact layout, a guess at the model's parameters: a wider stream costs in every layer."""
        count = sum(group.count for group in groups)
        if other_cells is None:
            return count
        width = _USUAL_WIDTH + sum(reading.width for group in groups for reading in group.readings)
        return (_USUAL_ROWS + other_cells + count) * width

    return min(_options(table, slot, compact), key=cost)


def _options(table: PairTable, slot: VariableSlot, compact: bool) -> Iterator[Sequence[NeuronGroup]]:
    code_rows = compact and _can_code(table.rows)
    code_columns = compact and _can_code(table.columns)
    by_row = CellNeurons(table, transposed=False, coded_rows=code_rows, coded_columns=False)
    by_column = CellNeurons(table, transposed=True, coded_rows=code_columns, coded_columns=False)
    yield [by_row]
    yield [by_column]
    can_code = code_rows and code_columns
    if can_code:
        yield [CellNeurons(table, transposed=False, coded_rows=True, coded_columns=True)]

    needs_many_neurons = min(by_row.count, by_column.count) > sum(table.cells.shape) // 2
    is_large = compact and table.cells.size >= _WORTH_FITTING
    if needs_many_neurons or is_large:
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
