"""Attention heads: selection by scores, at the least scale that keeps the model exact.

In whole units, a selected key scores `top`, any other at most `top - 2`, and BOS lies between. So BOS gets
the weight of an empty row, and supplies the default. For a count BOS scores `top`, and ties.

A head that copies is sharp: every other weight is exactly 0 in float32. A head that averages is as soft as
its readers allow, for the reason that `leaks.py` gives.
"""

import math

import numpy as np

from rasp_anchor.compiler.back.matches import Match, Side, coded_match, tabled_match
from rasp_anchor.compiler.back.slots import Reading, SumReading, VariableSlot
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.front.builder import Setting
from rasp_anchor.compiler.graph import Clause, Copy, Linear, Mean, Real, View, is_count
from rasp_anchor.compiler.rounding import WHOLE, next_power_of_two
from rasp_anchor.language.values import Floats

_SOFT_DIGITS = 2**9  # how much finer than a whole number a soft head's gain may make its scores
_SHARP = 128  # exp(-104) is already 0 in float32
_MOST_LEAK = 1 / 8  # so that a guard can still tell which positions are selected
_LARGEST_QUERY = 64  # beyond this, the keys take a share of the scale
_WIDEST_UNIT = 2**7


def _resolution(order: Linear) -> tuple[float, int]:
    """The least difference between two of the order's numbers, and how many of those steps they span."""
    step: float = min(value for view in order.views for value in view.values if value)
    return step, round(order.bounds().high / step) + 1


def _unit(places: int) -> int:
    """A match must outweigh any difference in the order. What it has beyond that is room for noise."""
    if places == 1:
        return 1
    least = next_power_of_two(places)  # a power of two adds no digits to a weight
    return int(max(least, min(8 * least, _WIDEST_UNIT)))


def _key_gain(product: float, largest_key: float = 1) -> float:
    """The power of two that the keys take of a gain, so that neither they nor the queries grow large."""
    if max(product, largest_key) <= _LARGEST_QUERY:
        return 1
    return 2.0 ** round(math.log2(product / largest_key) / 2)


def _write_side(stream: StreamWriter, side: Side, dimensions: Affine, gain: float) -> None:
    stream.read(side.reading, dimensions, side.matrix, gain)
    dimensions.bias[:] += side.bias * gain


class PlannedHead:
    """One selection, and the nodes whose values it moves."""

    def __init__(self, node: Copy | Mean, stage: int, anything: View, setting: Setting, soft: bool) -> None:
        """`anything` is a constant view, to stand for the keys and queries of a selector that has none."""
        compact = not setting.readable
        self.length = setting.max_len
        self.stage = stage
        self.selection = node.selection
        self.counting = is_count(node)
        self.order = SumReading(node.order) if isinstance(node, Copy) and node.order else None
        clauses = node.selection.clauses or [Clause(anything, anything, np.ones((1, 1), bool))]
        self.step, self.places = _resolution(self.order.linear) if self.order else (1.0, 1)
        self.unit = _unit(self.places)
        # Scores are `unit` times a dot product, and must stay exact in float32.
        room = WHOLE / 2 / (self.unit * len(clauses) * (_SOFT_DIGITS if soft else 1))
        self.matches: list[Match] = []
        for clause in clauses:
            match = coded_match(clause, room) if compact else None
            self.matches.append(match or tabled_match(clause, balanced=soft and not compact))
        # BOS can get its score in any dimension where all queries are the same. It needs one of its own only
        # to attend to itself, which a causal mask sees to anyway, or for an export to rebuild a guard.
        is_plain_count = self.counting and not node.selection.promised
        has_constant_query = clauses[-1].queries.constant and self.matches[-1].queries.width == 1
        self.shares_last_dimension = compact and setting.causal and is_plain_count and has_constant_query
        self.moved: dict[Copy | Mean, Reading | SumReading] = {}
        self.leak = _MOST_LEAK  # the weight that wrong positions may have together, if each right one has 1

    @property
    def key_width(self) -> int:
        """The clauses' dimensions, and a last one for the score of BOS and for breaking ties."""
        return sum(match.keys.width for match in self.matches) + (not self.shares_last_dimension)

    @property
    def value_width(self) -> int:
        return sum(moved.width if isinstance(moved, Reading) else 1 for moved in self.moved.values())

    def move(
        self, node: Copy | Mean, slot: VariableSlot | None, leak: float
    ) -> tuple[list[Reading], list[Real]]:
        """Take on a node that can bear this leak. Gives what the head reads for it."""
        self.leak = min(self.leak, leak)
        readings = [side.reading for match in self.matches for side in (match.keys, match.queries)]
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
        top = self.unit * sum(match.top for match in self.matches)
        bos_behind = self._bos_behind()
        gain = self._gain(bos_behind, scale=math.sqrt(width))

        start = 0
        for match in self.matches:
            product = gain * self.unit * match.gain
            key_gain = _key_gain(product)
            _write_side(stream, match.keys, keys.part(start, match.keys.width), key_gain)
            _write_side(stream, match.queries, queries.part(start, match.keys.width), product / key_gain)
            start += match.keys.width

        bos_score = top - bos_behind
        if self.shares_last_dimension:
            shared = start - 1
            stream.set_at_bos(keys, np.eye(1, width, shared)[0] * bos_score * gain / queries.bias[shared])
            return

        # In the last dimension every query is the same, so a key's entry there is a plain bonus.
        key_gain = _key_gain(gain, largest_key=bos_score)
        queries.bias[start] = gain / key_gain
        if self.order:
            stream.read_sum(self.order, keys.part(start, 1), np.array([-key_gain / self.step]))
        # BOS must attend to itself as sharply as other positions attend to what they select.
        own_gain = 4 if self._spares_bos else 1
        last_dimension = np.eye(1, width, start)[0]
        stream.set_at_bos(queries, last_dimension * own_gain * gain / key_gain)
        stream.set_at_bos(keys, last_dimension * bos_score * key_gain)

    @property
    def _spares_bos(self) -> bool:
        """Whether BOS need win no row, so that it can score less and a soft head be softer still."""
        never_empty = self.selection.fewest > 0
        return self.leak > 0 and never_empty and not self.counting and not self.selection.promised

    def _bos_behind(self) -> float:
        """How much less BOS scores than the best selected key. The best of the others is 2 units behind."""
        if self.counting:
            return 0
        if self._spares_bos:
            return 1.5
        # Midway from the last selected key to the first of the others.
        return self.unit + (self.places - 1) // 2

    def _gain(self, bos_behind: float, scale: float) -> float:
        """What a score of 1 is multiplied by. Softmax sees that divided by `scale`."""
        if not self.leak:
            return next_power_of_two(_SHARP * scale)
        length = self.length
        if self.counting:
            gap = math.log(length / self.leak) / 2
        elif self._spares_bos:  # BOS and the other positions have half of the leak each
            gap = max(math.log(2 / self.leak) / bos_behind, math.log(2 * length / self.leak) / 2)
        else:
            gap = math.log((length + 1) / self.leak)
        return math.ceil(4 * gap * scale) / 4  # with so few digits, the scores are exact and their ties too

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
