"""Selectors as conjunctions of small tables, and how many positions they can select."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.compiler.front.builder import FEWER_VALUES, Builder, fingerprint, numbered
from rasp_anchor.compiler.graph import Check, Clause, Input, Mean, Node, Ranked, Selection, View, dependencies
from rasp_anchor.language.blocks import NONE_REMEDY
from rasp_anchor.language.failures import Failure
from rasp_anchor.language.limits import CompileProblem, Remedy, advice
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.tables import group_rows, match, ranks
from rasp_anchor.language.values import Bools, Ints, group_keys

_LARGE = 1 << 21  # pairs of values. The compact layout keeps no table of more, if it can help it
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


def _compared(predicate: Any, keys: View, queries: View) -> Clause | None:
    """A built-in comparison as a clause with no table of pairs, if the values have ranks."""
    ranked = None if predicate is rasp.Comparison.NEQ else ranks(predicate, keys.values, queries.values)
    if not ranked:
        return None
    key_ranks, query_ranks = (side.astype(np.intp) for side in ranked)
    is_equality = predicate is rasp.Comparison.EQ
    if is_equality:  # all the values that have no partner are alike
        key_ranks = np.where(np.isin(key_ranks, query_ranks), key_ranks, -1)
        query_ranks = np.where(np.isin(query_ranks, key_ranks), query_ranks, -2)
    else:
        if predicate in (rasp.Comparison.GT, rasp.Comparison.GEQ):
            key_ranks, query_ranks = -key_ranks, -query_ranks
        if predicate in (rasp.Comparison.LEQ, rasp.Comparison.GEQ):
            query_ranks = query_ranks + 1
        # Keys are alike if no query lies between them. A query's rank is how many kinds of key it selects.
        bounds = np.unique(query_ranks)
        gaps, key_ranks = np.unique(bounds.searchsorted(key_ranks, side="right"), return_inverse=True)
        query_ranks = gaps.searchsorted(bounds.searchsorted(query_ranks), side="right")
    key_groups, key_firsts = group_keys(key_ranks.tolist())
    query_groups, query_firsts = group_keys(query_ranks.tolist())
    selected = Ranked(key_ranks[key_firsts], query_ranks[query_firsts], is_equality)
    clause = Clause(
        keys.coarsened(key_groups, key_firsts), queries.coarsened(query_groups, query_firsts), selected
    )
    return (
        clause if _cells(clause.keys, clause.queries) > _LARGE else replace(clause, selected=clause.table())
    )


def _cells(keys: View, queries: View) -> int:
    return len(keys.values) * len(queries.values)


def _key(clause: Clause) -> Hashable:
    """A key that is equal for clauses that select the same."""
    selected = clause.selected
    views = fingerprint(clause.keys), fingerprint(clause.queries)
    if isinstance(selected, Ranked):
        return views, selected.equal, selected.keys.tobytes(), selected.queries.tobytes()
    return views, selected.tobytes()


def by_index(view: View, length: int) -> Ints | None:
    """The view's code at each index, unless that depends on the input."""
    if view.constant:
        return np.zeros(length, np.intp)
    node = view.node
    if isinstance(node, Input) and node.source == "indices":
        return view.codes[node.codes]
    return None


def positional(clause: Clause, length: int) -> Bools | None:
    """What the clause selects, as [query index, key index], unless that depends on the input."""
    keys = by_index(clause.keys, length)
    queries = by_index(clause.queries, length)
    if keys is None or queries is None:
        return None
    return clause.between(queries, keys)


def is_uniform(selection: Selection, source: View) -> bool:
    """Whether the positions that one row selects always hold the same value of `source`."""
    return source.constant or any(_fixes_source(clause, source) for clause in selection.clauses)


def _fixes_source(clause: Clause, source: View) -> bool:
    """Whether the keys that this clause selects for one query all go with one value of `source`."""
    keys = clause.keys
    if keys.node is not source.node or keys.constant:
        return False
    source_by_key = np.zeros(len(keys.values), np.intp)
    source_by_key[keys.codes] = source.codes
    if isinstance(clause.selected, Ranked):
        return clause.selected.equal and np.array_equal(source_by_key[keys.codes], source.codes)
    can_be_selected = clause.selected.any(axis=0).take(keys.codes)
    key_decides_source = (source_by_key[keys.codes] == source.codes)[can_be_selected].all()
    if not key_decides_source:
        return False
    source_of_first_key = source_by_key[clause.selected.argmax(axis=1)]
    differs_from_first = source_by_key != source_of_first_key[:, None]
    return not (clause.selected & differs_from_first).any()


def on_own_position(clause: Clause) -> Bools:
    """The answers that the clause can give when key and query are one position."""
    if _same_node(clause.keys, clause.queries) and not (clause.keys.constant or clause.queries.constant):
        return clause.selected[clause.queries.codes, clause.keys.codes]
    return np.array([True, False]) if isinstance(clause.selected, Ranked) else clause.selected


