"""Showing how nearly a head attends to just the positions that the program selects.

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
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.circuit import SELECTED_WITHIN

_VANISHING = 104  # exp(-104) is 0 in float32
_EXP_ROUNDING = 16 * ROUNDING
_SCORES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Projection:
    """A head's queries, keys or values."""

    usual: Numbers  # at any position but BOS
    bos: Numbers

    def __getitem__(self, places: Ints) -> "Projection":
        return Projection(self.usual[places], self.bos[places])


@dataclass(frozen=True)
class Pattern:
    """How far a head's attention may be from an even spread over the right positions."""

    leak: float  # the weight of all wrong positions together, for each 1 on a right one
    skew: float  # the most by which the scores of two right positions differ
    leak_at_bos: float  # the same in the row of BOS, whose right position is itself
    length: int  # the most positions besides BOS
    can_be_guarded: bool  # whether comparing a score with that of BOS tells if it is selected

    def rounding(self, leak: float) -> float:
        """The relative error that summing over every position adds, unless the pattern is exact."""
        roundings = (2 * self.length + 4) * ROUNDING
        return math.expm1(roundings) * ALLOWANCE if leak or self.skew else 0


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
        by_dimensions = q.max(axis=0) @ k.max(axis=0)
        return float(min(by_queries, by_keys, by_dimensions))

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
class _TokenScores:
    """The scores between positions other than BOS, before they are scaled. Each also gets its key's bonus."""

    top: float  # of a selected pair
    drop: float  # the least by which other pairs fall short. 0 if none is ever selected
    bonus: TableSum  # a function of the key alone
    preference: float  # the least by which the bonus favours a key that is earlier in the copy's order
    error: float  # how far float32 and noise may take any score from all this


def check_scores(
    meaning: Meaning, node: Copy | Mean, queries: Projection, keys: Projection, architecture: Architecture
) -> Pattern:
    """Show that BOS attends to itself, and others evenly to what the node takes, and say how nearly."""
    length = architecture.max_len
    scale = math.sqrt(len(keys.usual.grain))
    require(scale, "its queries and keys have no dimensions")
    scores = _token_scores(meaning, node, queries.usual, keys.usual)
    to_bos = _dot_with_one(queries.usual, keys.bos)
    require(not to_bos.value.unknowns, "the score of BOS depends on the query")
    bos = to_bos.value.high.item()

    worst_selected = scores.top + scores.bonus.low.item()
    best_selected = scores.top + scores.bonus.high.item()
    best_unselected = best_selected - scores.drop

    # Dividing by the scale keeps ties, and the order. So it matters only how it rounds these scores.
    error = max(scores.error, to_bos.error.high.item())
    compared = [abs(score) for score in (bos, worst_selected, best_selected, best_unselected)]
    division = 4 * ROUNDING * (max(filter(math.isfinite, compared)) + error)
    doubt = (2 * error + division) * ALLOWANCE / scale

    def weight(behind: float, otherwise: str) -> float:
        """The most attention that a position gets, for each 1 on a position that scores this much more."""
        return _weight(behind / scale - doubt, otherwise)

    is_count = isinstance(node, Mean) and node.counting
    unselected = "a position that is not selected may get attention"
    leak = 0.0
    if is_count or not node.selection.fewest or not scores.drop:  # in some row BOS is a right position
        leak = length * weight(bos - best_unselected, unselected)
    if scores.drop and is_count:
        require(worst_selected == bos, "BOS does not tie with the positions that are counted")
    elif scores.drop:
        each_token = max(
            weight(worst_selected - best_unselected, unselected),
            weight(scores.preference, "the position that it should prefer does not clearly win"),
        )
        of_bos = weight(worst_selected - bos, "BOS may take attention from a selected position")
        leak = max(leak, (length - 1) * each_token + of_bos)

    line = bos / scale - SELECTED_WITHIN  # what a guard compares each score with
    none_is_missed = not scores.drop or worst_selected / scale - doubt > line
    return Pattern(
        leak=leak,
        skew=doubt + _EXP_ROUNDING if error and isinstance(node, Mean) else 0,
        leak_at_bos=0 if architecture.causal else length * _weight_from_bos(queries.bos, keys, scale),
        length=length,
        can_be_guarded=none_is_missed and best_unselected / scale + doubt < line,
    )


def _weight(behind: float, otherwise: str) -> float:
    """The most that exp(-behind) is in float32. The proof fails with `otherwise` unless that is below 1."""
    require(behind > 0, otherwise)
    return 0 if behind >= _VANISHING else math.exp(-behind) * ALLOWANCE + SMALLEST


def _weight_from_bos(query: Numbers, keys: Projection, scale: float) -> float:
    """The most attention that BOS gives another position, for each 1 that it gives itself."""
    own = _dot_with_one(keys.bos, query)
    others = _dot_with_one(keys.usual, query)
    behind = (own.value - own.error).low - (others.value + others.error).high
    division = 4 * ROUNDING * np.maximum(own.size.high, others.size.high) * ALLOWANCE
    return _weight((behind - division).item() / scale, "BOS may attend to other positions")


def _dot_with_one(vectors: Numbers, one: Numbers) -> Numbers:
    """The scores of queries or keys against a vector that depends on nothing, before they are scaled."""
    if one.exact:
        return vectors.affine(value_of(one)[:, None], np.zeros(1))
    value = (vectors.value @ value_of(one)[:, None]).tidied()
    size = (vectors.size @ one.size.high[:, None]).high.item()
    error = _inherited_error(vectors, one) + _rounding(size, len(one.grain))
    return Numbers(value, TableSum.constant(error), grain=np.zeros(1))


def _inherited_error(queries: Numbers, keys: Numbers) -> float:
    """The most that a dot product changes by the errors of its two sides."""
    from_keys = (queries.size @ keys.error.high[:, None]).high
    from_queries = (abs(keys.value) @ queries.error.high[:, None]).high
    return float((from_keys + from_queries).item())


def _rounding(size: float, terms: int) -> float:
    """The most that float32 errs in a dot product whose terms' sizes add up to `size`."""
    require(size < LARGEST, "a sum may overflow")
    return size * math.expm1(terms * ROUNDING) * ALLOWANCE + terms * SMALLEST


def _token_scores(meaning: Meaning, node: Copy | Mean, queries: Numbers, keys: Numbers) -> _TokenScores:
    """Show that a score is a sum of a share for each of the selector's clauses, and the key's bonus."""
    used = np.flatnonzero(abs(queries.value).high * abs(keys.value).high)
    inherited = _inherited_error(queries, keys)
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
        rounding = 0 if is_exact and not inherited else _rounding(size + inherited, len(keys.grain))
        return _TokenScores(
            top=sum(share.top for share in shares),
            drop=min((share.drop for share in shares), default=math.inf),
            bonus=bonus,
            preference=preference,
            error=inherited + rounding,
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
