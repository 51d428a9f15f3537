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
from rasp_anchor.language.values import Bools, Floats, Ints

_FLOATS_AT_ONCE = 1 << 20
_INEXACT = "what its neurons read is not exact in float32"


@dataclass(frozen=True)
class MlpWeights:
    into: Floats
    bias: Floats
    out: Floats

    def __getitem__(self, places: slice | Ints) -> "MlpWeights":
        return MlpWeights(self.into[:, places], self.bias[places], self.out[places])


@dataclass(frozen=True)
class _Cases:
    """Some of all that a node's neurons can read, with the class that the program gives each case."""

    classes: Ints
    hidden: Floats  # [cases, neurons that may fire]
    firing: Ints | slice
    grain: Floats  # of all the neurons


def mlp_writes(
    meaning: Meaning, stream: SymbolicStream, neurons: MlpWeights, groups: Mapping[PairTable | Steps, slice]
) -> list[Write]:
    """What the MLP adds, except at BOS. `groups` says which neurons to try for each node."""
    writes, free = [], np.ones(len(neurons.bias), bool)
    for node, group in groups.items():
        with step(node.name):
            require(free[group], "the labels give its neurons to another variable too")
            if isinstance(node, Steps):
                cases = _stairs(meaning, node, stream, neurons[group])
            else:
                rows, columns = meaning.choices(node.rows), meaning.choices(node.columns)
                if _define_if_unary(meaning, node, rows, columns):
                    continue
                cases = _cells(node, rows, columns, stream, neurons[group])
            writes.append(_summarise(meaning, node, cases, neurons.out[group]))
            free[group] = False
    return [*writes, plain_write(stream, neurons[np.flatnonzero(free)])]


def plain_write(stream: SymbolicStream, neurons: MlpWeights) -> Write:
    """What neurons add if each depends on one class at most, never fires, or is half of a linear pair."""
    numbers, into = stream.operands(neurons.into)
    before = numbers.affine(into, neurons.bias)
    silent = (before.value + before.error).high <= 0
    paired = _pairs(into, neurons) if before.value.unknowns else np.zeros(len(silent), bool)
    single = ~silent & ~paired
    depends = np.zeros(len(single))
    for unknown in before.value.unknowns:
        depends += before.value.tables[unknown].any(axis=0) * (1 + unknown.real)
    require(depends[single] <= 1, "a neuron that no variable accounts for reads several variables, or a mean")
    # relu(x) - relu(-x) is x, so each of a pair may stand for half of its own input.
    value = before.value.map(lambda table: np.where(paired, table / 2, table.clip(0) * single))
    hidden = Numbers(value, before.error * (paired / 2 + single), np.where(paired, 0, before.grain))
    firing = np.flatnonzero(paired | single)
    return written(hidden[firing], neurons.out[firing])


def _pairs(into: Floats, neurons: MlpWeights) -> Bools:
    """Which neurons have a neighbour of their own with all the opposite weights."""
    weights = np.column_stack([into.T, neurons.bias, neurons.out])
    paired = np.zeros(len(weights), bool)
    for first in np.flatnonzero((weights[:-1] == -weights[1:]).all(axis=1)).tolist():
        if not paired[first]:
            paired[first : first + 2] = True
    return paired


def _define_if_unary(meaning: Meaning, node: PairTable, rows: Choices, columns: Choices) -> bool:
    """A table whose operands vary with one unknown is just another function of that."""
    unknowns = {side.unknown for side in (rows, columns) if len(side.codes) > 1} or {ONE}
    if len(unknowns) > 1:
        return False
    [unknown] = unknowns
    at = [
        side.by_row if side.unknown is unknown else side.codes.repeat(unknown.rows)
        for side in (rows, columns)
    ]
    meaning.define(node, unknown, node.cells[at[0], at[1]])
    return True


