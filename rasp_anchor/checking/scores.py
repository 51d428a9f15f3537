"""Showing that a head attends to exactly the positions that the program selects.

No input is run. Queries and keys are known as tables, so the scores are checked on every pair of their rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rasp_anchor.checking.arithmetic import (
    ALLOWANCE,
    LARGEST,
    ROUNDING,
    SMALLEST,
    Numbers,
    column_grains,
    multiplier,
    shared_codes,
    value_of,
)
from rasp_anchor.checking.meaning import Choices, Meaning
from rasp_anchor.checking.terms import TableSum, Unproved, require
from rasp_anchor.compiler.graph import Clause, Copy, Mean, Ranked
from rasp_anchor.language.values import Ints

_GAP = 104  # exp(-104) is 0 in float32
_SCORES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Projection:
    """A head's queries, keys or values."""

    usual: Numbers  # at any position but BOS
    bos: Numbers

    def __getitem__(self, places: Ints) -> "Projection":
        return Projection(self.usual[places], self.bos[places])


@dataclass(frozen=True)
class _Share:
    """What some dimensions add to a score."""

    top: float  # on the pairs that their clause selects
    drop: float  # the least by which other pairs fall short. 0 if it selects none
    size: float  # at least the sum of the products' sizes


class _ClauseScores:
    """A head's queries and keys, with a row for each value of one clause's operands."""

    def __init__(self, queries: Choices, keys: Choices, clause: Clause, q: TableSum, k: TableSum) -> None:
        self.fits = queries.decide(q) & keys.decide(k)  # the dimensions that depend on nothing else
        self.q = queries.table(q)
        self.k = keys.table(k)
        self.clause = clause
        self.query_codes = queries.codes
        self.key_codes = keys.codes

    def size(self, part: slice) -> float:
        """At least the sum of the products' sizes in these dimensions, for any query and key."""
        q = abs(self.q[:, part])
        k = abs(self.k[:, part])
        by_queries = q.sum(axis=1).max() * k.max(initial=0)
        by_keys = k.sum(axis=1).max() * q.max(initial=0)
        return float(min(by_queries, by_keys))

    def share(self, part: slice) -> _Share | None:
        """None unless these dimensions give all selected pairs one score, and all others less."""
        selected_by = self.clause.selected
        is_equality = isinstance(selected_by, Ranked) and selected_by.equal
        if is_equality and (share := self._share_of_equals(selected_by, part)):
            return share
        lowest_selected = math.inf
        highest_selected = highest_other = -math.inf
        keys = multiplier(self.k[:, part].T)
        at_once = max(1, _SCORES_AT_ONCE // len(self.k))
        for start in range(0, len(self.q), at_once):
            rows = slice(start, start + at_once)
            scores = self.q[rows, part] @ keys
            selected = self.clause.between(self.query_codes[rows], self.key_codes)
            lowest_selected = min(lowest_selected, scores[selected].min(initial=math.inf))
            highest_selected = max(highest_selected, scores[selected].max(initial=-math.inf))
            highest_other = max(highest_other, scores[~selected].max(initial=-math.inf))
            if lowest_selected < highest_selected or lowest_selected <= highest_other:
                return None
        if lowest_selected == math.inf:
            return _Share(top=highest_other, drop=0, size=self.size(part))
        return _Share(top=highest_selected, drop=highest_selected - highest_other, size=self.size(part))

    def _share_of_equals(self, ranks: Any, part: slice) -> _Share | None:
        """The same without a score for every pair, if the codes are equal exactly where the ranks are."""
        found = shared_codes(self.q[:, part], self.k[:, part])
        if found is None:
            return None
        query_numbers, key_numbers, top, drop = found
        wanted = _first_equal(ranks.queries[self.query_codes], ranks.keys[self.key_codes])
        are_partners = np.array_equal(_first_equal(query_numbers, key_numbers), wanted)
        keys_differ = (
            len(np.unique(key_numbers)) == len(key_numbers) == len(np.unique(ranks.keys[self.key_codes]))
        )
        if not (are_partners and keys_differ and (wanted >= 0).any()):
            return None
        return _Share(top, drop, size=top)  # by Cauchy-Schwarz, no sum of the products' sizes is greater


def _first_equal(queries: Ints, keys: Ints) -> Ints:
    """For each query, the place of a key that is equal to it, or -1."""
    place_of_key = {key: place for place, key in enumerate(keys.tolist())}
    return np.array([place_of_key.get(query, -1) for query in queries.tolist()])


def _splits(clauses: Sequence[_ClauseScores], start: int, width: int) -> Iterator[tuple[list[_Share], slice]]:
    """Ways to give each clause its share of the next dimensions, with the dimensions that are left over.

    The labels do not say which dimensions belong to which clause, so this searches, longest share first.
    """
    if not clauses:
        yield [], slice(start, width)
        return
    first, *later = clauses
    reach = start  # the first dimension that does not fit this clause
    while reach < width and first.fits[reach]:
        reach += 1
    for stop in range(reach, start - 1, -1):
        # Only the last dimension can be left over, for the bonus.
        next_has_a_taker = stop >= width - 1 or any(clause.fits[stop] for clause in later)
        if next_has_a_taker and (share := first.share(slice(start, stop))):
            for shares, rest in _splits(later, stop, width):
                yield [share, *shares], rest


@dataclass(frozen=True)
class _BosScores:
    """The scores that involve BOS, before they are scaled."""

    to_bos: TableSum  # from any other query
    from_bos: TableSum  # to any other key
    own: TableSum

    @property
    def size(self) -> float:
        return float(max(abs(scores).high.item() for scores in (self.to_bos, self.from_bos, self.own)))


@dataclass(frozen=True)
class _TokenScores:
    """The scores between positions other than BOS, before they are scaled. Each also gets its key's bonus."""

    top: float  # of a selected pair
    drop: float  # the least by which other pairs fall short. 0 if none is ever selected
    bonus: TableSum  # a function of the key alone
    preference: float  # the least by which the bonus favours a key that is earlier in the copy's order
    size: float  # at least the sum of the products' sizes


def check_scores(meaning: Meaning, node: Copy | Mean, queries: Projection, keys: Projection) -> None:
    """Show that BOS attends to itself, and others evenly to what the node takes: all other weights are 0."""
    sides = (queries.usual, keys.usual, queries.bos, keys.bos)
    require([side.exact for side in sides], "its queries or keys are not exact in float32")
    scale = math.sqrt(len(keys.usual.grain))
    require(scale, "its queries and keys have no dimensions")
    with_bos = _bos_scores(queries, keys)
    scores = _token_scores(meaning, node, queries.usual, keys.usual)

    # Dividing by the scale keeps ties. It rounds the scale and both scores, and their difference is rounded.
    largest = max(scores.size, with_bos.size)
    gap = (_GAP * scale + 4 * ROUNDING * largest) * ALLOWANCE
    require(scores.preference >= gap, "the position that it should prefer does not clearly win")
    require(with_bos.own.low - with_bos.from_bos.high >= gap, "BOS may attend to other positions")

    bos = with_bos.to_bos.high.item()
    best_unselected = scores.top - scores.drop + scores.bonus.high
    require(bos - best_unselected >= gap, "a position that is not selected may get attention")
    if not scores.drop:
        return
    selected = scores.top + scores.bonus.low
    if isinstance(node, Mean) and node.counting:
        require(selected == bos, "BOS does not tie with the positions that are counted")
    else:
        require(selected - bos >= gap, "BOS may take attention from a selected position")


def _bos_scores(queries: Projection, keys: Projection) -> _BosScores:
    bos_query = value_of(queries.bos)[:, None]
    bos_key = value_of(keys.bos)[:, None]
    no_bias = np.zeros(1)
    to_bos = queries.usual.affine(bos_key, no_bias)
    from_bos = keys.usual.affine(bos_query, no_bias)
    own = queries.bos.affine(bos_key, no_bias)
    require(to_bos.exact and from_bos.exact and own.exact, "its scores with BOS are not exact in float32")
    require(not to_bos.value.unknowns, "the score of BOS depends on the query")
    return _BosScores(to_bos.value, from_bos.value, own.value)


def _token_scores(meaning: Meaning, node: Copy | Mean, queries: Numbers, keys: Numbers) -> _TokenScores:
    """Show that a score is an exact sum: a share for each of the selector's clauses, and the key's bonus."""
    used = np.flatnonzero(queries.size.high * keys.size.high)
    q, k = queries[used], keys[used]
    clauses = []
    for clause in node.selection.clauses:
        operands = meaning.choices(clause.queries), meaning.choices(clause.keys)
        clauses.append(_ClauseScores(*operands, clause, q.value, k.value))

    order = meaning.number(node.order).value if isinstance(node, Copy) and node.order else None
    for shares, rest in _splits(clauses, 0, len(used)):
        if q.value[rest].unknowns:
            continue
        query = q.value[rest].at({}).T
        bonus = (k.value[rest] @ query).tidied()
        preference = _preference(bonus, order)
        if preference is None:
            continue
        size = sum(share.size for share in shares) + (abs(k.value[rest]) @ abs(query)).high.item()
        grain = (q.grain * k.grain).min(initial=math.inf)
        is_exact = max(size * ROUNDING, SMALLEST) <= grain and size < LARGEST
        require(is_exact, "its scores are not exact in float32")
        return _TokenScores(
            top=sum(share.top for share in shares),
            drop=min((share.drop for share in shares), default=math.inf),
            bonus=bonus,
            preference=preference,
            size=size,
        )
    raise Unproved("its scores do not single out the positions that the program selects")


def _preference(bonus: TableSum, order: TableSum | None) -> float | None:
    """The least that the bonus falls from one place in the order to the next. None if it follows no order."""
    if order is None or not order.unknowns:
        return None if bonus.unknowns else math.inf
    slope = (bonus.high - bonus.low) / (order.high - order.low)
    if (bonus + order * slope).unknowns:
        return None
    least_difference = min(column_grains(table).item() for table in order.tables.values())
    return float(slope.item() * least_difference)
