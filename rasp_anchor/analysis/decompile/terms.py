"""The terms of a formula. Each has its result in every cell, and is written out only if it is chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from rasp_anchor.analysis.decompile.columns import NOT_A_NUMBER, Cells, Column, Formula, Levels, Sheet
from rasp_anchor.analysis.decompile.membership import membership
from rasp_anchor.language.values import Bools, Floats, Ints

ENTRY_COST = 0.05  # of one entry of a table
UNSET = "unset"  # what the first half of a choice gives where its condition fails
_table_numbers = count()


@dataclass(frozen=True, eq=False)
class Term:
    """A formula, not yet written out, and its result in each of the cells."""

    levels: Floats
    columns: tuple[Column, ...]
    cost: float
    write: Callable[[], Formula]
    memorised: Bools | None = None  # cells that a table has an entry for, for their sake alone
    branches: tuple["Term", ...] = ()  # of a choice: its test, and its results if that holds and if not
    is_equality: bool = False

    @cached_property
    def codes(self) -> Ints:
        return _numbered(self.levels)[1]

    @cached_property
    def is_numeric(self) -> bool:
        return bool(self.levels.max() < NOT_A_NUMBER)


class TermMaker:
    """Makes terms over some cells. `wanted` is the level that a table should give in each."""

    def __init__(self, sheet: Sheet, levels: Levels, wanted: Floats) -> None:
        self._sheet = sheet
        self._levels = levels
        self._flags = levels.of([False, True])
        self._wanted = wanted

    def plain(self, column: Column, cells: Cells) -> Term:
        levels = self._levels.of(column.values)[column.codes[cells]]
        return Term(levels, (column,), 0.0, lambda: column.as_formula)

    def constant(self, level: float) -> Term:
        return Term(np.full(len(self._wanted), level), (), 0.1, lambda: Formula(self.literal(level)))

    def flag(self, template: str, terms: Sequence[Term], holds: Bools) -> Term:
        return self.apply(template, terms, self._flags[holds.astype(np.intp)], 0.8)

    def apply(self, template: str, terms: Sequence[Term], levels: Floats, cost: float) -> Term:
        def write() -> Formula:
            return _filled(self._sheet, template, [term.write() for term in terms], cost)

        columns = tuple(dict.fromkeys(column for term in terms for column in term.columns))
        masks = [term.memorised for term in terms if term.memorised is not None]
        total = cost + sum(term.cost for term in terms)
        return Term(levels, columns, total, write, np.logical_or.reduce(masks) if masks else None)

    def choice(self, test: Term, then: Term, otherwise: Term) -> Term:
        holds = test.levels == self._flags[1]
        levels = np.where(holds, then.levels, otherwise.levels)
        choice = self.apply("{1} if {0} else {2}", [test, then, otherwise], levels, 0.3)
        memorised = None if otherwise.memorised is None else otherwise.memorised & ~holds
        return replace(choice, memorised=memorised, branches=(test, then, otherwise))

    def as_column(self, term: Term) -> Term:
        """The same term, written as a statement of its own."""
        return replace(term, write=lambda: self._sheet.mapped(term.write()).as_formula)

    def test_of(self, term: Term, is_true: Bools) -> Term:
        values = [self._levels.value(level) for level in np.unique(term.levels)]
        is_in = np.bincount(term.codes, is_true) > 0
        text, holds, cost = membership(values, is_in, ~is_in)
        template = escaped(text("\0")).replace("\0", "{0}")
        return self.apply(template, [term], self._flags[holds.astype(np.intp)][term.codes], cost)

    def added(self, base: Term, terms: Sequence[Term], where: Bools) -> Term:
        offsets = self.table(terms, where, (self._wanted - base.levels).round(9))
        # As a column of its own, the table passes None on without an error.
        return self.apply("{} + {}", [base, self.as_column(offsets)], base.levels + offsets.levels, 0.3)

    def table(self, terms: Sequence[Term], where: Bools, wanted: Floats | None = None) -> Term:
        """The commonest wanted value for each combination of the terms' values."""
        results, codes = self.wanted_codes if wanted is None else _numbered(wanted)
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
        return Term(results[table][entries], columns, total, write, is_memorised[entries])

    @cached_property
    def wanted_codes(self) -> tuple[Floats, Ints]:
        results, codes = np.unique(self._wanted, return_inverse=True)
        return results, codes

    def _write_table(
        self, terms: Sequence[Term], entries: Ints, results: Floats, default: float, cost: float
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
        otherwise = f", {escaped(self.literal(default))}" if has_default else ""
        template = f"{name}.get({key}{otherwise})"
        formula = _filled(self._sheet, template, [term.write() for term in terms], cost)
        return replace(formula, lookups={**formula.lookups, name: table})

    def literal(self, level: float) -> str:
        return repr(self._levels.value(level))

    def signed(self, offset: float) -> str:
        return f"{'+' if offset > 0 else '-'} {self.literal(abs(offset))}"


def _filled(sheet: Sheet, template: str, parts: Sequence[Formula], cost: float) -> Formula:
    """A formula made of others. A RASP function has two operands at most, so parts may become columns."""
    parts = list(parts)
    while len(operands := _operands(parts)) > 2:
        widest = max(parts, key=lambda part: len(part.operands))
        if len(widest.operands) < 2:  # a choice, with three columns of its own
            test, then, otherwise = parts
            chosen = _filled(sheet, f"{{1}} if {{0}} else {UNSET!r}", [test, then], cost)
            either = f"{{1}} if {{0}} == {UNSET!r} else {{0}}"
            return _filled(sheet, either, [sheet.mapped(chosen).as_formula, otherwise], cost)
        parts[parts.index(widest)] = sheet.mapped(widest).as_formula
    text = template.format(*(f"({part.text})" for part in parts))
    lookups = {name: table for part in parts for name, table in part.lookups.items()}
    return Formula(text, operands, cost + sum(part.cost for part in parts), lookups)


def _operands(parts: Sequence[Formula]) -> tuple[Column, ...]:
    return tuple(dict.fromkeys(column for part in parts for column in part.operands))


def escaped(text: str) -> str:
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
