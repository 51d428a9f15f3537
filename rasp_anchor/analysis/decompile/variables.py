"""The candidate variables of a search, and how far the model speaks for each."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache

import numpy as np

from rasp_anchor.analysis.decompile import costs
from rasp_anchor.analysis.decompile.columns import (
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
from rasp_anchor.analysis.decompile.encoding import partition
from rasp_anchor.analysis.decompile.prune import PrunedModel
from rasp_anchor.language.values import Bools, Floats
from rasp_anchor.model.edges import POSITIONS, TOKENS
from rasp_anchor.model.sites import Site

CELLS = 3000  # that a head or a function is fitted on


class Variables:
    """It starts with the token and the position, and `naming` adds to it."""

    def __init__(self, model: PrunedModel, seed: int) -> None:
        self.model = model
        self.sheet = Sheet(model.examples, model.model.causal)
        self.columns = [self.sheet.tokens, *self.sheet.places, *_as_numbers(self.sheet)]
        self.before_last_heads = list(self.columns)
        self.last_selections: dict[Selection, None] = {}  # what the last heads select at the answers
        self.heads: dict[Column | Selection, list[Site]] = {}  # those that suggested each
        self._surcharges: dict[Column | Selection, float] = {}
        self._rng = np.random.default_rng(seed)
        self.scored = self.draw(model.examples.scored)
        self.anywhere = self.draw(self.sheet.present)
        self._price = cache(self._price_of)

    def note(self, found: Column | Selection, heads: Iterable[Site], surcharge: float) -> None:
        """These heads speak for it. The `surcharge` is from 0, if they do so clearly, to `UNSUPPORTED`."""
        self.heads[found] = list(dict.fromkeys([*self.heads.get(found, []), *heads]))
        self._surcharges[found] = min(surcharge, self._surcharges.get(found, surcharge))
        self._price.cache_clear()

    def surcharge(self, selection: Selection) -> float:
        return self._surcharges.get(selection, costs.UNSUPPORTED)

    def add(self, candidates: Iterable[Column], most: int) -> None:
        """The first `most` of them that are not known ones relabelled."""
        seen = {partition(column.codes[self.anywhere]) for column in self.columns}
        room = len(self.columns) + most
        for column in candidates:
            classes = partition(column.codes[self.anywhere])
            if classes not in seen and len(self.columns) < room:
                seen.add(classes)
                self.columns.append(column)

    def price(self, columns: Sequence[Column]) -> float:
        """The length of the program that makes the columns, and more if the activations hardly show them."""
        return self._price(tuple(columns))

    def read_by(self, readers: Collection[str], columns: Iterable[Column]) -> list[Column]:
        """Those of the columns that the circuit brings to any of these readers."""
        origins = self.model.origins(readers)

        def arrives(column: Column) -> bool:
            if column in self.heads:
                return not origins.isdisjoint(map(str, self.heads[column]))
            if column.operands:
                return all(map(arrives, column.operands))
            return (TOKENS if column is self.sheet.tokens else POSITIONS) in origins

        return list(filter(arrives, columns))

    def draw(self, weights: Floats | Bools) -> Cells:
        """Cells in random order, the heavier the likelier."""
        cells = cells_of(weights > 0.02)
        urgency = self._rng.exponential(size=len(cells[0])) / weights[cells]
        return some_of(cells, np.argsort(urgency)[:CELLS])

    def _price_of(self, columns: tuple[Column, ...]) -> float:
        surcharge = 0.0
        for column in needed_by(columns):
            if column.head and not column.optional:
                surcharge += self._surcharges.get(column, self.surcharge(column.head.selection))
        return length_of(columns) + surcharge


def _as_numbers(sheet: Sheet) -> list[Column]:
    """Numbers among words, or tokens that spell numbers, have their order only as a column of their own."""
    tokens = sheet.tokens
    numerals = [value for value in tokens.values if str(value).isdecimal()]
    if tokens.is_numeric or len(numerals) < 3:
        return []
    text = f"int({tokens.symbol}) if str({tokens.symbol}).isdecimal() else -1"
    return [sheet.mapped(Formula(text, (tokens,), costs.OFFSET))]
