"""The search: candidate variables for each layer in turn, and then the programs that give the answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations

import numpy as np

from rasp_anchor.analysis.decompile.columns import (
    Attention,
    Cells,
    Column,
    Formula,
    Levels,
    Selection,
    Sheet,
    cells_of,
    length_of,
    needed_by,
    some_of,
)
from rasp_anchor.analysis.decompile.conditions import among, asked_only_at, same
from rasp_anchor.analysis.decompile.encoding import Encoding, Span, averaged_numbers, partition
from rasp_anchor.analysis.decompile.formulas import Fitter
from rasp_anchor.analysis.decompile.observation import Observation
from rasp_anchor.analysis.decompile.pooling import pooled
from rasp_anchor.analysis.decompile.selectors import Fit, fitting
from rasp_anchor.language.values import Bools, Floats, Ints, Value
from rasp_anchor.model import sites
from rasp_anchor.model.sites import Site

_CELLS = 3000  # that a head or a function is fitted on
_SELECTIONS_A_HEAD = 5
_MOST_COLUMNS = 8  # that the heads of one layer add
_LEAST_GAIN = 0.04  # of a head's variance, for a column to be a candidate
_SHIFTS = (1, 2, 3, -1, -2)  # always tried: a head that covers two of these fits no selector well
_FEW_VALUES = 4  # each of so few may be counted
_ERROR_COST = 100  # of getting every answer wrong. So an exception is worth writing if it mends a few in 100
_ERROR_COST_IF_EXACT = 3000
_PROMISING = 0.8
_ROUNDS = 3
_EXACT_OVERLAP = 0.9999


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
    """`keep_going` is told what is about to be done, and says whether there is time for it."""

    def __init__(self, observation: Observation, seed: int, keep_going: Callable[[str], bool]) -> None:
        self.observation = observation
        self._keep_going = keep_going
        self._rng = np.random.default_rng(seed)
        self.sheet = Sheet(observation.examples, observation.model.causal)
        self.heads: dict[Column | Selection, list[Site]] = {}  # those that suggested each
        self._columns = [self.sheet.tokens, *self.sheet.places]
        self._columns += _as_numbers(self.sheet)
        self._before_last_heads = list(self._columns)
        self._doubts: dict[Column | Selection, float] = {}
        self._at_answers: dict[Selection, None] = {}  # what the heads select at the scored positions
        self._is_exact = True  # so far, each head's output is a function of a column, as if compiled
        self._scored = self._draw(observation.examples.scored)
        self._anywhere = self._draw(self.sheet.present)
        self._error_cost = _ERROR_COST_IF_EXACT if observation.is_exact else _ERROR_COST
        self._good = 1 - 1.5 / self._error_cost  # under this accuracy, a further head could pay its way
        self._price = cache(self._price_of)

    def candidates(self) -> list[Candidate]:
        """The best first."""
        needed = self.observation.needed
        for layer in range(self.observation.model.network.blocks):
            if heads := [head for head in needed if head.layer == layer]:
                self._add_heads(heads, is_last=layer == needed[-1].layer)
            if self.observation.is_exact and self._keep_going(f"the MLP of layer {layer}"):
                self._add_mlp(layer)
        return self._programs()

    def claims(self, candidate: Candidate) -> Claims:
        """What a program says that heads carry. Programs that differ only in wording claim the same."""
        last = _last_heads(candidate.output)
        earlier = [column for column in candidate.output.program if column.head and column not in last]
        return Claims(
            frozenset(partition(column.codes[self._anywhere]) for column in earlier),
            frozenset(partition(column.codes[self._scored]) for column in last if len(set(last)) > 1),
        )

    def price(self, columns: Sequence[Column]) -> float:
        return self._price(tuple(columns))

    def _price_of(self, columns: tuple[Column, ...]) -> float:
        """The length of the program that makes the columns, and more if the activations hardly show them."""
        doubt = 0.0
        for column in needed_by(columns):
            if isinstance(column.made_by, Attention) and not column.optional:
                doubt += self._doubts.get(column, self._doubts.get(column.made_by.selection, 1.5))
        return length_of(columns) + doubt

    def _draw(self, weights: Floats | Bools) -> Cells:
        """Cells in random order, the heavier the likelier."""
        cells = cells_of(weights > 0.02)
        urgency = self._rng.exponential(size=len(cells[0])) / weights[cells]
        return some_of(cells, np.argsort(urgency)[:_CELLS])

    # Attention

    def _add_heads(self, heads: Sequence[Site], *, is_last: bool) -> None:
        self._before_last_heads = known = list(self._columns)
        views = [self._scored]
        if not is_last:
            # A key matters by losing as well as by winning, so all positions are one view.
            views = [self._anywhere, self._draw(self.observation.reaching(heads[0].layer))]
        doubts: dict[Column, float] = {}
        for head in heads:
            for cells in views:
                if not self._keep_going(f"head {head}"):
                    return
                found, is_exact = self._explain(head, known, cells, is_last)
                for column, doubt in found.items():
                    doubts[column] = min(doubt, doubts.get(column, doubt))
                    self._credit(column, [head])
                if is_exact:
                    break
            self._is_exact &= is_exact
        if is_last and len(heads) > 1 and not self._is_exact:
            self._selections(heads, known, self._scored)  # they may share one job

        seen = {partition(column.codes[self._anywhere]) for column in known}
        for column in sorted(doubts, key=lambda column: doubts[column] + 0.1 * length_of([column])):
            classes = partition(column.codes[self._anywhere])
            if classes not in seen and len(self._columns) < len(known) + _MOST_COLUMNS:
                seen.add(classes)
                self._columns.append(column)
                self._doubts[column] = doubts[column]
        self._price.cache_clear()

    def _selections(self, heads: Sequence[Site], known: Sequence[Column], cells: Cells) -> list[Fit]:
        attention = self.observation.attention(heads, cells)
        fits = fitting(self.sheet, known, cells, attention, self.price)
        if self.observation.is_exact and fits[0].overlap < _EXACT_OVERLAP:
            rankings = [coarser for column in known for coarser in _coarser(self.sheet, column)]
            fits = fitting(self.sheet, known, cells, attention, self.price, rankings=rankings)
        fits = fits[:_SELECTIONS_A_HEAD]
        for fit in fits if cells is self._scored else ():
            doubt = 0.5 * (1 - fits[0].overlap) + 5 * max(0, fits[0].overlap - fit.overlap)
            self._doubts[fit.selection] = min(doubt, self._doubts.get(fit.selection, doubt))
            self._at_answers[fit.selection] = None
            self._credit(fit.selection, heads)
        return fits

    def _credit(self, found: Column | Selection, heads: Sequence[Site]) -> None:
        self.heads[found] = list(dict.fromkeys([*self.heads.get(found, []), *heads]))

    def _explain(
        self, head: Site, known: Sequence[Column], cells: Cells, is_last: bool
    ) -> tuple[dict[Column, float], bool]:
        """The columns that a head may carry, with the doubt about each, and whether one is all it carries."""
        sheet = self.sheet
        given = [column.codes[cells] for column in (sheet.tokens, *sheet.places)]
        encoding = Encoding(self.observation.run[head][cells], given)
        fits = self._selections([head], known, cells)
        options = [column for fit in fits for column in self._outputs(fit.selection, known)]
        if fits[0].overlap > _EXACT_OVERLAP:
            options += self._exact_means(head, fits[0].selection, known, cells)
        may_hide_shifts = not (is_last or self.observation.is_exact or any(column.head for column in known))
        distances = [steps for steps in _SHIFTS if may_hide_shifts and (steps > 0 or not sheet.causal)]
        shifts = [Selection((same(sheet, sheet.places[0], -steps),)) for steps in distances]
        options += [sheet.copy(shift, sheet.tokens) for shift in shifts]
        options = sorted(dict.fromkeys(options), key=lambda column: self.price([column]))

        if fits[0].overlap > 0.98:
            exact = [column for column in options if self._is_all_of(encoding, column, cells)]
            if exact:
                fewest = min(exact, key=_values_copied)
                return {self._coarsened(fewest, encoding, cells): 0.0}, True
        if encoding.is_settled:
            return {}, self._is_exact
        options = [column for column in options if not any(self._pads(column, shift) for shift in shifts)]
        distinct = {partition(column.codes[cells]): column for column in reversed(options)}
        found = _likeliest(encoding, {column: column.codes[cells] for column in distinct.values()})
        return found, fits[0].overlap > _EXACT_OVERLAP and self._is_exact

    def _pads(self, column: Column, shift: Selection) -> bool:
        """Whether it is a shift but for the edge of the input, where a trained head has to look somewhere."""
        head = column.made_by
        if not isinstance(head, Attention) or head.role != "copy" or head.selection == shift:
            return False
        shifted = self.sheet.chosen(shift)
        return bool((self.sheet.chosen(head.selection) == shifted)[shifted >= 0].all())

    def _outputs(self, selection: Selection, known: Sequence[Column]) -> Iterator[Column]:
        """What a head that selects so might give."""
        sheet = self.sheet
        if selection.pick != "all" or sheet.is_narrow(selection):
            yield from (sheet.copy(selection, source) for source in known)
        if selection.pick != "all":
            return
        yield sheet.count(*selection.conditions)
        for source in () if sheet.is_narrow(selection) else known:
            if source is sheet.tokens or len(source.values) <= _FEW_VALUES:
                commonest = np.argsort(-np.bincount(source.codes[self._anywhere]), kind="stable")
                for code in commonest[:_FEW_VALUES]:
                    yield sheet.count(*selection.conditions, among(sheet, source, code))

    def _exact_means(
        self, head: Site, selection: Selection, known: Sequence[Column], cells: Cells
    ) -> Iterator[Column]:
        """Means of a function of some column, found by regressing the head on the shares of its values."""
        sheet = self.sheet
        if selection.pick != "all" or sheet.is_narrow(selection):
            return
        selected = sheet.selected(selection.conditions, cells)
        rows = selected.any(axis=1)
        weights = selected[rows] / selected[rows].sum(axis=1, keepdims=True)
        outputs = self.observation.run[head][cells][rows]
        for source in known:
            numbers = averaged_numbers(outputs, weights, source.codes[cells[0][rows]], len(source.values))
            if numbers is None:
                continue
            distinct, classes = np.unique(numbers, return_inverse=True)
            codes = classes[source.codes[self._anywhere]]
            if len(distinct) == 2:  # either value may be the one that is counted
                wanted = [((False, True), codes), ((True, False), codes)]
            else:
                wanted = [(distinct.tolist(), codes)]
            for values in wanted:
                formula = self._fitter([source], self._anywhere, values).best().formula
                yield sheet.made(Attention("mean", selection, sheet.mapped(formula)))

    def _is_all_of(self, encoding: Encoding, column: Column, cells: Cells) -> bool:
        if isinstance(column.made_by, Attention) and column.made_by.role == "mean":
            return encoding.is_linear_in(np.array(column.values, float)[column.codes[cells]])
        return encoding.is_function_of(column.codes[cells])

    def _coarsened(self, column: Column, encoding: Encoding, cells: Cells) -> Column:
        """A copy of no more than the head tells apart."""
        head = column.made_by
        assert isinstance(head, Attention)
        if head.role != "copy" or head.source is None:
            return column
        chosen = self.sheet.chosen(head.selection)[cells]
        is_found = chosen >= 0
        classes = encoding.classes(column.codes[cells])
        keys = some_of((cells[0], chosen), is_found)
        source = head.source
        if 1 < len(np.unique(classes[is_found])) < len(np.unique(source.codes[keys])):
            source = self._classifier([source], keys, classes[is_found])
        # Where nothing is selected, the head may give what it gives for some value.
        like_nothing = np.isin(classes[is_found], classes[~is_found])
        default = source.values[source.codes[keys][like_nothing][0]] if like_nothing.any() else source.nothing
        return self.sheet.made(Attention("copy", head.selection, source, default))

    # MLPs

    def _add_mlp(self, layer: int) -> None:
        """Add the functions of two columns that the MLP computes exactly."""
        if not self.observation.model.network.has(sites.mlp(layer)):
            return
        cells = self._anywhere
        span = Span(self.observation.run[sites.mlp(layer)][cells])
        known = list(self._columns)
        alone = {column: span.functions_of(column.codes[cells])[0] for column in known}
        seen = {partition(column.codes[cells]) for column in known}
        for first, second in sorted(combinations(known, 2), key=self.price):
            count, classes = span.functions_of(first.codes[cells] * len(second.values) + second.codes[cells])
            if count > alone[first] + alone[second] and partition(classes) not in seen:
                seen.add(partition(classes))
                self._columns.append(self._classifier([first, second], cells, classes))

    def _fitter(
        self, columns: Sequence[Column], cells: Cells, wanted: tuple[Sequence[Value], Ints]
    ) -> Fitter:
        return Fitter(self.sheet, columns, cells, wanted, self.price, self._error_cost)

    def _classifier(self, columns: Sequence[Column], cells: Cells, classes: Ints) -> Column:
        distinct, codes = np.unique(classes, return_inverse=True)
        fitter = self._fitter(columns, cells, (range(len(distinct)), codes))
        return self.sheet.mapped(fitter.relabelled())

    # The answer

    def _programs(self) -> list[Candidate]:
        columns = list(self._columns)
        found = [self._function_of(columns)]
        if not self.observation.needed:
            return found
        unanswered = np.ones(len(self._scored[0]), bool)
        for _ in range(_ROUNDS):
            if not self._is_exact or found[0].accuracy < self._good:
                self._at_answers |= dict.fromkeys(self._finding_the_answer(unanswered))
            for selection in sorted(self._at_answers, key=lambda each: self._doubts.get(each, 1.0)):
                if self._keep_going("the answer"):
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
        if best.output.head and best.output.head.source and best.accuracy > _PROMISING and not self._is_exact:
            found += self._by_averaging(best.output.head.selection, best.output.head.source)
        return sorted([*found, *self._taking_the_first(best)], key=lambda candidate: candidate.loss)

    def _taking_the_first(self, best: Candidate) -> Iterator[Candidate]:
        """A last head that only ever selects one position may be testable only if it has a rule for two."""
        head = best.output.head
        if head and head.role == "copy" and head.selection.pick == "all" and not self._is_exact:
            selection = replace(head.selection, pick="first")
            self._doubts[selection] = self._doubts.get(head.selection, 1.0)
            yield self._candidate(self.sheet.made(replace(head, selection=selection)), best.is_right)

    def _asking_less(self, candidate: Candidate) -> Iterator[Candidate]:
        """A head that gives the answer at one token alone, such as a separator, need not work at others."""
        sheet = self.sheet
        examples = self.observation.examples
        heads = list(dict.fromkeys(_last_heads(candidate.output)))
        tokens = sheet.tokens.codes[self._scored]
        for column in heads if len(heads) > 1 and candidate.accuracy > self._good else ():
            levels = Levels([*examples.values, *column.values])
            answers = levels.of(examples.values)[examples.labels[self._scored]]
            is_answer = levels.of(column.values)[column.codes[self._scored]] == answers
            hits = np.bincount(tokens, is_answer)
            if column.head and hits.max() > 0.8 * hits.sum():
                limit = asked_only_at(sheet, sheet.tokens, some_of(self._scored, tokens == hits.argmax()))
                wide = column.head.selection
                narrow = replace(wide, conditions=(*wide.conditions, limit)) if limit else wide
                limited = sheet.made(replace(column.head, selection=narrow))
                self._doubts[limited] = 0.0
                others = [head for head in heads if head is not column]
                yield self._function_of([sheet.tokens, *sheet.places, *others, limited])

    def _by_averaging(self, selection: Selection, result: Column) -> Iterator[Candidate]:
        """Programs that fetch the same result, but make it with one averaging head in place of two shifts."""
        chosen = self.sheet.chosen(selection)[self._scored]
        keys = some_of((self._scored[0], chosen), chosen >= 0)
        last_heads = [
            head for head in self.observation.needed if head.layer == self.observation.needed[-1].layer
        ]
        for total in result.program:
            for columns in pooled(self.sheet, total, keys):
                self._doubts |= dict.fromkeys(needed_by(columns), 0.0)
                self._before_last_heads = [self.sheet.tokens, *self.sheet.places, *columns]
                for fit in self._selections(last_heads, self._before_last_heads[:-1], self._scored)[:2]:
                    yield from self._fetching(fit.selection)

    def _variants(self, best: Candidate, columns: Sequence[Column]) -> Iterator[Candidate]:
        """A function is fitted greedily, so try each of its heads alone, and others in its place."""
        given = [column for column in columns if not _last_heads(column)]
        heads = list(dict.fromkeys(_last_heads(best.output)))
        for head in heads:
            if len(heads) > 1 and self._keep_going("the answer"):
                yield self._function_of([*given, head])
        if self._is_exact:
            return
        selections = self._finding_the_answer(~self._function_of(given).is_right)
        fetched = [self.sheet.copy(selection, self.sheet.tokens) for selection in selections]
        others = list(dict.fromkeys([*columns, *fetched]))
        for _ in range(_ROUNDS):
            others = [column for column in others if column not in heads[:1]]
            if heads and self._keep_going("the answer"):
                variant = self._function_of(others)
                heads = _last_heads(variant.output)
                yield variant

    def _finding_the_answer(self, wanted: Bools) -> list[Selection]:
        """Selections of a position whose token is the answer. Soft heads can do that and look like none."""
        sheet = self.sheet
        examples = self.observation.examples
        cells = some_of(self._scored, wanted)
        levels = Levels([*examples.values, *sheet.tokens.values])
        tokens = levels.of(sheet.tokens.values)[sheet.tokens.codes[cells[0]]]
        holds_it = (tokens == levels.of(examples.values)[examples.labels[cells], None]) & sheet.visible(cells)
        is_there = holds_it.any(axis=1)
        if is_there.sum() < max(30, len(is_there) / 5) or not self._keep_going("the answer"):
            return []
        known = self._before_last_heads
        marks = holds_it[is_there].astype(float)
        cells = some_of(cells, is_there)
        fits = fitting(sheet, known, cells, marks, self.price, rankings=self._rankings, any_will_do=True)
        return [fit.selection for fit in fits[:_SELECTIONS_A_HEAD]]

    @cached_property
    def _rankings(self) -> list[Column]:
        """What a trained head can prefer in one step: the commonest token, or the one nearest to its own."""
        sheet = self.sheet
        rankings = [replace(sheet.count(same(sheet, sheet.tokens)), optional=True)]
        if not sheet.causal and sheet.tokens.is_numeric:
            question = replace(sheet.copy(Selection((), "last"), sheet.tokens), optional=True)
            for column in (column for column in self._before_last_heads if column.unit == "token"):
                distance = f"abs({column.symbol} - {question.symbol})"
                rankings.append(sheet.mapped(Formula(distance, (column, question), 0.5)))
        return rankings

    def _ending_with(
        self, selection: Selection, columns: Sequence[Column], found: Sequence[Candidate]
    ) -> Iterator[Candidate]:
        """Programs whose last head selects so."""
        fetching = list(self._fetching(selection))
        yield from fetching
        found = [*found, *fetching]
        if max(candidate.accuracy for candidate in found) < self._good:
            outputs = list(self._outputs(selection, self._before_last_heads))
            yield self._function_of(list(dict.fromkeys([*columns, *outputs])))

    def _fetching(self, selection: Selection) -> Iterator[Candidate]:
        """The program that copies the answer from the selected position, and that which copies its parts."""
        if selection.pick == "all" and not self.sheet.is_narrow(selection):
            return
        examples = self.observation.examples
        answers = examples.labels[self._scored]
        chosen = self.sheet.chosen(selection)[self._scored]
        is_found = chosen >= 0
        is_right = np.zeros(len(answers), bool)
        default = None
        if not is_found.all():
            commonest = np.bincount(answers[~is_found]).argmax()
            is_right = answers == commonest
            if (is_right & ~is_found).sum() > (~is_found).sum() / 2:
                default = examples.values[commonest]
        formula = self.sheet.tokens.as_formula
        if is_found.any():
            keys = some_of((self._scored[0], chosen), is_found)
            wanted = (examples.values, answers[is_found])
            fitter = self._fitter(self._before_last_heads, keys, wanted)
            fitted = fitter.best()
            formula = fitted.formula
            is_right[is_found] = fitted.is_right
        head = Attention("copy", selection, self.sheet.mapped(formula), default)
        yield self._candidate(self.sheet.made(head), is_right)
        if len(formula.operands) > 1 and is_right.mean() > self._good:
            yield self._function_of([self.sheet.copy(selection, part) for part in formula.operands])

    def _function_of(self, columns: Sequence[Column]) -> Candidate:
        examples = self.observation.examples
        wanted = (examples.values, examples.labels[self._scored])
        fitted = self._fitter(columns, self._scored, wanted).best()
        output = self.sheet.mapped(fitted.formula)
        head = output.made_by
        if isinstance(head, Attention) and head.default not in examples.values:
            output = self.sheet.made(replace(head, default=None))
        return self._candidate(output, fitted.is_right)

    def _candidate(self, output: Column, is_right: Bools) -> Candidate:
        return Candidate(
            output, is_right, self.price([output]) + self._error_cost * float(1 - is_right.mean())
        )


def _likeliest(encoding: Encoding, options: dict[Column, Ints]) -> dict[Column, float]:
    """The columns that explain most of a head, those that do so with few values, and what the best leaves."""
    gains = {column: encoding.gain(codes) for column, codes in options.items()}
    ranked = [
        column for column in sorted(gains, key=gains.__getitem__, reverse=True) if gains[column] > _LEAST_GAIN
    ]
    if not ranked:
        return {}
    thrifty = sorted(ranked, key=lambda column: gains[column] / np.log(1 + len(column.values)), reverse=True)
    doubts = {column: 2 * (1 - gains[column] / gains[ranked[0]]) for column in [*ranked[:3], *thrifty[:2]]}
    together = [ranked[0]]
    explained = gains[ranked[0]]
    for _ in range(2):
        joint = {
            column: encoding.gain(*(options[each] for each in (*together, column))) for column in ranked[:20]
        }
        further = max(joint, key=joint.__getitem__)
        if joint[further] < explained + _LEAST_GAIN:
            break
        together.append(further)
        explained = joint[further]
        doubts[further] = min(0.3, doubts.get(further, 0.3))
    return doubts


def _coarser(sheet: Sheet, column: Column) -> list[Column]:
    """Functions that give several values one rank. A compiler folds such a function into a head's keys."""
    if column.values == (False, True):
        return [column]
    texts = [f"{column.symbol} {sign} {size}" for sign in ("//", "%") for size in (2, 3, 4)]
    texts += [f"{column.symbol} > {value!r}" for value in column.values[:-1][:8]]
    return [sheet.mapped(Formula(text, (column,), 0.8)) for text in texts if column.is_numeric]


def _values_copied(column: Column) -> int:
    return len(column.values) if column.head and column.head.role == "copy" else 0


def _last_heads(column: Column) -> list[Column]:
    """The heads that it is a function of."""
    if isinstance(column.made_by, Formula):
        return [head for operand in column.operands for head in _last_heads(operand)]
    return [column] if column.operands else []


def _as_numbers(sheet: Sheet) -> list[Column]:
    """Numbers among words, or tokens that spell numbers, have their order only as a column of their own."""
    tokens = sheet.tokens
    numerals = [value for value in tokens.values if str(value).isdecimal()]
    if tokens.is_numeric or len(numerals) < 3:
        return []
    text = f"int({tokens.symbol}) if str({tokens.symbol}).isdecimal() else -1"
    return [sheet.mapped(Formula(text, (tokens,), 0.5))]
