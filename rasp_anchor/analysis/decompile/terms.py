"""The terms of a formula. Each has its result in every cell, and is written out only if it is chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count

import numpy as np

from rasp_anchor.analysis.decompile import costs
from rasp_anchor.analysis.decompile.columns import NOT_A_NUMBER, Cells, Column, Formula, Levels, Sheet
from rasp_anchor.analysis.decompile.encoding import crossed, numbered
from rasp_anchor.analysis.decompile.membership import membership
from rasp_anchor.language.values import Bools, Floats, Ints

_table_numbers = count()


@dataclass(frozen=True, eq=False)
class Term:
    """A formula, not yet written out, and its result in each of the cells."""

    levels: Floats
    columns: tuple[Column, ...]
    cost: float
    write: Callable[[], Formula]
    memorised: Bools | None = None  # cells that a table has an entry for, for their sake alone

    @cached_property
    def codes(self) -> Ints:
        return numbered(self.levels)[1]

    @cached_property
    def is_numeric(self) -> bool:
        return bool(self.levels.max() < NOT_A_NUMBER)


class TermMaker:
    """Makes terms over some cells."""

    def __init__(self, sheet: Sheet, levels: Levels, cells: Cells) -> None:
        self._sheet = sheet
        self._cells = cells
        self.levels = levels
        self._flags = levels.of([False, True])

    def plain(self, column: Column) -> Term:
        levels = self.levels.of(column.values)[column.codes[self._cells]]
        return Term(levels, (column,), 0.0, lambda: column.as_formula)

    def constant(self, level: float) -> Term:
        return Term(
            np.full(len(self._cells[0]), level), (), costs.CONSTANT, lambda: Formula(self.literal(level))
        )

    def flag(self, template: str, terms: Sequence[Term], holds: Bools, cost: float = costs.TEST) -> Term:
        return self.apply(template, terms, self._flags[holds.astype(np.intp)], cost)

    def holds(self, test: Term) -> Bools:
        is_true: Bools = test.levels == self._flags[1]
        return is_true

    def is_flag(self, levels: Floats) -> bool:
        return bool(np.isin(levels, self._flags).all())

    def apply(self, template: str, terms: Sequence[Term], levels: Floats, cost: float) -> Term:
        def write() -> Formula:
            return _filled(self._sheet, template, [term.write() for term in terms], cost)

        columns = tuple(dict.fromkeys(column for term in terms for column in term.columns))
        masks = [term.memorised for term in terms if term.memorised is not None]
        total = cost + sum(term.cost for term in terms)
        return Term(levels, columns, total, write, np.logical_or.reduce(masks) if masks else None)

    def choice(self, test: Term, then: Term, otherwise: Term) -> Term:
        holds = self.holds(test)
        levels = np.where(holds, then.levels, otherwise.levels)
        memorised = np.where(
            holds, *(False if each.memorised is None else each.memorised for each in (then, otherwise))
        )
        choice = self.apply("{1} if {0} else {2}", [test, then, otherwise], levels, costs.CHOICE)
        return replace(choice, memorised=memorised)

    def test_of(self, term: Term, is_in: Bools, is_out: Bools) -> Term:
        """Whether the term has one of some values. `is_in` and `is_out` have an entry for each code."""
        values = [self.levels.value(level) for level in np.unique(term.levels)]
        text, holds, cost = membership(values, is_in, is_out)
        template = escaped(text("\0")).replace("\0", "{0}")
        return self.flag(template, [term], holds[term.codes], cost)

    def added(self, base: Term, offsets: Term) -> Term:
        # As a column of its own, a table passes None on without an error.
        apart = replace(offsets, write=lambda: self._sheet.mapped(offsets.write()).as_formula)
        return self.apply("{} + {}", [base, apart], base.levels + offsets.levels, costs.CHOICE)

    def table(self, terms: Sequence[Term], wanted: tuple[Floats, Ints], where: Bools) -> Term:
        """The commonest wanted value, `where` that counts, for each combination of the terms' values."""
        results, codes = wanted
        entries = terms[0].codes if len(terms) == 1 else numbered(crossed(terms[0].codes, terms[1].codes))[1]
        pairs, votes = np.unique((entries * len(results) + codes)[where], return_counts=True)
        by_votes = np.argsort(votes, kind="stable")
        table = np.zeros(entries.max() + 1, np.intp)
        support = np.zeros(len(table), np.intp)
        table[pairs[by_votes] // len(results)] = pairs[by_votes] % len(results)  # the last write wins
        support[pairs[by_votes] // len(results)] = votes[by_votes]
        default = np.bincount(table[support > 0]).argmax()
        table[support == 0] = default
        is_listed = table != default
        cost = costs.TABLE + costs.ENTRY * len(terms) * int(is_listed.sum())

        write = partial(self._write_table, terms, entries, results[table], results[default], cost)
        columns = tuple(dict.fromkeys(column for term in terms for column in term.columns))
        total = cost + sum(term.cost for term in terms)
        return Term(results[table][entries], columns, total, write, (is_listed & (support == 1))[entries])

    def _write_table(
        self, terms: Sequence[Term], entries: Ints, results: Floats, default: float, cost: float
    ) -> Formula:
        """An argument that was never seen gives None, unless most that were give the same."""
        has_default = len(results) > 6 and (results == default).mean() > 0.6
        table = {}
        for cell, result in zip(np.unique(entries, return_index=True)[1], results, strict=True):
            arguments = tuple(self.levels.value(term.levels[cell]) for term in terms)
            if result != default or not has_default:
                table[arguments if len(terms) > 1 else arguments[0]] = self.levels.value(result)
        name = f"TABLE_{next(_table_numbers)}"
        key = "({}, {})" if len(terms) > 1 else "{}"
        otherwise = f", {escaped(self.literal(default))}" if has_default else ""
        template = f"{name}.get({key}{otherwise})"
        formula = _filled(self._sheet, template, [term.write() for term in terms], cost)
        return replace(formula, lookups={**formula.lookups, name: table})

    def literal(self, level: float) -> str:
        return repr(self.levels.value(level))

    def signed(self, offset: float) -> str:
        size = round(abs(offset), 6)
        return f"{'+' if offset > 0 else '-'} {int(size) if size == int(size) else size}"


def _filled(sheet: Sheet, template: str, parts: Sequence[Formula], cost: float) -> Formula:
    """A formula made of others. A RASP function has two operands at most, so parts may become columns.

    Only a choice among three columns keeps them all, and is printed as `ra.where`.
    """
    parts = [sheet.mapped(part).as_formula if len(part.operands) > 2 else part for part in parts]
    while len(operands := _operands(parts)) > 2:
        widest = max(parts, key=lambda part: len(part.operands))
        if len(widest.operands) < 2:
            parts = [sheet.mapped(part).as_formula for part in parts]
            operands = _operands(parts)
            break
        parts[parts.index(widest)] = sheet.mapped(widest).as_formula
    text = template.format(*(f"({part.text})" for part in parts))
    lookups = {name: table for part in parts for name, table in part.lookups.items()}
    return Formula(text, operands, cost + sum(part.cost for part in parts), lookups)


def _operands(parts: Sequence[Formula]) -> tuple[Column, ...]:
    return tuple(dict.fromkeys(column for part in parts for column in part.operands))


def escaped(text: str) -> str:
    """For `str.format`, since a token may be a brace."""
    return text.replace("{", "{{").replace("}", "}}")
