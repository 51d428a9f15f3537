"""Selectors as conjunctions of small tables, and how many positions they can select."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.compiler.front.builder import FEWER_VALUES, Builder, fingerprint, numbered
from rasp_anchor.compiler.graph import Check, Clause, Input, Mean, Node, Selection, View
from rasp_anchor.language.limits import Problem
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.tables import group_rows, match
from rasp_anchor.language.values import Bools, Ints

COMPARISONS_PER_CALL = 16  # NumPy compares this much more cheaply than Python calls a predicate


def grouped(keys: View, queries: View, selected: Bools) -> Clause:
    """The clause with equal rows and equal columns merged. What is left is the width of the head."""
    key_groups, key_firsts = group_rows(selected.T)
    query_groups, query_firsts = group_rows(selected)
    if len(query_firsts) < len(selected):
        selected = selected[query_firsts]
    if len(key_firsts) < selected.shape[1]:
        selected = selected[:, key_firsts]
    return Clause(
        keys.coarsened(key_groups, key_firsts), queries.coarsened(query_groups, query_firsts), selected
    )


def by_index(view: View, length: int) -> Ints | None:
    """The view's code at each index, unless that depends on the input."""
    if view.constant:
        return np.zeros(length, np.intp)
    node = view.node
    return view.codes[node.codes] if isinstance(node, Input) and node.source == "indices" else None


def positional(clause: Clause, length: int) -> Bools | None:
    """What the clause selects, as [query index, key index], unless that depends on the input."""
    keys, queries = (by_index(view, length) for view in (clause.keys, clause.queries))
    return None if keys is None or queries is None else clause.selected[queries][:, keys]


def is_uniform(selection: Selection, source: View) -> bool:
    """Whether the positions that one row selects always hold the same value of `source`."""
    for clause in selection.clauses:
        if clause.keys.node is source.node and not clause.keys.constant:
            held = np.zeros(len(clause.keys.values), np.intp)
            held[clause.keys.codes] = source.codes
            wanted = np.take(clause.selected.any(axis=0), clause.keys.codes)
            if (held[clause.keys.codes] == source.codes)[wanted].all():
                first = held[clause.selected.argmax(axis=1)]
                if not (clause.selected & (held != first[:, None])).any():
                    return True
    return source.constant


