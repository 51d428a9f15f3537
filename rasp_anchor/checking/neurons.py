"""The proof's step for one MLP: what its neurons write, over everything that they can read."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from rasp_anchor.checking.arithmetic import (
    SLOPES,
    Numbers,
    PendingSum,
    SymbolicStream,
    Write,
    column_grains,
    deviation,
    multiplier,
    spacing,
    written,
)
from rasp_anchor.checking.meaning import Choices, Meaning, Results
from rasp_anchor.checking.terms import ONE, TableSum, Unknown, require, step
from rasp_anchor.compiler.graph import PairTable, Steps
from rasp_anchor.language.tables import group_rows
from rasp_anchor.language.values import Bools, Floats, Ints

_FLOATS_AT_ONCE = 1 << 20
_LONG_STAIRCASE = 64  # neurons
_INEXACT = "what its neurons read is not exact in float32"


@dataclass(frozen=True)
class MlpWeights:
    """Some neurons of one MLP: they add `relu(x @ into + bias) @ out`."""

    into: Floats
    bias: Floats
    out: Floats

    def __getitem__(self, places: slice | Ints) -> "MlpWeights":
        return MlpWeights(self.into[:, places], self.bias[places], self.out[places])


@dataclass(frozen=True)
class _Cases:
    """Some of all that a node's neurons can read, with the class that the program gives each case."""

    classes: Ints
    sums: Floats  # [cases, 2, columns]: what the neurons write, and the sum of its terms' sizes
    grain: Floats  # of all the neurons


class _Outputs:
    """The output weights of a node's neurons, in the columns that they write."""

    def __init__(self, out: Floats) -> None:
        self.columns = np.flatnonzero(out.any(axis=0))
        self.weights = out[:, self.columns]
        self._matrix = multiplier(np.hstack([self.weights, abs(self.weights)]))

    def sums(self, inputs: Floats, neurons: Ints | slice) -> Floats:
        """The `sums` of some cases, from the inputs of the only neurons that may fire in them."""
        sums: Floats = inputs.clip(0) @ self._matrix[neurons]
        return sums.reshape(len(inputs), 2, len(self.columns))


def mlp_writes(
    meaning: Meaning, stream: SymbolicStream, neurons: MlpWeights, groups: Mapping[PairTable | Steps, slice]
) -> list[Write]:
    """What the MLP adds, except at BOS. `groups` says which neurons to try for each node."""
    writes = []
    free = np.ones(len(neurons.bias), bool)  # the neurons that no node accounts for yet
    for node, group in groups.items():
        with step(node.name):
            require(free[group], "the labels give its neurons to another variable too")
            outputs = _Outputs(neurons.out[group])
            if isinstance(node, Steps):
                cases = _stairs(meaning, node, stream, neurons[group], outputs)
            else:
                rows = meaning.choices(node.rows)
                columns = meaning.choices(node.columns)
                if _define_if_unary(meaning, node, rows, columns):
                    continue  # `plain_write` follows its neurons
                cases = _cells(node, rows, columns, stream, neurons[group], outputs)
            writes.append(_summarise(meaning, node, cases, outputs))
            free[group] = False
    return [*writes, plain_write(stream, neurons[np.flatnonzero(free)])]


def plain_write(stream: SymbolicStream, neurons: MlpWeights) -> Write:
    """What neurons add if each depends on one class at most, never fires, or is half of a linear pair."""
    numbers, into = stream.operands(neurons.into)
    before = numbers.affine(into, neurons.bias)
    silent = (before.value + before.error).high <= 0
    unknowns = before.value.unknowns
    paired = _pairs(into, neurons) if unknowns else np.zeros_like(silent)
    single = ~silent & ~paired

    # A ReLU can be applied row by row only to an entry that is in one table, of a discrete unknown.
    tables_read = np.zeros(len(single))
    reads_a_mean = np.zeros_like(single)
    for unknown in unknowns:
        reads_it = before.value.tables[unknown].any(axis=0)
        tables_read += reads_it
        reads_a_mean |= reads_it & unknown.real
    is_simple = (tables_read <= 1) & ~reads_a_mean
    require(is_simple[single], "a neuron that no variable accounts for reads several variables, or a mean")

    # relu(x) - relu(-x) is x, so each of a pair may stand for half of its own input.
    value = before.value.map(lambda table: np.where(paired, table / 2, table.clip(0) * single))
    error = before.error * (paired / 2 + single)
    hidden = Numbers(value, error, grain=np.where(paired, 0, before.grain))
    firing = np.flatnonzero(paired | single)
    return written(hidden[firing], neurons.out[firing])


def _pairs(into: Floats, neurons: MlpWeights) -> Bools:
    """Which neurons have a neighbour of their own with all the opposite weights."""
    weights = np.column_stack([into.T, neurons.bias, neurons.out])
    paired = np.zeros(len(weights), bool)
    next_is_opposite = (weights[:-1] == -weights[1:]).all(axis=1)
    for first in np.flatnonzero(next_is_opposite).tolist():
        if not paired[first]:
            paired[first : first + 2] = True
    return paired


def _define_if_unary(meaning: Meaning, node: PairTable, rows: Choices, columns: Choices) -> bool:
    """A table whose operands vary with one unknown is just another function of that."""
    unknowns = {side.unknown for side in (rows, columns) if len(side.codes) > 1} or {ONE}
    if len(unknowns) > 1:
        return False
    [unknown] = unknowns

    def codes_by_row(operand: Choices) -> Ints:
        if operand.unknown is unknown:
            return operand.by_row
        return operand.codes.repeat(unknown.rows)  # it is constant

    meaning.define(node, unknown, node.cells[codes_by_row(rows), codes_by_row(columns)])
    return True


