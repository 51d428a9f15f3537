"""The cases of the neurons that compute a table of two operands: one for each cell."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from rasp_anchor.checking.arithmetic import SymbolicStream
from rasp_anchor.checking.cases import Cases, MlpWeights, Outputs, in_parts
from rasp_anchor.checking.meaning import Choices
from rasp_anchor.checking.terms import require
from rasp_anchor.compiler.graph import PairTable
from rasp_anchor.language.tables import group_rows
from rasp_anchor.language.values import Bools, Floats, Ints

_LONG_STAIRCASE = 64  # neurons


def cell_cases(
    node: PairTable,
    rows: Choices,
    columns: Choices,
    stream: SymbolicStream,
    neurons: MlpWeights,
    outputs: Outputs,
) -> Iterator[Cases]:
    """Every cell of the table, a row at a time, leaving out the neurons that cannot fire in that row."""
    numbers, into = stream.operands(neurons.into)
    count = len(neurons.bias)
    may_fire = np.zeros((len(rows.codes), count), bool)
    grain = np.zeros(count)
    errors = _InputErrors(neurons)
    for part in in_parts(count, rows.unknown.rows + columns.unknown.rows):
        before = numbers.affine(into[:, part], neurons.bias[part])
        if not before.exact:
            errors.total[part] = before.error.high
            errors.rounding[part] = (before.error - numbers.error @ abs(into[:, part])).high
        decided = rows.decide(before.value, columns.unknown) & columns.decide(before.value, rows.unknown)
        require(decided, "its neurons depend on more than its two operands")
        by_column = before.value.tables.get(columns.unknown, np.zeros((1, 1)))
        in_first_column = rows.table(before.value)
        gain_in_best_column = by_column.max(axis=0) - by_column[0]
        may_fire[:, part] = in_first_column + gain_in_best_column + errors.total[part] > 0
        grain[part] = before.grain

    def inputs_in(row: Ints) -> Floats:
        return numbers.value.at({rows.unknown: row[None], columns.unknown: columns.rows})

    # The neurons of a long staircase differ only in their bias, so each input of theirs is worked out once.
    staircases = []
    directions, _ = group_rows(into.T)
    for direction in np.flatnonzero(np.bincount(directions) >= _LONG_STAIRCASE):
        stairs = np.flatnonzero(directions == direction)
        weights = into[:, stairs[0]]
        totals = np.unique(np.concatenate([np.unique(inputs_in(row) @ weights) for row in rows.rows]))
        parts = in_parts(len(totals), len(stairs))
        by_part = [errors.sums(totals[part, None] + neurons.bias[stairs], stairs, outputs) for part in parts]
        sums = np.concatenate(by_part)
        staircases.append((weights, totals, sums))
        may_fire[:, stairs] = False

    for code, row, fires in zip(rows.codes, rows.rows, may_fire, strict=True):
        firing = np.flatnonzero(fires)
        inputs = inputs_in(row)
        before_relu = inputs @ into[:, firing] + neurons.bias[firing]
        in_row = errors.sums(before_relu, firing, outputs)
        for weights, totals, sums in staircases:
            in_row += sums[totals.searchsorted(inputs @ weights)]
        yield Cases(node.cells[code, columns.codes], in_row, grain)


class _InputErrors:
    """How far the inputs of a table's neurons may be off, and how much of that reaches their outputs."""

    def __init__(self, neurons: MlpWeights) -> None:
        self.total = np.zeros(len(neurons.bias))
        self.rounding = np.zeros(len(neurons.bias))  # the part that each neuron makes itself
        self._neurons = neurons

    @cached_property
    def _levels_off(self) -> Bools:
        """Which neurons start later than the one before them, read the same, and write the opposite."""
        paired = len(self.total) // 2 * 2
        first, second = self._neurons[0:paired:2], self._neurons[1:paired:2]
        are_opposite = (first.into == second.into).all(axis=0) & (first.out == -second.out).all(axis=1)
        levels_off = np.zeros(len(self.total), bool)
        levels_off[1:paired:2] = are_opposite & (second.bias < first.bias)
        return levels_off

    def sums(self, inputs: Floats, neurons: Ints, outputs: Outputs) -> Floats:
        """The `sums` of these neurons, in order. With the second of a pair, the first is among them."""
        total = self.total[neurons]
        if not total.any():
            return outputs.sums(inputs.clip(0), None, neurons)
        errors = np.minimum(total, (inputs + total).clip(0))  # a neuron well below 0 passes on nothing
        # Where both of a pair fire, the error of what they read cancels.
        cancels = self._levels_off[neurons] & (inputs > total)
        cancels[:, :-1] |= cancels[:, 1:].copy()
        sums = outputs.sums(inputs.clip(0), np.where(cancels, self.rounding[neurons], errors), neurons)
        sums[:, 1] += outputs.sums(errors, None, neurons)[:, 1]
        return sums
