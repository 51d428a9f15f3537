"""The proof's step for one MLP: what its neurons write, over everything that they can read."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rasp_anchor.checking.arithmetic import (
    ALLOWANCE,
    ROUNDING,
    SLOPES,
    SMALLEST,
    Numbers,
    PendingSum,
    SymbolicStream,
    Write,
    column_grains,
    deviation,
    lowest_bit,
    multiplier,
    written,
)
from rasp_anchor.checking.meaning import Choices, Meaning, Results
from rasp_anchor.checking.terms import ONE, TableSum, require, step
from rasp_anchor.compiler.graph import PairTable, Steps
from rasp_anchor.language.tables import group_rows
from rasp_anchor.language.values import Bools, Floats, Ints

_FLOATS_AT_ONCE = 1 << 20
_LONG_STAIRCASE = 64  # neurons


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
    sums: Floats  # [cases, 3, columns]: what the neurons write, the sum of its terms' sizes, and its error
    grain: Floats  # of all the neurons


class _Outputs:
    """The output weights of a node's neurons, in the columns that they write."""

    def __init__(self, out: Floats) -> None:
        self.columns = np.flatnonzero(out.any(axis=0))
        self.weights = out[:, self.columns]
        self._matrix = multiplier(self.weights)
        self._sizes = abs(self._matrix)

    def sums(self, hidden: Floats, errors: Floats | None, neurons: Ints | slice) -> Floats:
        """The `sums` of some cases, from the outputs of the only neurons that may fire, and their errors."""
        sizes = self._sizes[neurons]
        sums = np.zeros((len(hidden), 3, len(self.columns)))
        sums[:, 0] = hidden @ self._matrix[neurons]
        sums[:, 1] = hidden @ sizes
        if errors is not None:
            sums[:, 2] = errors @ sizes
        return sums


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

    def sums(self, inputs: Floats, neurons: Ints, outputs: _Outputs) -> Floats:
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
    holds_something = abs(numbers.value).high > 0  # the other columns are read only for their noise
    paired = _pairs(into[holds_something], neurons) if unknowns else np.zeros_like(silent)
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
    reads_noise = into[~holds_something].any(axis=0)  # then a pair's errors may differ, and each counts whole
    error = before.error * np.where(paired, 1 if reads_noise.any() else 1 / 2, 0)
    if not before.exact:  # a neuron passes its error on only in the rows where it may fire
        most = before.error.high
        raised = (before.value + TableSum.constant(most)).tidied()
        error += raised.map(lambda table: table.clip(0, most) * single)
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
    errors = _InputErrors(neurons)
    for part in _parts(count, rows.unknown.rows + columns.unknown.rows):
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
        parts = _parts(len(totals), len(stairs))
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
        yield _Cases(node.cells[code, columns.codes], in_row, grain)


