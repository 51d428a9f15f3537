"""Greedy generation with cached keys and values."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Ints, Value, identity
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.forward import Network
from rasp_anchor.model.model import Model
from rasp_anchor.model.sites import Site


def generate(
    model: Model, prompt: Sequence[Value], *, end: Value, length: int, positions: PositionIds | None = None
) -> list[Value]:
    """The outputs that follow `prompt`, up to and including `end`, reading at most `length` tokens in all.

    `positions` holds `length` IDs a table, if the model takes assigned IDs.
    """
    if not model.causal:
        raise RaspAnchorError("Only a causal model can generate. Compile or train it with causal=True.")
    model.require_fixed_outputs("Generating")
    model = model.for_inputs([prompt])
    rows = model.encode_positions(None if positions is None else [positions], length)
    known = set(map(identity, model.vocab))
    tokens = list(prompt)
    ids = model.encode_batch([prompt])
    reader = _Reader(model.network, rows)
    while True:
        output = model.readout.decode(reader.read(ids))[0]
        if output == end or identity(output) not in known or len(tokens) == length:
            break
        tokens.append(output)
        ids = model.encode_batch([[output]])[:, -1:]
    if model.circuit and model.circuit.guards:
        # A guard looks at all positions together, so one whole pass checks every step.
        model.run(tokens, positions=None if positions is None else [row[: len(tokens)] for row in positions])
    if output != end and identity(output) not in known:
        raise RaspAnchorError(
            f"The model answered {output!r}, which is neither one of its tokens nor the end token {end!r}. "
            "Add it to vocab, or use a model of this task."
        )
    return [*tokens[len(prompt) :], output]


class _Reader:
    """Takes one input a few tokens at a time, keeping the keys and values of those before."""

    def __init__(self, network: Network, positions: Ints | None) -> None:
        self._network = network
        self._positions = positions
        self._done = 0
        self._held: dict[Site, Array] = {}

    def read(self, ids: Ints) -> Array:
        """The logits after these further tokens."""
        network = self._network
        new = slice(self._done, self._done + ids.shape[1])
        positions = None if self._positions is None else self._positions[:, :, new]
        layers = [layer for layer in range(network.blocks) if network.head_count(layer)]
        both = {layer: (sites.keys(layer), sites.values(layer)) for layer in layers}
        past = {}
        if self._done:
            past = {layer: (self._held[keys], self._held[values]) for layer, (keys, values) in both.items()}
        hooks = {site: partial(self._extend, site) for pair in both.values() for site in pair}
        # The readout refuses what is not finite, and BLAS can set these flags on finite numbers too.
        with np.errstate(over="ignore", invalid="ignore"):
            stream = network.embed(ids, positions, self._done)
            final = network.propagate(stream, hooks=hooks, past=past, wanted=1)
            logits = network.unembed(final[:, -1])
        self._done = new.stop
        return logits

    def _extend(self, site: Site, new: Array) -> None:
        self._held[site] = np.concatenate([self._held[site], new], axis=2) if self._done else new
