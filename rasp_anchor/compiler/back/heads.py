"""Attention heads: exact selection by scores whose gaps make every other weight 0 in float32.

In whole units, a selected key scores `top`, any other at most `top - 2`, and BOS `top - 1`. So BOS gets the
weight of an empty row, and supplies the default. For a count BOS scores `top`, and ties.
"""

import math
from dataclasses import dataclass

import numpy as np

from rasp_anchor.compiler.back.slots import Reading, Slot, Sum, binary, numbers_of
from rasp_anchor.compiler.back.stream import Affine, Stream
from rasp_anchor.compiler.graph import Clause, Copy, Mean, Real, View
from rasp_anchor.language.values import Bools, Floats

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


def _match(clause: Clause, compact: bool) -> _Match:
    selected = clause.selected
    keys, queries = (np.asarray(selected.any(axis=axis)) for axis in (0, 1))
    rank = int(min(keys.sum(), queries.sum()))
    if compact and rank > 2 and keys.sum() == queries.sum() == np.count_nonzero(selected):
        codes = binary(len(keys) + (not queries.all()))  # one more for the query that matches nothing
        if (bits := codes.shape[1]) < rank:
            partners = np.where(queries, selected.argmax(axis=1), len(keys))
            return _Match(
                Reading(clause.keys, codes[: len(keys)]), Reading(clause.queries, codes[partners]), 1, bits
            )
    if keys.sum() == rank:
        key_code, query_code = _indicators(keys), selected.compress(keys, axis=1)
    else:
        key_code, query_code = selected[queries].T, _indicators(queries)
    return _Match(Reading(clause.keys, key_code), Reading(clause.queries, query_code), 2, 2)


class Head:
    """One selection, and the nodes whose values it moves."""

    def __init__(self, node: Copy | Mean, stage: int, anything: View, compact: bool) -> None:
        self.stage, self.selection = stage, node.selection
        self.counting = isinstance(node, Mean) and node.counting
        self.order = numbers_of(node.order) if isinstance(node, Copy) and node.order else None
        clauses = node.selection.clauses or [Clause(anything, anything, np.ones((1, 1), bool))]
        self.matches = [_match(clause, compact) for clause in clauses]
        self.moved: dict[Copy | Mean, Reading | Sum] = {}

    @property
    def key_width(self) -> int:
        return sum(match.keys.width for match in self.matches) + 1

    @property
    def value_width(self) -> int:
        return sum(moved.width if isinstance(moved, Reading) else 1 for moved in self.moved.values())

    def move(self, node: Copy | Mean, slot: Slot | None) -> tuple[list[Reading], list[Real]]:
        """Take on a node. Gives what the head reads for it."""
        readings = [reading for match in self.matches for reading in (match.keys, match.queries)]
        readings += filter(None, [self.order])
        if isinstance(node, Mean):
            total = self.moved[node] = Sum(node.source)
            return readings + total.readings, [real for real, _ in node.source.reals]
        assert slot
        reading = self.moved[node] = Reading(node.source, slot.code)
        return [*readings, reading], []

    def write_scores(self, stream: Stream, queries: Affine, keys: Affine) -> None:
        width = len(keys.bias)
        gain = 2.0 ** math.ceil(math.log2(_GAP * math.sqrt(width)))
        unit = len(self.order.view.values) if self.order else 1  # leaves room for earlier keys to win ties
        start = 0
        for match in self.matches:
            stream.read(match.keys, keys.part(start, match.keys.width))
            stream.read(match.queries, queries.part(start, match.keys.width), gain=gain * unit * match.gain)
            start += match.keys.width
        queries.bias[start] = gain
        if self.order:
            stream.read(self.order, keys.part(start, 1), gain=-1)
        last = np.eye(1, width, start)[0]
        stream.set_at_bos(queries, last * gain)
        stream.set_at_bos(
            keys, last * unit * (sum(match.top for match in self.matches) - (not self.counting))
        )

    def write_values(self, stream: Stream, values: Affine, out: Floats) -> Floats:
        """Gives what the head adds at BOS."""
        default, start = np.zeros(len(values.bias)), 0
        for node, moved in self.moved.items():
            if isinstance(moved, Sum):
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