@dataclass(frozen=True)
class _Certainty:
    """The pairs of [query index, key index] that a selector selects whatever the tokens, and those it may."""

    always: Bools
    sometimes: Bools


class Selections:
    """Builds the `Selection` of each of tracr's selectors."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.setting = builder.setting
        self._made: dict[Hashable, Selection] = {}
        # `|` and `~` merge their operands into one clause, which hides what the indices alone decide.
        self._certainties: dict[Selection, _Certainty] = {}

    def select(self, predicate: Any, keys: View, queries: View, origin: Origin) -> Selection:
        cells = _cells(keys, queries)
        if cells > _LARGE and not self.setting.readable and (clause := _compared(predicate, keys, queries)):
            return self.of([clause])
        if isinstance(predicate, rasp.Comparison):
            cells //= COMPARISONS_PER_CALL
        self.builder.limits.check("cells", cells, origin, FEWER_VALUES)
        matches = match(predicate, keys.values, queries.values)
        if matches.raises is not None and (failure := matches.failure):
            if matches.raises.all():
                cause = f"raises on every pair, such as {failure.example(origin)}"
                raise CompileProblem(origin, cause, failure.remedy(origin, "Fix its predicate"))
            self._forbid(grouped(keys, queries, matches.raises), failure, origin)
        return self.of([grouped(keys, queries, matches.selected)])

    def both(self, a: Selection, b: Selection, origin: Origin) -> Selection:
        """`a & b`. Clauses on the same two nodes become one, which keeps the head narrow."""
        clauses = list(a.clauses)
        for clause in b.clauses:
            for place, other in enumerate(clauses):
                is_large = isinstance(clause.selected, Ranked) or isinstance(other.selected, Ranked)
                same_nodes = _same_node(clause.keys, other.keys) and _same_node(clause.queries, other.queries)
                if same_nodes and not is_large:
                    clauses[place] = self._merged(np.logical_and, other, clause, origin)
                    break
            else:
                clauses.append(clause)
        selection = self.of(clauses)
        if a not in self._certainties and b not in self._certainties:
            return selection
        first, second = self._certainty(a), self._certainty(b)
        return self._knowing(
            selection, _Certainty(first.always & second.always, first.sometimes & second.sometimes)
        )

    def either(self, a: Selection, b: Selection, origin: Origin) -> Selection:
        """`a | b`."""
        clause = self._merged(np.logical_or, self._single(a, origin), self._single(b, origin), origin)
        first, second = self._certainty(a), self._certainty(b)
        certainty = _Certainty(first.always | second.always, first.sometimes | second.sometimes)
        return self._knowing(self.of([clause]), certainty)

    def negated(self, selection: Selection, origin: Origin) -> Selection:
        """`~selection`."""
        clause = self._single(selection, origin)
        self._check_table(clause, origin)
        opposite = self.of([replace(clause, selected=~clause.table())])
        known = self._certainty(selection)
        return self._knowing(opposite, _Certainty(always=~known.sometimes, sometimes=~known.always))

    def promised(self, selection: Selection, most: int, origin: Origin) -> Selection:
        """The selection under `at_most(most, ...)`."""
        if most < selection.fewest:
            raise CompileProblem(
                origin, f"always selects more than {most}", "Raise the count given to at_most"
            )
        if most >= selection.most:
            return selection
        return self._made.setdefault((id(selection), most), replace(selection, most=most, promised=True))

    def of(self, clauses: Sequence[Clause]) -> Selection:
        """Equal selectors get one object, so that they can share a head."""
        needed = tuple(clause for clause in clauses if not self._always(clause))
        key = tuple(map(_key, needed))
        if key not in self._made:
            self._made[key] = self._measured(needed)
        return self._made[key]

    def check_head(self, selection: Selection, origin: Origin) -> None:
        """One head for an order comparison needs the table of pairs after all."""
        for clause in selection.clauses:
            if isinstance(clause.selected, Ranked) and not clause.selected.equal:
                self._check_table(clause, origin)

    def _check_table(self, clause: Clause, origin: Origin) -> None:
        cells = _cells(clause.keys, clause.queries) // COMPARISONS_PER_CALL
        self.builder.limits.check("cells", cells, origin, FEWER_VALUES)

    def warn_if_hidden(self, selection: Selection, origin: Origin) -> None:
        """Selecting by content among earlier positions is usual. Asking for a later index is a slip."""
        length = self.setting.max_len
        fixed_patterns = []
        computed_places = []  # nodes that say which index to look at
        for clause in selection.clauses:
            if clause.keys.constant or clause.queries.constant or by_index(clause.keys, length) is None:
                continue
            if (pattern := positional(clause, length)) is not None:
                fixed_patterns.append(pattern)
            else:
                computed_places.append(clause.queries.node)
        if fixed_patterns:
            selected = np.logical_and.reduce(fixed_patterns)
            hidden = bool(np.triu(selected, 1).any())
        else:
            hidden = self._need_length(computed_places)
        if hidden:
            remedy = Remedy(
                "which causal=True hides. Compile with causal=False",
                "which a causal model cannot see. Turn the causal setting off",
            )
            self.builder.warnings.append(
                f"{origin} asks for later positions, {advice(remedy, origin)}, "
                "or select earlier positions only."
            )

    def _need_length(self, nodes: Sequence[Node]) -> bool:
        """Whether one of the nodes comes from a count of all positions, as in `length - 1 - indices`."""
        lengths = [
            node
            for node in self.builder.nodes
            if isinstance(node, Mean) and node.counting and not node.selection.clauses
        ]
        if not nodes or not lengths:
            return False
        behind = dependencies(nodes)
        return any(length in behind for length in lengths)

    def _certainty(self, selection: Selection) -> _Certainty:
        if selection in self._certainties:
            return self._certainties[selection]
        length = self.setting.max_len
        always = np.ones((length, length), bool)
        sometimes = always.copy()
        own_position = np.eye(length, dtype=bool)
        for clause in selection.clauses:
            if (pattern := positional(clause, length)) is not None:
                always &= pattern
                sometimes &= pattern
                continue
            on_itself = on_own_position(clause)
            always &= own_position & on_itself.all()
            sometimes &= ~own_position | on_itself.any()
        return _Certainty(always, sometimes)

    def _knowing(self, selection: Selection, certainty: _Certainty) -> Selection:
        """The selection, with what the positions that are always selected say about its width."""
        behind = np.tril(certainty.always)
        visible = behind if self.setting.causal else certainty.always
        most_always = int(visible.sum(axis=1).max())
        if most_always and selection.most > 1 and not selection.wide:
            fewest = max(selection.fewest, int(behind.sum(axis=1).min()))
            wide = most_always > 1
            known = replace(selection, fewest=fewest, wide=wide, likely_wide=True)
            selection = self._made.setdefault((id(selection), fewest, wide), known)
        self._certainties[selection] = certainty
        return selection

    def _forbid(self, raises: Clause, failure: Failure, origin: Origin) -> None:
        """Have `run` refuse an input that holds a key and a query on which the predicate raises."""
        sides = (raises.keys, raises.queries)
        example = failure.example(origin)
        remedy = failure.remedy(origin, "Use a predicate that handles such values") + "."
        if "None" in example and not origin.is_text:
            remedy = NONE_REMEDY
        self.builder.checks.append(
            Check(
                kind="pair",
                assumption=f"{origin.name} does not raise",
                message=f"{origin} raises here, as it does with {example}. {remedy}",
                probes=tuple(numbered(view, np.arange(len(view.values))) for view in sides),
                pairs=tuple((key, query) for query, key in np.argwhere(raises.table()).tolist()),
            )
        )

    def _single(self, selection: Selection, origin: Origin) -> Clause:
        """The selection as one clause."""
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
        selected = operation(a.between(a_queries, a_keys), b.between(b_queries, b_keys))
        return grouped(keys, queries, selected)

    def _always(self, clause: Clause) -> bool:
        """Whether the clause selects every key that a query can see, and so can be left out."""
        if not isinstance(clause.selected, Ranked) and clause.selected.all():
            return True
        if not self.setting.causal:
            return False
        pattern = positional(clause, self.setting.max_len)
        return pattern is not None and not np.tril(~pattern).any()

    def _measured(self, clauses: tuple[Clause, ...]) -> Selection:
        """The selection, with what can be proved about the number of positions in a row."""
        length = self.setting.max_len
        most = length
        reflexive = True
        patterns = []  # of the clauses that read indices alone
        for clause in clauses:
            if (pattern := positional(clause, length)) is not None:
                patterns.append(pattern)
                continue
            if (key_by_index := by_index(clause.keys, length)) is not None:
                positions_by_key = np.bincount(key_by_index, minlength=len(clause.keys.values))
                if not isinstance(clause.selected, Ranked):
                    most = min(most, int((clause.selected @ positions_by_key).max()))
                elif clause.selected.equal:
                    most = min(most, int(positions_by_key[clause.selected.keys >= 0].max()))
            if clause.keys.node is not clause.queries.node:
                reflexive = False
            else:
                reflexive &= bool(clause.selected[clause.queries.codes, clause.keys.codes].all())

        fewest_behind = 1  # keys after the query do not count, as they may be past the end of the input
        if patterns:
            allowed = np.logical_and.reduce(patterns)
            behind = np.tril(allowed).sum(axis=1)
            visible = behind if self.setting.causal else allowed.sum(axis=1)
            most = min(most, int(visible.max()))
            fewest_behind = int(behind.min())
            reflexive &= bool(allowed.diagonal().all())

        ignores_tokens = len(patterns) == len(clauses)
        fewest = fewest_behind if ignores_tokens else int(reflexive)
        return Selection(clauses, fewest, most, wide=ignores_tokens and most > 1, likely_wide=reflexive)


def _same_node(a: View, b: View) -> bool:
    return a.node is b.node or a.constant or b.constant
