"""Attention heads: exact selection by scores whose gaps make every other weight 0 in float32.

In whole units, a selected key scores `top`, any other at most `top - 2`, and BOS `top - 1`. So BOS gets the
weight of an empty row, and supplies the default. For a count BOS scores `top`, and ties.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rasp_anchor.compiler.back.slots import Reading, SumReading, VariableSlot, binary, self_score, short_codes
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.graph import Clause, Copy, Linear, Mean, Ranked, Real, View
from rasp_anchor.language.values import Bools, Floats, Ints

_ROOM_FOR_SHORT_CODES = 2**14
_GAP = 128  # exp(-104) is already 0 in float32


@dataclass(frozen=True)
class _Match:
    """One clause: `gain * keys · queries` is `top` if it selects, and at least 2 less if not."""

    keys: Reading
    queries: Reading
    gain: int
    top: int


def _indicators(wanted: Bools) -> Bools:
    """A column for each wanted value."""
    code = np.zeros((len(wanted), wanted.sum()), bool)
    code[np.flatnonzero(wanted), np.arange(code.shape[1])] = True
    return code


def _partners(clause: Clause) -> Ints | None:
    """Each query's one key, or the number of keys if it has none. None if a query selects several."""
    selected = clause.selected
    no_key = len(clause.keys.values)
    if not isinstance(selected, Ranked):
        if selected.sum(axis=1).max() > 1:
            return None
        return np.where(selected.any(axis=1), selected.argmax(axis=1), no_key)
    if not selected.equal:
        return None
    key_by_rank = {rank: key for key, rank in enumerate(selected.keys.tolist())}
    return np.array([key_by_rank.get(rank, no_key) for rank in selected.queries.tolist()])


def _match(clause: Clause, codes_for: Callable[[int], Floats] | None) -> _Match:
    """Codes for the keys and the queries whose dot product says whether the clause selects."""
    # If each query has at most one key, as in a test for equality, both can carry that key's short code.
    partners = _partners(clause) if codes_for else None
    if codes_for and partners is not None:
        key_count = len(clause.keys.values)
        needs_spare_code = bool((partners == key_count).any())  # for the queries that match nothing
        codes = codes_for(key_count + needs_spare_code)
        if max(2, codes.shape[1]) < np.count_nonzero(partners < key_count):
            keys = Reading(clause.keys, codes[:key_count])
            queries = Reading(clause.queries, codes[partners])
            return _Match(keys, queries, gain=1, top=self_score(codes))

    selected = clause.table()
    useful_keys = np.asarray(selected.any(axis=0))
    useful_queries = np.asarray(selected.any(axis=1))
    rank = int(min(useful_keys.sum(), useful_queries.sum()))
    # Otherwise the side with fewer values is one-hot, and the other carries its line of the table.
    if useful_keys.sum() == rank:
        key_code = _indicators(useful_keys)
        query_code = selected.compress(useful_keys, axis=1)
    else:
        key_code = selected[useful_queries].T
        query_code = _indicators(useful_queries)
    return _Match(Reading(clause.keys, key_code), Reading(clause.queries, query_code), gain=2, top=2)


def _resolution(order: Linear) -> tuple[float, int]:
    """The least difference between two of the order's numbers, and how many of those steps they span."""
    step: float = min(value for view in order.views for value in view.values if value)
    return step, round(order.bounds().high / step) + 1


class PlannedHead:
    """One selection, and the nodes whose values it moves."""

    def __init__(self, node: Copy | Mean, stage: int, anything: View, compact: bool) -> None:
        """`anything` is a constant view, to stand for the keys and queries of a selector that has none."""
        self.stage = stage
        self.selection = node.selection
        self.counting = isinstance(node, Mean) and node.counting
        self.order = SumReading(node.order) if isinstance(node, Copy) and node.order else None
        clauses = node.selection.clauses or [Clause(anything, anything, np.ones((1, 1), bool))]
        self.step, self.places = _resolution(self.order.linear) if self.order else (1.0, 1)
        # Scores are `places` times a dot product, and must stay whole numbers in float32.
        codes_for = short_codes if self.places * len(clauses) <= _ROOM_FOR_SHORT_CODES else binary
        self.matches = [_match(clause, codes_for if compact else None) for clause in clauses]
        self.moved: dict[Copy | Mean, Reading | SumReading] = {}

    @property
    def key_width(self) -> int:
        """The clauses' dimensions, and a last one for the score of BOS and for breaking ties."""
        return sum(match.keys.width for match in self.matches) + 1

    @property
    def value_width(self) -> int:
        return sum(moved.width if isinstance(moved, Reading) else 1 for moved in self.moved.values())

    def move(self, node: Copy | Mean, slot: VariableSlot | None) -> tuple[list[Reading], list[Real]]:
        """Take on a node. Gives what the head reads for it."""
        readings = [reading for match in self.matches for reading in (match.keys, match.queries)]
        if self.order:
            readings += self.order.readings
        if isinstance(node, Mean):
            total = self.moved[node] = SumReading(node.source)
            return readings + total.readings, [real for real, _ in node.source.reals]
        assert slot
        reading = self.moved[node] = Reading(node.source, slot.code)
        return [*readings, reading], []

    def write_scores(self, stream: StreamWriter, queries: Affine, keys: Affine) -> None:
        """Write the query and key weights."""
        width = len(keys.bias)
        # A power of two is exact in float32. This one leaves the gap after the division by sqrt(width).
        gain = 2.0 ** math.ceil(math.log2(_GAP * math.sqrt(width)))
        unit = self.places  # a match must outweigh any difference in the order
        start = 0
        for match in self.matches:
            match_width = match.keys.width
            stream.read(match.keys, keys.part(start, match_width))
            stream.read(match.queries, queries.part(start, match_width), gain=gain * unit * match.gain)
            start += match_width

        # In the last dimension every query is the same, so a key's entry there is a plain bonus.
        queries.bias[start] = gain
        if self.order:
            stream.read_sum(self.order, keys.part(start, 1), np.array([-1 / self.step]))
        last_dimension = np.eye(1, width, start)[0]
        top = sum(match.top for match in self.matches)
        bos_score = top if self.counting else top - 1
        stream.set_at_bos(queries, last_dimension * gain)
        stream.set_at_bos(keys, last_dimension * unit * bos_score)

    def write_values(self, stream: StreamWriter, values: Affine, out: Floats) -> Floats:
        """Write the value and output weights. Gives what the head adds at BOS."""
        default = np.zeros(len(values.bias))  # the value at BOS, which is what an empty row gets
        start = 0
        for node, moved in self.moved.items():
            if isinstance(moved, SumReading):
                stream.read_sum(moved, values.part(start, 1), np.ones(1))
                stream.write_number(node, out[start], 1)
                default[start] = node.default
                start += 1
            else:
                slot = stream.slots[node]
                stream.read(moved, values.part(start, slot.width))
                out[start + np.arange(slot.width), slot.columns] = 1
                default[start : start + slot.width] = slot.row(int(node.default))
                start += slot.width
        stream.set_at_bos(values, default)
        used = np.flatnonzero(default)
        return default[used] @ out[used]
