"""The functions of one or two variables that the search can write as a formula."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations, permutations
from typing import Any

import numpy as np

from rasp_anchor.analysis.decompile import costs
from rasp_anchor.analysis.decompile.columns import (
    NOT_A_NUMBER,
    Cells,
    Column,
    Formula,
    Levels,
    Sheet,
    is_quantity,
)
from rasp_anchor.analysis.decompile.encoding import crossed
from rasp_anchor.analysis.decompile.terms import Term, TermMaker
from rasp_anchor.language.values import Value

_MODULI = range(2, 13)
_MOST_TUPLES = 150  # combinations of two variables' values

# Each with whether the order of its operands matters.
_ARITHMETIC: dict[str, tuple[Callable[[Any, Any], Any], bool]] = {
    "{} + {}": (np.add, False),
    "{} - {}": (np.subtract, True),
    "abs({} - {})": (lambda a, b: abs(a - b), False),
    "max({}, {})": (np.maximum, False),
    "min({}, {})": (np.minimum, False),
    "{} * {}": (np.multiply, False),
}


class Features:
    """Of some columns, in some cells. `values` are any others that terms will have to give."""

    def __init__(
        self, sheet: Sheet, columns: Sequence[Column], cells: Cells, values: Sequence[Value] = ()
    ) -> None:
        columns = [_as_numbers(sheet, column, cells) for column in columns]
        levels = Levels([False, True, *values, *(value for column in columns for value in column.values)])
        self._sheet = sheet
        self.make = TermMaker(sheet, levels, cells)
        self.plain = [term for term in map(self.make.plain, columns) if term.codes.any()]

    @cached_property
    def comparisons(self) -> list[Term]:
        return [test for both in combinations(self.plain, 2) for test in self._compared(*both)]

    def equalities(self, columns: Collection[Column]) -> list[Term]:
        among = [term for term in self.plain if term.columns[0] in columns]
        return [self.make.flag("{} == {}", [a, b], a.levels == b.levels) for a, b in combinations(among, 2)]

    @cached_property
    def pairs(self) -> list[Term]:
        arithmetic = [term for both in combinations(self.plain, 2) for term in self._combined(*both)]
        return [*self.comparisons, *arithmetic, *self._balances()]

    def sums(self) -> list[Term]:
        numbers = [
            term
            for term in self.plain
            if term.columns[0].is_numeric and term.columns[0] not in self._sheet.places
        ]
        return [
            term
            for both in combinations(numbers, 2)
            for term in self._combined(*both, ("{} + {}", "{} - {}"))
        ]

    def nested(self, inner: Iterable[Term], others: Sequence[Term]) -> Iterator[Term]:
        """Functions of one of these terms and one of the `others`."""
        for term in inner:
            for other in others:
                yield from self._compared(term, other)
                yield from self._combined(term, other)

    def tuples(self) -> Iterator[Term]:
        """Two variables side by side, for a function that has no formula. Their levels are only codes."""
        for first, second in combinations(self.plain, 2):
            if (first.codes.max() + 1) * (second.codes.max() + 1) <= _MOST_TUPLES:
                levels = NOT_A_NUMBER + crossed(first.codes, second.codes)
                yield self.make.apply("({}, {})", [first, second], levels, 3 * costs.OPERATION)

    def coarser(self, term: Term) -> Iterator[Term]:
        """Remainders and quotients."""
        if term.is_numeric and (term.levels == term.levels.round()).all():
            for modulus in _MODULI[: max(0, term.codes.max() - 1)]:
                yield self.make.apply(f"{{}} % {modulus}", [term], term.levels % modulus, costs.TEST)
                yield self.make.apply(f"{{}} // {modulus}", [term], term.levels // modulus, costs.TEST)

    def _compared(self, first: Term, second: Term) -> list[Term]:
        tests = [self.make.flag("{} == {}", [first, second], first.levels == second.levels)]
        if all(map(_is_a_number, (first, second))) or all(map(_is_text, (first, second))):
            for a, b in permutations((first, second)):
                # An equality that does as well is plainer.
                tests.append(self.make.flag("{} > {}", [a, b], a.levels > b.levels, costs.OPERATION))
        return [test for test in tests if test.levels.min() < test.levels.max()]

    def _combined(self, first: Term, second: Term, templates: Iterable[str] = _ARITHMETIC) -> Iterator[Term]:
        if not (_is_a_number(first) and _is_a_number(second)):
            return
        for template in templates:
            function, is_ordered = _ARITHMETIC[template]
            for a, b in [(first, second), (second, first)][: 1 + is_ordered]:
                levels = function(a.levels, b.levels).round(9)
                if abs(levels).max() < NOT_A_NUMBER:
                    cost = costs.PRODUCT if function is np.multiply else costs.OPERATION
                    yield self.make.apply(template, [a, b], levels, cost)

    def _balances(self) -> Iterator[Term]:
        """How far a count is ahead of the other positions.

        A head averages over the positions in view, so it knows their number even if no edge brings the index.
        """
        index = self.make.plain(self._sheet.indices)
        for term in self.plain if self._sheet.causal else []:
            head = term.columns[0].head
            if head and head.role == "count":
                yield self.make.apply(
                    "2 * {} - {}", [term, index], 2 * term.levels - index.levels, costs.OPERATION
                )


def _as_numbers(sheet: Sheet, column: Column, cells: Cells) -> Column:
    """If it holds only numbers in these cells, the same with a number for the rest, for arithmetic."""
    if column.is_numeric or not column.operands:
        return column
    met = [column.values[code] for code in np.unique(column.codes[cells])]
    if len(met) < 3 or not all(type(value) is int and is_quantity(value) for value in met):
        return column
    text = f"{column.symbol} if isinstance({column.symbol}, int) else {min(0, *met) - 1}"
    return sheet.mapped(Formula(text, (column,), costs.CONSTANT))


def _is_a_number(term: Term) -> bool:
    """Everywhere, and not only in the cells, since the program will run at every position."""
    return term.is_numeric and (term.cost > 0 or term.columns[0].is_numeric)


def _is_text(term: Term) -> bool:
    return not term.cost and term.columns[0].is_ordered and not term.columns[0].is_numeric
