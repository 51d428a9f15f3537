"""The third stage: programs that give the model's answers, from the variables that its layers suggest.

A program ends in one of two ways. Its answer is a function of variables at the answer's own position. Or its
last head fetches the answer from another position, where it is a function of the variables there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rasp_anchor.analysis.decompile import costs, head_forms
from rasp_anchor.analysis.decompile.columns import (
    Attention,
    Cells,
    Column,
    Formula,
    Levels,
    Selection,
    can_be_default,
    cells_of,
    some_of,
)
from rasp_anchor.analysis.decompile.conditions import same
from rasp_anchor.analysis.decompile.encoding import partition
from rasp_anchor.analysis.decompile.formulas import Fitted, Fitter
from rasp_anchor.analysis.decompile.selectors import fitting
from rasp_anchor.analysis.decompile.variables import CELLS, Variables
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.model.edges import OUTPUT

_GOOD = 0.995  # of the answers. Under this, further heads are tried
_ENOUGH_GOOD = 4  # programs for the judge to choose from
_ROUNDS = 3
_MOST_SELECTIONS = 4  # that are suggested by the answers alone
_FEWEST_HOLDING = 30  # answers that some token in view spells, for a head to be sought that fetches them


@dataclass(frozen=True, eq=False)
class Candidate:
    """A program."""

    output: Column
    is_right: Bools  # at each of the search's answers
    loss: float  # its length, its errors, and how little the activations speak for it

    @property
    def accuracy(self) -> float:
        return float(self.is_right.mean())


@dataclass(frozen=True)
class Claims:
    """What a program says that heads carry. Programs that differ only in wording claim the same."""

    earlier: frozenset[bytes]
    last: frozenset[bytes]  # empty if one head carries the answer


class ProgramSearch:
    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self._sheet = variables.sheet
        self._examples = variables.model.examples
        self._answers = cells_of(self._examples.scored)
        self._cells = variables.scored  # that functions are fitted on. Wrong answers join them
        self._columns = variables.read_by([OUTPUT], variables.columns)
        self._ruled_out: set[Column | Selection] = set()
        self._fetched: set[Selection] = set()
        self.found: list[Candidate] = []

    def rule_out(self, suspect: Column | Selection) -> None:
        self._ruled_out.add(suspect)
        if suspect in self.variables.before_last_heads:
            self._fetched.clear()
        self.found = [candidate for candidate in self.found if self._is_allowed(candidate.output)]

    def search(self) -> None:
        """Add to `found`, which holds the best first."""
        variables = self.variables
        self._add(self._function_of(self._columns))
        unanswered = np.ones(len(variables.scored[0]), bool)
        for _ in range(_ROUNDS if variables.model.heads else 0):
            selections = list(
                dict.fromkeys([*variables.last_selections, *self._finding_the_answer(unanswered)])
            )
            for selection in selections:
                if selection not in self._fetched and self._good_ones() < _ENOUGH_GOOD:
                    self._fetched.add(selection)
                    self._add(*self._fetching(selection))
            for selection in selections:
                if not self._good_ones():
                    fetched = head_forms.under(self._sheet, selection, variables.before_last_heads)
                    self._add(self._function_of([*self._columns, *fetched]))
            best = self.found[0]
            further = [column for column in last_heads(best.output) if column not in self._columns]
            has_new_cells = self._learn_from(best)
            if best.accuracy >= _GOOD and not has_new_cells:
                break
            self._columns += further
            if has_new_cells:
                self._add(self._function_of(self._columns))
            elif not further:
                break
            unanswered = ~self._is_right(best.output, variables.scored)

    def claims(self, candidate: Candidate) -> Claims:
        last = last_heads(candidate.output)
        earlier = [column for column in candidate.output.program if column.head and column not in last]
        anywhere, scored = self.variables.anywhere, self.variables.scored
        return Claims(
            frozenset(partition(column.codes[anywhere]) for column in earlier),
            frozenset(partition(column.codes[scored]) for column in last if len(last) > 1),
        )

    def _good_ones(self) -> int:
        return sum(candidate.accuracy >= _GOOD for candidate in self.found)

    def _add(self, *outputs: Column) -> None:
        for output in filter(self._is_allowed, outputs):
            is_right = self._is_right(output, self._answers)
            # All of the answers count, on the scale of as many as a function is fitted on.
            errors = (~is_right).sum() * min(1, 2 * CELLS / len(is_right))
            self.found.append(
                Candidate(output, is_right, self.variables.price([output]) + costs.ERROR * errors)
            )
        self.found.sort(key=lambda candidate: candidate.loss)

    def _is_allowed(self, column: Column) -> bool:
        selections = [part.head.selection for part in column.program if part.head]
        return self._ruled_out.isdisjoint([*column.program, *selections])

    def _is_right(self, output: Column, cells: Cells) -> Bools:
        levels = Levels([*self._examples.values, *output.values])
        answers = levels.of(self._examples.values)[self._examples.labels[cells]]
        return np.isclose(levels.of(output.values)[output.codes[cells]], answers, rtol=0, atol=2e-5)

    def _learn_from(self, candidate: Candidate) -> bool:
        """Fit on its wrong answers too from now on. Says whether a nearly right program has new ones."""
        is_fitted = np.zeros(self._sheet.present.shape, bool)
        is_fitted[self._cells] = True
        new = some_of(self._answers, ~candidate.is_right & ~is_fitted[self._answers])
        if len(new[0]) < 5 or candidate.accuracy < 0.9:
            return False
        rows, positions = some_of(new, slice(CELLS // 4))
        self._cells = np.append(self._cells[0], rows), np.append(self._cells[1], positions)
        return True

    def _fitted(self, columns: Sequence[Column], cells: Cells, answers: Ints) -> Fitted:
        allowed = list(filter(self._is_allowed, dict.fromkeys(columns)))
        return Fitter(
            self._sheet, allowed, cells, (self._examples.values, answers), self.variables.price
        ).best()

    def _function_of(self, columns: Sequence[Column]) -> Column:
        fitted = self._fitted(columns, self._cells, self._examples.labels[self._cells])
        output = self._sheet.mapped(fitted.formula)
        if output.head and output.head.role == "copy" and output.head.default not in self._examples.values:
            return self._sheet.made(replace(output.head, default=None))
        return output

    def _fetching(self, selection: Selection) -> Iterator[Column]:
        """The program that copies the answer from the selected position, and that which copies its parts."""
        if selection.pick == "all" and not self._sheet.is_narrow(selection):
            return
        answers = self._examples.labels[self._cells]
        chosen = self._sheet.chosen(selection)[self._cells]
        is_found = chosen >= 0
        if not is_found.any():
            return
        default = None
        if not is_found.all() and (tallies := np.bincount(answers[~is_found])).max() > tallies.sum() / 2:
            default = self._examples.values[tallies.argmax()]
        default = default if can_be_default(default) else None
        keys = some_of((self._cells[0], chosen), is_found)
        fitted = self._fitted(self.variables.before_last_heads, keys, answers[is_found])
        head = Attention("copy", selection, self._sheet.mapped(fitted.formula), default)
        yield self._sheet.made(head)
        if (
            selection.pick == "all"
        ):  # a patch may mark a second position, and the model may have a rule for that
            first = replace(selection, pick="first")
            self.variables.note(
                first, self.variables.heads.get(selection, []), self.variables.surcharge(selection)
            )
            yield self._sheet.made(replace(head, selection=first))
        if len(fitted.formula.operands) > 1 and fitted.is_right.mean() > _GOOD:
            yield self._function_of([self._sheet.copy(selection, part) for part in fitted.formula.operands])

    def _finding_the_answer(self, wanted: Bools) -> list[Selection]:
        """Selections of a position whose token is the answer. Soft heads can do that and look like none."""
        sheet, variables = self._sheet, self.variables
        cells = some_of(variables.scored, wanted)
        levels = Levels([*self._examples.values, *sheet.tokens.values])
        tokens = levels.of(sheet.tokens.values)[sheet.tokens.codes[cells[0]]]
        answers = levels.of(self._examples.values)[self._examples.labels[cells]]
        holds_it = (tokens == answers[:, None]) & sheet.visible(cells)
        is_there = holds_it.any(axis=1)
        if is_there.sum() < max(_FEWEST_HOLDING, len(is_there) / 5):
            return []
        known = list(filter(self._is_allowed, variables.read_by([OUTPUT], variables.before_last_heads)))
        marks = holds_it[is_there].astype(float)
        fits = fitting(
            sheet,
            known,
            some_of(cells, is_there),
            marks,
            variables.price,
            rankings=self._rankings,
            any_will_do=True,
        )
        return [fit.selection for fit in fits[:_MOST_SELECTIONS]]

    @cached_property
    def _rankings(self) -> list[Column]:
        """What a trained head can prefer in one step: the commonest token, or the one nearest to its own."""
        sheet = self._sheet
        rankings = [replace(sheet.count(same(sheet, sheet.tokens)), optional=True)]
        if not sheet.causal and sheet.tokens.is_numeric:
            question = replace(sheet.copy(Selection((), "last"), sheet.tokens), optional=True)
            for column in self.variables.before_last_heads:
                if column.unit == "token":
                    distance = f"abs({column.symbol} - {question.symbol})"
                    rankings.append(sheet.mapped(Formula(distance, (column, question), costs.OFFSET)))
        return rankings


def last_heads(column: Column) -> list[Column]:
    """The heads that it is a function of."""
    if isinstance(column.made_by, Formula):
        return list(dict.fromkeys(head for operand in column.operands for head in last_heads(operand)))
    return [column] if column.operands else []
