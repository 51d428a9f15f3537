"""Checking that the final graph computes what the draft does, although nodes are gone and classes merged."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from rasp_anchor.checking.lowering.cases import distinct, is_constant, picked, probed
from rasp_anchor.checking.lowering.selectors import Selectors
from rasp_anchor.checking.terms import require, step
from rasp_anchor.compiler.certificate import Certificate
from rasp_anchor.compiler.graph import (
    NUMBER,
    Check,
    Clause,
    Copy,
    Curve,
    Graph,
    Input,
    Linear,
    Mean,
    Node,
    PairTable,
    Ranked,
    Selection,
    Steps,
    View,
)
from rasp_anchor.language.sameness import identity
from rasp_anchor.language.values import Ints, Value, agree, is_ordinary_number


class Merging:
    """Each final node must hold `merged[node][the class of its draft]`, given that its operands do."""

    def __init__(self, graph: Graph, certificate: Certificate, selectors: Selectors) -> None:
        self.graph = graph
        self.certificate = certificate
        self.selectors = selectors
        self.drafts: dict[Node, Any] = {}  # of the nodes that have been checked

    def check(self, crowded: Collection[Copy]) -> None:
        """`crowded` are the copies of the draft that may select several positions."""
        graph, certificate = self.graph, self.certificate
        for node in graph.nodes:
            with step(node.name):
                draft = certificate.drafts.get(node)
                is_same = type(draft) is type(node) and self._same_node(node, draft, draft in crowded)
                require(is_same, "merging its values has changed it")
                self.drafts[node] = draft

        finals = {draft: node for node, draft in self.drafts.items()}
        for copy in crowded:
            with step(copy.name):
                require(copy in finals, "it may select several positions, and nothing checks that")
                self._check_crowding(finals[copy], copy)
        for check in certificate.checks:
            is_kept = any(self._same_check(final, check) for final in graph.checks)
            require(is_kept or self._cannot_fail(check, finals), f"nothing checks that {check.assumption}")
        same_output = self._same_values(graph.output, certificate.output)
        require(
            same_output and self._same_sum(graph.number, certificate.number), "merging has changed the output"
        )

    def _same_node(self, node: Any, draft: Any, is_crowded: bool) -> bool:
        if isinstance(node, Mean):
            same_terms = self._same_sum(node.source, draft.source) and self._same_selection(
                node.selection, draft.selection
            )
            return same_terms and (node.default, node.counting) == (draft.default, draft.counting)
        if isinstance(node, Curve):
            shape = ("knots", "signs", "slopes", "level")
            same_shape = all(np.array_equal(getattr(node, name), getattr(draft, name)) for name in shape)
            return same_shape and self._same_sum(node.source, draft.source)

        merged = self.certificate.merged[node]
        if not isinstance(node, Copy) and (merged < 0).any():
            return False
        match node:
            case Input():
                same_source = (node.source, node.table) == (draft.source, draft.table)
                return same_source and np.array_equal(node.codes, merged[draft.codes])
            case Steps():
                points = list(zip(node.points.tolist(), node.codes.tolist(), strict=True))
                wanted = zip(draft.points.tolist(), merged[draft.codes].tolist(), strict=True)
                in_order = bool((np.diff(node.points) >= 0).all())
                return in_order and set(points) == set(wanted) and self._same_sum(node.source, draft.source)
            case PairTable():
                rows, draft_rows = self._codes(node.rows, draft.rows)
                columns, draft_columns = self._codes(node.columns, draft.columns)
                return np.array_equal(
                    node.cells[np.ix_(rows, columns)], merged[draft.cells[np.ix_(draft_rows, draft_columns)]]
                )
        sources, draft_sources = self._codes(node.source, draft.source)
        held = np.append(sources, node.default)
        same_classes = held.min() >= 0 and np.array_equal(
            held, merged[np.append(draft_sources, draft.default)]
        )
        same_order = is_crowded or self._same_sum(node.order, draft.order)  # `_check_crowding` sees to that
        return bool(same_classes and same_order and self._same_selection(node.selection, draft.selection))

    def _codes(self, view: View, draft: View) -> tuple[Ints, Ints]:
        """The pairs of codes that a final view and a view of the draft can have together."""
        if is_constant(view) and is_constant(draft):
            return view.codes[:1], draft.codes[:1]
        if is_constant(view) and self.drafts.get(view.node) is not draft.node:
            draft_codes = np.unique(draft.codes)
            return view.codes[:1].repeat(len(draft_codes)), draft_codes
        require(self.drafts.get(view.node) is draft.node, "it reads another variable than before merging")
        merged = self.certificate.merged[view.node]
        codes, draft_codes = view.codes[merged[merged >= 0]], draft.codes[merged >= 0]
        firsts, _ = distinct([codes, draft_codes])
        return codes[firsts], draft_codes[firsts]

    def _same_values(self, view: View, draft: View) -> bool:
        codes, draft_codes = self._codes(view, draft)
        values, wanted = picked(view.values, codes), picked(draft.values, draft_codes)
        return list(map(identity, values)) == list(map(identity, wanted))

    def _same_sum(self, linear: Linear | None, draft: Linear | None) -> bool:
        if linear is None or draft is None:
            return linear is draft
        reals = tuple((self.drafts.get(real), factor) for real, factor in linear.reals)
        same_terms = (reals, linear.constant, linear.slack) == (draft.reals, draft.constant, draft.slack)
        same_count = len(linear.views) == len(draft.views)
        return same_terms and same_count and all(map(self._same_values, linear.views, draft.views))

    def _same_selection(self, selection: Selection, draft: Selection) -> bool:
        same_sizes = (selection.fewest, selection.most, len(selection.clauses)) == (
            draft.fewest,
            draft.most,
            len(draft.clauses),
        )
        return same_sizes and all(map(self._same_clause, selection.clauses, draft.clauses))

    def _same_clause(self, clause: Clause, draft: Clause) -> bool:
        a, b = clause.selected, draft.selected
        if isinstance(a, Ranked) and isinstance(b, Ranked):
            same_table = (
                a.equal == b.equal and np.array_equal(a.keys, b.keys) and np.array_equal(a.queries, b.queries)
            )
        else:
            same_table = np.array_equal(clause.table(), draft.table())
        sides = (clause.keys, draft.keys), (clause.queries, draft.queries)
        return same_table and all(np.array_equal(*self._codes(*side)) for side in sides)

    def _same_check(self, check: Check, draft: Check) -> bool:
        head = check.head and self.drafts.get(check.head)
        held = check.kind, check.assumption, check.pairs, check.most, len(check.probes), head
        wanted = draft.kind, draft.assumption, draft.pairs, draft.most, len(draft.probes), draft.head
        return held == wanted and all(map(self._same_sum, check.probes, draft.probes))

    def _cannot_fail(self, check: Check, finals: dict[Any, Node]) -> bool:
        """Whether the check is on values that no class which can occur has."""
        flags = probed(check.probes[0], self.certificate.output) if check.kind == "value" else None
        if flags is None:
            return False
        codes = flags.codes
        if flags.node in finals:
            codes = codes[self.certificate.merged[finals[flags.node]] >= 0]
        return not any(picked(flags.values, codes))

    def _check_crowding(self, node: Any, draft: Copy) -> None:
        """Several positions must be refused, unless their mean has the class of each of them."""
        checks = [
            check
            for check in self.graph.checks
            if check.head is node and check.kind == "width" and check.most == 1
        ]
        if any(not check.probes for check in checks):
            return
        alike: dict[Any, set[int]] = defaultdict(set)  # the codes that may be selected together
        if checks:
            probe = probed(checks[0].probes[0], node.source)
            require(probe, "its check reads something else than what it copies")
            assert probe
            readings, sources = self._codes(probe, draft.source)
            for reading, source in zip(picked(probe.values, readings), sources.tolist(), strict=True):
                if reading:
                    alike[reading].add(source)
        else:
            require(
                self.selectors.is_uniform(draft.selection, draft.source), "it may select different values"
            )
            alike = {source: {source} for source in self._codes(node.source, draft.source)[1].tolist()}
        require(self._orders_positions(node.order), "nothing makes one of several positions win")

        merged = self.certificate.merged[node].tolist()
        class_of_value = {identity(value): merged[code] for code, value in enumerate(draft.values)}
        for codes in alike.values():
            values = [draft.values[code] for code in codes]
            means = [mean for value in values for mean in _means_of_equals(value, draft.selection.most)]
            classes = {class_of_value.get(identity(value), -1) for value in values + means}
            are_equal = all(agree(value, values[0]) for value in values)
            require(
                are_equal and len(classes) == 1 and min(classes) >= 0, "a mean of several differs from a copy"
            )

    def _orders_positions(self, order: Linear | None) -> bool:
        if order is None or order.reals or len(order.views) != 1:
            return False
        [view] = order.views
        if not isinstance(view.node, Input) or view.node.source != "indices":
            return False
        return len(set(picked(view.values, view.codes[view.node.codes]))) == self.selectors.length


def _means_of_equals(value: Value, most: int) -> list[Value]:
    if value is NUMBER:
        return [value]
    require(is_ordinary_number(value), "several values that have no mean may be selected")
    widths = [2] if isinstance(value, int) else range(2, most + 1)  # whole numbers add exactly
    return [sum([value] * width) / width for width in widths]
