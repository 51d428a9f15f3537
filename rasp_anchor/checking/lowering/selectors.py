"""Checking that clauses select what the program's selectors do, and how many positions that can be."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.checking.lowering.cases import Cases, distinct, is_constant
from rasp_anchor.compiler.graph import Clause, Input, Ranked, Selection, View
from rasp_anchor.language.values import Bools, Ints, Value

Clauses = Sequence[Clause]  # a pair is selected if all of them select it

_PAIRS_AT_ONCE = 1 << 22
_MOST_TRIES = 6


def predicate_clauses(predicate: Any, keys: View, queries: View) -> tuple[Clause, Clause | None]:
    """The pairs that the predicate selects, and those on which it raises, if there are any."""
    if (selected := _built_in(predicate, keys.values, queries.values)) is not None:
        return Clause(keys, queries, selected), None

    def outcome(key: Value, query: Value) -> int:
        try:
            return bool(predicate(key, query))
        except Exception:
            return -1

    outcomes = np.empty((len(queries.values), len(keys.values)), np.int8)
    for row, query in enumerate(queries.values):
        outcomes[row] = [outcome(key, query) for key in keys.values]
    raises = Clause(keys, queries, outcomes < 0) if (outcomes < 0).any() else None
    return Clause(keys, queries, outcomes > 0), raises


def _built_in(predicate: Any, keys: Sequence[Value], queries: Sequence[Value]) -> Ranked | Bools | None:
    """One of tracr's comparisons on plain numbers or text, without a call for each pair."""
    values = [*keys, *queries]
    are_plain = all(type(value) in (int, float, bool, str) and value == value for value in values)
    if not isinstance(predicate, rasp.Comparison) or not are_plain:
        return None
    if predicate.name in ("TRUE", "FALSE"):
        return np.full((len(queries), len(keys)), predicate.name == "TRUE")
    is_order = predicate.name not in ("EQ", "NEQ")
    if is_order and len({type(value) is str for value in values}) > 1:
        return None
    in_order = sorted(set(values), reverse=predicate.name in ("GT", "GEQ")) if is_order else set(values)
    rank = {value: place for place, value in enumerate(in_order)}
    key_ranks, query_ranks = (np.array([rank[value] for value in side]) for side in (keys, queries))
    if predicate.name == "NEQ":
        return np.asarray(query_ranks[:, None] != key_ranks)
    return Ranked(key_ranks, query_ranks + (predicate.name in ("LEQ", "GEQ")), equal=not is_order)


def same_pairs(a: Clause, a_codes: Sequence[Ints], b: Clause, b_codes: Sequence[Ints]) -> bool:
    """Whether two clauses agree on all pairs of cases. Each has the codes of its queries and of its keys."""
    (a_queries, a_keys), (b_queries, b_keys) = a_codes, b_codes
    x, y = a.selected, b.selected
    if not (isinstance(x, Ranked) and isinstance(y, Ranked) and x.equal == y.equal):
        parts = _parts(len(a_queries), len(a_keys))
        return all(
            np.array_equal(a.between(a_queries[p], a_keys), b.between(b_queries[p], b_keys)) for p in parts
        )

    keys = x.keys[a_keys], y.keys[b_keys]
    queries = x.queries[a_queries], y.queries[b_queries]
    if x.equal:  # each query has as many keys under one clause as under the other, and as under both
        in_x, in_y = (Counter(ranks.tolist()) for ranks in keys)
        in_both = Counter(zip(*(ranks.tolist() for ranks in keys), strict=True))
        asked = zip(*(ranks.tolist() for ranks in queries), strict=True)
        return all(in_x[p] == in_y[q] == in_both[p, q] for p, q in asked)
    # The keys can be put in one order for both, and each query selects as many of the first under both.
    order = np.lexsort(keys)
    x_keys, y_keys = keys[0][order], keys[1][order]
    in_one_order = (np.diff(x_keys) >= 0).all()
    return bool(
        in_one_order and np.array_equal(x_keys.searchsorted(queries[0]), y_keys.searchsorted(queries[1]))
    )


