"""The forward pass of every model, in float32.

A hook is called with the array at its site, BOS included. It may read the array, change it in place, or
replace it by returning another. `recording.py` builds the public interventions on these hooks.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Ints
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Architecture, Array, Weights, count_blocks
from rasp_anchor.model.edges import OUTPUT, Graph, Rewiring
from rasp_anchor.model.sites import Site

Hooks = Mapping[Site, Callable[[Array], Array | None]]
# By layer, the keys and the values of earlier positions: each is [inputs, heads, positions, d_head].
Past = Mapping[int, tuple[Array, Array]]
_SHORT_ROW = 48  # NumPy takes longer to start on a row this short than to go through it
_ALL = slice(None)


def _gelu(x: Any) -> Any:
    from scipy.special import erf

    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def _gelu_tanh(x: Any) -> Any:
    """x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))), in place: new arrays cost more than the sums."""
    gate = x * x
    gate *= 0.044715 * math.sqrt(2 / math.pi)
    gate += math.sqrt(2 / math.pi)
    gate *= x
    np.tanh(gate, out=gate)
    gate += 1
    gate *= 0.5
    return np.multiply(x, gate, out=x)


_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: x.clip(0, np.inf, out=x),  # twice as fast as `np.maximum`
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: 0.5 * x * (1 + np.tanh(0.5 * x)),
    "solu": lambda x: x * softmax(x),
    "solu_ln": lambda x: x * softmax(x),
}


def softmax(scores: Array, *, in_place: bool = False) -> Array:
    weights: Array = np.subtract(scores, _row_maxima(scores), out=scores if in_place else None)
    np.exp(weights, out=weights)
    weights /= _row_sums(weights)
    return weights


def _row_maxima(x: Array) -> Array:
    """NumPy is slow to reduce many short rows, and quick to compare a few long columns."""
    if x.shape[-1] > _SHORT_ROW:
        return np.asarray(x.max(axis=-1, keepdims=True, initial=-np.inf))
    columns = np.ascontiguousarray(x.reshape(-1, x.shape[-1]).T)
    maxima: Array = columns.max(axis=0).reshape(*x.shape[:-1], 1)
    return maxima


def _add_bias(x: Array, bias: Array) -> None:
    """`x += bias`. A short row of it is repeated by position, so that an input's rows are added as one."""
    if x.ndim > 2 and x.shape[-1] <= _SHORT_ROW:
        bias = np.atleast_2d(bias).repeat(x.shape[-2], axis=-2)
    x += bias


def _row_sums(x: Array) -> Array:
    """Several times faster than `sum` when the rows are short."""
    sums: Array = np.einsum("...i->...", x)[..., None]
    return sums


def _times(x: Array, matrix: Array, bias: Array | None) -> Array:
    """`x @ matrix + bias` as one matrix product, which is much faster than a stack of small ones."""
    rows = x.reshape(-1, x.shape[-1])
    product = (rows @ matrix).reshape(*x.shape[:-1], matrix.shape[1])
    if bias is not None:
        _add_bias(product, bias)
    return product


def _times_past(x: Array, past: Array) -> Array:
    """`x @ past`, where `x` may hold several runs of the same inputs. They share `past` without copies."""
    runs = x.reshape(-1, len(past), *x.shape[1:])
    product: Array = runs @ past
    return product.reshape(*x.shape[:-1], past.shape[-1])


def _visit(hooks: Hooks, site: Site, array: Array) -> Array:
    hook = hooks.get(site)
    replaced = hook(array) if hook else None
    return array if replaced is None else replaced


