"""The batched evaluator: the interpreter's results for many inputs at once.

Each S-op is held as a list of values and an array of indices into it. Arrays have the batch as their last
axis, so NumPy's inner loops are long, and that axis has size 1 wherever the tokens play no part.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.language.blocks import check_constant_selector, declared
from rasp_anchor.language.limits import Misuse
from rasp_anchor.language.origin import Expr, Pick, operands, origins, pick_of, walk
from rasp_anchor.language.picks import UNRANKED, preference
from rasp_anchor.language.tables import ORDERINGS, Calls, deep_calls, match, ranks
from rasp_anchor.language.values import (
    Bools,
    Floats,
    Interner,
    Ints,
    Value,
    as_objects,
    is_number,
    is_ordinary_number,
)

_T = TypeVar("_T")
_PAIRS_AT_ONCE = 1 << 23  # query-key pairs held for one selector


@dataclass(frozen=True)
class Evaluation:
    """A program's outputs: `values[codes[row, position]]`, except in rows where the program raises."""

    values: tuple[Value, ...]
    codes: Ints
    failed: Bools

    def tolist(self) -> list[list[Value] | None]:
        """One list of outputs a row, or None where the program raises."""
        rows = as_objects(self.values)[self.codes].tolist()
        return [None if failed else row for row, failed in zip(rows, self.failed.tolist(), strict=True)]


@dataclass(frozen=True)
class _Column:
    """An S-op on a batch: its value at a position is `values[codes[position, row]]`."""

    values: Sequence[Value]
    codes: Ints  # [length, batch or 1]


