"""Lowering `ra.first`, `ra.last`, `ra.least` and `ra.greatest` to a copy that prefers some positions."""

from dataclasses import replace

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.compiler.front.aggregates import copy
from rasp_anchor.compiler.front.arithmetic import added
from rasp_anchor.compiler.front.builder import FEWER_VALUES, Builder, numbered
from rasp_anchor.compiler.front.selections import Selections, by_index, grouped
from rasp_anchor.compiler.graph import Linear, Preference, Selection, View
from rasp_anchor.language.limits import CompileProblem
from rasp_anchor.language.origin import Origin, Pick
from rasp_anchor.language.picks import UNRANKED, preference
from rasp_anchor.language.values import Ints, Value

_NOWHERE = -1
_MOST_PLACES = 2**18  # in an order. Times the score of a match, that is still a whole number in float32


def prefer(selections: Selections, pick: Pick, among: Selection, by: View, origin: Origin) -> Preference:
    """The selector that keeps the best position of `among`."""
    builder = selections.builder
    if builder.setting.position_ids:
        raise CompileProblem(
            origin,
            "needs the order of the positions, which a model with assigned position IDs cannot see",
            "Select one position by its ID",
        )
    ranks = preference(by.values, pick.greatest)
    if (ranks == UNRANKED).any():
        has_a_value = grouped(by, builder.constant(None), (ranks != UNRANKED)[None])
        narrowed = selections.both(among, selections.of([has_a_value]), origin)
        if among.promised and among.most < narrowed.most:  # the promise is checked on what is left
            narrowed = selections.promised(narrowed, among.most, origin)
        among = narrowed
    if among.most <= 1:
        return Preference(among, None)
    return Preference(among, _order(builder, by, ranks.clip(0), origin))


def _order(builder: Builder, by: View, ranks: Ints, origin: Origin) -> Linear:
    """The rank of `by`, plus a fraction that grows with the index and so breaks ties."""
    length = builder.setting.max_len
    indices = builder.indices()
    if (code_by_index := by_index(by, length)) is not None:
        best_first = ranks[code_by_index].argsort(kind="stable")
        return numbered(indices, best_first.argsort())
    steps_in_a_rank = 2 ** (length - 1).bit_length()
    if (ranks.max() + 1) * steps_in_a_rank > _MOST_PLACES:
        cause = f"orders {ranks.max() + 1:,} values at {length:,} positions, which is too fine for float32"
        raise CompileProblem(origin, cause, FEWER_VALUES)
    return added(numbered(by, ranks), numbered(indices, np.arange(length) / steps_in_a_rank))


def copy_preferred(
    selections: Selections, picked: Preference, source: View, default: Value, origin: Origin
) -> View:
    """An Aggregate under a pick."""
    if picked.among.most == 0:
        return selections.builder.constant(default)
    selections.check_head(picked.among, origin)
    return copy(selections.builder, picked.among, source, default, origin, picked.order)


def as_selection(selections: Selections, picked: Preference, origin: Origin) -> Selection:
    """The pick as an ordinary selector, which takes a head of its own to fetch the winner's index."""
    builder = selections.builder
    if picked not in builder.winners:
        indices = builder.indices()
        origin = replace(origin, name=f"{origin.name}.winner")
        winner = copy_preferred(selections, picked, indices, _NOWHERE, origin)
        builder.winners[picked] = winner, selections.select(rasp.Comparison.EQ, indices, winner, origin)
    _, selection = builder.winners[picked]
    return selection