class Selections:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.setting = builder, builder.setting
        self._made: dict[Hashable, Selection] = {}

    def select(self, predicate: Any, keys: View, queries: View, origin: Origin) -> Selection:
        cells = len(keys.values) * len(queries.values)
        cells //= COMPARISONS_PER_CALL if isinstance(predicate, rasp.Comparison) else 1
        self.builder.limits.check("cells", cells, origin, FEWER_VALUES)
        matches = match(predicate, keys.values, queries.values)
        if matches.raises is not None:
            if matches.raises.all():
                raise Problem(origin, f"raises on every pair, such as {matches.failure}", "Fix its predicate")
            self._forbid(grouped(keys, queries, matches.raises), matches.failure, origin)
        return self.of([grouped(keys, queries, matches.selected)])

    def both(self, a: Selection, b: Selection, origin: Origin) -> Selection:
        clauses = list(a.clauses)
        for clause in b.clauses:
            alike = (
                place
                for place, other in enumerate(clauses)
                if _same_node(clause.keys, other.keys) and _same_node(clause.queries, other.queries)
            )
            if (place := next(alike, None)) is None:
                clauses.append(clause)
            else:
                clauses[place] = self._merged(np.logical_and, clauses[place], clause, origin)
        return self.of(clauses)

    def either(self, a: Selection, b: Selection, origin: Origin) -> Selection:
        return self.of(
            [self._merged(np.logical_or, self._single(a, origin), self._single(b, origin), origin)]
        )

    def negated(self, selection: Selection, origin: Origin) -> Selection:
        clause = self._single(selection, origin)
        return self.of([replace(clause, selected=~clause.selected)])

    def promised(self, selection: Selection, most: int, origin: Origin) -> Selection:
        if most < selection.fewest:
            raise Problem(origin, f"always selects more than {most}", "Raise the count given to at_most")
        if most >= selection.most:
            return selection
        return self._made.setdefault((id(selection), most), replace(selection, most=most, promised=True))

    def of(self, clauses: Sequence[Clause]) -> Selection:
        """Equal selectors get one object, so that they can share a head."""
        needed = tuple(clause for clause in clauses if not self._always(clause))
        key = tuple((fingerprint(c.keys), fingerprint(c.queries), c.selected.tobytes()) for c in needed)
        if key not in self._made:
            self._made[key] = self._measured(needed)
        return self._made[key]

    def warn_if_hidden(self, selection: Selection, origin: Origin) -> None:
        """Selecting by content among earlier positions is usual. Asking for a later index is a slip."""
        by_place = [clause for clause in selection.clauses if not clause.keys.constant]
        by_place = [clause for clause in by_place if by_index(clause.keys, 0) is not None]
        tables = [
            positional(clause, self.setting.max_len) for clause in by_place if not clause.queries.constant
        ]
        fixed = [table for table in tables if table is not None]
        if fixed:
            hidden = bool(np.triu(np.logical_and.reduce(fixed), 1).any())
        else:
            hidden = any(_needs_length(clause.queries.node) for clause in by_place)
        if hidden:
            self.builder.warnings.append(
                f"{origin} asks for later positions, which causal=True hides. "
                "Compile with causal=False, or select earlier positions only."
            )

    def _forbid(self, raises: Clause, failure: str, origin: Origin) -> None:
        sides = (raises.keys, raises.queries)
        self.builder.checks.append(
            Check(
                kind="pair",
                assumption=f"{origin.name} does not raise",
                message=f"{origin} raises here, as it does with {failure}. "
                "Use a predicate that handles such values, or give the Aggregate before it a default.",
                probes=tuple(numbered(view, np.arange(len(view.values))) for view in sides),
                pairs=tuple((key, query) for query, key in np.argwhere(raises.selected).tolist()),
            )
        )

    def _single(self, selection: Selection, origin: Origin) -> Clause:
        anything = self.builder.constant(None)
        clause, *others = selection.clauses or [Clause(anything, anything, np.ones((1, 1), bool))]
        for other in others:
            clause = self._merged(np.logical_and, clause, other, origin)
        return clause

    def _merged(self, operation: np.ufunc, a: Clause, b: Clause, origin: Origin) -> Clause:
        """Scores only add, which gives `and`. Anything else needs both operands in one variable."""
        keys, a_keys, b_keys = self.builder.pair(a.keys, b.keys, origin, "keys")
        queries, a_queries, b_queries = self.builder.pair(a.queries, b.queries, origin, "queries")
        cells = len(a_keys) * len(a_queries) // COMPARISONS_PER_CALL
        self.builder.limits.check("cells", cells, origin, FEWER_VALUES)
        selected = operation(a.selected[a_queries][:, a_keys], b.selected[b_queries][:, b_keys])
        return grouped(keys, queries, selected)

    def _always(self, clause: Clause) -> bool:
        if clause.selected.all():
            return True
        table = positional(clause, self.setting.max_len) if self.setting.causal else None
        return table is not None and not np.tril(~table).any()

    def _measured(self, clauses: tuple[Clause, ...]) -> Selection:
        length = most = self.setting.max_len
        tables, certain, reflexive = [], True, True
        for clause in clauses:
            if (table := positional(clause, self.setting.max_len)) is not None:
                tables.append(table)
                continue
            certain = False
            if (keys := by_index(clause.keys, length)) is not None:
                sizes = np.bincount(keys, minlength=len(clause.keys.values))
                most = min(most, int((clause.selected @ sizes).max()))
            reflexive &= clause.keys.node is clause.queries.node and bool(
                clause.selected[clause.queries.codes, clause.keys.codes].all()
            )
        surely = 1  # keys after the query may be past the end of the input
        if tables:
            allowed = np.logical_and.reduce(tables)
            behind = np.tril(allowed).sum(axis=1)
            most = min(most, int((behind if self.setting.causal else allowed.sum(axis=1)).max()))
            surely, reflexive = int(behind.min()), reflexive and bool(allowed.diagonal().all())
        fewest = surely if certain else int(reflexive)
        return Selection(clauses, fewest, most, wide=certain and most > 1, reflexive=reflexive)


def _same_node(a: View, b: View) -> bool:
    return a.node is b.node or a.constant or b.constant


def _needs_length(node: Node) -> bool:
    """Whether a node is computed from a count of all positions."""
    pending, seen = [node], {id(node)}
    while pending:
        node = pending.pop()
        if isinstance(node, Mean) and node.counting and not node.selection.clauses:
            return True
        fresh = [operand for operand in node.operands() if id(operand) not in seen]
        seen.update(map(id, fresh))
        pending += fresh
    return False
