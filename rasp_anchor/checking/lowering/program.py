"""Checking each expression's claim, given that those of its operands are true.

A claim about an S-op says that, on every input that passes the graph's checks, the interpreter does not raise
and its value at each position is the claimed one. A claim about a selector says the same of each pair.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.checking.lowering import numbers
from rasp_anchor.checking.lowering.cases import ANY, Cases, constant, distinct, holds, picked, probed, whole
from rasp_anchor.checking.lowering.merging import Merging
from rasp_anchor.checking.lowering.numbers import TooMany, Values, same_sum
from rasp_anchor.checking.lowering.selectors import Selectors, predicate_clauses, same_pairs
from rasp_anchor.checking.terms import Unproved, require, step
from rasp_anchor.compiler.certificate import Certificate, Claim, Digits, Quantity
from rasp_anchor.compiler.graph import (
    NUMBER,
    Check,
    Clause,
    Copy,
    Graph,
    Input,
    Linear,
    Mean,
    Preference,
    Ranked,
    Selection,
    Steps,
    View,
)
from rasp_anchor.language.origin import Expr, Pick, operands, origins, pick_of, walk
from rasp_anchor.language.sameness import identity
from rasp_anchor.language.values import Value, agree, is_number, is_ordinary_number
from rasp_anchor.model.architecture import Architecture

_RAISES = object()
_OTHER_VALUE = "its value is not the program's"
_OTHER_PAIRS = "it selects other pairs than the program does"
_CONNECTIVES = {
    rasp.SelectorAnd: np.logical_and,
    rasp.SelectorOr: np.logical_or,
    rasp.SelectorNot: np.logical_not,
}


def validate(
    root: Expr,
    graph: Graph,
    certificate: Certificate,
    vocab: Sequence[Value],
    architecture: Architecture,
    work: int,
) -> None:
    """Show that the graph computes the program, or raise `Unproved`. `work` bounds the cases of one step."""
    try:
        checker = _Checker(certificate, vocab, architecture, work)
        names = origins(root)
        for expr in walk(root):
            with step(names[id(expr)].name):
                checker.check(expr, certificate.claims[id(expr)])
        with step("the output"):
            checker.check_output(root)
        checker.check_widths()
        Merging(graph, certificate, checker.selectors).check(checker.crowded)
    except TooMany:
        raise Unproved("a number has too many values to list") from None
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise Unproved(f"its certificate is malformed ({error!r})") from None


class _Checker:
    """Checks the claims about the draft, operands first."""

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

    def check(self, expr: Expr, claim: Claim) -> None:
        made: Any = claim.made
        kept: Any = claim.kept
        require(set(claim.checks) <= set(self.certificate.checks), "its checks are not the graph's")
        if isinstance(expr, rasp.Selector):
            self._selector(expr, made, claim.checks)
        elif isinstance(made, Quantity):
            self.values[made] = self._quantity(expr, made)
        else:
            require(self._is_value(expr, made, claim), _OTHER_VALUE)

        if kept is not made and isinstance(kept, Quantity):
            same_sum(kept.linear, [(made.linear, 1)])
            require(self.cases.same(kept.kind, made.kind), _OTHER_VALUE)
            self.values[kept] = self.values[made]
        elif kept is not made:
            require(self.cases.same(kept, self._as_view(made)), "its named variable is not its value")
        self.results[id(expr)] = kept

    def check_output(self, root: Expr) -> None:
        output, number = self.certificate.output, self.certificate.number
        if number is not None:
            linear, kind, _ = self._real(root)
            same_sum(number, [(linear, 1)])
            require(rasp.is_numerical(root) and self.cases.same(output, kind), _OTHER_VALUE)
            return
        view = self._view(root)
        wanted, held = next(self.cases.of([view], [output]), [])
        pairs = zip(picked(output.values, held), picked(view.values, wanted), strict=True)
        require(all(identity(a) == identity(b) or agree(a, b) for a, b in pairs), _OTHER_VALUE)

    def check_widths(self) -> None:
        """What each head's selection says of its width must follow from its clauses, or be checked."""
        promises = {
            (check.head, check.most)
            for check in self.certificate.checks
            if check.kind == "width" and not check.probes
        }
        for node in self.certificate.nodes:
            if isinstance(node, Copy | Mean):
                selection = node.selection
                fewest, most = self.selectors.widths(selection)
                holds_most = most <= selection.most or (node, selection.most) in promises
                require(
                    selection.fewest <= fewest and holds_most,
                    f"{node.name}: it may select more or fewer positions",
                )

    # What the operands are, in the form that their reader needs.

    def _view(self, expr: Expr) -> View:
        return self._as_view(self.results[id(expr)])

    def _real(self, expr: Expr) -> tuple[Linear, View, Values]:
        result = self.results[id(expr)]
        if isinstance(result, Quantity):
            return result.linear, result.kind, self.values[result]
        return numbers.from_view(result)

    def _selection(self, expr: Expr) -> Selection:
        result = self.results[id(expr)]
        if not isinstance(result, Preference):
            return result  # type: ignore[no-any-return]
        winner, selection = self.certificate.winners[result]
        if result not in self._shown:
            at_winner, _ = predicate_clauses(rasp.Comparison.EQ, self.indices, winner)
            require(self._is_copy(winner, result.among, self.indices, -1, result.order), _OTHER_VALUE)
            require(self.selectors.equivalent(selection.clauses, [at_winner]), _OTHER_PAIRS)
            self._shown.add(result)
        return selection

    def _as_view(self, result: Any) -> View:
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
            is_right or any(map(by_width, self._counts(values.selection))),
            "its discrete form is not its value",
        )
        self._shown.add(result)
        return view  # type: ignore[no-any-return]

    # S-ops that are discrete.

    def _is_value(self, expr: Expr, view: View, claim: Claim) -> bool:
        same = self.cases.same
        match expr:
            case rasp.TokensType():
                return same(view, self.tokens)
            case rasp.IndicesType():
                return same(view, self._positions(expr.annotations.get("position_table")))
            case rasp.Full():
                return same(view, constant(expr.fill, self.tokens))
            case rasp.LengthType():
                return any(same(view, length) for length in self._lengths())
            case rasp.ConstantSOp():
                size = self._constant_size(expr, claim.checks)
                return self.cases.follows(
                    view, [self._positions(None)], lambda i: expr.value[i] if i < size else ANY
                )
            case rasp.Map() | rasp.SequenceMap():
                return self._is_function(view, expr.f, list(map(self._view, operands(expr))), claim.checks)
            case rasp.SelectorWidth() if claim.digits:
                return self._is_sum_by_digits(view, self._selection(expr.selector), claim.digits)
            case rasp.SelectorWidth():
                return self._is_count(view, self._selection(expr.selector))
            case rasp.Aggregate():
                picks = self.results[id(expr.selector)]
                is_plain = self.certificate.winners.get(picks, (None, None))[1] is getattr(
                    view.node, "selection", ANY
                )
                if isinstance(picks, Preference) and not is_plain:
                    return self._is_copy(view, picks.among, expr.sop, expr.default, picks.order)
                return self._is_copy(view, self._selection(expr.selector), expr.sop, expr.default)
        return False

    def _positions(self, table: int | None) -> View:
        sizes = self.architecture.position_ids
        if not sizes:
            return self.indices
        require(table in range(len(sizes)), "the model does not have these positions")
        return self._input("position_ids", range(sizes[table or 0]), table or 0)

    def _flags(self, checks: Sequence[Check]) -> View:
        """A view that is not 0 where an expression's own check refuses the input."""
        probes = [probed(check.probes[0], self.tokens) for check in checks if check.kind == "value"]
        return next(filter(None, probes), constant(0, self.tokens))

    def _is_function(self, view: View, function: Any, given: list[View], checks: Sequence[Check]) -> bool:
        """The view has the function's result, and the input is refused just where that raises."""

        def call(*arguments: Value) -> Value:
            try:
                has_none = (
                    arguments[0] is None if len(arguments) == 1 else None in arguments
                )  # as tracr tests
                return None if has_none else function(*arguments)
            except Exception:
                return _RAISES

        flags = self._flags(checks)
        for *codes, held, flagged in self.cases.of(given, [view, flags]):
            firsts, which = distinct(codes)
            results = list(
                map(call, *(picked(a.values, code[firsts]) for a, code in zip(given, codes, strict=True)))
            )
            raises = np.array([result is _RAISES for result in results])[which]
            refused = np.array(flags.values).round()[flagged] != 0
            if np.array_equal(raises, refused) and (raises | holds(view, held, results, which)).all():
                return True
        return False

    def _lengths(self) -> list[View]:
        require(
            not self.architecture.causal or self.architecture.max_len == 1, "a causal model has no length"
        )
        everything = [selection for selection, _ in self.certificate.counts if not selection.clauses]
        return [view for selection in everything[:1] for view in self._counts(selection)]

    def _constant_size(self, expr: Expr, checks: Sequence[Check]) -> int:
        """The length of a constant S-op or selector. Inputs of any other length must be refused."""
        size = len(expr.value)
        flags = self._flags(checks)
        refuses = View(flags.node, flags.codes, [bool(round(flag)) for flag in flags.values])
        is_checked = any(
            self.cases.follows(refuses, [length], lambda n: n != size) for length in self._lengths()
        )
        require(is_checked, "nothing checks the input's length")
        return size

    def _counts(self, selection: Selection | None) -> list[View]:
        counts = self.certificate.counts
        return [view for counted, view in counts if counted is selection and self._is_count(view, counted)]

    def _is_count(self, view: View, selection: Selection) -> bool:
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

    def _is_sum_by_digits(self, view: View, selection: Selection, digits: Digits) -> bool:
        """One number is less than another if, at one digit, it is less and all before that are equal."""
        comparison = digits.comparison
        require(
            comparison in selection.clauses and self._compares_digits(digits), "its digits are not its keys'"
        )
        clauses = [clause for clause in selection.clauses if clause is not comparison]
        parts = zip(digits.keys, digits.queries, digits.counts, strict=True)
        for place, (keys, queries, (counted, count)) in enumerate(parts, start=1):
            order = (
                rasp.Comparison.LEQ if digits.inclusive and place == len(digits.keys) else rasp.Comparison.LT
            )
            decides, _ = predicate_clauses(order, keys, queries)
            require(self.selectors.equivalent(counted.clauses, [*clauses, decides]), _OTHER_PAIRS)
            require(self._is_count(count, counted), _OTHER_VALUE)
            clauses.append(predicate_clauses(rasp.Comparison.EQ, keys, queries)[0])
        fewest, most = self.selectors.widths(selection)
        return self._is_total(view, [count for _, count in digits.counts], fewest, most)

    def _compares_digits(self, digits: Digits) -> bool:
        base = 1 + max(max(view.values) for view in [*digits.keys, *digits.queries])
        ranks = []
        codes = []
        for view, sides in (
            (digits.comparison.queries, digits.queries),
            (digits.comparison.keys, digits.keys),
        ):
            code, *digit_codes = next(self.cases.of([view], sides), [])
            by_digit = [np.array(side.values)[code] for side, code in zip(sides, digit_codes, strict=True)]
            ranks.append(np.ravel_multi_index(by_digit, (base,) * len(sides)))
            codes.append(code)
        queries, keys = ranks
        by_digits = Clause(self.tokens, self.tokens, Ranked(keys, queries + digits.inclusive, equal=False))
        return same_pairs(digits.comparison, codes, by_digits, [np.arange(len(side)) for side in ranks])

    def _is_total(self, view: View, counts: list[View], fewest: int, most: int) -> bool:
        """Whether the view is the counts' sum wherever that can occur. Partial sums are found as tables."""
        if len(counts) > 2 and hasattr(view.node, "cells"):
            halves = {}
            middle = len(counts) // 2
            for operand, half in itertools.product(view.node.operands(), (counts[:middle], counts[middle:])):
                if self._is_total(whole(operand), half, 0, most):  # type: ignore[arg-type]
                    halves[id(half[0])] = whole(operand)  # type: ignore[arg-type]
            counts = list(halves.values()) if len(halves) == 2 else counts
        return self.cases.follows(
            view, counts, lambda *parts: sum(parts) if fewest <= sum(parts) <= most else ANY
        )

    def _is_copy(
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
        wanted = source if isinstance(source, View) else self._view(source)
        return has_default and self.cases.same(copied, wanted) and self.cases.same(view, whole(node))

    # S-ops that are real numbers.

    def _quantity(self, expr: Expr, claimed: Quantity) -> Values:
        if isinstance(expr, rasp.Aggregate):
            return self._mean(expr, claimed)
        require(isinstance(expr, rasp.Map | rasp.SequenceMap), _OTHER_VALUE)
        reals = {id(operand): self._real(operand) for operand in operands(expr)}
        linears, kinds, values = zip(*(reals[id(operand)] for operand in operands(expr)), strict=True)
        require(
            [value is NUMBER or value is None for kind in kinds for value in kind.values],
            "an operand is no number",
        )
        is_kind = self.cases.follows(claimed.kind, kinds, lambda *given: None if None in given else NUMBER)
        require(is_kind, "it is None in other places than the program")
        *factors, shift = claimed.weights
        slack = same_sum(claimed.linear, list(zip(linears, factors, strict=True)), shift)
        return numbers.of_linear_function(expr.f, values, claimed.weights, slack)

    def _mean(self, expr: Expr, claimed: Quantity) -> Values:
        """The node may leave out a constant, which its readers add."""
        selection = self._selection(expr.selector)
        source, kind, values = self._real(expr.sop)
        [(node, factor)] = claimed.linear.reals
        centre = claimed.linear.constant
        require(isinstance(node, Mean) and factor == 1 and not claimed.linear.views, _OTHER_VALUE)
        assert isinstance(node, Mean)
        require(node.selection is selection and selection.most > 0 and not node.counting, _OTHER_PAIRS)
        same_sum(node.source, [(source, 1)], -centre)
        require(
            claimed.linear.slack >= 2.0**-52 * selection.most * abs(centre), "it forgets how Python rounds"
        )
        default_kind = NUMBER if is_number(expr.default) else expr.default
        if selection.fewest == 0:
            is_default = default_kind is not NUMBER or identity(claimed.when_empty) == identity(expr.default)
            require(is_default and is_ordinary_number(claimed.when_empty), "its default is not the program's")
            same_sum(Linear(constant=node.default), [(Linear(constant=claimed.when_empty), 1)], -centre)
        require(self._is_kind(claimed.kind, selection, kind, default_kind), "it is no number in other places")
        return numbers.of_means(values, selection, claimed.when_empty)

    def _is_kind(self, view: View, selection: Selection, source: View, default: Value) -> bool:
        """Where a mean is a number. If its source always is one, only an empty row can be something else."""
        always_number = constant(NUMBER, self.tokens)
        if self.cases.same(source, always_number):
            never_other = default is NUMBER or self.selectors.widths(selection)[0] > 0
            if never_other and self.cases.same(view, always_number):
                return True
            for count in self._counts(selection):
                if self.cases.follows(view, [count], lambda width: NUMBER if width else default):
                    return True
        return self._is_copy(view, selection, source, default)

    # Selectors.

    def _selector(self, expr: Expr, claimed: Any, checks: Sequence[Check]) -> None:
        selectors = self.selectors
        if pick := pick_of(expr):
            self._pick(pick, claimed)
        elif isinstance(expr, rasp.Select):
            selected, raises = predicate_clauses(
                expr.predicate, self._view(expr.keys), self._view(expr.queries)
            )
            require(selectors.equivalent(claimed.clauses, [selected]), _OTHER_PAIRS)
            if raises:
                require(
                    any(self._refuses(check, raises) for check in checks), "nothing checks where it raises"
                )
        elif isinstance(expr, rasp.ConstantSelector):
            size = self._constant_size(expr, checks)
            indices = self._positions(None)
            places = View(indices.node, indices.codes.clip(max=size - 1), range(size))
            require(
                selectors.equivalent(claimed.clauses, [Clause(places, places, np.array(expr.value, bool))]),
                _OTHER_PAIRS,
            )
        else:
            given = list(map(self._selection, operands(expr)))
            clauses = [selection.clauses for selection in given]
            connective = _CONNECTIVES[type(expr)]
            if connective is np.logical_and:
                require(selectors.is_conjunction(claimed.clauses, *clauses), _OTHER_PAIRS)
            else:
                require(selectors.combines(claimed.clauses, clauses, connective), _OTHER_PAIRS)
            selectors.learn(claimed, given, connective)

    def _refuses(self, check: Check, raises: Clause) -> bool:
        """Whether the check refuses just the inputs that hold a pair on which the predicate raises."""
        if check.kind != "pair":
            return False
        keys, queries = (probed(probe, self.tokens) for probe in check.probes)
        if keys is None or queries is None:
            return False
        pairs = set(check.pairs)
        refused = np.array(
            [[(round(key), round(query)) in pairs for key in keys.values] for query in queries.values]
        )
        return self.selectors.same_clause(Clause(keys, queries, refused), raises)

    def _pick(self, pick: Pick, claimed: Preference) -> None:
        """The order must rise as `by` gets worse, and among equals as the index grows."""
        by = self._view(pick.by)
        has_a_value = Clause(by, constant(None, by), np.array([[value is not None for value in by.values]]))
        among = self._selection(pick.among)
        require(
            self.selectors.is_conjunction(claimed.among.clauses, among.clauses, [has_a_value]), _OTHER_PAIRS
        )
        if all(value is not None for value in by.values):
            self.selectors.learn(claimed.among, [among], lambda selected: selected)
        if claimed.order is None:
            require(claimed.among.most <= 1, "nothing makes one of several positions win")
            return
        present = [value for value in by.values if value is not None]
        best_first = sorted(set(present), reverse=pick.greatest)
        require([a < b or b < a for a, b in itertools.pairwise(best_first)], "its values have no order")
        rank = {value: place for place, value in enumerate(best_first)}
        terms = claimed.order.views
        codes, indices, *term_codes = next(self.cases.of([by, self.indices], terms), [])
        ranks = np.array([-1 if value is None else rank[value] for value in by.values])[codes]
        order = sum(np.array(term.values)[code] for term, code in zip(terms, term_codes, strict=True))
        places = ranks * len(self.indices.values) + indices
        by_place = np.unique(np.column_stack([places, order])[ranks >= 0], axis=0)
        require(
            (np.diff(by_place, axis=0) > 0).all() and not claimed.order.reals, "it prefers another position"
        )
