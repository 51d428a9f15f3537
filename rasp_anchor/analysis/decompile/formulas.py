"""Fitting a short function: a formula where one fits, a table otherwise, and a few exceptions to either."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, count, permutations
from typing import Any

import numpy as np

from rasp_anchor.analysis.decompile.columns import NOT_A_NUMBER, Cells, Column, Formula, Levels, Sheet
from rasp_anchor.analysis.decompile.encoding import partition
from rasp_anchor.analysis.decompile.membership import membership
from rasp_anchor.language.values import Bools, Floats, Ints, Value

ENTRY_COST = 0.05  # of one entry of a table
_NEARLY_ALL = 0.997
_PLAIN = 1.45  # the cost of a formula that no other could much improve on
_LONG = 4.0
_MOST_EXCEPTIONS = 3
_MOST_IN_TRIPLES = 8  # columns
_MODULI = range(2, 13)
_UNSET = "unset"  # what the first half of a choice gives where its condition fails

# Each with whether the order of its operands matters.
_ARITHMETIC: dict[str, tuple[Callable[[Any, Any], Any], bool]] = {
    "{} + {}": (np.add, False),
    "{} - {}": (np.subtract, True),
    "abs({} - {})": (lambda a, b: abs(a - b), False),
    "max({}, {})": (np.maximum, False),
    "min({}, {})": (np.minimum, False),
    "{} * {}": (np.multiply, False),
}
_table_numbers = count()


@dataclass(frozen=True, eq=False)
class Fitted:
    formula: Formula
    columns: tuple[Column, ...]  # those of the given ones that it reads
    is_right: Bools


@dataclass(frozen=True, eq=False)
class _Term:
    """A formula, not yet written out, and its result in each of the cells."""

    levels: Floats
    columns: tuple[Column, ...]
    cost: float
    write: Callable[[], Formula]
    memorised: Bools | None = None  # cells that a table has an entry for, for their sake alone
    branches: tuple["_Term", ...] = ()  # of a choice: its test, and its results if that holds and if not
    is_equality: bool = False

    @cached_property
    def codes(self) -> Ints:
        return _numbered(self.levels)[1]

    @cached_property
    def is_numeric(self) -> bool:
        return bool(self.levels.max() < NOT_A_NUMBER)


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
        self._sheet = sheet
        self._price = price
        self._levels = Levels([False, True, *values, *(value for each in columns for value in each.values)])
        self._flags = self._levels.of([False, True])
        self._wanted = self._levels.of(values)[codes]
        plain = (self._plain(column, cells) for column in columns)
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
        results, classes = self._wanted_codes
        if len(self._terms) == 1 and len(results) == 2:
            return self._test_of(self._terms[0], classes != np.bincount(classes).argmax()).write()
        terms = self._terms if len(self._terms) == 1 else self._pairs
        coarser = [each for term in terms for each in self._coarser(term)]
        for term in [*terms, *coarser]:
            if partition(term.codes) == partition(classes):
                return term.write()
        return self._table(self._terms, self._everywhere).write()

    def _is_right(self, term: _Term) -> Bools:
        is_right: Bools = abs(term.levels - self._wanted) < 1e-7
        return is_right if term.memorised is None else is_right & ~term.memorised

    def _is_worth_reading(self, term: _Term) -> bool:
        """A long table that is often wrong explains nothing."""
        return term.cost <= _LONG or bool(self._is_right(term).mean() > 0.85)

    def _best(self, terms: Iterator[_Term] | Sequence[_Term], where: Bools | None = None) -> _Term:
        def loss(term: _Term) -> float:
            is_wrong = ~self._is_right(term)
            errors = np.count_nonzero(is_wrong if where is None else is_wrong & where) / len(is_wrong)
            return self._error_cost * errors + term.cost + self._price(term.columns)

        return min(terms, key=loss)

    def _with_exceptions(self, rule: _Term) -> _Term:
        for _ in range(_MOST_EXCEPTIONS):
            is_wrong = ~self._is_right(rule)
            if 1 - is_wrong.mean() >= self._enough:
                break
            options = [rule]
            for test in self._marking(is_wrong):
                where = test.levels == self._flags[1]
                options.append(self._choice(test, self._best(self._simple(where), where), rule))
            mended = self._best(options)
            if mended is rule:
                break
            rule = mended
        return rule

    def _guarded(self, rule: _Term) -> _Term:
        """If one of two equalities always holds, claim no answer where neither does."""
        if not rule.branches or not rule.branches[0].is_equality:
            return rule
        test, then, otherwise = rule.branches
        for other in (each for each in self._comparisons if each.is_equality and each is not test):
            is_known = set(other.columns) <= set(rule.columns)
            if is_known and (np.maximum(test.levels, other.levels) == self._flags[1]).mean() > _NEARLY_ALL:
                unset = replace(self._constant(0), write=lambda: Formula(repr(_UNSET)))
                either = self._choice(test, then, self._choice(other, otherwise, unset))
                template = f"None if {{0}} == {_UNSET!r} else {{0}}"
                return self._apply(template, [self._as_column(either)], rule.levels, 0)
        return rule

    def _as_column(self, term: _Term) -> _Term:
        """The same term, written as a statement of its own."""
        return replace(term, write=lambda: self._sheet.mapped(term.write()).as_formula)

    def _marking(self, is_wrong: Bools) -> list[_Term]:
        """The few tests that best single out these cells."""
        tests = list(self._comparisons)
        for term in self._terms:
            commonest = _mode(term.levels[is_wrong])
            tests.append(
                self._flag("{} == " + _escaped(self._literal(commonest)), [term], term.levels == commonest)
            )
            usual = _mode(term.levels)
            tests.append(self._flag("{} != " + _escaped(self._literal(usual)), [term], term.levels != usual))

        def excess(test: _Term) -> float:
            holds = test.levels == self._flags[1]
            return float((holds & is_wrong).sum() ** 2 / max(holds.sum(), 1))

        return [test for test in sorted(tests, key=excess, reverse=True)[:5] if excess(test)]

    def _simple(self, where: Bools) -> Iterator[_Term]:
        """A constant, or a column plus a constant."""
        yield self._constant(_mode(self._wanted[where]))
        for term in self._terms:
            yield term
            offset = _mode((self._wanted - term.levels)[where].round(9))
            if term.is_numeric and 0 < abs(offset) < NOT_A_NUMBER / 2:
                yield self._apply(f"{{}} {self._signed(offset)}", [term], term.levels + offset, 0.5)

    def _of_one(self, where: Bools) -> Iterator[_Term]:
        for term in self._terms:
            yield from self._functions_of(term, where)
            for base in self._bases:
                yield self._added(base, [term], where)

    def _of_two(self, where: Bools) -> Iterator[_Term]:
        yield from self._pairs
        for pair in self._telling_pairs[:4]:
            yield from self._functions_of(pair, where)
        for both in combinations(self._terms, 2):
            yield self._table(both, where)
            yield from self._linear(*both)
            for base in self._bases:
                yield self._added(base, both, where)

    def _of_three(self, where: Bools) -> Iterator[_Term]:
        if len(self._terms) > _MOST_IN_TRIPLES:
            return
        for pair in dict.fromkeys([*self._comparisons, *self._telling_pairs]):
            for third in self._terms:
                if third.columns[0] not in pair.columns:
                    yield self._table([pair, third], where)
                    if third in self._bases:
                        yield self._added(third, [pair], where)

    def _linear(self, first: _Term, second: _Term) -> Iterator[_Term]:
        if not (first.is_numeric and second.is_numeric and self._wanted.max() < NOT_A_NUMBER):
            return
        design = np.column_stack([first.levels, second.levels, np.ones(len(self._wanted))])
        a, b, c = np.linalg.lstsq(design, self._wanted)[0].round().tolist()
        if a and b:
            text = f"{self._literal(a)} * {{}} {self._signed(b)} * {{}}" + f" {self._signed(c)}" * bool(c)
            text = re.sub(r"\b1 \* ", "", text)
            yield self._apply(text, [first, second], design @ [a, b, c], 1.3)

    def _functions_of(self, term: _Term, where: Bools) -> Iterator[_Term]:
        table = self._table([term], where)
        yield table
        if np.isin(self._wanted, self._flags).all() and len(np.unique(table.levels)) == 2:
            yield self._test_of(term, table.levels == self._flags[1])
        if not term.is_numeric or self._wanted.max() >= NOT_A_NUMBER:
            return
        yield from self._coarser(term)
        modulus = int(self._wanted.max()) + 1
        if modulus > 1:
            offset = _mode((self._wanted - term.levels) % modulus)
            shifted = f"({{}} {self._signed(offset)})" if offset else "{}"
            yield self._apply(f"{shifted} % {modulus}", [term], (term.levels + offset) % modulus, 1.0)
        slope, offset = np.polyfit(term.levels, self._wanted, 1).round(3) if term.codes.any() else (0, 0)
        if slope:
            line = f"{self._literal(slope)} * {{}}" + (f" {self._signed(offset)}" if offset else "")
            yield self._apply(line, [term], slope * term.levels + offset, 0.9)

    def _coarser(self, term: _Term) -> Iterator[_Term]:
        for modulus in _MODULI if term.is_numeric else ():
            yield self._apply(f"{{}} % {modulus}", [term], term.levels % modulus, 0.8)
            yield self._apply(f"{{}} // {modulus}", [term], term.levels // modulus, 0.8)

    @cached_property
    def _bases(self) -> list[_Term]:
        """The columns that the wanted values keep close to."""
        if self._wanted.max() >= NOT_A_NUMBER:
            return []
        spread = {term: _entropy(self._wanted - term.levels) for term in self._terms if term.is_numeric}
        closest = sorted(spread, key=spread.__getitem__)[:2]
        return [term for term in closest if spread[term] < _entropy(self._wanted) - 0.3]

    @cached_property
    def _comparisons(self) -> list[_Term]:
        tests = [
            self._flag("{} == {}", [a, b], a.levels == b.levels) for a, b in combinations(self._terms, 2)
        ]
        tests = [replace(test, is_equality=True) for test in tests]
        for a, b in permutations((term for term in self._terms if term.columns[0].is_ordered), 2):
            if a.is_numeric == b.is_numeric:
                order = self._flag("{} > {}", [a, b], a.levels > b.levels)
                tests.append(
                    replace(order, cost=order.cost + 0.2)
                )  # an equality that does as well is plainer
        return [test for test in tests if test.levels.min() < test.levels.max()]

    @cached_property
    def _pairs(self) -> list[_Term]:
        numeric = [term for term in self._terms if term.columns[0].is_numeric]
        results = list(self._comparisons)
        for template, (function, is_ordered) in _ARITHMETIC.items():
            for a, b in (permutations if is_ordered else combinations)(numeric, 2):
                results.append(self._apply(template, [a, b], function(a.levels, b.levels).round(9), 1.0))
        return results

    @cached_property
    def _telling_pairs(self) -> list[_Term]:
        hits = {pair: self._is_right(self._table([pair], self._everywhere)).sum() for pair in self._pairs}
        return sorted(hits, key=hits.__getitem__, reverse=True)[:12]

    def _plain(self, column: Column, cells: Cells) -> _Term:
        levels = self._levels.of(column.values)[column.codes[cells]]
        return _Term(levels, (column,), 0.0, lambda: column.as_formula)

    def _constant(self, level: float) -> _Term:
        return _Term(np.full(len(self._wanted), level), (), 0.1, lambda: Formula(self._literal(level)))

    def _flag(self, template: str, terms: Sequence[_Term], holds: Bools) -> _Term:
        return self._apply(template, terms, self._flags[holds.astype(np.intp)], 0.8)

    def _apply(self, template: str, terms: Sequence[_Term], levels: Floats, cost: float) -> _Term:
        def write() -> Formula:
            return _filled(self._sheet, template, [term.write() for term in terms], cost)

        columns = tuple(dict.fromkeys(column for term in terms for column in term.columns))
        masks = [term.memorised for term in terms if term.memorised is not None]
        total = cost + sum(term.cost for term in terms)
        return _Term(levels, columns, total, write, np.logical_or.reduce(masks) if masks else None)

    def _choice(self, test: _Term, then: _Term, otherwise: _Term) -> _Term:
        holds = test.levels == self._flags[1]
        levels = np.where(holds, then.levels, otherwise.levels)
        choice = self._apply("{1} if {0} else {2}", [test, then, otherwise], levels, 0.3)
        memorised = None if otherwise.memorised is None else otherwise.memorised & ~holds
        return replace(choice, memorised=memorised, branches=(test, then, otherwise))

    def _test_of(self, term: _Term, is_true: Bools) -> _Term:
        values = [self._levels.value(level) for level in np.unique(term.levels)]
        is_in = np.bincount(term.codes, is_true) > 0
        text, holds, cost = membership(values, is_in, ~is_in)
        template = _escaped(text("\0")).replace("\0", "{0}")
        return self._apply(template, [term], self._flags[holds.astype(np.intp)][term.codes], cost)

    def _added(self, base: _Term, terms: Sequence[_Term], where: Bools) -> _Term:
        offsets = self._table(terms, where, (self._wanted - base.levels).round(9))
        # As a column of its own, the table passes None on without an error.
        return self._apply("{} + {}", [base, self._as_column(offsets)], base.levels + offsets.levels, 0.3)

    def _table(self, terms: Sequence[_Term], where: Bools, wanted: Floats | None = None) -> _Term:
        """The commonest wanted value for each combination of the terms' values."""
        results, codes = self._wanted_codes if wanted is None else _numbered(wanted)
        entries = terms[0].codes
        if len(terms) == 2:
            entries = _numbered(entries * (terms[1].codes.max() + 1) + terms[1].codes)[1]
        pairs, votes = np.unique((entries * len(results) + codes)[where], return_counts=True)
        by_votes = np.argsort(votes, kind="stable")
        table = np.zeros(entries.max() + 1, np.intp)
        support = np.zeros(len(table), np.intp)
        table[pairs[by_votes] // len(results)] = pairs[by_votes] % len(results)  # the last write wins
        support[pairs[by_votes] // len(results)] = votes[by_votes]
        default = np.bincount(table).argmax()
        is_listed = table != default
        cost = 1.5 + ENTRY_COST * int(is_listed.sum())

        write = partial(self._write_table, terms, entries, results[table], results[default], cost)
        columns = tuple(dict.fromkeys(column for term in terms for column in term.columns))
        is_memorised = is_listed & (support == 1)
        total = cost + sum(term.cost for term in terms)
        return _Term(results[table][entries], columns, total, write, is_memorised[entries])

    @cached_property
    def _wanted_codes(self) -> tuple[Floats, Ints]:
        results, codes = np.unique(self._wanted, return_inverse=True)
        return results, codes

    def _write_table(
        self, terms: Sequence[_Term], entries: Ints, results: Floats, default: float, cost: float
    ) -> Formula:
        """An argument that was never seen gives None, unless most that were give the same."""
        has_default = len(results) > 6 and (results == default).mean() > 0.6
        table = {}
        for cell, result in zip(np.unique(entries, return_index=True)[1], results, strict=True):
            arguments = tuple(self._levels.value(term.levels[cell]) for term in terms)
            if result != default or not has_default:
                table[arguments if len(terms) > 1 else arguments[0]] = self._levels.value(result)
        name = f"TABLE_{next(_table_numbers)}"
        key = "({}, {})" if len(terms) > 1 else "{}"
        otherwise = f", {_escaped(self._literal(default))}" if has_default else ""
        template = f"{name}.get({key}{otherwise})"
        formula = _filled(self._sheet, template, [term.write() for term in terms], cost)
        return replace(formula, lookups={**formula.lookups, name: table})

    def _literal(self, level: float) -> str:
        return repr(self._levels.value(level))

    def _signed(self, offset: float) -> str:
        return f"{'+' if offset > 0 else '-'} {self._literal(abs(offset))}"


def _filled(sheet: Sheet, template: str, parts: Sequence[Formula], cost: float) -> Formula:
    """A formula made of others. A RASP function has two operands at most, so parts may become columns."""
    parts = list(parts)
    while len(operands := _operands(parts)) > 2:
        widest = max(parts, key=lambda part: len(part.operands))
        if len(widest.operands) < 2:  # a choice, with three columns of its own
            test, then, otherwise = parts
            chosen = _filled(sheet, f"{{1}} if {{0}} else {_UNSET!r}", [test, then], cost)
            either = f"{{1}} if {{0}} == {_UNSET!r} else {{0}}"
            return _filled(sheet, either, [sheet.mapped(chosen).as_formula, otherwise], cost)
        parts[parts.index(widest)] = sheet.mapped(widest).as_formula
    text = template.format(*(f"({part.text})" for part in parts))
    lookups = {name: table for part in parts for name, table in part.lookups.items()}
    return Formula(text, operands, cost + sum(part.cost for part in parts), lookups)


def _operands(parts: Sequence[Formula]) -> tuple[Column, ...]:
    return tuple(dict.fromkeys(column for part in parts for column in part.operands))


def _escaped(text: str) -> str:
    """For `str.format`, since a token may be a brace."""
    return text.replace("{", "{{").replace("}", "}}")


def _numbered(levels: Any) -> tuple[Any, Ints]:
    """`np.unique` with the inverse, which needs no sorting for small whole numbers."""
    low = levels.min()
    if levels.max() - low < 20 * len(levels):
        offsets = (levels - low).astype(np.intp)
        if (offsets + low == levels).all():
            occurs = np.bincount(offsets) > 0
            return np.flatnonzero(occurs) + low, (occurs.cumsum() - 1)[offsets]
    distinct, codes = np.unique(levels, return_inverse=True)
    return distinct, codes


def _mode(levels: Floats) -> float:
    distinct, counts = np.unique(levels, return_counts=True)
    return float(distinct[counts.argmax()])


def _entropy(levels: Floats) -> float:
    shares = np.unique(levels, return_counts=True)[1] / len(levels)
    return float(-shares @ np.log(shares))