def _parts(queries: int, keys: int) -> list[slice]:
    at_once = max(1, _PAIRS_AT_ONCE // keys)
    return [slice(start, start + at_once) for start in range(0, queries, at_once)]


class Selectors:
    """In a causal model, all that is shown here is about the pairs that the mask leaves."""

    def __init__(self, cases: Cases, indices: View, causal: bool) -> None:
        self.cases = cases
        self.indices = indices
        self.length = len(indices.values)
        self.causal = causal
        # For clauses that `|` or `~` made, the pairs of indices that they always select, and that they may.
        self._known: dict[tuple[Clause, ...], tuple[Bools, Bools]] = {}
        self._widths: dict[tuple[Clause, ...], tuple[int, int]] = {}

    def equivalent(self, claimed: Clauses, wanted: Clauses) -> bool:
        """Clauses that match one to one are set aside first, since the cases of all together may be many."""
        left = list(claimed)
        right = []
        for clause in wanted:
            if (twin := next((other for other in left if self.same_clause(other, clause)), None)) is not None:
                left.remove(twin)
            elif not any(self.same_clause(other, clause) for other in claimed) and not self._is_idle(clause):
                right.append(clause)
        return not (left or right) or self.combines(left, [right], lambda selected: selected)

    def is_conjunction(self, claimed: Clauses, first: Clauses, second: Clauses) -> bool:
        """The second try is for clauses that were merged, of which one may imply the other."""
        return self.equivalent(claimed, [*first, *second]) or self.combines(
            claimed, [first, second], np.logical_and
        )

    def same_clause(self, claimed: Clause, wanted: Clause) -> bool:
        if claimed is wanted:
            return True
        keys = next(self.cases.of([wanted.keys], [claimed.keys]), None)
        queries = next(self.cases.of([wanted.queries], [claimed.queries]), None)
        if not keys or not queries or len(keys[0]) > len(wanted.keys.codes) * len(claimed.keys.values):
            return False
        return same_pairs(wanted, (queries[0], keys[0]), claimed, (queries[1], keys[1]))

    def combines(
        self, claimed: Clauses, operands: Sequence[Clauses], operation: Callable[..., Bools]
    ) -> bool:
        """Whether the claimed clauses select `operation` of what the operands select."""
        given = list(itertools.chain(*operands))
        clauses = [*given, *claimed]

        def tries(side: str, by_index: bool) -> list[list[Ints]]:
            views = [getattr(clause, side) for clause in clauses]
            index = self.indices if by_index else View(self.indices.node, 0 * self.indices.codes, [0])
            grids = self.cases.of([index, *views[: len(given)]], views[len(given) :])
            return [
                [codes[distinct(grid)[0]] for codes in grid] for grid in itertools.islice(grids, _MOST_TRIES)
            ]

        def agree(queries: list[Ints], keys: list[Ints]) -> bool:
            if len(queries[0]) * len(keys[0]) > 16 * self.cases.most:
                return False
            for part in _parts(len(queries[0]), len(keys[0])):
                visible = queries[0][part, None] >= keys[0]
                sides = zip(clauses, queries[1:], keys[1:], strict=True)
                tables = {clause: clause.between(asking[part], asked) for clause, asking, asked in sides}
                held, *parts = (
                    np.logical_and.reduce([visible, *map(tables.__getitem__, group)])
                    for group in (claimed, *operands)
                )
                if (held != operation(*parts) & visible).any():
                    return False
            return True

        for by_index in (False, True) if self.causal else (False,):
            if any(
                itertools.starmap(
                    agree, itertools.product(tries("queries", by_index), tries("keys", by_index))
                )
            ):
                return True
        return False

    def learn(
        self, selection: Selection, operands: Sequence[Selection], operation: Callable[..., Bools]
    ) -> None:
        """Note what the indices alone say of a selection that is known to be `operation` of these."""
        always, sometimes = zip(*(self._certainty(operand.clauses) for operand in operands), strict=True)
        ends = operation(*always), operation(*sometimes)  # `~` exchanges the two
        own_always, own_sometimes = self._certainty(selection.clauses)
        self._known[selection.clauses] = own_always | (ends[0] & ends[1]), own_sometimes & (ends[0] | ends[1])
        self._widths.pop(selection.clauses, None)

    def widths(self, selection: Selection) -> tuple[int, int]:
        """No row selects fewer than the first number, or more than the second."""
        if selection.clauses not in self._widths:
            always, sometimes = self._certainty(selection.clauses)
            fewest = np.tril(always).sum(axis=1).min()  # later positions may be past the input's end
            most = (sometimes & self._visible).sum(axis=1).max()
            for clause in selection.clauses:
                if (keys := self._by_index(clause.keys)) is not None:
                    queries = np.arange(len(clause.queries.values))
                    most = min(most, clause.between(queries, keys).sum(axis=1).max())
            self._widths[selection.clauses] = int(fewest), int(most)
        return self._widths[selection.clauses]

    def is_uniform(self, selection: Selection, source: View) -> bool:
        """Whether the positions that one row selects always hold the same value of `source`."""
        return is_constant(source) or any(self._fixes(clause, source) for clause in selection.clauses)

    def _fixes(self, clause: Clause, source: View) -> bool:
        if clause.keys.node is not source.node:
            return False
        keys, codes = clause.keys.codes, source.codes
        if isinstance(clause.selected, Ranked):
            ranks = clause.selected.keys[keys]
            return clause.selected.equal and len(distinct([ranks])[0]) == len(distinct([ranks, codes])[0])
        return all(len(np.unique(codes[row[keys]])) <= 1 for row in clause.selected)

    @cached_property
    def _visible(self) -> Bools:
        return np.asarray(np.tri(self.length, dtype=bool) | (not self.causal))

    def _by_index(self, view: View) -> Ints | None:
        if is_constant(view):
            return np.full(self.length, view.codes[0])
        is_index = isinstance(view.node, Input) and view.node.source == "indices"
        return view.codes[view.node.codes] if is_index else None  # type: ignore[attr-defined]

    def _is_idle(self, clause: Clause) -> bool:
        """Whether the clause selects every pair that is visible."""
        if not isinstance(clause.selected, Ranked) and clause.selected.all():
            return True
        always, _ = self._certainty((clause,))
        return bool(always[self._visible].all())

    def _certainty(self, clauses: tuple[Clause, ...]) -> tuple[Bools, Bools]:
        """The pairs of indices that are selected whatever the tokens, and those that may be."""
        if clauses in self._known:
            return self._known[clauses]
        always = np.ones((self.length, self.length), bool)
        sometimes = always.copy()
        own_position = np.eye(self.length, dtype=bool)
        for clause in clauses:
            keys, queries = self._by_index(clause.keys), self._by_index(clause.queries)
            if keys is not None and queries is not None:
                always &= clause.between(queries, keys)
                sometimes &= clause.between(queries, keys)
            elif clause.keys.node is clause.queries.node:
                on_itself = clause.selected[clause.queries.codes, clause.keys.codes]
                always &= own_position & on_itself.all()
                sometimes &= ~own_position | on_itself.any()
            elif isinstance(clause.selected, Ranked):
                always[:] = False
            else:
                always &= clause.selected.all()
                sometimes &= clause.selected.any()
        return always, sometimes
