"""Compiling a model's guards into its weights, so that it answers `<refused>` where `run` would raise.

Each guard gets a column for a flag. That is never negative, so no fault can hide another. It is 0 where the
assumption holds, with room on both sides, and 1 or more at the first position that breaks it. One last head
attends to any flag that it can see, and otherwise to BOS, and the logit of `<refused>` reads that head.

So a causal model refuses a position just if `run` refuses the input up to there. A bidirectional one refuses
every position or none. `model.circuit.Guard` defines the three kinds of guard.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rasp_anchor.compiler.rounding import next_power_of_two
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop.conventions import REFUSED
from rasp_anchor.interop.extension import Extension, Sum, as_matrix
from rasp_anchor.interop.head_selectors import selector_of
from rasp_anchor.interop.ranges import StreamRanges, stream_at_bos
from rasp_anchor.language.values import show
from rasp_anchor.model.circuit import BOS_COLUMN, Guard, Probe
from rasp_anchor.model.model import Model

_GAP = 32  # between the scores of the heads that look for flags. exp(-32) is lost in float32 beside 1
_SHARP = 2.0**24  # turns the least step of float32 above 1/2 into 1
# After a fault the program's variables are blends of values, and its logits may be larger than usual.
_LEAD_OF_REFUSAL = 32
_IS_BOS = Sum.of_column(BOS_COLUMN)
_WITHOUT_GUARDS = "export it with --no-guards (in Python, guards=False), so that nothing is checked"


@dataclass
class Parts:
    """What was added for one purpose, as `ground_truth.json` lists it."""

    columns: list[int] = field(default_factory=list)
    heads: list[dict[str, int]] = field(default_factory=list)  # each has a layer and an index
    neurons: list[dict[str, int]] = field(default_factory=list)


@dataclass(frozen=True)
class GuardedModel:
    """A model whose last output is `<refused>`, and what was added to make it so."""

    model: Model
    guards: list[tuple[Guard, Parts]]
    refusal: Parts  # what takes any flag to the logit


def with_guards(model: Model) -> GuardedModel:
    """For a compiled model that has assumptions. Inputs that break none keep their logits."""
    assert model.circuit
    if model.guardian:
        raise RaspAnchorError(
            "This model's weights were edited, so guards that read them could miss a broken assumption. "
            f"Export the compiled model, or {_WITHOUT_GUARDS}."
        )
    if REFUSED in map(show, (*model.vocab, *model.readout.values)):
        raise RaspAnchorError(
            f"The program has a value {REFUSED}, which is how an export says that an assumption is broken. "
            f"Rename that value, or {_WITHOUT_GUARDS}."
        )
    builder = _GuardBuilder(model)
    flags = [builder.add_guard(guard) for guard in model.circuit.guards]
    builder.add_refusal(flags)

    readout = replace(model.readout, values=(*model.readout.values, REFUSED))
    guarded = Model(
        builder.extension.weights(), model.architecture, model.vocabulary, readout, model.circuit, model.info
    )
    *guard_parts, refusal = builder.parts
    return GuardedModel(guarded, list(zip(model.circuit.guards, guard_parts, strict=True)), refusal)


class _GuardBuilder:
    """Adds each guard's heads and neurons, and keeps a record of them."""

    def __init__(self, model: Model) -> None:
        assert model.circuit
        self.model = model
        self.extension = Extension(model.network)
        self.parts: list[Parts] = []
        guards = model.circuit.guards
        self._ranges = StreamRanges(model)
        self._bos = stream_at_bos(model)
        # A guard's neurons are in the first MLP that can read its stage: a later one may find its columns
        # reused. Heads that read those neurons get new layers, where their keys may be of any width.
        self._pair_layer = max(model.network.blocks, *(guard.stage // 2 + 1 for guard in guards))
        group_counts = [len(_groups(guard.pairs)) for guard in guards if guard.kind == "pair"]
        self._pair_gain = next_power_of_two(_GAP * math.sqrt(1 + max(group_counts, default=0)))
        self._last_layer = self._pair_layer + bool(group_counts)

    def add_guard(self, guard: Guard) -> Sum:
        """Gives its flag."""
        self.parts.append(Parts())
        add = {"value": self._value_guard, "pair": self._pair_guard, "width": self._width_guard}[guard.kind]
        return add(guard, [_as_sum(probe) for probe in guard.probes])

    def add_refusal(self, flags: Sequence[Sum]) -> None:
        """A head in which BOS scores 1, a flag 2 or more and all else 0, and the logit that reads it."""
        self.parts.append(Parts())
        refused = self._column()
        key = sum((flag * 2 for flag in flags), _IS_BOS)
        self._head(self._last_layer, [Sum.of_constant(_GAP)], [key], {refused: _IS_BOS * -1 + 1})

        weights = self.model.weights
        logits = self._ranges.of(2 * self.model.network.blocks, weights["W_U"], weights.get("b_U", 0.0))
        lead = next_power_of_two(_LEAD_OF_REFUSAL * max(1, logits.size.max()))
        self.extension.add_logit(Sum.of_column(refused) * (2 * lead) - lead)

    def _value_guard(self, guard: Guard, probes: Sequence[Sum]) -> Sum:
        """The flag is how far the probe is beyond ±1/2."""
        [probe] = probes
        flag = self._column()
        for beyond in (probe - 0.5, probe * -1 - 0.5):
            self._neuron(guard, self._silent_at_bos(guard, beyond), flag)
        # A probe of a promised range is any real number, so the least excess must count.
        has_whole_weights = not (probe.weights % 1).any() and not probe.constant % 1
        is_whole = has_whole_weights and self._ranges.holds_whole_numbers[probe.columns].all()
        return Sum.of_column(flag) * (2 if is_whole else _SHARP)

    def _pair_guard(self, guard: Guard, probes: Sequence[Sum]) -> Sum:
        """Neurons sort each probe's readings into groups, and a head looks for a partner in the same one."""
        groups = _groups(guard.pairs)
        firsts = [self._is_among(guard, probes[0], readings) for readings in groups.values()]
        seconds = [self._is_among(guard, probes[1], readings) for readings in groups]
        directions = [(firsts, seconds)]
        if self.model.causal:  # either of the two may come later, and only that one sees the other
            directions.append((seconds, firsts))
        flag = self._column()
        for seeking, sought in directions:
            # A partner scores 2, BOS 1 and all else 0.
            queries = [*(member * 2 for member in seeking), Sum.of_constant(1)]
            queries = [query * self._pair_gain for query in queries]
            self._head(self._pair_layer, queries, [*sought, _IS_BOS], {flag: _IS_BOS * -1 + 1})
        return Sum.of_column(flag)

    def _is_among(self, guard: Guard, probe: Sum, readings: Collection[int]) -> Sum:
        """A column that is 1 within a quarter of these readings, and 0 within a quarter of the others."""
        column = self._column()
        rises = [(reading - 0.5, 1) for reading in readings if reading - 1 not in readings]
        falls = [(reading + 0.5, -1) for reading in readings if reading + 1 not in readings]
        for middle, direction in sorted(rises + falls):
            ramp = (probe - middle) * 2
            self._neuron(guard, self._silent_at_bos(guard, ramp + 0.5), column, direction)
            self._neuron(guard, self._silent_at_bos(guard, ramp - 0.5), column, -direction)
        return Sum.of_column(column)

    def _width_guard(self, guard: Guard, probes: Sequence[Sum]) -> Sum:
        """A twin of the head counts: BOS ties with its n selected keys, and so gets 1 / (n + 1).

        With a probe, that twin prefers the highest reading, and so counts only if all of them are 0. A
        second twin finds the lowest reading.
        """
        layer = guard.stage // 2
        bos = self._bos[guard.stage]
        [probe] = probes or [Sum.of_constant(0)]
        reading = probe - _IS_BOS * round(probe.at(bos))
        readings = self._ranges.of(guard.stage, *as_matrix([probe], self.model.network.width))

        # A twin's last dimension makes a reading worth `gain`, and half a step must outweigh them all.
        selector = selector_of(self.model, layer, guard.head, self._ranges, bos)
        gain = next_power_of_two(_GAP * math.sqrt(self.model.network.weight(layer, "attn.W_K").shape[2]))
        # Powers of two keep the ties exact, and sharing the factor keeps both sides' weights small.
        sharpening = next_power_of_two(2 * gain * (readings.high.item() + 1) / selector.step)
        share_of_keys = next_power_of_two(math.sqrt(sharpening))
        queries = [query * (sharpening / share_of_keys) for query in selector.queries]
        queries.append(Sum.of_constant(gain))
        keys = [key * share_of_keys for key in selector.keys]
        ties_with_zeros = _IS_BOS * (selector.top * sharpening / gain)
        wins_an_empty_row = _IS_BOS * ((selector.top - selector.step / 2) * sharpening / gain)

        flag, share = self._column(), self._column()
        slope = 2 * (guard.most + 2)
        # This is -1 if `most` positions are selected and 1 if one more is. It never reaches `slope`.
        crowding = (Sum.of_column(share) * (guard.most + 1) - 1) * -slope - 1
        if not probes:
            self._head(layer, queries, [*keys, ties_with_zeros], {share: _IS_BOS})
            self._neuron(guard, crowding, flag)
            return Sum.of_column(flag)

        assert guard.most == 1  # so two different readings are always too many
        highest, lowest = self._column(), self._column()
        self._head(layer, queries, [*keys, ties_with_zeros + reading], {share: _IS_BOS, highest: reading})
        self._head(layer, queries, [*keys, wins_an_empty_row - reading], {lowest: reading})
        self._neuron(guard, crowding - Sum.of_column(highest) * slope, flag)
        self._neuron(guard, (Sum.of_column(highest) - Sum.of_column(lowest)) * 2 - 1, flag)
        return Sum.of_column(flag)

    def _silent_at_bos(self, guard: Guard, reads: Sum) -> Sum:
        """A neuron's input, made negative at BOS, where variables mean nothing."""
        at_bos = reads.at(self._bos[guard.stage])
        return reads - _IS_BOS * math.ceil(2 * max(at_bos, 0) + 1)

    def _column(self) -> int:
        self.parts[-1].columns.append(self.extension.add_column())
        return self.parts[-1].columns[-1]

    def _head(self, layer: int, queries: Sequence[Sum], keys: Sequence[Sum], values: dict[int, Sum]) -> None:
        index = self.extension.add_head(layer, queries, keys, values)
        self.parts[-1].heads.append({"layer": layer, "index": index})

    def _neuron(self, guard: Guard, reads: Sum, column: int, weight: float = 1) -> None:
        layer = guard.stage // 2
        index = self.extension.add_neuron(layer, reads, column, weight)
        self.parts[-1].neurons.append({"layer": layer, "index": index})


def _as_sum(probe: Probe) -> Sum:
    return Sum(np.array(probe.columns, np.intp), np.array(probe.weights, np.float64), probe.bias)


def _groups(pairs: Collection[tuple[int, int]]) -> dict[frozenset[int], set[int]]:
    """For each distinct set of second readings, the first readings that are paired with just those."""
    partners: dict[int, set[int]] = defaultdict(set)
    for first, second in pairs:
        partners[first].add(second)
    groups: dict[frozenset[int], set[int]] = defaultdict(set)
    for first, seconds in partners.items():
        groups[frozenset(seconds)].add(first)
    return groups
