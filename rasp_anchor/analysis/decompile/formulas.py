"""Fitting a short function: a formula where one fits, a table otherwise, and a few exceptions to either."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, permutations
from typing import Any

import numpy as np

from rasp_anchor.analysis.decompile.columns import NOT_A_NUMBER, Cells, Column, Formula, Levels, Sheet
from rasp_anchor.analysis.decompile.encoding import partition
from rasp_anchor.analysis.decompile.terms import UNSET, Term, TermMaker, escaped
from rasp_anchor.language.values import Bools, Floats, Ints, Value

_NEARLY_ALL = 0.997
_PLAIN = 1.45  # the cost of a formula that no other could much improve on
_LONG = 4.0
_MOST_EXCEPTIONS = 3
_MOST_IN_TRIPLES = 8  # columns
_MODULI = range(2, 13)

# Each with whether the order of its operands matters.
_ARITHMETIC: dict[str, tuple[Callable[[Any, Any], Any], bool]] = {
    "{} + {}": (np.add, False),
    "{} - {}": (np.subtract, True),
    "abs({} - {})": (lambda a, b: abs(a - b), False),
    "max({}, {})": (np.maximum, False),
    "min({}, {})": (np.minimum, False),
    "{} * {}": (np.multiply, False),
}


@dataclass(frozen=True, eq=False)
class Fitted:
    formula: Formula
    columns: tuple[Column, ...]  # those of the given ones that it reads
    is_right: Bools


class Fitter:
    """Functions from `columns`, in some cells, to the values `wanted` there."""

    def __init__(
        self,
        sheet: Sheet,
        columns: Sequence[Column],
        cells: Cells,
        wanted: tuple[Sequence[Value], Ints],
        price: Callable[[Sequence[Column]], float],
        error_cost: float,
    ) -> None:
        """`wanted` is values, and an index into them for each cell. Getting all wrong costs `error_cost`."""
        self._error_cost = error_cost
        self._enough = 1 - 0.3 / error_cost  # no longer function could make up for its length
        values, codes = wanted
        self._price = price
        self._levels = Levels([False, True, *values, *(value for each in columns for value in each.values)])
        self._flags = self._levels.of([False, True])
        self._wanted = self._levels.of(values)[codes]
        self._make = TermMaker(sheet, self._levels, self._wanted)
        plain = (self._make.plain(column, cells) for column in columns)
        self._terms = [term for term in plain if term.codes.any()]
        self._everywhere = np.ones(len(codes), bool)

    def best(self) -> Fitted:
        """The function with the least sum of length and errors."""
        found = self._with_exceptions(self._best(self._simple(self._everywhere)))
        for rules in (self._of_one, self._of_two, self._of_three):
            if self._is_right(found).mean() < self._enough or found.cost > _PLAIN:
                rule = self._best([found, *filter(self._is_worth_reading, rules(self._everywhere))])
                found = found if rule is found else self._with_exceptions(rule)
        found = self._guarded(found)
        return Fitted(found.write(), found.columns, self._is_right(found))

    def relabelled(self) -> Formula:
        """A function of all the columns, one or two, that parts the cells as the wanted values do."""
        results, classes = self._make.wanted_codes
        if len(self._terms) == 1 and len(results) == 2:
            return self._make.test_of(self._terms[0], classes != np.bincount(classes).argmax()).write()
        terms = self._terms if len(self._terms) == 1 else self._pairs
        coarser = [each for term in terms for each in self._coarser(term)]
        for term in [*terms, *coarser]:
            if partition(term.codes) == partition(classes):
                return term.write()
        return self._make.table(self._terms, self._everywhere).write()

    def _is_right(self, term: Term) -> Bools:
        is_right: Bools = abs(term.levels - self._wanted) < 1e-7
        return is_right if term.memorised is None else is_right & ~term.memorised

    def _is_worth_reading(self, term: Term) -> bool:
        """A long table that is often wrong explains nothing."""
        return term.cost <= _LONG or bool(self._is_right(term).mean() > 0.85)

    def _best(self, terms: Iterator[Term] | Sequence[Term], where: Bools | None = None) -> Term:
        def loss(term: Term) -> float:
            is_wrong = ~self._is_right(term)
            errors = np.count_nonzero(is_wrong if where is None else is_wrong & where) / len(is_wrong)
            return self._error_cost * errors + term.cost + self._price(term.columns)

        return min(terms, key=loss)

    def _with_exceptions(self, rule: Term) -> Term:
        for _ in range(_MOST_EXCEPTIONS):
            is_wrong = ~self._is_right(rule)
            if 1 - is_wrong.mean() >= self._enough:
                break
            options = [rule]
            for test in self._marking(is_wrong):
                where = test.levels == self._flags[1]
                options.append(self._make.choice(test, self._best(self._simple(where), where), rule))
            mended = self._best(options)
            if mended is rule:
                break
            rule = mended
        return rule

    def _guarded(self, rule: Term) -> Term:
        """If one of two equalities always holds, claim no answer where neither does."""
        if not rule.branches or not rule.branches[0].is_equality:
            return rule
        test, then, otherwise = rule.branches
        for other in (each for each in self._comparisons if each.is_equality and each is not test):
            is_known = set(other.columns) <= set(rule.columns)
            if is_known and (np.maximum(test.levels, other.levels) == self._flags[1]).mean() > _NEARLY_ALL:
                unset = replace(self._make.constant(0), write=lambda: Formula(repr(UNSET)))
                either = self._make.choice(test, then, self._make.choice(other, otherwise, unset))
                template = f"None if {{0}} == {UNSET!r} else {{0}}"
                return self._make.apply(template, [self._make.as_column(either)], rule.levels, 0)
        return rule

    def _marking(self, is_wrong: Bools) -> list[Term]:
        """The few tests that best single out these cells."""
        tests = list(self._comparisons)
        for term in self._terms:
            commonest = _mode(term.levels[is_wrong])
            equals = "{} == " + escaped(self._make.literal(commonest))
            tests.append(self._make.flag(equals, [term], term.levels == commonest))
            usual = _mode(term.levels)
            differs = "{} != " + escaped(self._make.literal(usual))
            tests.append(self._make.flag(differs, [term], term.levels != usual))

        def excess(test: Term) -> float:
            holds = test.levels == self._flags[1]
            return float((holds & is_wrong).sum() ** 2 / max(holds.sum(), 1))

        return [test for test in sorted(tests, key=excess, reverse=True)[:5] if excess(test)]

    def _simple(self, where: Bools) -> Iterator[Term]:
        """A constant, or a column plus a constant."""
        yield self._make.constant(_mode(self._wanted[where]))
        for term in self._terms:
            yield term
            offset = _mode((self._wanted - term.levels)[where].round(9))
            if term.is_numeric and 0 < abs(offset) < NOT_A_NUMBER / 2:
                yield self._make.apply(f"{{}} {self._make.signed(offset)}", [term], term.levels + offset, 0.5)

    def _of_one(self, where: Bools) -> Iterator[Term]:
        for term in self._terms:
            yield from self._functions_of(term, where)
            for base in self._bases:
                yield self._make.added(base, [term], where)

    def _of_two(self, where: Bools) -> Iterator[Term]:
        yield from self._pairs
        for pair in self._telling_pairs[:4]:
            yield from self._functions_of(pair, where)
        for both in combinations(self._terms, 2):
            yield self._make.table(both, where)
            yield from self._linear(*both)
            for base in self._bases:
                yield self._make.added(base, both, where)

    def _of_three(self, where: Bools) -> Iterator[Term]:
        if len(self._terms) > _MOST_IN_TRIPLES:
            return
        for pair in dict.fromkeys([*self._comparisons, *self._telling_pairs]):
            for third in self._terms:
                if third.columns[0] not in pair.columns:
                    yield self._make.table([pair, third], where)
                    if third in self._bases:
                        yield self._make.added(third, [pair], where)

    def _linear(self, first: Term, second: Term) -> Iterator[Term]:
        if not (first.is_numeric and second.is_numeric and self._wanted.max() < NOT_A_NUMBER):
            return
        design = np.column_stack([first.levels, second.levels, np.ones(len(self._wanted))])
        a, b, c = np.linalg.lstsq(design, self._wanted)[0].round().tolist()
        if a and b:
            text = f"{self._make.literal(a)} * {{}} {self._make.signed(b)} * {{}}"
            if c:
                text += f" {self._make.signed(c)}"
            text = re.sub(r"\b1 \* ", "", text)
            yield self._make.apply(text, [first, second], design @ [a, b, c], 1.3)

    def _functions_of(self, term: Term, where: Bools) -> Iterator[Term]:
        table = self._make.table([term], where)
        yield table
        if np.isin(self._wanted, self._flags).all() and len(np.unique(table.levels)) == 2:
            yield self._make.test_of(term, table.levels == self._flags[1])
        if not term.is_numeric or self._wanted.max() >= NOT_A_NUMBER:
            return
        yield from self._coarser(term)
        modulus = int(self._wanted.max()) + 1
        if modulus > 1:
            offset = _mode((self._wanted - term.levels) % modulus)
            shifted = f"({{}} {self._make.signed(offset)})" if offset else "{}"
            yield self._make.apply(f"{shifted} % {modulus}", [term], (term.levels + offset) % modulus, 1.0)
        slope, offset = np.polyfit(term.levels, self._wanted, 1).round(3) if term.codes.any() else (0, 0)
        if slope:
            line = f"{self._make.literal(slope)} * {{}}" + (f" {self._make.signed(offset)}" if offset else "")
            yield self._make.apply(line, [term], slope * term.levels + offset, 0.9)

    def _coarser(self, term: Term) -> Iterator[Term]:
        for modulus in _MODULI if term.is_numeric else ():
            yield self._make.apply(f"{{}} % {modulus}", [term], term.levels % modulus, 0.8)
            yield self._make.apply(f"{{}} // {modulus}", [term], term.levels // modulus, 0.8)

    @cached_property
    def _bases(self) -> list[Term]:
        """The columns that the wanted values keep close to."""
        if self._wanted.max() >= NOT_A_NUMBER:
            return []
        spread = {term: _entropy(self._wanted - term.levels) for term in self._terms if term.is_numeric}
        closest = sorted(spread, key=spread.__getitem__)[:2]
        return [term for term in closest if spread[term] < _entropy(self._wanted) - 0.3]

    @cached_property
    def _comparisons(self) -> list[Term]:
        tests = [
            self._make.flag("{} == {}", [a, b], a.levels == b.levels) for a, b in combinations(self._terms, 2)
        ]
        tests = [replace(test, is_equality=True) for test in tests]
        for a, b in permutations((term for term in self._terms if term.columns[0].is_ordered), 2):
            if a.is_numeric == b.is_numeric:
                order = self._make.flag("{} > {}", [a, b], a.levels > b.levels)
                # An equality that does as well is plainer.
                tests.append(replace(order, cost=order.cost + 0.2))
        return [test for test in tests if test.levels.min() < test.levels.max()]

    @cached_property
    def _pairs(self) -> list[Term]:
        numeric = [term for term in self._terms if term.columns[0].is_numeric]
        results = list(self._comparisons)
        for template, (function, is_ordered) in _ARITHMETIC.items():
            for a, b in (permutations if is_ordered else combinations)(numeric, 2):
                results.append(self._make.apply(template, [a, b], function(a.levels, b.levels).round(9), 1.0))
        return results

    @cached_property
    def _telling_pairs(self) -> list[Term]:
        hits = {
            pair: self._is_right(self._make.table([pair], self._everywhere)).sum() for pair in self._pairs
        }
        return sorted(hits, key=hits.__getitem__, reverse=True)[:12]


def _mode(levels: Floats) -> float:
    distinct, counts = np.unique(levels, return_counts=True)
    return float(distinct[counts.argmax()])


def _entropy(levels: Floats) -> float:
    shares = np.unique(levels, return_counts=True)[1] / len(levels)
    return float(-shares @ np.log(shares))
