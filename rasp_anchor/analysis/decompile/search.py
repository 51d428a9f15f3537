"""The search for programs that give the model's answers, from the variables that its layers suggest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rasp_anchor.analysis.decompile.columns import (
    Attention,
    Column,
    Formula,
    Levels,
    Selection,
    needed_by,
    some_of,
)
from rasp_anchor.analysis.decompile.conditions import asked_only_at, same
from rasp_anchor.analysis.decompile.encoding import partition
from rasp_anchor.analysis.decompile.layers import Layers
from rasp_anchor.analysis.decompile.pool import Pool
from rasp_anchor.analysis.decompile.pooling import pooled
from rasp_anchor.analysis.decompile.selectors import fitting
from rasp_anchor.language.values import Bools

_PROMISING = 0.8  # of the answers, for variants of a program to be tried
_ROUNDS = 3
_MOST_SELECTIONS = 5  # that are suggested by the answers alone


@dataclass(frozen=True, eq=False)
class Candidate:
    """A program."""

    output: Column
    is_right: Bools  # in the cells that it was fitted on
    loss: float  # its length, its errors, and how little the activations speak for it

    @property
    def accuracy(self) -> float:
        return float(self.is_right.mean())


@dataclass(frozen=True)
class Claims:
    earlier: frozenset[bytes]
    last: frozenset[bytes]  # empty if one head carries the answer


class Search:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._sheet = pool.sheet
        self._observation = pool.observation
        self._good = 1 - 1.5 / pool.error_cost  # under this accuracy, a further head could pay its way

    def candidates(self) -> list[Candidate]:
        """The best first."""
        Layers(self._pool).add_all()
        columns = list(self._pool.columns)
        found = [self._function_of(columns)]
        if not self._observation.needed:
            return found
        unanswered = np.ones(len(self._pool.scored[0]), bool)
        for _ in range(_ROUNDS):
            if not self._pool.is_exact or found[0].accuracy < self._good:
                self._pool.at_answers |= dict.fromkeys(self._finding_the_answer(unanswered))
            for selection in sorted(self._pool.at_answers, key=lambda each: self._pool.doubts.get(each, 1.0)):
                if self._pool.keep_going("the answer"):
                    found += self._ending_with(selection, columns, found)
            best = min(found, key=lambda candidate: candidate.loss)
            further = [column for column in _last_heads(best.output) if column not in columns]
            if best.accuracy >= self._good or not further:
                break
            columns += further
            unanswered = ~best.is_right
        best = min(found, key=lambda candidate: candidate.loss)
        if isinstance(best.output.made_by, Formula) and best.accuracy > _PROMISING:
            variants = list(self._variants(best, columns))
            found += variants
            found += (each for variant in (best, *variants) for each in self._asking_less(variant))
        if (
            best.output.head
            and best.output.head.source
            and best.accuracy > _PROMISING
            and not self._pool.is_exact
        ):
            found += self._by_averaging(best.output.head.selection, best.output.head.source)
        return sorted([*found, *self._taking_the_first(best)], key=lambda candidate: candidate.loss)

    def claims(self, candidate: Candidate) -> Claims:
        """What a program says that heads carry. Programs that differ only in wording claim the same."""
        last = _last_heads(candidate.output)
        earlier = [column for column in candidate.output.program if column.head and column not in last]
        return Claims(
            frozenset(partition(column.codes[self._pool.anywhere]) for column in earlier),
            frozenset(partition(column.codes[self._pool.scored]) for column in last if len(set(last)) > 1),
        )

    def _ending_with(
        self, selection: Selection, columns: Sequence[Column], found: Sequence[Candidate]
    ) -> Iterator[Candidate]:
        """Programs whose last head selects so."""
        fetching = list(self._fetching(selection))
        yield from fetching
        found = [*found, *fetching]
        if max(candidate.accuracy for candidate in found) < self._good:
            outputs = list(self._pool.outputs(selection, self._pool.before_last_heads))
            yield self._function_of(list(dict.fromkeys([*columns, *outputs])))

    def _fetching(self, selection: Selection) -> Iterator[Candidate]:
        """The program that copies the answer from the selected position, and that which copies its parts."""
        if selection.pick == "all" and not self._sheet.is_narrow(selection):
            return
        examples = self._observation.examples
        answers = examples.labels[self._pool.scored]
        chosen = self._sheet.chosen(selection)[self._pool.scored]
        is_found = chosen >= 0
        is_right = np.zeros(len(answers), bool)
        default = None
        if not is_found.all():
            commonest = np.bincount(answers[~is_found]).argmax()
            is_right = answers == commonest
            if (is_right & ~is_found).sum() > (~is_found).sum() / 2:
                default = examples.values[commonest]
        formula = self._sheet.tokens.as_formula
        if is_found.any():
            keys = some_of((self._pool.scored[0], chosen), is_found)
            wanted = (examples.values, answers[is_found])
            fitter = self._pool.fitter(self._pool.before_last_heads, keys, wanted)
            fitted = fitter.best()
            formula = fitted.formula
            is_right[is_found] = fitted.is_right
        head = Attention("copy", selection, self._sheet.mapped(formula), default)
        yield self._candidate(self._sheet.made(head), is_right)
        if len(formula.operands) > 1 and is_right.mean() > self._good:
            yield self._function_of([self._sheet.copy(selection, part) for part in formula.operands])

    def _function_of(self, columns: Sequence[Column]) -> Candidate:
        examples = self._observation.examples
        wanted = (examples.values, examples.labels[self._pool.scored])
        fitted = self._pool.fitter(columns, self._pool.scored, wanted).best()
        output = self._sheet.mapped(fitted.formula)
        head = output.made_by
        if isinstance(head, Attention) and head.default not in examples.values:
            output = self._sheet.made(replace(head, default=None))
        return self._candidate(output, fitted.is_right)

    def _candidate(self, output: Column, is_right: Bools) -> Candidate:
        return Candidate(
            output, is_right, self._pool.price([output]) + self._pool.error_cost * float(1 - is_right.mean())
        )

    def _finding_the_answer(self, wanted: Bools) -> list[Selection]:
        """Selections of a position whose token is the answer. Soft heads can do that and look like none."""
        sheet = self._sheet
        examples = self._observation.examples
        cells = some_of(self._pool.scored, wanted)
        levels = Levels([*examples.values, *sheet.tokens.values])
        tokens = levels.of(sheet.tokens.values)[sheet.tokens.codes[cells[0]]]
        holds_it = (tokens == levels.of(examples.values)[examples.labels[cells], None]) & sheet.visible(cells)
        is_there = holds_it.any(axis=1)
        if is_there.sum() < max(30, len(is_there) / 5) or not self._pool.keep_going("the answer"):
            return []
        known = self._pool.before_last_heads
        marks = holds_it[is_there].astype(float)
        cells = some_of(cells, is_there)
        fits = fitting(
            sheet, known, cells, marks, self._pool.price, rankings=self._rankings, any_will_do=True
        )
        return [fit.selection for fit in fits[:_MOST_SELECTIONS]]

    @cached_property
    def _rankings(self) -> list[Column]:
        """What a trained head can prefer in one step: the commonest token, or the one nearest to its own."""
        sheet = self._sheet
        rankings = [replace(sheet.count(same(sheet, sheet.tokens)), optional=True)]
        if not sheet.causal and sheet.tokens.is_numeric:
            question = replace(sheet.copy(Selection((), "last"), sheet.tokens), optional=True)
            for column in (column for column in self._pool.before_last_heads if column.unit == "token"):
                distance = f"abs({column.symbol} - {question.symbol})"
                rankings.append(sheet.mapped(Formula(distance, (column, question), 0.5)))
        return rankings

    def _variants(self, best: Candidate, columns: Sequence[Column]) -> Iterator[Candidate]:
        """A function is fitted greedily, so try each of its heads alone, and others in its place."""
        given = [column for column in columns if not _last_heads(column)]
        heads = list(dict.fromkeys(_last_heads(best.output)))
        for head in heads:
            if len(heads) > 1 and self._pool.keep_going("the answer"):
                yield self._function_of([*given, head])
        if self._pool.is_exact:
            return
        selections = self._finding_the_answer(~self._function_of(given).is_right)
        fetched = [self._sheet.copy(selection, self._sheet.tokens) for selection in selections]
        others = list(dict.fromkeys([*columns, *fetched]))
        for _ in range(_ROUNDS):
            others = [column for column in others if column not in heads[:1]]
            if heads and self._pool.keep_going("the answer"):
                variant = self._function_of(others)
                heads = _last_heads(variant.output)
                yield variant

    def _asking_less(self, candidate: Candidate) -> Iterator[Candidate]:
        """A head that gives the answer at one token alone, such as a separator, need not work at others."""
        sheet = self._sheet
        examples = self._observation.examples
        heads = list(dict.fromkeys(_last_heads(candidate.output)))
        tokens = sheet.tokens.codes[self._pool.scored]
        for column in heads if len(heads) > 1 and candidate.accuracy > self._good else ():
            levels = Levels([*examples.values, *column.values])
            answers = levels.of(examples.values)[examples.labels[self._pool.scored]]
            is_answer = levels.of(column.values)[column.codes[self._pool.scored]] == answers
            hits = np.bincount(tokens, is_answer)
            if column.head and hits.max() > 0.8 * hits.sum():
                limit = asked_only_at(
                    sheet, sheet.tokens, some_of(self._pool.scored, tokens == hits.argmax())
                )
                wide = column.head.selection
                narrow = replace(wide, conditions=(*wide.conditions, limit)) if limit else wide
                limited = sheet.made(replace(column.head, selection=narrow))
                self._pool.doubts[limited] = 0.0
                others = [head for head in heads if head is not column]
                yield self._function_of([sheet.tokens, *sheet.places, *others, limited])

    def _by_averaging(self, selection: Selection, result: Column) -> Iterator[Candidate]:
        """Programs that fetch the same result, but make it with one averaging head in place of two shifts."""
        chosen = self._sheet.chosen(selection)[self._pool.scored]
        keys = some_of((self._pool.scored[0], chosen), chosen >= 0)
        last_heads = [
            head for head in self._observation.needed if head.layer == self._observation.needed[-1].layer
        ]
        for total in result.program:
            for columns in pooled(self._sheet, total, keys):
                self._pool.doubts |= dict.fromkeys(needed_by(columns), 0.0)
                self._pool.before_last_heads = [self._sheet.tokens, *self._sheet.places, *columns]
                for fit in self._pool.selections(
                    last_heads, self._pool.before_last_heads[:-1], self._pool.scored
                )[:2]:
                    yield from self._fetching(fit.selection)

    def _taking_the_first(self, best: Candidate) -> Iterator[Candidate]:
        """A last head that only ever selects one position may be testable only if it has a rule for two."""
        head = best.output.head
        if head and head.role == "copy" and head.selection.pick == "all" and not self._pool.is_exact:
            selection = replace(head.selection, pick="first")
            self._pool.doubts[selection] = self._pool.doubts.get(head.selection, 1.0)
            yield self._candidate(self._sheet.made(replace(head, selection=selection)), best.is_right)


def _last_heads(column: Column) -> list[Column]:
    """The heads that it is a function of."""
    if isinstance(column.made_by, Formula):
        return [head for operand in column.operands for head in _last_heads(operand)]
    return [column] if column.operands else []
