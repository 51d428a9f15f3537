"""The state of a search: the candidate variables so far, and how far the model speaks for each."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from rasp_anchor.analysis.decompile.columns import (
    Attention,
    Cells,
    Column,
    Formula,
    Selection,
    Sheet,
    cells_of,
    length_of,
    needed_by,
    some_of,
)
from rasp_anchor.analysis.decompile.conditions import among
from rasp_anchor.analysis.decompile.formulas import Fitter
from rasp_anchor.analysis.decompile.observation import Observation
from rasp_anchor.analysis.decompile.selectors import Fit, fitting
from rasp_anchor.language.values import Bools, Floats, Ints, Value
from rasp_anchor.model.sites import Site

_CELLS = 3000  # that a head or a function is fitted on
_CELLS_IF_EXACT = 8000  # a table must have met every argument
_SELECTIONS_A_HEAD = 5
_FEW_VALUES = 4  # each of so few may be counted
_ERROR_COST = 100  # of getting every answer wrong. So an exception is worth writing if it mends a few in 100
_ERROR_COST_IF_EXACT = 3000
EXACT_OVERLAP = 0.9999


class Pool:
    """`keep_going` is told what is about to be done, and says whether there is time for it."""

    def __init__(self, observation: Observation, seed: int, keep_going: Callable[[str], bool]) -> None:
        self.observation = observation
        self.keep_going = keep_going
        self._rng = np.random.default_rng(seed)
        self.sheet = Sheet(observation.examples, observation.model.causal)
        self.heads: dict[Column | Selection, list[Site]] = {}  # those that suggested each
        self.columns = [self.sheet.tokens, *self.sheet.places]
        self.columns += _as_numbers(self.sheet)
        self.before_last_heads = list(self.columns)
        self.doubts: dict[Column | Selection, float] = {}  # a further cost, where the evidence is weak
        self.at_answers: dict[Selection, None] = {}  # what the heads select at the scored positions
        self.is_exact = True  # so far, each head's output is a function of a column, as if compiled
        self.scored = self.draw(observation.examples.scored)
        self.anywhere = self.draw(self.sheet.present)
        self.error_cost = _ERROR_COST_IF_EXACT if observation.is_exact else _ERROR_COST
        self._price = cache(self._price_of)

    def price(self, columns: Sequence[Column]) -> float:
        return self._price(tuple(columns))

    def reprice(self) -> None:
        """Call it when the doubts about columns in the pool have changed."""
        self._price.cache_clear()

    def _price_of(self, columns: tuple[Column, ...]) -> float:
        """The length of the program that makes the columns, and more if the activations hardly show them."""
        doubt = 0.0
        for column in needed_by(columns):
            if isinstance(column.made_by, Attention) and not column.optional:
                doubt += self.doubts.get(column, self.doubts.get(column.made_by.selection, 1.5))
        return length_of(columns) + doubt

    def draw(self, weights: Floats | Bools) -> Cells:
        """Cells in random order, the heavier the likelier."""
        cells = cells_of(weights > 0.02)
        urgency = self._rng.exponential(size=len(cells[0])) / weights[cells]
        return some_of(cells, np.argsort(urgency)[: _CELLS_IF_EXACT if self.observation.is_exact else _CELLS])

    def selections(self, heads: Sequence[Site], known: Sequence[Column], cells: Cells) -> list[Fit]:
        """Those that attend as the heads do together. At the scored positions, they may end a program."""
        attention = self.observation.attention(heads, cells)
        fits = fitting(self.sheet, known, cells, attention, self.price)
        if self.observation.is_exact and fits[0].overlap < EXACT_OVERLAP:
            rankings = [coarser for column in known for coarser in _coarser(self.sheet, column)]
            fits = fitting(self.sheet, known, cells, attention, self.price, rankings=rankings)
        fits = fits[:_SELECTIONS_A_HEAD]
        for fit in fits if cells is self.scored else ():
            doubt = 0.5 * (1 - fits[0].overlap) + 5 * max(0, fits[0].overlap - fit.overlap)
            self.doubts[fit.selection] = min(doubt, self.doubts.get(fit.selection, doubt))
            self.at_answers[fit.selection] = None
            self.credit(fit.selection, heads)
        return fits

    def credit(self, found: Column | Selection, heads: Sequence[Site]) -> None:
        self.heads[found] = list(dict.fromkeys([*self.heads.get(found, []), *heads]))

    def outputs(self, selection: Selection, known: Sequence[Column]) -> Iterator[Column]:
        """What a head that selects so might give."""
        sheet = self.sheet
        if selection.pick != "all" or sheet.is_narrow(selection):
            yield from (sheet.copy(selection, source) for source in known)
        if selection.pick != "all":
            return
        yield sheet.count(*selection.conditions)
        for source in () if sheet.is_narrow(selection) else known:
            if source is sheet.tokens or len(source.values) <= _FEW_VALUES:
                commonest = np.argsort(-np.bincount(source.codes[self.anywhere]), kind="stable")
                for code in commonest[:_FEW_VALUES]:
                    yield sheet.count(*selection.conditions, among(sheet, source, code))

    def fitter(self, columns: Sequence[Column], cells: Cells, wanted: tuple[Sequence[Value], Ints]) -> Fitter:
        return Fitter(self.sheet, columns, cells, wanted, self.price, self.error_cost)


def _coarser(sheet: Sheet, column: Column) -> list[Column]:
    """Functions that give several values one rank. A compiler folds such a function into a head's keys."""
    if column.values == (False, True):
        return [column]
    texts = [f"{column.symbol} {sign} {size}" for sign in ("//", "%") for size in (2, 3, 4)]
    texts += [f"{column.symbol} > {value!r}" for value in column.values[:-1][:8]]
    return [sheet.mapped(Formula(text, (column,), 0.8)) for text in texts if column.is_numeric]


def _as_numbers(sheet: Sheet) -> list[Column]:
    """Numbers among words, or tokens that spell numbers, have their order only as a column of their own."""
    tokens = sheet.tokens
    numerals = [value for value in tokens.values if str(value).isdecimal()]
    if tokens.is_numeric or len(numerals) < 3:
        return []
    text = f"int({tokens.symbol}) if str({tokens.symbol}).isdecimal() else -1"
    return [sheet.mapped(Formula(text, (tokens,), 0.5))]
