"""The proof's step for one MLP: what its neurons write, over everything that they can read."""

from collections.abc import Iterable, Mapping

import numpy as np

from rasp_anchor.checking.arithmetic import (
    Numbers,
    PendingSum,
    SymbolicStream,
    Write,
    column_grains,
    written,
)
from rasp_anchor.checking.cases import Cases, MlpWeights, Outputs
from rasp_anchor.checking.cells import cell_cases
from rasp_anchor.checking.meaning import Choices, Meaning, Results
from rasp_anchor.checking.stairs import stair_cases
from rasp_anchor.checking.terms import ONE, TableSum, require, step
from rasp_anchor.compiler.graph import PairTable, Steps
from rasp_anchor.language.values import Bools, Floats, Ints


def mlp_writes(
    meaning: Meaning, stream: SymbolicStream, neurons: MlpWeights, groups: Mapping[PairTable | Steps, slice]
) -> list[Write]:
    """What the MLP adds, except at BOS. `groups` says which neurons to try for each node."""
    writes = []
    free = np.ones(len(neurons.bias), bool)  # the neurons that no node accounts for yet
    for node, group in groups.items():
        with step(node.name):
            require(free[group], "the labels give its neurons to another variable too")
            outputs = Outputs(neurons.out[group])
            if isinstance(node, Steps):
                cases = stair_cases(meaning, node, stream, neurons[group], outputs)
            else:
                rows = meaning.choices(node.rows)
                columns = meaning.choices(node.columns)
                if _define_if_unary(meaning, node, rows, columns):
                    continue  # `plain_write` follows its neurons
                cases = cell_cases(node, rows, columns, stream, neurons[group], outputs)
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
    # If a pair also reads noise, the errors of its halves may differ, and each counts whole.
    share_of_error = 1 if into[~holds_something].any() else 1 / 2
    error = before.error * (paired * share_of_error)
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


def _summarise(meaning: Meaning, node: PairTable | Steps, cases: Iterable[Cases], outputs: Outputs) -> Write:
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
