"""Fitting a short function: a formula where one fits, a table otherwise, and a few exceptions to either."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from rasp_anchor.analysis.deadline import check_deadline
from rasp_anchor.analysis.decompile import costs
from rasp_anchor.analysis.decompile.columns import NOT_A_NUMBER, Cells, Column, Formula, Sheet
from rasp_anchor.analysis.decompile.encoding import crossed, numbered
from rasp_anchor.analysis.decompile.features import Features
from rasp_anchor.analysis.decompile.terms import Term
from rasp_anchor.language.values import Bools, Floats, Ints, Value

_PLAIN = 1.5  # the cost of a formula that no other could much improve on
_LONG = 4.0  # one that a formula within a formula could
_GLANCED = 1000  # cells on which terms are ranked
_MOST_EXCEPTIONS = 4
_MOST_ENTRIES = 200  # of a table. A longer one explains nothing
_TELLING = 8  # terms that are built on further
_TESTS_TRIED = 5
_TOLERANCE = 2e-5  # of a float32 answer


@dataclass(frozen=True, eq=False)
class Fitted:
    formula: Formula
    is_right: Bools


class Fitter:
    """Functions from `columns`, in some cells, to what is `wanted` there: values, and indices into them."""

    def __init__(
        self,
        sheet: Sheet,
        columns: Sequence[Column],
        cells: Cells,
        wanted: tuple[Sequence[Value], Ints],
        price: Callable[[Sequence[Column]], float],
    ) -> None:
        values, codes = wanted
        self._price = price
        self._features = Features(sheet, columns, cells, values)
        self._make = self._features.make
        self._plain = self._features.plain
        self._wanted = self._make.levels.of(values)[codes]
        self._classes = numbered(self._wanted)
        self._is_number = self._wanted < NOT_A_NUMBER
        self._everywhere = np.ones(len(codes), bool)
        self._glanced = slice(None, None, max(1, len(codes) // _GLANCED))

    def best(self) -> Fitted:
        """The function with the least sum of length and errors. Longer kinds are tried if they could win."""
        found = self._best(self._simple(self._everywhere))
        starts = [found, self._make.constant(_mode(self._wanted))]
        for rules in (self._of_one, self._of_two):
            if self._loss(found) - self._price(found.columns) > _PLAIN:
                found = self._best([found, *rules()])
                starts.append(found)
        if self._loss(found) - self._price(found.columns) > _PLAIN:
            found = self._best(map(self._with_exceptions, dict.fromkeys(starts)))
        if self._loss(found) - self._price(found.columns) > _LONG and len(self._plain) > 1:
            nested = self._best([found, *self._of_three()])
            found = found if nested is found else self._with_exceptions(nested)
        return Fitted(self._guarded(found).write(), self._is_right(found))

    def _is_right(self, term: Term) -> Bools:
        is_right: Bools = abs(term.levels - self._wanted) < _TOLERANCE
        return is_right if term.memorised is None else is_right & ~term.memorised

    def _loss(self, term: Term, where: Bools | None = None) -> float:
        is_wrong = ~self._is_right(term)
        errors = np.count_nonzero(is_wrong if where is None else is_wrong & where)
        return costs.ERROR * errors + term.cost + self._price(term.columns)

    def _best(self, terms: Iterable[Term], where: Bools | None = None) -> Term:
        check_deadline()
        return min(terms, key=lambda term: self._loss(term, where))

    # Rules

    def _simple(self, where: Bools) -> Iterator[Term]:
        """A constant, or a column plus a constant."""
        yield self._make.constant(_mode(self._wanted[where]))
        for term in self._plain:
            yield term
            yield from self._offset(term, where)

    def _of_one(self) -> Iterator[Term]:
        for term in self._plain:
            yield from self._functions_of(term)
        coarser = (each for plain in self._plain for each in self._features.coarser(plain))
        for term in self._most_telling(coarser):
            yield from self._functions_of(term)
            for other in self._plain:
                yield from self._tables([term, other])

    def _of_two(self) -> Iterator[Term]:
        yield from self._features.pairs
        for term in self._telling_pairs:
            yield from self._functions_of(term)
        for both in self._telling_together:
            yield from self._tables(both)
            yield from self._linear(*both)

    def _of_three(self) -> Iterator[Term]:
        # A sum modulo p of three numbers tells nothing until all three are there.
        relevant = {column for term in self._relevant for column in term.columns}
        within = [pair for pair in self._features.pairs if relevant.issuperset(pair.columns)]
        inner = list(dict.fromkeys([*self._telling_pairs, *within]))
        for term in self._most_telling(self._features.nested(inner, self._relevant)):
            yield from self._functions_of(term)
        together = [(pair, third) for pair in inner for third in self._relevant]
        for both in sorted(together, key=lambda both: self._uncertainty(*both))[:_TELLING]:
            yield from self._tables(both)

    def _functions_of(self, term: Term) -> Iterator[Term]:
        yield term
        yield from self._tables([term])
        if self._make.is_flag(self._classes[0]):
            is_true = self._wanted == self._make.levels.of([True])
            is_in = np.bincount(term.codes, is_true) > np.bincount(term.codes) / 2
            if is_in.any() and not is_in.all():
                yield self._make.test_of(term, is_in, ~is_in)
        if not term.is_numeric or not self._is_number.all():
            return
        yield from self._offset(term, self._everywhere)
        yield from self._features.coarser(term)
        if (modulus := int(self._wanted.max()) + 1) > 1:
            offset = _mode((self._wanted - term.levels) % modulus)
            shifted = f"({{}} {self._make.signed(offset)})" if offset else "{}"
            yield self._make.apply(
                f"{shifted} % {modulus}", [term], (term.levels + offset) % modulus, costs.OPERATION
            )
        if term.codes.any():
            slope, offset = np.polyfit(term.levels, self._wanted, 1).round(3).tolist()
            line = f"{slope:g} * {{}}" + (f" {self._make.signed(offset)}" if offset else "")
            yield self._make.apply(line, [term], slope * term.levels + offset, costs.OPERATION)

    def _offset(self, term: Term, where: Bools) -> Iterator[Term]:
        where = where & self._is_number
        if (
            term.is_numeric
            and where.any()
            and (offset := _mode((self._wanted - term.levels)[where].round(6)))
        ):
            yield self._make.apply(
                f"{{}} {self._make.signed(offset)}", [term], term.levels + offset, costs.OFFSET
            )

    def _tables(self, terms: Sequence[Term]) -> Iterator[Term]:
        """Of the wanted values, and of how far they are from a column that they keep close to."""
        tables = [self._make.table(terms, self._classes, self._everywhere)]
        for base, offsets in self._bases.items():
            others = [term for term in terms if term is not base]
            if others:
                tables.append(self._make.added(base, self._make.table(others, offsets, self._everywhere)))
        longest = costs.TABLE + costs.ENTRY * _MOST_ENTRIES + sum(term.cost for term in terms)
        return (table for table in tables if table.cost <= longest)

    def _linear(self, first: Term, second: Term) -> Iterator[Term]:
        if not (first.is_numeric and second.is_numeric and self._is_number.all()):
            return
        design = np.column_stack([first.levels, second.levels, np.ones(len(self._wanted))])
        a, b, c = np.linalg.lstsq(design, self._wanted)[0].round().astype(int).tolist()
        if a and b:
            text = f"{a} * {{}} {self._make.signed(b)} * {{}}".replace(" 1 * ", " ").removeprefix("1 * ")
            text += f" {self._make.signed(c)}" if c else ""
            yield self._make.apply(text, [first, second], design @ [a, b, c], costs.OPERATION + costs.CHOICE)

    # Which terms are worth building on

    def _uncertainty(self, *terms: Term) -> float:
        """The entropy of the wanted values given the terms, plus the price of a table over those, in nats."""
        entries, *others = (numbered(term.levels[self._glanced])[1] for term in terms)
        for codes in others:
            entries = numbered(crossed(entries, codes))[1]
        least = np.inf
        for classes in [self._classes[1], *(offsets for _, offsets in self._bases.values())]:
            joint = np.bincount(numbered(crossed(entries, classes[self._glanced]))[1])
            sizes = np.bincount(entries)
            entropy = sizes @ np.log(np.maximum(sizes, 1)) - joint @ np.log(joint)
            least = min(least, entropy + len(joint) * np.log(classes.max() + 2) / 2)
        return float(least + 2 * sum(term.cost for term in terms))

    def _most_telling(self, terms: Iterable[Term]) -> list[Term]:
        check_deadline()
        return sorted(terms, key=lambda term: self._uncertainty(term) + self._price(term.columns))[:_TELLING]

    @cached_property
    def _telling_pairs(self) -> list[Term]:
        return self._most_telling(self._features.pairs)

    @cached_property
    def _telling_together(self) -> list[tuple[Term, Term]]:
        def score(both: tuple[Term, Term]) -> float:
            return self._uncertainty(*both) + self._price([*both[0].columns, *both[1].columns])

        return sorted(combinations(self._plain, 2), key=score)[:_TELLING]

    @cached_property
    def _relevant(self) -> list[Term]:
        """The few plain terms that together say most of the wanted values."""
        if len(self._plain) <= 4:
            return self._plain
        triples = [
            (*both, third) for both in self._telling_together for third in self._plain if third not in both
        ]
        if len(self._plain) <= _TELLING:
            triples = list(combinations(self._plain, 3))
        best = min(triples, key=lambda triple: self._uncertainty(*triple))
        fourth = min(
            (term for term in self._plain if term not in best),
            key=lambda term: self._uncertainty(*best, term),
        )
        return [*best, fourth]

    @cached_property
    def _bases(self) -> dict[Term, tuple[Floats, Ints]]:
        """The column that the wanted values keep closest to, if any, with their offsets from it."""
        if not self._is_number.all():
            return {}
        offsets = {
            term: numbered((self._wanted - term.levels).round(6)) for term in self._plain if term.is_numeric
        }
        closest = sorted(offsets, key=lambda term: _entropy(offsets[term][1]))[:1]
        return {
            term: offsets[term]
            for term in closest
            if _entropy(offsets[term][1]) < _entropy(self._classes[1]) - 0.3
        }

    # Exceptions

    def _with_exceptions(self, rule: Term) -> Term:
        for _ in range(_MOST_EXCEPTIONS):
            is_wrong = ~self._is_right(rule)
            if costs.ERROR * is_wrong.sum() < costs.TEST:
                break
            options = [rule]
            for test in self._marking(is_wrong):
                where = self._make.holds(test)
                options.append(self._make.choice(test, self._best(self._simple(where), where), rule))
            mended = self._best(options)
            if mended is rule:
                break
            rule = mended
        return rule

    def _guarded(self, rule: Term) -> Term:
        """If one of two equalities always holds, no data says what to give where neither does. Give None."""
        for first, second in combinations(self._features.equalities(rule.columns), 2):
            one, other = self._make.holds(first), self._make.holds(second)
            if (one | other).all() and min((~one).mean(), (~other).mean()) > 0.1:
                either = self._make.flag("{} or {}", [first, second], one | other)
                return self._make.apply("{1} if {0} else None", [either, rule], rule.levels, 0)
        return rule

    def _marking(self, is_wrong: Bools) -> list[Term]:
        """The few tests that best single out these cells, or those of them with the commonest answer."""
        has_commonest = self._wanted == _mode(self._wanted[is_wrong])
        aims = [(is_wrong, ~self._everywhere)]
        if (
            is_wrong & has_commonest
        ).sum() > is_wrong.sum() / 10:  # where that answer is right already, it does no harm
            aims.append((is_wrong & has_commonest, has_commonest))
        tests = []
        for marked, harmless in aims:
            counted = marked | ~harmless
            singles = self._singling_out(marked, counted)
            tests += singles
            for first in singles[:2]:
                holds = self._make.holds(first)
                if (holds & counted & ~marked).sum() * costs.ERROR > costs.TEST:
                    for second in self._singling_out(marked & holds, counted & holds)[:2]:
                        both = holds & self._make.holds(second)
                        tests.append(self._make.flag("{} and {}", [first, second], both, costs.CHOICE))
        return [test for test in tests if self._make.holds(test).any()]

    def _singling_out(self, marked: Bools, counted: Bools) -> list[Term]:
        """Tests that hold for many of the marked cells, and for few of the other counted ones."""
        found = []
        for term in dict.fromkeys([*self._plain, *self._features.comparisons, *self._telling_pairs]):
            size = term.codes.max() + 1
            hits, totals = (np.bincount(term.codes[cells], minlength=size) for cells in (marked, counted))
            # Each value alone, all but each, and for numbers all up to each and all from each.
            ways = [(hits, totals), (hits.sum() - hits, totals.sum() - totals)]
            if term.is_numeric:
                ways += [
                    (hits.cumsum(), totals.cumsum()),
                    (hits[::-1].cumsum()[::-1], totals[::-1].cumsum()[::-1]),
                ]
            scores = np.array([inside**2 / np.maximum(total, 1) for inside, total in ways])
            way, code = np.unravel_index(scores.argmax(), scores.shape)
            codes = np.arange(size)
            is_in = (codes == code, codes != code, codes <= code, codes >= code)[way]
            if not is_in.all():
                found.append(
                    (scores.max() - (term.cost + self._price(term.columns)) / costs.ERROR / 4, term, is_in)
                )
        best = sorted(found, key=lambda each: -each[0])[:_TESTS_TRIED]
        return [self._make.test_of(term, is_in, ~is_in) for _, term, is_in in best]


def _mode(levels: Floats) -> float:
    distinct, codes = numbered(levels)
    return float(distinct[np.bincount(codes).argmax()])


def _entropy(codes: Ints) -> float:
    shares = np.bincount(codes) / len(codes)
    return float(-shares @ np.log(shares))