def _stairs(
    meaning: Meaning, node: Steps, stream: SymbolicStream, neurons: MlpWeights, outputs: _Outputs
) -> Iterator[_Cases]:
    """Each range that the source's column can lie in. No neuron may bend inside one."""
    held, into = stream.operands(neurons.into)
    starts = np.flatnonzero(np.diff(node.codes, prepend=-1))  # of each run of points with one class
    if not len(neurons.bias):  # nothing is written, so whatever needs the class will find that it is missing
        yield _Cases(node.codes[starts], np.zeros((len(starts), 3, 0)), grain=np.zeros(0))
        return
    # Columns that hold nothing, such as that of BOS, are read only for their noise.
    holds_something = abs(held.value).high > 0
    if not holds_something.any():  # the source is always 0
        holds_something = np.arange(len(into)) == len(into) - 1
    require(holds_something.sum() == 1, "its neurons do not read one column alone")
    column = held[holds_something]
    [slopes] = into[holds_something].astype(np.float64)
    noise, noise_weights = held.error.high[~holds_something], into[~holds_something].astype(np.float64)

    lows, highs = _column_ranges(column, meaning.number(node.source), node.points, starts)
    if 0 < (unit := column.grain.item()) < np.inf:  # the column lies on a grid
        lows, highs = np.ceil(lows / unit) * unit, np.floor(highs / unit) * unit
    possible = lows <= highs
    require(possible.any(), "its input cannot be any of the program's values")
    ends = np.column_stack([lows, highs])[possible]
    classes = node.codes[starts][possible]
    from_noise = noise @ abs(noise_weights)
    grain = np.minimum(column_grains(slopes[None], column.grain), lowest_bit(neurons.bias))
    grain[from_noise > 0] = 0

    for part in _parts(len(ends), 2 * len(neurons.bias)):
        products = ends[part, :, None] * slopes  # [ranges, 2, neurons]
        at_ends = products + neurons.bias
        sizes = abs(products).max(axis=1) + abs(neurons.bias) + from_noise
        # Multiples of the grain are exact up to 2**24 grains, in the product and in the sum.
        peaks = np.maximum(abs(products), abs(at_ends)).max(axis=1)
        is_exact = (peaks * ROUNDING <= grain) & (grain >= SMALLEST) & (from_noise == 0)
        rounding = np.where(is_exact, 0, (len(into) + 1) * ROUNDING * ALLOWANCE * sizes + SMALLEST)
        doubt = rounding + from_noise
        fires = at_ends.min(axis=1) >= doubt
        is_silent = at_ends.max(axis=1) <= -doubt
        require(fires | is_silent, "a step lies within the error of a possible value")

        sums = outputs.sums(fires * neurons.bias, None, slice(None))
        largest_inputs = fires * (at_ends.max(axis=1) + doubt)
        sums[:, 1:] = outputs.sums(largest_inputs, fires * rounding, slice(None))[:, 1:]
        # What the firing neurons read adds nothing if their slopes cancel, as those of a step do.
        reaches = [abs(ends[part]).max(axis=1, keepdims=True), *noise]
        for weights, reach in zip([slopes, *noise_weights], reaches, strict=True):
            sums[:, 2] += reach * abs(outputs.sums(fires * weights, None, slice(None))[:, 0])
        yield _Cases(classes[part], sums, grain)


def _column_ranges(held: Numbers, source: Numbers, points: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """For each run of points, the least and the most that the column holds when the source is one of them."""
    by_row = _ranges_by_row(held, source, points)
    low_by_point, high_by_point = by_row or _ranges_by_bound(held, source, points)
    lows = np.minimum.reduceat(low_by_point, starts).clip(min=(held.value - held.error).low)
    highs = np.maximum.reduceat(high_by_point, starts).clip(max=(held.value + held.error).high)
    return lows, highs


def _ranges_by_row(held: Numbers, source: Numbers, points: Floats) -> tuple[Floats, Floats] | None:
    """If the source has a row for each point, as a count has, then each has an error bound of its own."""
    unknowns = source.value.unknowns
    if len(unknowns) != 1 or unknowns[0].real or not source.exact:
        return None
    [unknown] = unknowns
    by_row = source.value.at({unknown: np.arange(unknown.rows)})[:, 0]
    order = by_row.argsort()
    if not np.array_equal(by_row[order], points) or (np.diff(points) <= 0).any():
        return None
    lows = -(held.error - held.value).high_by_row(unknown)
    highs = (held.error + held.value).high_by_row(unknown)
    return lows[order, 0], highs[order, 0]


def _ranges_by_bound(held: Numbers, source: Numbers, points: Floats) -> tuple[Floats, Floats]:
    below, above = deviation(held.widened(source.error), source.value)
    relative_margins = abs(points)[:, None] * SLOPES  # every slope gives a bound, so take each point's best
    return points - (below + relative_margins).min(axis=1), points + (above + relative_margins).min(axis=1)


def _summarise(
    meaning: Meaning, node: PairTable | Steps, cases: Iterable[_Cases], outputs: _Outputs
) -> Write:
    """Show that what the neurons write in these cases depends on the node's class alone, and give that."""
    columns = outputs.columns
    out = outputs.weights
    results = Results(node, len(columns))
    size = error = np.zeros(len(columns))
    for case in cases:
        results.add(case.classes, case.sums[:, 0])
        size, error = np.maximum([size, error], case.sums[:, 1:].max(axis=0))
    return columns, PendingSum(
        value=meaning.conclude(results),
        error=TableSum.constant(error),
        size=TableSum.constant(size + error),
        count=np.count_nonzero(out, axis=0).astype(float),
        products=np.ones(len(columns)),
        grain=column_grains(out, case.grain),
    )


def _parts(count: int, floats_each: int) -> list[slice]:
    """Slices that cover `count` things, few enough at a time to bound the memory."""
    at_once = max(1, _FLOATS_AT_ONCE // floats_each)
    return [slice(start, start + at_once) for start in range(0, count, at_once)]
