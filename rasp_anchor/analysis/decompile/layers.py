"""Candidate variables from each layer in turn: what its heads may carry, and what its MLP computes."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from rasp_anchor.analysis.decompile.columns import (
    Attention,
    Cells,
    Column,
    Formula,
    Selection,
    length_of,
    some_of,
)
from rasp_anchor.analysis.decompile.conditions import same
from rasp_anchor.analysis.decompile.encoding import Encoding, Span, averaged_numbers, partition
from rasp_anchor.analysis.decompile.pool import EXACT_OVERLAP, Pool
from rasp_anchor.language.values import Ints
from rasp_anchor.model import sites
from rasp_anchor.model.sites import Site

_MOST_COLUMNS = 8  # that the heads of one layer add
_LEAST_GAIN = 0.04  # of a head's variance, for a column to be a candidate
_SHIFTS = (1, 2, 3, -1, -2)  # tried unasked: a head that covers two of these fits no selector well


class Layers:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._sheet = pool.sheet
        self._observation = pool.observation

    def add_all(self) -> None:
        needed = self._observation.needed
        for layer in range(self._observation.model.network.blocks):
            if heads := [head for head in needed if head.layer == layer]:
                self._add_heads(heads, is_last=layer == needed[-1].layer)
            if self._observation.is_exact and self._pool.keep_going(f"the MLP of layer {layer}"):
                self._add_mlp(layer)

    def _add_heads(self, heads: Sequence[Site], *, is_last: bool) -> None:
        self._pool.before_last_heads = known = list(self._pool.columns)
        views = [self._pool.scored]
        if not is_last:
            # A key matters by losing as well as by winning, so all positions are one view.
            views = [self._pool.anywhere, self._pool.draw(self._observation.reaching(heads[0].layer))]
        doubts: dict[Column, float] = {}
        for head in heads:
            for cells in views:
                if not self._pool.keep_going(f"head {head}"):
                    return
                found, is_exact = self._explain(head, known, cells, is_last)
                for column, doubt in found.items():
                    doubts[column] = min(doubt, doubts.get(column, doubt))
                    self._pool.credit(column, [head])
                if is_exact:
                    break
            self._pool.is_exact &= is_exact
        if is_last and len(heads) > 1 and not self._pool.is_exact:
            self._pool.selections(heads, known, self._pool.scored)  # they may share one job

        seen = {partition(column.codes[self._pool.anywhere]) for column in known}
        for column in sorted(doubts, key=lambda column: doubts[column] + 0.1 * length_of([column])):
            classes = partition(column.codes[self._pool.anywhere])
            if classes not in seen and len(self._pool.columns) < len(known) + _MOST_COLUMNS:
                seen.add(classes)
                self._pool.columns.append(column)
                self._pool.doubts[column] = doubts[column]
        self._pool.reprice()

    def _explain(
        self, head: Site, known: Sequence[Column], cells: Cells, is_last: bool
    ) -> tuple[dict[Column, float], bool]:
        """The columns that a head may carry, with the doubt about each, and whether one is all it carries."""
        sheet = self._sheet
        given = [column.codes[cells] for column in (sheet.tokens, *sheet.places)]
        encoding = Encoding(self._observation.run[head][cells], given)
        fits = self._pool.selections([head], known, cells)
        options = [column for fit in fits for column in self._pool.outputs(fit.selection, known)]
        if fits[0].overlap > EXACT_OVERLAP:
            options += self._exact_means(head, fits[0].selection, known, cells)
        may_hide_shifts = not (is_last or self._observation.is_exact or any(column.head for column in known))
        distances = [steps for steps in _SHIFTS if may_hide_shifts and (steps > 0 or not sheet.causal)]
        shifts = [Selection((same(sheet, sheet.places[0], -steps),)) for steps in distances]
        options += [sheet.copy(shift, sheet.tokens) for shift in shifts]
        options = sorted(dict.fromkeys(options), key=lambda column: self._pool.price([column]))

        if fits[0].overlap > 0.98:
            exact = [column for column in options if self._is_all_of(encoding, column, cells)]
            if exact:
                fewest = min(exact, key=_values_copied)
                return {self._coarsened(fewest, encoding, cells): 0.0}, True
        if encoding.is_settled:
            return {}, self._pool.is_exact
        options = [column for column in options if not any(self._pads(column, shift) for shift in shifts)]
        distinct = {partition(column.codes[cells]): column for column in reversed(options)}
        found = _likeliest(encoding, {column: column.codes[cells] for column in distinct.values()})
        return found, fits[0].overlap > EXACT_OVERLAP and self._pool.is_exact

    def _pads(self, column: Column, shift: Selection) -> bool:
        """Whether it is a shift but for the edge of the input, where a trained head has to look somewhere."""
        head = column.made_by
        if not isinstance(head, Attention) or head.role != "copy" or head.selection == shift:
            return False
        shifted = self._sheet.chosen(shift)
        return bool((self._sheet.chosen(head.selection) == shifted)[shifted >= 0].all())

    def _exact_means(
        self, head: Site, selection: Selection, known: Sequence[Column], cells: Cells
    ) -> Iterator[Column]:
        """Means of a function of some column, found by regressing the head on the shares of its values."""
        sheet = self._sheet
        if selection.pick != "all" or sheet.is_narrow(selection):
            return
        selected = sheet.selected(selection.conditions, cells)
        rows = selected.any(axis=1)
        weights = selected[rows] / selected[rows].sum(axis=1, keepdims=True)
        outputs = self._observation.run[head][cells][rows]
        for source in known:
            numbers = averaged_numbers(outputs, weights, source.codes[cells[0][rows]], len(source.values))
            if numbers is None:
                continue
            distinct, classes = np.unique(numbers, return_inverse=True)
            codes = classes[source.codes[self._pool.anywhere]]
            if len(distinct) == 2:  # either value may be the one that is counted
                wanted = [((False, True), codes), ((True, False), codes)]
            else:
                wanted = [(distinct.tolist(), codes)]
            for values in wanted:
                formula = self._pool.fitter([source], self._pool.anywhere, values).best().formula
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
        chosen = self._sheet.chosen(head.selection)[cells]
        is_found = chosen >= 0
        classes = encoding.classes(column.codes[cells])
        keys = some_of((cells[0], chosen), is_found)
        source = head.source
        if 1 < len(np.unique(classes[is_found])) < len(np.unique(source.codes[keys])):
            source = self._classifier([source], keys, classes[is_found])
        # Where nothing is selected, the head may give what it gives for some value.
        like_nothing = np.isin(classes[is_found], classes[~is_found])
        default = source.values[source.codes[keys][like_nothing][0]] if like_nothing.any() else source.nothing
        is_zero_free = source.is_numeric and 0 not in np.array(source.values)[source.codes[keys]]
        if is_zero_free and not like_nothing.any() and self._observation.is_exact:
            default = 0  # it says "nothing" as well, and a formula that reads it is likelier to fit
        return self._sheet.made(Attention("copy", head.selection, source, default))

    def _add_mlp(self, layer: int) -> None:
        """Add the functions of two columns that the MLP computes exactly."""
        if not self._observation.model.network.has(sites.mlp(layer)):
            return
        cells = self._pool.anywhere
        span = Span(self._observation.run[sites.mlp(layer)][cells])
        known = list(self._pool.columns)
        # A sum needs no MLP, so an MLP may read one that no layer has made.
        heads = [column for column in known if column.head and column.is_numeric]
        sums = [
            self._sheet.mapped(Formula(f"{first.symbol} {sign} {second.symbol}", (first, second), 1.0))
            for first, second in combinations([self._sheet.tokens, *heads], 2)
            for sign in "+-"
            if first.is_numeric
        ]
        pairs = [
            *combinations(known, 2),
            *((one, other) for one in sums for other in known if other not in one.operands),
        ]
        alone = {column: span.functions_of(column.codes[cells])[0] for column in (*known, *sums)}
        seen = {partition(column.codes[cells]) for column in known}
        for first, second in sorted(pairs, key=self._pool.price):
            count, classes = span.functions_of(first.codes[cells] * len(second.values) + second.codes[cells])
            if count > alone[first] + alone[second] and partition(classes) not in seen:
                seen.add(partition(classes))
                self._pool.columns.append(self._classifier([first, second], cells, classes))

    def _classifier(self, columns: Sequence[Column], cells: Cells, classes: Ints) -> Column:
        distinct, codes = np.unique(classes, return_inverse=True)
        fitter = self._pool.fitter(columns, cells, (range(len(distinct)), codes))
        return self._sheet.mapped(fitter.relabelled())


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


def _values_copied(column: Column) -> int:
    return len(column.values) if column.head and column.head.role == "copy" else 0