def _cells(
    node: PairTable,
    rows: Choices,
    columns: Choices,
    stream: SymbolicStream,
    neurons: MlpWeights,
    outputs: _Outputs,
) -> Iterator[_Cases]:
    """Every cell of the table, a row at a time, leaving out the neurons that cannot fire in that row."""
    numbers, into = stream.operands(neurons.into)
    count = len(neurons.bias)
    may_fire = np.zeros((len(rows.codes), count), bool)
    grain = np.zeros(count)
    for part in _parts(count, rows.unknown.rows + columns.unknown.rows):
        before = numbers.affine(into[:, part], neurons.bias[part])
        require(before.exact, _INEXACT)
        decided = rows.decide(before.value, columns.unknown) & columns.decide(before.value, rows.unknown)
        require(decided, "its neurons depend on more than its two operands")
        by_column = before.value.tables.get(columns.unknown, np.zeros((1, 1)))
        in_first_column = rows.table(before.value)
        gain_in_best_column = by_column.max(axis=0) - by_column[0]
        may_fire[:, part] = in_first_column + gain_in_best_column > 0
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
        parts = _parts(len(totals), len(stairs))
        sums = np.concatenate(
            [outputs.sums(totals[part, None] + neurons.bias[stairs], stairs) for part in parts]
        )
        staircases.append((weights, totals, sums))
        may_fire[:, stairs] = False

    for code, row, fires in zip(rows.codes, rows.rows, may_fire, strict=True):
        firing = np.flatnonzero(fires)
        inputs = inputs_in(row)
        in_row = outputs.sums(inputs @ into[:, firing] + neurons.bias[firing], firing)
        for weights, totals, sums in staircases:
            in_row += sums[totals.searchsorted(inputs @ weights)]
        yield _Cases(node.cells[code, columns.codes], in_row, grain)


def _stairs(
    meaning: Meaning, node: Steps, stream: SymbolicStream, neurons: MlpWeights, outputs: _Outputs
) -> Iterator[_Cases]:
    """Both ends of each range that the source's column can lie in. No neuron may bend between the two."""
    held, into = stream.operands(neurons.into)
    starts = np.flatnonzero(np.diff(node.codes, prepend=-1))  # of each run of points with one class
    if not len(neurons.bias):  # nothing is written, so whatever needs the class will find that it is missing
        yield _Cases(node.codes[starts], np.zeros((len(starts), 2, 0)), grain=np.zeros(0))
        return
    require(len(into) == 1, "its neurons do not read one column alone")
    lows, highs = _column_ranges(held, meaning.number(node.source), node.points, starts)
    possible = lows <= highs
    require(possible.any() and lows.min() > 0, "its input does not stay on a grid")
    unit = spacing(lows.min(keepdims=True))  # float32 itself makes the column a multiple of this
    lowest_on_grid = np.ceil(lows / unit) * unit
    highest_on_grid = np.floor(highs / unit) * unit
    ends = np.column_stack([lowest_on_grid, highest_on_grid])[possible]
    classes = node.codes[starts][possible]
    for part in _parts(len(ends), 2 * len(neurons.bias)):
        cases = Unknown("an end", ends[part].size)
        inputs = Numbers.exactly(TableSum.of(cases, ends[part].reshape(-1, 1)), unit)
        before = inputs.affine(into, neurons.bias)
        require(before.exact, _INEXACT)
        table = before.value.at({cases: np.arange(cases.rows)})
        at_low_end, at_high_end = table[::2], table[1::2]
        require(at_low_end * at_high_end >= 0, "a step lies within the rounding error of a possible value")
        yield _Cases(classes[part].repeat(2), outputs.sums(table, slice(None)), before.grain)


def _column_ranges(held: Numbers, source: Numbers, points: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """For each run of points, the least and the most that the column holds when the source is one of them."""
    below, above = deviation(held.widened(source.error), source.value)
    relative_margins = abs(points)[:, None] * SLOPES  # every slope gives a bound, so take each point's best
    low_by_point = points - (below + relative_margins).min(axis=1)
    high_by_point = points + (above + relative_margins).min(axis=1)
    lows = np.minimum.reduceat(low_by_point, starts).clip(min=(held.value - held.error).low)
    highs = np.maximum.reduceat(high_by_point, starts).clip(max=(held.value + held.error).high)
    return lows, highs


def _summarise(
    meaning: Meaning, node: PairTable | Steps, cases: Iterable[_Cases], outputs: _Outputs
) -> Write:
    """Show that what the neurons write in these cases depends on the node's class alone, and give that."""
    columns = outputs.columns
    out = outputs.weights
    results = Results(node, len(columns))
    size = np.zeros(len(columns))
    for case in cases:
        results.add(case.classes, case.sums[:, 0])
        size = np.maximum(size, case.sums[:, 1].max(axis=0))
    return columns, PendingSum(
        value=meaning.conclude(results),
        error=TableSum.constant(np.zeros_like(size)),
        size=TableSum.constant(size),
        count=np.count_nonzero(out, axis=0).astype(float),
        products=np.ones(len(columns)),
        grain=column_grains(out, case.grain),
    )


def _parts(count: int, floats_each: int) -> list[slice]:
    """Slices that cover `count` things, few enough at a time to bound the memory."""
    at_once = max(1, _FLOATS_AT_ONCE // floats_each)
    return [slice(start, start + at_once) for start in range(0, count, at_once)]