class Network:
    """Weights and an architecture, ready to run on token ids."""

    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        self.weights = weights
        self.architecture = architecture
        self.blocks = count_blocks(weights)

    def weight(self, layer: int, name: str) -> Array:
        """A weight of one layer, such as `attn.W_O`."""
        return self.weights[sites.block(layer) + name]

    def head_count(self, layer: int) -> int:
        return len(self.weights.get(sites.block(layer) + "attn.W_O", ()))

    def neuron_count(self, layer: int) -> int:
        return len(self.weights.get(sites.block(layer) + "mlp.W_out", ()))

    @property
    def width(self) -> int:
        """Of the residual stream."""
        return int(self.weights["W_E"].shape[1])

    @cached_property
    def heads(self) -> tuple[Site, ...]:
        """The output of every head, in order."""
        layers = range(self.blocks)
        return tuple(sites.head(layer, index) for layer in layers for index in range(self.head_count(layer)))

    @cached_property
    def graph(self) -> Graph:
        return Graph(self)

    def has(self, site: Site) -> bool:
        """Whether the forward pass visits this site. Either sublayer of a block may be absent."""
        if site.in_attention:
            return (site.index or 0) in range(self.head_count(site.layer))
        if site.kind in ("mlp.hidden", "mlp_out"):
            return self.neuron_count(site.layer) > 0
        return site.layer >= 0 and site.stage in range(2 * self.blocks + 1)

    def find(self, site: Site) -> Site:
        """The site with its layer and head counted from the start. Raises if there is no such site."""
        layer = site.layer + self.blocks if site.layer < 0 else site.layer
        index = site.index
        if index is not None and index < 0:
            index += self.head_count(layer)
        found = sites.resid_pre(layer) if site.kind == "resid_pre" else Site(site.kind, layer, index)
        if not self.has(found):
            heads = [self.head_count(layer) for layer in range(self.blocks)]
            neurons = [self.neuron_count(layer) for layer in range(self.blocks)]
            raise RaspAnchorError(
                f"The model has no {site}. By layer, its heads number {heads} and its neurons {neurons}."
            )
        return found

    def shape_at(self, site: Site, length: int) -> tuple[int, ...]:
        """The shape of a site on one input with `length` positions."""
        if site.kind == "mlp.hidden":
            return length, self.neuron_count(site.layer)
        if not site.in_attention:
            return length, self.width
        if site.kind in ("attn.scores", "attn.pattern"):
            width = length
        else:
            width = self.weight(
                site.layer, "attn.W_K" if site.kind in ("attn.q", "attn.k") else "attn.W_V"
            ).shape[-1]
        if site.index is None:
            return self.head_count(site.layer), length, width
        return length, width

    def forward(self, ids: Ints, positions: Ints | None = None, hooks: Hooks | None = None) -> Array:
        """The final residual stream for [batch, length] ids; `unembed` turns rows of it into logits."""
        return self.propagate(self.embed(ids, positions), hooks=hooks)

    def embed(self, ids: Ints, positions: Ints | None = None, start: int = 0) -> Array:
        """`positions` is [batch, tables, length], rows of the position tables. Else count from `start`."""
        stream: Array = self.weights["W_E"][ids]
        if "W_pos" in self.weights:
            stream += self.position_term(ids.shape[1], positions, start)
        return stream

    def position_term(self, length: int, positions: Ints | None = None, start: int = 0) -> Array:
        """What the positions add to the stream, as [batch or 1, length, d_model]."""
        rows = np.arange(start, start + length)[None, None] if positions is None else positions
        term: Array = self.weights["W_pos"][rows[:, 0]]
        if "W_pos2" in self.weights:
            term = term + self.weights["W_pos2"][rows[:, -1]]
        return term

    def resumable(self, stage: int) -> int:
        """The last stage up to this one whose residual stream is all that the rest of the pass reads."""
        return stage - stage % 2 if self.architecture.parallel else stage

    def propagate(
        self,
        stream: Array,
        stage: int = 0,
        hooks: Hooks | None = None,
        past: Past | None = None,
        wanted: int | None = None,
        until: int | None = None,
        z: Array | None = None,
        rewiring: Rewiring | None = None,
    ) -> Array:
        """Take the residual stream from `stage` to the end, or to the stage `until`.

        With `past`, the stream continues the positions that it holds. With `wanted`, the last layer computes
        only that many positions, from the end: no later head could read the others. `z` saves the first
        sublayer's attention, if its heads' outputs are known. `stage` must be one that `resumable` gives.
        `rewiring` cuts edges, and needs a pass from stage 0.
        """
        hooks = hooks or {}
        stream = _visit(hooks, sites.residual(stage), stream)
        for sublayer in range(stage, 2 * self.blocks if until is None else until):
            layer, is_mlp = divmod(sublayer, 2)
            if not is_mlp:
                block_input = stream
            readers = stream
            if wanted is not None and layer == self.blocks - 1:
                readers = stream[:, -wanted:]
            if is_mlp and self.neuron_count(layer):
                read = block_input[:, -readers.shape[1] :] if self.architecture.parallel else readers
                if rewiring:
                    read = rewiring.read(f"M{layer}", read)
                output = self._mlp(layer, self.before(self.norm_before(sublayer + 1), read), hooks)
                stream = self._add(sublayer + 1, readers + output, output, rewiring)
            elif not is_mlp and self.head_count(layer):
                count = readers.shape[1]
                if z is None or sublayer > stage:
                    z = self._attend(layer, stream, count, hooks, past[layer] if past else None, rewiring)
                output = _visit(hooks, sites.head(layer), z[:, :, -count:])
                stream = self._add(
                    sublayer + 1, readers + self.written_by_heads(layer, output), output, rewiring
                )
            stream = _visit(hooks, sites.residual(sublayer + 1), stream)
        return rewiring.read(OUTPUT, stream) if rewiring and until is None else stream

    def _add(self, stage: int, total: Array, output: Array, rewiring: Rewiring | None) -> Array:
        if rewiring:
            rewiring.wrote(stage, output, total)
        return self.after_sum(stage, total)

    def unembed(self, residual: Array) -> Array:
        if "ln_final.w" in self.weights:
            residual = self._normalise("ln_final", residual)
        return _times(residual, self.weights["W_U"], self.weights.get("b_U"))

    def norm_before(self, stage: int) -> str:
        """The name of the norm of the sublayer that leads to this stage."""
        layer, is_mlp = divmod(stage - 1, 2)
        return sites.block(layer) + ("ln2" if is_mlp else "ln1")

    def before(self, norm: str, stream: Array) -> Array:
        """What a sublayer with this norm reads of a stream."""
        return self._normalise(norm, stream) if self.architecture.norm_first else stream

    def after_sum(self, stage: int, total: Array) -> Array:
        """The stream at a stage, given the residual sum that leads to it."""
        return total if self.architecture.norm_first else self._normalise(self.norm_before(stage), total)

    def _normalise(self, norm: str, stream: Array) -> Array:
        if self.architecture.norm == "none":
            return stream
        normalised = self._standardise(stream, centres=self.architecture.norm == "layer")
        if norm + ".w" in self.weights:
            normalised *= self.weights[norm + ".w"]
        if norm + ".b" in self.weights:
            normalised += self.weights[norm + ".b"]
        return normalised

    def _standardise(self, x: Array, *, centres: bool) -> Array:
        width = x.shape[-1]
        if centres:
            x = x - _row_sums(x) / width
        variance = np.einsum("...i,...i->...", x, x)[..., None] / width
        deviation = np.sqrt(variance + self.architecture.norm_epsilon)
        standardised: Array = np.divide(x, deviation, out=x if centres else None)  # centring made a copy
        return standardised

    def _attend(
        self,
        layer: int,
        stream: Array,
        readers: int,
        hooks: Hooks,
        past: tuple[Array, Array] | None,
        rewiring: Rewiring | None,
    ) -> Array:
        """The outputs of the layer's heads at the last `readers` positions of `stream`."""
        length = stream.shape[1]
        start = past[0].shape[2] if past else 0
        first_reader = start + length - readers
        norm = self.norm_before(2 * layer + 1)
        x = cache(lambda: self.before(norm, stream))  # if every reader has an edge cut, none reads this

        def projected(letter: str, count: int) -> Array:
            first = start + length - count
            if rewiring is None:
                return self._normalise_heads(
                    layer, letter, self.project(layer, letter, x()[:, -count:], first)
                )
            names = [f"L{layer}H{index}.{letter.lower()}" for index in range(self.head_count(layer))]
            width = self.weight(layer, f"attn.W_{letter}").shape[-1]
            by_head = np.empty((len(stream), len(names), count, width), np.float32)
            plain = stream[:, -count:]
            for heads, read in rewiring.read_by(names, plain):
                own_x = x()[:, -count:] if read is plain else self.before(norm, read)
                by_head[:, heads] = self.project(layer, letter, own_x, first, heads)
            return self._normalise_heads(layer, letter, by_head)

        queries = _visit(hooks, sites.queries(layer), self.rotate(projected("Q", readers), first_reader))
        keys = _visit(hooks, sites.keys(layer), self.rotate(projected("K", length), start))
        values = _visit(hooks, sites.values(layer), projected("V", length))

        scores = queries @ keys.swapaxes(2, 3)
        if past:
            scores = np.concatenate([_times_past(queries, past[0].swapaxes(2, 3)), scores], axis=3)
        scores /= np.float32(math.sqrt(queries.shape[3]))
        if self.architecture.causal:
            visible = np.tri(readers, start + length, first_reader, bool)
            if window := self.architecture.window(layer):
                visible &= ~np.tri(readers, start + length, first_reader - window, bool)
            scores += np.where(visible, np.float32(0), -np.inf)
        scores = _visit(hooks, sites.scores(layer), scores)
        pattern = softmax(scores, in_place=sites.scores(layer) not in hooks)  # a hook may keep the scores
        pattern = _visit(hooks, sites.pattern(layer), pattern)

        z: Array = pattern[..., start:] @ values
        if past:
            z += _times_past(pattern[..., :start], past[1])
        return z

    def written_by_heads(self, layer: int, z: Array) -> Array:
        """What heads with these outputs add to the residual stream."""
        batch, _, length, _ = z.shape
        side_by_side = z.swapaxes(1, 2).reshape(batch, length, -1)
        output_matrix = self.weight(layer, "attn.W_O").reshape(-1, self.width)
        return _times(side_by_side, output_matrix, self._bias(layer, "attn.b_O"))

    def term_of(self, head: Site, z: Array) -> Array:
        """What one head with this output adds to the residual stream."""
        return _times(z, self.weight(head.layer, "attn.W_O")[head.index], None)

    def project(
        self, layer: int, letter: str, x: Array, start: int, heads: list[int] | slice = _ALL
    ) -> Array:
        """Queries, keys or values as [batch, heads, positions, d_head]. `x` begins at position `start`."""
        batch, length, width = x.shape
        if letter != "V" and "W_pos_qk" in self.weights:
            x = x + self.weights["W_pos_qk"][start : start + length]
        by_head: Array = x.reshape(-1, width) @ self.weight(layer, f"attn.W_{letter}")[heads]
        by_head = by_head.reshape(len(by_head), batch, length, -1)
        bias = self._bias(layer, f"attn.b_{letter}")
        if bias is not None:
            _add_bias(by_head, bias[heads, None, None])
        return by_head.swapaxes(0, 1)

    def _normalise_heads(self, layer: int, letter: str, by_head: Array) -> Array:
        gain = self.weights.get(f"{sites.block(layer)}attn.{letter.lower()}_norm.w")
        return by_head if gain is None else self._standardise(by_head, centres=False) * gain

    def rotate(self, x: Array, start: int, *, backwards: bool = False) -> Array:
        if self.architecture.rotary_base is None:
            return x
        half = x.shape[3] // 2
        rates = self.architecture.rotary_base ** (-np.arange(half) / half)
        rates = rates / self.weights.get("rotary_stretch", 1)
        angles = np.arange(start, start + x.shape[2])[:, None] * (-rates if backwards else rates)
        cos = np.cos(angles).astype(np.float32)
        sin = np.sin(angles).astype(np.float32)
        first, second = x[..., :half], x[..., half:]
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def mlp_layer(self, layer: int, name: str, x: Array) -> Array:
        """One of an MLP's linear layers: "in", "gate" or "out"."""
        return _times(x, self.weight(layer, f"mlp.W_{name}"), self._bias(layer, f"mlp.b_{name}"))

    def activate(self, x: Array) -> Array:
        """It may overwrite `x`."""
        activated: Array = _ACTIVATIONS[self.architecture.activation](x)
        return activated

    def _mlp(self, layer: int, x: Array, hooks: Hooks) -> Array:
        linear = partial(self.mlp_layer, layer)
        if sites.block(layer) + "mlp.W_gate" in self.weights:
            hidden = self.activate(linear("gate", x)) * linear("in", x)
        else:
            hidden = self.activate(linear("in", x))
        if self.architecture.activation == "solu_ln":
            hidden = self._standardise(hidden, centres=True)
        hidden = _visit(hooks, sites.neurons(layer), hidden)
        return _visit(hooks, sites.mlp(layer), linear("out", hidden))

    def _bias(self, layer: int, name: str) -> Array | None:
        return self.weights.get(sites.block(layer) + name)