def _cells(
    node: PairTable, rows: Choices, columns: Choices, stream: SymbolicStream, neurons: MlpWeights
) -> Iterator[_Cases]:
    """Every cell of the table, a row at a time, leaving out the neurons that cannot fire in that row."""
    numbers, into = stream.operands(neurons.into)
    count = len(neurons.bias)
    may_fire, grain = np.zeros((len(rows.codes), count), bool), np.zeros(count)
    for part in _parts(count, rows.unknown.rows + columns.unknown.rows):
        before = numbers.affine(into[:, part], neurons.bias[part])
        require(before.exact, _INEXACT)
        decided = rows.decide(before.value, columns.unknown) & columns.decide(before.value, rows.unknown)
        require(decided, "its neurons depend on more than its two operands")
        across = before.value.tables.get(columns.unknown, np.zeros((1, 1)))
        may_fire[:, part] = rows.table(before.value) + (across.max(axis=0) - across[0]) > 0
        grain[part] = before.grain
    for code, row, fires in zip(rows.codes, rows.rows, may_fire, strict=True):
        firing = np.flatnonzero(fires)
        inputs = numbers.value.at({rows.unknown: row[None], columns.unknown: columns.rows})
        hidden = (inputs @ into[:, firing] + neurons.bias[firing]).clip(0)
        yield _Cases(node.cells[code, columns.codes], hidden, firing, grain)


def _stairs(meaning: Meaning, node: Steps, stream: SymbolicStream, neurons: MlpWeights) -> Iterator[_Cases]:
    """Both ends of each range that the source's column can lie in. No neuron may bend between the two."""
    held, into = stream.operands(neurons.into)
    starts = np.flatnonzero(np.diff(node.codes, prepend=-1))
    if not len(neurons.bias):  # nothing is written, so whatever needs the class will find that it is missing
        yield _Cases(node.codes[starts], np.zeros((len(starts), 0)), slice(None), np.zeros(0))
        return
    require(len(into) == 1, "its neurons do not read one column alone")
    source = meaning.number(node.source)
    below, above = deviation(held.widened(source.error), source.value)
    margins = abs(node.points)[:, None] * SLOPES
    lows = np.minimum.reduceat(node.points - (below + margins).min(axis=1), starts)
    highs = np.maximum.reduceat(node.points + (above + margins).min(axis=1), starts)
    lows, highs = lows.clip(min=(held.value - held.error).low), highs.clip(max=(held.value + held.error).high)
    possible = lows <= highs
    require(possible.any() and lows.min() > 0, "its input does not stay on a grid")
    unit = spacing(lows.min(keepdims=True))  # float32 itself makes the column a multiple of this
    ends = np.column_stack([np.ceil(lows / unit), np.floor(highs / unit)])[possible] * unit
    classes = node.codes[starts][possible]
    for part in _parts(len(ends), 2 * len(neurons.bias)):
        cases = Unknown("an end", ends[part].size)
        inputs = Numbers.exactly(TableSum.of(cases, ends[part].reshape(-1, 1)), unit)
        before = inputs.affine(into, neurons.bias)
        require(before.exact, _INEXACT)
        table = before.value.at({cases: np.arange(cases.rows)})
        require(table[::2] * table[1::2] >= 0, "a step lies within the rounding error of a possible value")
        yield _Cases(classes[part].repeat(2), table.clip(0), slice(None), before.grain)


def _summarise(meaning: Meaning, node: PairTable | Steps, cases: Iterable[_Cases], out: Floats) -> Write:
    columns = np.flatnonzero(out.any(axis=0))
    out = out[:, columns]
    matrix, results, size = multiplier(out), Results(node, len(columns)), np.zeros(len(columns))
    for case in cases:
        weights = matrix[case.firing]
        results.add(case.classes, case.hidden @ weights)
        size = np.maximum(size, (case.hidden @ abs(weights)).max(axis=0))
    return columns, PendingSum(
        value=meaning.conclude(results),
        error=TableSum.constant(0 * size),
        size=TableSum.constant(size),
        count=np.count_nonzero(out, axis=0) * 1.0,
        products=np.ones(len(columns)),
        grain=column_grains(out, case.grain),
    )


def _parts(count: int, floats_each: int) -> list[slice]:
    at_once = max(1, _FLOATS_AT_ONCE // floats_each)
    return [slice(start, start + at_once) for start in range(0, count, at_once)]
