"""The proof's step for one attention head: whom it attends to, and what it then writes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rasp_anchor.checking.arithmetic import (
    ALLOWANCE,
    LARGEST,
    ROUNDING,
    SLOPES,
    SMALLEST,
    Numbers,
    deviation,
    multiplier,
    value_of,
)
from rasp_anchor.checking.meaning import Choices, Meaning, Results
from rasp_anchor.checking.terms import ONE, TableSum, Unknown, Unproved, require, step
from rasp_anchor.compiler.graph import Copy, Input, Mean
from rasp_anchor.language.values import Bools, Ints

_GAP = 104  # exp(-104) is 0 in float32
_PYTHON_ROUNDING = 2.0**-52
_SCORES_AT_ONCE = 1 << 22
_NOTHING = Choices(ONE, np.zeros(1, np.intp))


@dataclass(frozen=True)
class Projection:
    """A head's queries, keys or values."""

    usual: Numbers  # at any position but BOS
    bos: Numbers

    def __getitem__(self, places: Ints) -> "Projection":
        return Projection(self.usual[places], self.bos[places])


def attend(
    meaning: Meaning, nodes: Sequence[Copy | Mean], widths: Sequence[int], head: Mapping[str, Projection]
) -> Numbers:
    """Show that the head computes these nodes side by side. Gives its mixture of values, except at BOS."""
    parts, start, shown = [], 0, set()
    for node, width in zip(nodes, widths, strict=True):
        places, start = start + np.arange(width), start + width
        with step(node.name):
            counting, order = (node.counting, None) if isinstance(node, Mean) else (False, node.order)
            if (manner := (node.selection, counting, order is None)) not in shown:
                _check_scores(meaning, node, head["Q"], head["K"])
                shown.add(manner)
            values = head["V"][places]
            moved = _mean(meaning, node, values) if isinstance(node, Mean) else _copy(meaning, node, values)
        parts.append((places, moved))
    return Numbers.gathered(parts, start)


@dataclass(frozen=True)
class _Share:
    """What some dimensions add to a score."""

    top: float  # on the pairs that their clause selects
    drop: float  # the least by which other pairs fall short. 0 if it selects none
    size: float  # at least the sum of the products' sizes


