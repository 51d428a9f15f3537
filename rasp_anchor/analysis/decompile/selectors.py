"""A beam search for the selections that attend as a head does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rasp_anchor.analysis.deadline import check_deadline
from rasp_anchor.analysis.decompile.columns import (
    Cells,
    Column,
    Condition,
    Selection,
    Sheet,
    needed_by,
    preference,
    some_of,
)
from rasp_anchor.analysis.decompile.conditions import asked_only_at, suggested
from rasp_anchor.language.values import Bools, Floats

_MOST_CONDITIONS = 3
_BEAM = 6
_MOST_TRIED = 120  # conditions
_PAIRS = 6000  # of a query and a key, that a selection is scored on
_FEWEST_QUERIES = 200
_SLACK = 0.05  # attention so slight that selecting nothing fits it
_NEAR = 0.15  # of the best fit
_PRICE = 0.012  # of the fit, for each unit of length
_PRICE_IF_SHARP = 0.001  # attention that is all or nothing has no noise to allow for


@dataclass(frozen=True)
class Fit:
    selection: Selection
    overlap: float  # with the attention, from 0 to 1
    score: float  # that, less the price of its length


def fitting(
    sheet: Sheet,
    columns: Sequence[Column],
    cells: Cells,
    attention: Floats,
    price: Callable[[Sequence[Column]], float],
    *,
    rankings: Sequence[Column] = (),
    any_will_do: bool = False,
) -> list[Fit]:
    """The best selection for each set of computed columns that it may use, the best first.

    Args:
        sheet: Holds the inputs.
        columns: What conditions and picks may read.
        cells: The queries, in random order.
        attention: [cells, keys], from 0 to 1 in each row.
        price: What it costs to use some columns.
        rankings: Further columns to pick by.
        any_will_do: A selection need only pick one of the attended keys.
    """
    is_sharp = not any_will_do and bool(np.minimum(attention, 1 - attention).mean() < 0.005)
    conditions = suggested(sheet, columns, cells, attention, is_sharp=is_sharp)
    count = max(_FEWEST_QUERIES, (1 + is_sharp) * _PAIRS // attention.shape[1])
    scorer = _Scorer(sheet, columns, rankings, some_of(cells, slice(count)), attention[:count], any_will_do)
    rate = _PRICE_IF_SHARP if is_sharp else _PRICE

    def fit_of(selection: Selection, overlap: float) -> Fit:
        return Fit(selection, overlap, overlap - rate * (selection.cost + price(selection.operands)))

    conditions, masks = scorer.distinct(conditions, lambda each: each.cost + price(each.operands))
    fits = [fit_of(*each) for each in scorer.best([()], scorer.visible[None])]
    beam: list[tuple[Condition, ...]] = [()]
    tried: set[frozenset[Condition]] = set()
    for _ in range(_MOST_CONDITIONS if conditions else 0):
        longer = []
        for start in beam:
            check_deadline()
            selected = sheet.selected(start, scorer.cells)
            narrowed = masks & selected
            is_new = [frozenset((*start, condition)) not in tried for condition in conditions]
            rows = np.flatnonzero(is_new & (narrowed != selected).any(axis=(1, 2)))
            conjunctions = [(*start, conditions[row]) for row in rows]
            tried.update(map(frozenset, conjunctions))
            longer += [fit_of(*each) for each in scorer.best(conjunctions, narrowed[rows])]
        fits += longer
        leaders = _best_of_each_kind(longer)[: _BEAM // 2] + sorted(longer, key=lambda fit: -fit.score)
        beam = list(dict.fromkeys(fit.selection.conditions for fit in leaders))[:_BEAM]
        if is_sharp and max(fit.overlap for fit in fits) > 0.995:
            break
    best = _best_of_each_kind(fits)
    near = [fit for fit in best if fit.score >= best[0].score - _NEAR]
    return [replace(fit, selection=_made_narrow(sheet, fit.selection, cells)) for fit in near]


def _made_narrow(sheet: Sheet, selection: Selection, cells: Cells) -> Selection:
    """One that selects a single position in these cells must do so in all others too, to be a copy."""
    if selection.pick != "all" or sheet.is_narrow(selection):
        return selection
    counts = sheet.count(*selection.conditions)
    is_single = np.array(counts.values)[counts.codes[cells]] <= 1
    if is_single.mean() < 0.9:
        return selection
    for column in (sheet.tokens, *sheet.places) if is_single.all() else ():
        limit = asked_only_at(sheet, column, cells)
        if limit and limit.cost < 1 and sheet.is_narrow(limited := Selection((*selection.conditions, limit))):
            return limited
    return replace(selection, pick="first")


def _best_of_each_kind(fits: Sequence[Fit]) -> list[Fit]:
    kinds: dict[object, Fit] = {}
    for fit in sorted(fits, key=lambda fit: -fit.score):
        computed = frozenset(column for column in needed_by(fit.selection.operands) if column.operands)
        kinds.setdefault((computed, fit.selection.pick == "all"), fit)
    return list(kinds.values())


class _Scorer:
    """The overlap of selections with the attention: intersection over union, averaged over the queries."""

    def __init__(
        self,
        sheet: Sheet,
        columns: Sequence[Column],
        rankings: Sequence[Column],
        cells: Cells,
        attention: Floats,
        any_will_do: bool,
    ) -> None:
        self.cells = cells
        self.visible = sheet.visible(cells)
        self._attention = attention.astype(np.float32)
        self._any_will_do = any_will_do
        self._totals = self._attention.max(axis=1) if any_will_do else self._attention.sum(axis=1)
        self._picks = [Selection((), "first"), Selection((), "last")]
        for column in (*columns, *rankings):
            if column in rankings or (
                column.is_ordered and column is not sheet.indices and len(column.values) > 2
            ):
                self._picks += [Selection((), "least", column), Selection((), "greatest", column)]

        # With the keys in a pick's order of preference, it picks the first that is selected.
        length = attention.shape[1]
        starts = np.arange(len(attention))[:, None] * length
        ranks = (preference(pick, cells[0], length) for pick in self._picks)
        self._orders = [starts + np.argsort(-rank, axis=1, kind="stable") for rank in ranks]

    def distinct(
        self, conditions: Sequence[Condition], cost: Callable[[Condition], float]
    ) -> tuple[list[Condition], Bools]:
        """The most telling conditions, and what each selects as [conditions, queries, keys]."""
        masks: dict[Condition, Bools] = {}
        seen = set()
        for condition in sorted(dict.fromkeys(conditions), key=cost):
            mask = condition.at(self.cells) & self.visible
            computed = frozenset(column for column in condition.operands if column.operands)
            fingerprint = mask.tobytes()
            if (fingerprint, computed) not in seen and (fingerprint, frozenset()) not in seen:
                seen.add((fingerprint, computed))
                masks[condition] = mask

        def lift(condition: Condition) -> float:
            """High for a condition that keeps most of the attention, and few of the positions."""
            recall = self._attention[masks[condition]].sum() / max(self._attention.sum(), _SLACK)
            return float(recall**3 - recall**2 * masks[condition].sum() / self.visible.sum())

        kept = sorted(masks, key=lift, reverse=True)[:_MOST_TRIED]
        return kept, np.array([masks[condition] for condition in kept])

    def best(
        self, conjunctions: Sequence[tuple[Condition, ...]], selected: Bools
    ) -> list[tuple[Selection, float]]:
        """For each conjunction, the selection of all that meet it, and that with the best pick."""
        if not conjunctions:
            return []
        widths = selected.sum(axis=2, dtype=np.float32)
        shared = np.einsum("cqk,qk->cq", selected, self._attention)
        is_any = np.minimum(widths, 1)
        if self._any_will_do:
            shared = shared * (widths == 1)
        of_all = self._overlap(shared, widths)

        flat = selected.reshape(len(selected), -1)
        queries = np.arange(selected.shape[1])
        of_picks = []
        for order in self._orders:
            picked = order[queries, flat.take(order, axis=1).argmax(axis=2)]
            of_picks.append(self._overlap(self._attention.take(picked) * is_any, is_any))
        # A pick by a computed column has to earn its place.
        handicaps = [0.01 * bool(pick.by) + 0.02 * bool(pick.by and pick.by.operands) for pick in self._picks]
        best_picks = (np.array(of_picks).T - handicaps).argmax(axis=1)

        found = []
        for number, conditions in enumerate(conjunctions):
            found.append((Selection(conditions), float(of_all[number])))
            if widths[number].max() > 1:
                best = best_picks[number]
                pick = self._picks[best]
                found.append((Selection(conditions, pick.pick, pick.by), float(of_picks[best][number])))
        return found

    def _overlap(self, shared: Floats, widths: Floats) -> Floats:
        union = self._totals + widths - shared
        overlaps: Floats = ((shared + _SLACK) / (union + _SLACK)).mean(axis=1)
        return overlaps
