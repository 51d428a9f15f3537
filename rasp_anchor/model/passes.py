"""The one engine for interventions: forward passes with edits, which skip what the edits cannot change.

Layers before the first edit are not run again. In a causal model, neither are the positions before it,
whose keys and values come from the unedited pass. A pass that cuts edges needs every writer's term, so it
runs from the start.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from rasp_anchor.language.values import Bools
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.batches import Encoded, Rows
from rasp_anchor.model.edges import Cut, Rewiring
from rasp_anchor.model.forward import Network, Past
from rasp_anchor.model.interventions import Edit
from rasp_anchor.model.sites import Site

Edits = Sequence[Edit | Cut]
_CHECKPOINT_BYTES = 1 << 31  # beyond this, every pass starts from the embeddings
_FLOATS_AT_ONCE = 1 << 17  # in a batch's residual stream, so that a small model stays in the CPU's cache
_TERM_FLOATS = 1 << 25  # in the terms of all writers on one batch
_FEWEST_TOKENS = 1024  # in a batch, so that a large model's weights are read seldom


@dataclass(frozen=True, order=True)
class _Start:
    """Where a pass begins."""

    stage: int
    position: int  # counting BOS


class Passes:
    """Runs one network on one set of inputs, under any edits. Arrays here include BOS."""

    def __init__(self, network: Network, inputs: Encoded) -> None:
        self.network = network
        self.inputs = inputs
        self._bos = int(network.architecture.bos)
        self._tokens_at_once = max(_FEWEST_TOKENS, _FLOATS_AT_ONCE // network.width)

    def record(self, wanted: Collection[Site], edits: Edits = ()) -> dict[Site, Array]:
        """The `wanted` sites at every position, after any edit of them. Padding holds zeros."""
        count, longest = self.inputs.ids.shape
        kept = {site: np.zeros((count, *self.network.shape_at(site, longest)), np.float32) for site in wanted}
        edited = [edit.site for edit in _at_sites(edits)]
        may_resume = edits and not _cuts(edits) and self._checkpoints
        stage = min(site.stage for site in [*wanted, *edited]) if may_resume else 0
        stage = self.network.resumable(stage)
        until = min(max(site.stage for site in wanted) + 1, 2 * self.network.blocks)
        for rows, length in self._batches([edits]):
            readers = {site: partial(_keep, site, array, rows) for site, array in kept.items()}
            self._propagate(rows, length, [edits], _Start(stage, 0), readers, until=until)
        return kept

    def finals(self, alternatives: Sequence[Edits], at: Bools) -> Array:
        """The final residual stream at the positions `at`, as [alternatives, positions, d_model].

        Alternatives share a batch while the inputs are too few to fill one.
        """
        finals = np.empty((len(alternatives), int(at.sum()), self.network.width), np.float32)
        alternatives = [self._reaching(edits, at) for edits in alternatives]
        slots = np.cumsum(at).reshape(at.shape) - 1  # of each position in the result
        for rows, length in self._batches(alternatives):
            read = at[rows, :length]
            if not read.any():
                continue
            first_read = int(read.any(axis=0).argmax())
            read = read[:, first_read:]
            places = slots[rows, first_read:length][read]
            starts = [self._start(edits, rows, first_read) for edits in alternatives]
            groups = self._together(starts, len(read), length)
            if any(map(_cuts, alternatives)):
                groups = (([number], start) for number, start in enumerate(starts))
            for numbers, start in groups:
                chosen = [alternatives[number] for number in numbers]
                has_function = any(callable(edit.values) for edits in chosen for edit in _at_sites(edits))
                wanted = None if has_function else length - first_read
                stream = self._propagate(rows, length, chosen, start, {}, wanted)
                by_alternative = stream[:, first_read - length :].reshape(len(chosen), *read.shape, -1)
                finals[np.array(numbers)[:, None], places] = by_alternative[:, read]
        return finals

    def _batches(self, alternatives: Sequence[Edits]) -> Iterator[tuple[Rows, int]]:
        """A pass that cuts edges holds a stream for each writer, so its batches are smaller."""
        if not any(map(_cuts, alternatives)):
            return self.inputs.batches(self._tokens_at_once)
        floats_a_token = self.network.width * len(self.network.graph.writers)
        return self.inputs.batches(min(self._tokens_at_once, max(1, _TERM_FLOATS // floats_a_token)))

    @cached_property
    def _checkpoints(self) -> dict[Site, Array]:
        """All that a pass can resume from, unedited. It is empty if that would take too much memory."""
        network = self.network
        wanted = [sites.residual(stage) for stage in range(2 * network.blocks + 1)]
        attending = [layer for layer in range(network.blocks) if network.head_count(layer)]
        wanted += map(sites.head, attending)
        if network.architecture.causal:
            wanted += [site(layer) for layer in attending for site in (sites.keys, sites.values)]
        floats = self.inputs.ids.size * sum(np.prod(network.shape_at(site, 1)) for site in wanted)
        return self.record(wanted) if 4 * floats <= _CHECKPOINT_BYTES else {}

    @property
    def _has_checkpoints(self) -> bool:
        """Whether they are there already. A pass with no edit is not worth recording them for."""
        return bool(vars(self).get("_checkpoints"))

    def _start(self, edits: Edits, rows: Rows, first_read: int) -> _Start:
        """The latest start that misses no effect of `edits` on the positions from `first_read` on."""
        last_stage = 2 * self.network.blocks
        if _cuts(edits) or not (edits or self._has_checkpoints) or not self._checkpoints:
            return _Start(0, 0)
        at_sites = _at_sites(edits)
        stage = self.network.resumable(min((edit.site.stage for edit in at_sites), default=last_stage))
        if not self.network.architecture.causal:
            return _Start(stage, 0)
        spreading = [edit.first_position(rows) for edit in at_sites if self._may_spread(edit)]
        return _Start(stage, self._bos + min([first_read, *spreading]))

    def _reaching(self, edits: Edits, read: Bools) -> Edits:
        """Those of the edits that can change what is read."""
        # A function can carry any edit to any position.
        if _cuts(edits) or any(callable(edit.values) for edit in _at_sites(edits)):
            return edits
        return [edit for edit in _at_sites(edits) if self._may_spread(edit) or (edit.at & read).any()]

    def _may_spread(self, edit: Edit) -> bool:
        """Whether positions other than the edited ones can matter to it, or feel it."""
        in_last_layer = edit.site.layer == self.network.blocks - 1 and edit.site.kind != "resid_pre"
        return not in_last_layer or edit.site.kind in ("attn.k", "attn.v") or callable(edit.values)

    def _together(
        self, starts: Sequence[_Start], rows: int, length: int
    ) -> Iterator[tuple[list[int], _Start]]:
        """Alternatives that start at about the same place, in groups that fill a batch."""
        group: list[int] = []
        shared = _Start(0, 0)
        for number in sorted(range(len(starts)), key=starts.__getitem__):
            start = starts[number]
            tokens = len(group) * rows * (self._bos + length - shared.position)
            # A small batch is worth filling even with alternatives that could have started later.
            fits = start == shared or (tokens < _FEWEST_TOKENS // 8 and start.position >= shared.position)
            if group and (not fits or tokens >= self._tokens_at_once):
                yield group, shared
                group = []
            if not group:
                shared = start
            group.append(number)
        if group:
            yield group, shared

    def _propagate(
        self,
        rows: Rows,
        length: int,
        alternatives: Sequence[Edits],
        start: _Start,
        readers: Mapping[Site, Callable[[Array], None]],
        wanted: int | None = None,
        until: int | None = None,
    ) -> Array:
        """One pass on a batch that holds the inputs `rows` once for each alternative."""
        stream, past = self._resumed(rows, self._bos + length, start)
        count = len(stream)
        steps: dict[Site, list[Callable[[Array], None]]] = defaultdict(list)
        for number, edits in enumerate(alternatives):
            own = slice(number * count, (number + 1) * count)
            for edit in _at_sites(edits):
                steps[edit.site.whole].append(partial(_edit, edit, own, rows, length))
        for site, reader in readers.items():
            steps[site.whole].append(reader)
        hooks = {site: partial(_in_turn, functions) for site, functions in steps.items()}
        copies = np.tile(stream, (len(alternatives), 1, 1))  # always new, as edits work in place
        z = None
        rewiring = None
        if cuts := _cuts(alternatives[0]):
            rewiring = Rewiring(self.network, cuts, rows, stream)
            rewiring.embedded(self.embeddings(rows, self._bos + length))
        elif self._starts_at_heads(start, hooks):
            known = self._checkpoints[sites.head(start.stage // 2)]
            z = np.tile(known[rows, :, start.position : self._bos + length], (len(alternatives), 1, 1, 1))
        with np.errstate(over="ignore", invalid="ignore"):  # the logits are checked
            return self.network.propagate(copies, start.stage, hooks, past, wanted, until, z, rewiring)

    def embeddings(self, rows: Rows, end: int) -> list[Array]:
        """The terms of the tokens and of any positions, each as [inputs, `end`, d_model]."""
        batch = self.inputs[rows]
        tokens = self.network.weights["W_E"][batch.ids[:, :end]]
        if "W_pos" not in self.network.weights:
            return [tokens]
        positions = None if batch.positions is None else batch.positions[:, :, :end]
        return [tokens, np.broadcast_to(self.network.position_term(end, positions), tokens.shape)]

    def _starts_at_heads(self, start: _Start, visited: Collection[Site]) -> bool:
        """Whether nothing is read or changed before the first layer's heads, whose outputs are known."""
        heads = sites.head(start.stage // 2)
        first_visits = {site for site in visited if site.stage == start.stage}
        return first_visits == {heads} and self._has_checkpoints

    def _resumed(self, rows: Rows, end: int, start: _Start) -> tuple[Array, Past]:
        """The residual stream from `start` on, and the keys and values before it."""
        if start == _Start(0, 0):
            batch = self.inputs[rows]
            positions = None if batch.positions is None else batch.positions[:, :, :end]
            return self.network.embed(batch.ids[:, :end], positions), {}
        stream = self._checkpoints[sites.residual(start.stage)][rows, start.position : end]
        past = {}
        for layer in range(start.stage // 2, self.network.blocks):
            if start.position and self.network.head_count(layer):
                keys = self._checkpoints[sites.keys(layer)][rows, :, : start.position]
                values = self._checkpoints[sites.values(layer)][rows, :, : start.position]
                past[layer] = keys, values
        return stream, past


def _cuts(edits: Edits) -> list[Cut]:
    return [edit for edit in edits if isinstance(edit, Cut)]


def _at_sites(edits: Edits) -> list[Edit]:
    return [edit for edit in edits if isinstance(edit, Edit)]


def _in_turn(functions: Sequence[Callable[[Array], None]], activations: Array) -> None:
    for function in functions:
        function(activations)


def _edit(edit: Edit, own: slice, rows: Rows, length: int, activations: Array) -> None:
    edit.apply(activations[own], rows, length)


def _keep(site: Site, kept: Array, rows: Rows, activations: Array) -> None:
    if site.index is not None:
        activations = activations[:, site.index]
    positions, width = activations.shape[-2:]
    kept[rows, ..., :positions, :width] = activations