class _ClauseScores:
    def __init__(self, queries: Choices, keys: Choices, selected: Bools, q: TableSum, k: TableSum) -> None:
        self.fits = queries.decide(q) & keys.decide(k)
        self.q, self.k = queries.table(q), keys.table(k)
        self.selected = selected[queries.codes][:, keys.codes]

    def size(self, part: slice) -> float:
        q, k = abs(self.q[:, part]), abs(self.k[:, part])
        return float(min(q.sum(axis=1).max() * k.max(initial=0), k.sum(axis=1).max() * q.max(initial=0)))

    def share(self, part: slice) -> _Share | None:
        """None unless these dimensions give all selected pairs one score, and all others less."""
        lowest, highest, rest = math.inf, -math.inf, -math.inf
        keys, at_once = multiplier(self.k[:, part].T), max(1, _SCORES_AT_ONCE // len(self.k))
        for start in range(0, len(self.q), at_once):
            rows = slice(start, start + at_once)
            scores, selected = self.q[rows, part] @ keys, self.selected[rows]
            lowest = min(lowest, scores[selected].min(initial=math.inf))
            highest = max(highest, scores[selected].max(initial=-math.inf))
            rest = max(rest, scores[~selected].max(initial=-math.inf))
        if not self.selected.any():
            return _Share(rest, 0, self.size(part))
        return _Share(highest, highest - rest, self.size(part)) if rest < lowest == highest else None


def _splits(clauses: Sequence[_ClauseScores], start: int) -> Iterator[tuple[list[_Share], slice]]:
    """Ways to give each clause but the last its share of the next dimensions. The last gets the rest."""
    first, *later = clauses
    width = len(first.fits)
    reach = start + int(np.append(first.fits[start:], False).argmin())
    if not later and reach == width:
        yield [], slice(start, width)
    for stop in range(reach, start - 1, -1) if later else ():
        if stop < width and not any(clause.fits[stop] for clause in later):
            continue
        if share := first.share(slice(start, stop)):
            yield from (([share, *shares], rest) for shares, rest in _splits(later, stop))


def _check_scores(meaning: Meaning, node: Copy | Mean, queries: Projection, keys: Projection) -> None:
    """Show that BOS attends to itself, and others evenly to what the node takes: all other weights are 0."""
    sides = (queries.usual, keys.usual, queries.bos, keys.bos)
    require([side.exact for side in sides], "its queries or keys are not exact in float32")
    scale, none = math.sqrt(len(keys.usual.grain)), np.zeros(1)
    require(scale, "its queries and keys have no dimensions")
    bos_query, bos_key = value_of(queries.bos)[:, None], value_of(keys.bos)[:, None]
    with_bos = [a.affine(b, none) for a, b in zip(sides[:3], (bos_key, bos_query, bos_key), strict=True)]
    require([scores.exact for scores in with_bos], "its scores with BOS are not exact in float32")
    to_bos, from_bos, own = (scores.value for scores in with_bos)
    require(not to_bos.unknowns, "the score of BOS depends on the query")

    used = np.flatnonzero(queries.usual.size.high * keys.usual.size.high)
    q, k = queries.usual[used], keys.usual[used]
    clauses = [
        _ClauseScores(meaning.choices(c.queries), meaning.choices(c.keys), c.selected, q.value, k.value)
        for c in node.selection.clauses
    ]
    order = node.order if isinstance(node, Copy) else None
    indices = meaning.choices(order) if order else _NOTHING
    ties = _ClauseScores(_NOTHING, indices, np.ones((1, indices.codes.max() + 1), bool), q.value, k.value)
    split = next(_splits([*clauses, ties], 0), None)
    if split is None:
        raise Unproved("its scores do not single out the positions that the program selects")
    shares, rest = split
    size = sum(share.size for share in shares) + ties.size(rest)
    grain = (q.grain * k.grain).min(initial=math.inf)
    require(max(size * ROUNDING, SMALLEST) <= grain and size < LARGEST, "its scores are not exact in float32")

    # Dividing by the scale keeps ties. It rounds the scale and both scores, and their difference is rounded.
    largest = max(size, *(abs(scores).high.item() for scores in (to_bos, from_bos, own)))
    gap = (_GAP * scale + 4 * ROUNDING * largest) * ALLOWANCE
    bonus = (ties.k[:, rest] @ ties.q[0, rest])[indices.codes.searchsorted(indices.by_row)]
    if order:
        require(isinstance(order.node, Input) and order.node.source == "indices", "it has an unknown order")
        require(-np.diff(bonus) >= gap, "an earlier position does not clearly win a tie")
    top, bos = sum(share.top for share in shares), to_bos.high.item()
    drop = min((share.drop for share in shares), default=math.inf)
    require(own.low - from_bos.high >= gap, "BOS may attend to other positions")
    require(bos - (top - drop + bonus.max()) >= gap, "a position that is not selected may get attention")
    if drop and isinstance(node, Mean) and node.counting:
        require(top + bonus == bos, "BOS does not tie with the positions that are counted")
    elif drop:
        require(top + bonus - bos >= gap, "BOS may take attention from a selected position")


def _copy(meaning: Meaning, node: Copy, values: Projection) -> Numbers:
    """One position has weight 1 and the others 0, so nothing is rounded."""
    source = meaning.choices(node.source)
    require(values.usual.exact and values.bos.exact, "its values are not exact in float32")
    require(source.decide(values.usual.value), "its values depend on more than what the program copies")
    results = Results(node, len(values.usual.grain))
    results.add(source.codes, source.table(values.usual.value))
    results.add(np.array([node.default]), value_of(values.bos)[None])
    return Numbers.exactly(meaning.conclude(results), np.minimum(values.usual.grain, values.bos.grain))


def _mean(meaning: Meaning, node: Mean, values: Projection) -> Numbers:
    source, held = meaning.number(node.source), values.usual
    likely = 4 * (held.error + source.error).high + 1e-4 * abs(source.value).high
    require(abs((held.value - source.value).tidied()).high <= likely, "its values are not the program's")
    span = [source.value.low.item(), source.value.high.item()]
    defaults = [node.default] * (node.counting or not node.selection.fewest)
    low, high = min(span + defaults), max(span + defaults)
    points = np.unique([low, high, np.clip(0, low, high)])[:, None]
    unknown = Unknown(node.name, len(points), real=True)
    top, bottom = max(-low, high), max(1, low, -high)
    terms = node.selection.most + node.counting
    averaged = span + defaults * node.counting
    one_sign = terms == 1 or min(averaged) >= 0 or max(averaged) <= 0  # the mean size is the mean's size
    if (terms + 1) * ROUNDING > 0.98 * SLOPES[-1] and top < 2:
        one_sign = False  # a relative bound is too wide for so long a mean, and the absolute one holds anyway

    def error(number: Numbers, at_bos: float, rounding: float) -> TableSum:
        """How far the mean of `number` is from the exact mean, if each operation may err by `rounding`."""
        intercepts = np.maximum(*deviation(number, source.value)).clip(0)
        if defaults:
            intercepts = np.maximum(intercepts, at_bos - SLOPES * abs(node.default))
        ends = [intercepts + SLOPES * end for end in (top, min(top, bottom) if one_sign else top)]
        best = np.argmin(ends[0] * ends[1])
        sizes = abs(points) if one_sign else np.full(points.shape, top)
        inherited = intercepts[best] + SLOPES[best] * sizes
        if terms == 1:
            return TableSum.of(unknown, inherited)
        # 1/n is rounded, then each product, then each partial sum: the k-th is at most k/n of the largest.
        roundings = 2 if not number.size.high else terms + 1 if one_sign else terms / 2 + 3
        share = roundings * rounding * ALLOWANCE * math.exp(terms * rounding)
        return TableSum.of(unknown, inherited + (sizes + inherited) * share + terms * SMALLEST)

    require(terms * (held.size.high + values.bos.size.high) < LARGEST, "a sum may overflow")
    value, unknown_grain = TableSum.of(unknown, points), np.zeros(1)
    at_bos = (abs(value_of(values.bos) - node.default) + values.bos.error.high).item()
    meaning.define_number(node, Numbers(value, error(source, 0, _PYTHON_ROUNDING), unknown_grain))
    return Numbers(value, error(held, at_bos, ROUNDING), unknown_grain)
