"""What has been shown about a program's expressions so far, and the tests that all kinds of claim share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.checking.lowering import numbers
from rasp_anchor.checking.lowering.cases import ANY, Cases, constant, holds, picked, probed, whole
from rasp_anchor.checking.lowering.numbers import Values, same_sum
from rasp_anchor.checking.lowering.selectors import Selectors, predicate_clauses
from rasp_anchor.checking.terms import require
from rasp_anchor.compiler.certificate import Certificate, Quantity
from rasp_anchor.compiler.graph import (
    NUMBER,
    Check,
    Copy,
    Input,
    Linear,
    Mean,
    Preference,
    Selection,
    Steps,
    View,
)
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.sameness import identity
from rasp_anchor.language.values import Value
from rasp_anchor.model.architecture import Architecture

OTHER_VALUE = "its value is not the program's"
OTHER_PAIRS = "it selects other pairs than the program does"


class Established:
    """The claims about the draft that have passed. Operands come before their readers."""

    def __init__(
        self, certificate: Certificate, vocab: Sequence[Value], architecture: Architecture, work: int
    ) -> None:
        self.certificate = certificate
        self.vocab = vocab
        self.architecture = architecture
        self.work = work
        self.cases = Cases(certificate.nodes, work)
        self.tokens = self._input("tokens", vocab)
        self.indices = self._input("indices", range(architecture.max_len))
        self.selectors = Selectors(self.cases, self.indices, architecture.causal)
        self.results: dict[int, Any] = {}  # by expression: what has been shown to be its value
        self.values: dict[Quantity, Values] = {}
        self.crowded: dict[Copy, None] = {}  # the copies that may select several positions
        self._shown: set[Quantity | Preference] = set()  # whose other form has been checked

    def _input(self, source: Any, values: Sequence[Value], table: int = 0) -> View:
        origin = self.certificate.nodes[0].origin
        return whole(
            Input(origin=origin, values=values, source=source, table=table, codes=np.arange(len(values)))
        )

    # What the operands are, in the form that their reader needs.

    def view(self, expr: Expr) -> View:
        return self.as_view(self.results[id(expr)])

    def real(self, expr: Expr) -> tuple[Linear, View, Values]:
        result = self.results[id(expr)]
        if isinstance(result, Quantity):
            return result.linear, result.kind, self.values[result]
        return numbers.from_view(result)

    def selection(self, expr: Expr) -> Selection:
        result = self.results[id(expr)]
        if not isinstance(result, Preference):
            return result  # type: ignore[no-any-return]
        winner, selection = self.certificate.winners[result]
        if result not in self._shown:
            at_winner, _ = predicate_clauses(rasp.Comparison.EQ, self.indices, winner)
            require(self.is_copy(winner, result.among, self.indices, -1, result.order), OTHER_VALUE)
            require(self.selectors.equivalent(selection.clauses, [at_winner]), OTHER_PAIRS)
            self._shown.add(result)
        return selection

    def as_view(self, result: Any) -> View:
        """A number's discrete form. Its staircase must have a point for every value that it can take."""
        if not isinstance(result, Quantity):
            return result  # type: ignore[no-any-return]
        level: Any = result.level
        view: Any = result.view
        if result in self._shown:
            return view  # type: ignore[no-any-return]
        steps = level.node
        values = self.values[result]
        by_point = picked(level.values, level.codes[steps.codes])
        same_sum(steps.source, [(result.linear, 1)], -steps.shift)
        require(
            np.array_equal(steps.points, np.array(by_point, np.float64) - steps.shift), "a point is misplaced"
        )
        listed = set(map(identity, by_point))
        require(
            all(identity(value) in listed for value in values.all(4 * self.work)),
            "a value of a mean is missing",
        )

        def value(number: Value, kind: Value) -> Value:
            return number if kind is NUMBER else kind

        def by_width(count: View) -> bool:
            """A count may stand in for a number's type, since not every value occurs at every width."""
            possible = {
                width: set(map(identity, found)) for width, found in values.list_within(4 * self.work).items()
            }
            return self.cases.follows(
                view,
                [level, result.kind, count],
                lambda number, kind, width: (
                    value(number, kind) if identity(number) in possible.get(width, ()) else ANY
                ),
            )

        is_right = self.cases.follows(view, [level, result.kind], value)
        require(
            is_right or any(map(by_width, self.counts(values.selection))),
            "its discrete form is not its value",
        )
        self._shown.add(result)
        return view  # type: ignore[no-any-return]

    # Positions and lengths, and the checks that guard them.

    def positions(self, table: int | None) -> View:
        sizes = self.architecture.position_ids
        if not sizes:
            return self.indices
        require(table in range(len(sizes)), "the model does not have these positions")
        return self._input("position_ids", range(sizes[table or 0]), table or 0)

    def flags(self, checks: Sequence[Check]) -> View:
        """A view that is not 0 where an expression's own check refuses the input."""
        probes = [probed(check.probes[0], self.tokens) for check in checks if check.kind == "value"]
        return next(filter(None, probes), constant(0, self.tokens))

    def lengths(self) -> list[View]:
        require(
            not self.architecture.causal or self.architecture.max_len == 1, "a causal model has no length"
        )
        everything = [selection for selection, _ in self.certificate.counts if not selection.clauses]
        return [view for selection in everything[:1] for view in self.counts(selection)]

    def constant_size(self, expr: Expr, checks: Sequence[Check]) -> int:
        """The length of a constant S-op or selector. Inputs of any other length must be refused."""
        size = len(expr.value)
        flags = self.flags(checks)
        refuses = View(flags.node, flags.codes, [bool(round(flag)) for flag in flags.values])
        is_checked = any(
            self.cases.follows(refuses, [length], lambda n: n != size) for length in self.lengths()
        )
        require(is_checked, "nothing checks the input's length")
        return size

    # What a head computes.

    def counts(self, selection: Selection | None) -> list[View]:
        counts = self.certificate.counts
        return [view for counted, view in counts if counted is selection and self.is_count(view, counted)]

    def is_count(self, view: View, selection: Selection) -> bool:
        fewest, most = self.selectors.widths(selection)
        if fewest == most and self.cases.same(view, constant(most, self.tokens)):
            return True
        steps = view.node
        if not isinstance(steps, Steps) or len(steps.source.reals) != 1:
            return False
        share, _ = steps.source.reals[0]
        if not isinstance(share, Mean) or (share.selection, share.counting, share.default) != (
            selection,
            True,
            1,
        ):
            return False
        same_sum(share.source, [])
        same_sum(steps.source, [(Linear(reals=((share, 1.0),)), 1)])
        counts = list(range(selection.fewest, selection.most + 1))
        is_placed = np.array_equal(steps.points, 1 / (np.array(counts) + 1))
        return is_placed and bool(holds(view, view.codes[steps.codes], counts, np.arange(len(counts))).all())

    def is_copy(
        self, view: View, selection: Selection, source: Any, default: Value, order: Linear | None = None
    ) -> bool:
        """`source` is a view or an expression. With an `order`, several positions may be selected."""
        if self.selectors.widths(selection)[1] == 0 and self.cases.same(view, constant(default, self.tokens)):
            return True
        node = view.node
        if (
            not isinstance(node, Copy)
            or node.selection is not selection
            or (order and node.order is not order)
        ):
            return False
        if selection.most > 1 and not order:
            self.crowded[node] = None
        copied = View(node.source.node, node.source.codes, node.values)
        has_default = selection.fewest > 0 or identity(node.values[node.default]) == identity(default)
        wanted = source if isinstance(source, View) else self.view(source)
        return has_default and self.cases.same(copied, wanted) and self.cases.same(view, whole(node))