def evaluate(
    root: Expr, vocab: Sequence[Value], tokens: Ints, *, causal: bool, positions: Ints | None = None
) -> Evaluation:
    """Run `root` on `tokens`, a [batch, length] array of indices into `vocab`.

    `positions` is [batch, tables, length], for programs that read assigned position IDs.
    """
    order = list(walk(root))
    rows_at_once = max(1, _PAIRS_AT_ONCE // tokens.shape[1] ** 2)
    outputs = Interner()
    known: dict[Any, Any] = {}
    codes = np.empty(tokens.shape, np.int32)
    failed = np.empty(len(tokens), bool)
    with deep_calls():
        for start in range(0, len(tokens), rows_at_once):
            rows = slice(start, start + rows_at_once)
            assigned = None if positions is None else positions[rows]
            batch = _BatchEvaluator(vocab, tokens[rows], assigned, causal, known)
            column = batch.run(order)
            renumbered = outputs.codes(column.values).astype(np.int32)  # each piece numbers its own values
            codes[rows] = renumbered.take(column.codes).T
            failed[rows] = batch.failed
    return Evaluation(tuple(outputs.values), codes, failed)


@dataclass(frozen=True)
class Evaluations:
    """The result of every expression of a program, by the expression's `id`."""

    sops: dict[int, Evaluation]  # the values are distinct, but need not all occur
    selectors: dict[int, Bools]  # [batch, queries, keys], with the causal mask applied
    failed: Bools  # the rows in which the program raises


def evaluate_all(
    root: Expr,
    vocab: Sequence[Value],
    tokens: Ints,
    *,
    causal: bool,
    positions: Ints | None = None,
    overrides: Mapping[int, Evaluation] | None = None,
) -> Evaluations:
    """Like `evaluate`, but keeps every expression under `root`, and so holds the whole batch at once.

    `overrides` replaces the results of some S-ops, by `id`. Where its code is -1, the computed value stays.
    """
    batch = _BatchEvaluator(vocab, tokens, positions, causal, {})
    with deep_calls():
        batch.run(list(walk(root)), overrides)
    rows, length = tokens.shape
    sops = {}
    selectors = {}
    for key, result in batch.results.items():
        if isinstance(result, _Column):
            distinct = Interner()
            codes = distinct.codes(result.values).take(result.codes).T
            sops[key] = Evaluation(tuple(distinct.values), np.broadcast_to(codes, tokens.shape), batch.failed)
        else:
            selectors[key] = np.broadcast_to(batch.masked(result).transpose(2, 0, 1), (rows, length, length))
    return Evaluations(sops, selectors, batch.failed)


def variable_codes(root: Expr, vocab: Sequence[Value], tokens: Ints, *, causal: bool) -> list[Ints]:
    """For each S-op under `root` that depends on the tokens, its values numbered somehow: [length, batch]."""
    batch = _BatchEvaluator(vocab, tokens, None, causal, {})
    with deep_calls():
        batch.run(list(walk(root)))
    columns = (result for result in batch.results.values() if isinstance(result, _Column))
    return [column.codes for column in columns if column.codes.shape[1] == len(tokens)]


def _small(codes: Ints, count: int) -> Ints:
    """The codes in the narrowest type that holds `count`, since the time goes into moving memory."""
    return codes.astype(np.min_scalar_type(count) if count < 1 << 31 else np.intp)


class _BatchEvaluator:
    """Evaluates one piece of a batch. S-ops become columns, and selectors [queries, keys, batch] flags."""

    def __init__(
        self,
        vocab: Sequence[Value],
        tokens: Ints,
        positions: Ints | None,
        causal: bool,
        known: dict[Any, Any],
    ) -> None:
        self.tokens = _Column(vocab, np.ascontiguousarray(_small(tokens, len(vocab)).T))
        self.positions = positions
        self.length = tokens.shape[1]
        self.visible = np.tri(self.length, dtype=bool)[:, :, None] if causal else None
        self.failed = np.zeros(len(tokens), bool)
        self.results: dict[int, Any] = {}
        self.known = known  # tables from earlier batches, by expression

    def run(self, order: Sequence[Expr], overrides: Mapping[int, Evaluation] | None = None) -> _Column:
        """Evaluate the expressions, which come children first. Gives the last, which is the program."""
        root = order[-1]
        for expr in order:
            try:
                self.results[id(expr)] = self._compute(expr)
            except Misuse as misuse:
                raise misuse.at(origins(root)[id(expr)]) from None
            if overrides and id(expr) in overrides:
                self.results[id(expr)] = _overridden(self.results[id(expr)], overrides[id(expr)])
        output: _Column = self.results[id(root)]
        return output

    def _compute(self, expr: Expr) -> _Column | Bools:
        inputs = [self.results[id(child)] for child in operands(expr)]
        if pick := pick_of(expr):
            return self._pick(pick, *inputs)
        everywhere = np.zeros((self.length, 1), np.uint8)
        match expr:
            case rasp.TokensType():
                return self.tokens
            case rasp.IndicesType():
                return self._indices(declared(expr, "position_table"))
            case rasp.LengthType():
                return _Column([self.length], everywhere)
            case rasp.Full():
                return _Column([expr.fill], everywhere)
            case rasp.Map() | rasp.SequenceMap():
                return self._apply(expr, inputs)
            case rasp.Select():
                return self._select(expr, *inputs)
            case rasp.SelectorAnd():
                return np.asarray(inputs[0] & inputs[1])
            case rasp.SelectorOr():
                return np.asarray(inputs[0] | inputs[1])
            case rasp.SelectorNot():
                return np.asarray(~inputs[0])
            case rasp.SelectorWidth():
                return _Column(range(self.length + 1), self._count(self.masked(inputs[0])))
            case rasp.Aggregate():
                return self._aggregate(self.masked(inputs[0]), inputs[1], expr.default)
            case rasp.ConstantSOp() | rasp.ConstantSelector():
                return self._constant(expr)
        raise Misuse("is not a RASP operation", "Use those of tracr.rasp")

    def _indices(self, table: int | None) -> _Column:
        if table is None or self.positions is None:
            counting_up = _small(np.arange(self.length), self.length)
            return _Column(range(self.length), counting_up[:, None])
        assigned = self.positions[:, table].T
        return _Column(range(int(assigned.max()) + 1), assigned)

    def _fail(self, where: Bools) -> None:
        """Mark the rows in which the program raises anywhere. The last axis of `where` is the batch."""
        self.failed |= where.any(axis=tuple(range(where.ndim - 1)))

    def _constant(self, expr: Expr) -> _Column | Bools:
        fits = len(expr.value) == self.length
        self.failed |= not fits
        if isinstance(expr, rasp.Selector):
            check_constant_selector(expr)
            selected = expr.value if fits else [[False]]
            return np.array(selected, bool)[:, :, None]
        values = expr.value if fits else [None] * self.length
        return _Column(values, np.arange(self.length)[:, None])

    def _remembered(self, expr: Expr, operands: Sequence[_Column], tabulate: Callable[[], _T]) -> _T:
        """A table over all the operands' values. Later pieces of the batch reuse it if they can."""
        domains = [operand.values for operand in operands]
        table: _T
        if id(expr) in self.known:
            earlier_domains, table = self.known[id(expr)]
            if all(map(_same_domain, earlier_domains, domains)):
                return table
        table = tabulate()
        self.known[id(expr)] = domains, table
        return table

    def _apply(self, expr: Expr, operands: list[_Column]) -> _Column:
        """A Map or SequenceMap. A cell is one combination of the operands' values."""
        sizes = [len(operand.values) for operand in operands]
        cell_count = math.prod(sizes)
        cells = operands[0].codes
        if len(operands) == 2:
            cells = _small(cells, cell_count) * sizes[1] + _small(operands[1].codes, cell_count)

        def tabulate(wanted: Ints) -> tuple[Calls, Ints]:
            calls = Calls(expr.f)
            domains = [operand.values for operand in operands]
            return calls, calls.codes(*domains, at=np.unravel_index(wanted, sizes))

        if cell_count > cells.size:  # fewer calls to take only the cells that occur
            wanted, cells = np.unique(cells, return_inverse=True)
            calls, table = tabulate(wanted.astype(np.intp))
        else:
            calls, table = self._remembered(expr, operands, lambda: tabulate(np.arange(cell_count)))
        return self._results(calls, table, cells)

    def _results(self, calls: Calls, table: Ints, cells: Ints) -> _Column:
        """Look each cell up in a table of the calls' results, where -1 marks a call that raises."""
        if calls.failure:
            self._fail((table < 0).take(cells))
        values = calls.results.values or [None]
        codes = _small(np.maximum(table, 0), len(values))  # any value will do in a row that has failed
        return _Column(values, codes.take(cells))

    def _select(self, expr: Expr, keys: _Column, queries: _Column) -> Bools:
        """[queries or 1, keys, batch or 1]."""
        if ranked := ranks(expr.predicate, keys.values, queries.values):
            key_ranks = ranked[0].take(keys.codes)
            query_ranks = ranked[1].take(queries.codes)
            compared: Bools = ORDERINGS[expr.predicate](key_ranks[None], query_ranks[:, None])
            return compared
        possible_pairs = len(keys.values) * len(queries.values)
        pairs_in_batch = self.length * max(keys.codes.size, queries.codes.size)
        if possible_pairs > 4 * pairs_in_batch:
            return self._select_occurring(expr.predicate, keys, queries)
        matches = self._remembered(
            expr, [keys, queries], lambda: match(expr.predicate, keys.values, queries.values)
        )
        if matches.raises is not None:
            self._fail(_look_up(matches.raises, keys.codes, queries.codes))
        return _look_up(matches.selected, keys.codes, queries.codes)

    def _select_occurring(self, predicate: Any, keys: _Column, queries: _Column) -> Bools:
        """Call the predicate only on the pairs of values that meet in this batch."""
        key_count = np.intp(len(keys.values))
        pairs, cells = np.unique(queries.codes[:, None] * key_count + keys.codes, return_inverse=True)
        query_codes, key_codes = np.divmod(pairs, key_count)
        calls = Calls(lambda key, query: bool(predicate(keys.values[key], queries.values[query])))
        table = calls.codes(key_codes.tolist(), query_codes.tolist())
        found = self._results(calls, table, cells)
        return np.array(found.values, bool).take(found.codes)

    def _pick(self, pick: Pick, among: Bools, by: _Column) -> Bools:
        """Each row keeps its selected key with the lowest cost: the rank of `by`, and then the index."""
        occurring = np.flatnonzero(np.bincount(by.codes.ravel()))
        rank_by_code = np.zeros(len(by.values), np.intp)
        rank_by_code[occurring] = preference([by.values[code] for code in occurring.tolist()], pick.greatest)
        key_ranks = rank_by_code.take(by.codes)
        never = len(occurring) * self.length  # more than any cost
        costs = key_ranks * self.length + np.arange(self.length)[:, None]
        merits = _small(np.where(key_ranks == UNRANKED, 0, never - costs), never)
        selected_merits = self.masked(among) * merits[None]
        best = selected_merits.max(axis=1, keepdims=True)
        picked: Bools = selected_merits == np.maximum(best, 1)  # a row of zeros picks nothing
        return picked

    def masked(self, selected: Bools) -> Bools:
        full = np.broadcast_to(selected, (self.length, self.length, selected.shape[2]))
        return full if self.visible is None else full & self.visible

    def _count(self, selected: Bools) -> Ints:
        counts: Ints = selected.view(np.uint8).sum(axis=1, dtype=np.min_scalar_type(self.length))
        return counts

    def _aggregate(self, selected: Bools, source: _Column, default: Value) -> _Column:
        """The default where nothing is selected, a copy where one position is, and else the mean."""
        counts = self._count(selected)
        values = [*source.values, default]
        codes = _small(source.codes, len(values))
        if selected.shape[2] == 1:  # every input has the same pattern
            picked = codes[selected[:, :, 0].argmax(axis=1)]
        else:  # the sum is the one selected code wherever that matters
            picked = (selected.view(np.uint8) * codes[None]).sum(axis=1, dtype=codes.dtype)
        default_code = codes.dtype.type(len(values) - 1)
        picked = np.where(counts == 0, default_code, picked)
        if counts.max() < 2:
            return _Column(values, picked)

        several = np.broadcast_to(counts > 1, picked.shape)
        means, which_mean = self._means(selected, source, counts, several)
        picked = _small(picked, len(values) + len(means))
        picked[several] = len(values) + which_mean
        return _Column(values + means, picked)

    def _means(
        self, selected: Bools, source: _Column, counts: Ints, several: Bools
    ) -> tuple[list[Value], Ints]:
        """The distinct means, and which one each cell of `several` holds."""
        numeric = np.array([is_number(value) for value in source.values])
        if not numeric.all():
            selects_other = (selected & ~numeric.take(source.codes)[None]).any(axis=1)
            self._fail(selects_other & several)
        numbers = [value if is_number(value) else 0 for value in source.values]
        if all(map(_is_small_integer, numbers)):
            terms = np.array(numbers, np.float64).take(source.codes)
            return self._means_of_integers(selected, terms, counts, several)

        # How floats round depends on the order of the sum and on the Python version, so ask Python.
        addends = np.broadcast_to(as_objects(numbers)[source.codes], several.shape)
        chosen = np.broadcast_to(selected, (self.length, *several.shape))
        found = []
        for query, row in np.argwhere(several):
            averaged = addends[chosen[query, :, row], row].tolist()
            found.append(sum(averaged) / len(averaged))
        means = Interner()
        return means.values, means.codes(found)

    def _means_of_integers(
        self, selected: Bools, terms: Floats, counts: Ints, several: Bools
    ) -> tuple[list[Value], Ints]:
        """Small integers add exactly in any order, so a mean is known by its total and its count."""
        if selected.shape[2] == 1:
            totals = selected[:, :, 0].astype(np.float64) @ terms
        else:
            totals = np.einsum("qkb,kb->qb", selected, np.broadcast_to(terms, selected.shape[1:]))
        base = self.length + 1
        total_and_count = totals.astype(np.int64) * base + counts
        distinct, which_mean = _distinct(total_and_count[several])
        distinct_totals, distinct_counts = np.divmod(distinct, base)
        return (distinct_totals / distinct_counts).tolist(), which_mean


def _same_domain(first: Sequence[Value], second: Sequence[Value]) -> bool:
    return first is second or (isinstance(first, range) and first == second)


def _overridden(computed: _Column, override: Evaluation) -> _Column:
    distinct = Interner()
    old_codes = distinct.codes(computed.values).take(computed.codes)
    new_codes = distinct.codes(override.values or computed.values).take(override.codes.T)
    codes = np.where(override.codes.T < 0, old_codes, new_codes)
    return _Column(distinct.values, np.ascontiguousarray(_small(codes, len(distinct.values))))


def _is_small_integer(number: Value) -> bool:
    return isinstance(number, int) and is_ordinary_number(number) and abs(number) < 2**20


def _look_up(table: Bools, keys: Ints, queries: Ints) -> Bools:
    """`table[query, key]` for every pair of positions."""
    ignores_the_query = (table == table[0]).all()
    if ignores_the_query:
        return table[:1].take(keys, axis=1)
    row_starts = _small(queries, table.size)[:, None] * table.shape[1]
    cells = row_starts + _small(keys, table.size)[None]
    return np.asarray(table.take(cells))


def _distinct(numbers: Ints) -> tuple[Ints, Ints]:
    """Like `np.unique` with the inverse, but without sorting when the numbers lie close together."""
    low = numbers.min()
    if numbers.max() - low > numbers.size:
        return np.unique(numbers, return_inverse=True)
    offsets = numbers - low
    present = np.bincount(offsets) > 0
    rank_by_offset = np.cumsum(present) - 1
    return np.flatnonzero(present) + low, rank_by_offset[offsets]
