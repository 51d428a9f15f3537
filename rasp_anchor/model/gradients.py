"""The gradient of a function of the logits with respect to what each reader reads.

An ordinary backward pass adds up what the readers of a stream want of it. Attributing an effect to edges
needs them apart, so this one is written out. It runs in NumPy, as the forward pass does.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.edges import OUTPUT
from rasp_anchor.model.forward import Network, softmax
from rasp_anchor.model.sites import Site


class ReaderGradients:
    """Sums gradients over several passes on streams of one shape, which includes BOS."""

    def __init__(self, network: Network, stream: Array) -> None:
        self._network = network
        self._graph = network.graph
        self._totals = np.zeros((len(self._graph.readers), *stream.shape), np.float32)
        self._seen: dict[Site, Array] = {}
        self._sums: dict[int, Array] = {}  # by stage, what goes into a norm that follows a residual sum

    def add(self, stream: Array, scored: Bools, slope: Callable[[Array], Floats], stage: int = 0) -> Array:
        """One pass from the `stream` at `stage`, whose own gradient is returned.

        `slope` gives the gradient at the logits of the `scored` positions.
        """
        network = self._network
        bos = int(network.architecture.bos)
        kinds = (sites.queries, sites.keys, sites.values, sites.pattern, sites.head, sites.mlp)
        wanted = [kind(layer) for layer in range(network.blocks) for kind in kinds]
        wanted += map(sites.residual, range(2 * network.blocks + 1))
        final = network.propagate(
            stream, stage, hooks={site: partial(self._seen.__setitem__, site) for site in wanted}
        )

        read = final[:, bos:][scored]
        at_output = slope(network.unembed(read)).astype(np.float32) @ network.weights["W_U"].T
        if "ln_final.w" in network.weights:
            at_output = self._through_norm("ln_final", read, at_output)
        gradient = np.zeros_like(final)
        gradient[:, bos:][scored] = at_output
        self._totals[self._graph.reader_numbers[OUTPUT]] += gradient
        for layer in reversed(range(stage // 2, network.blocks)):
            gradient = self._through_block(layer, gradient, with_heads=2 * layer >= stage)
        return gradient

    def as_writers_see_them(self) -> Iterator[tuple[Ints, Ints, Array]]:
        """Some readers, some writers, and the gradient of each of those readers at where those writers write.

        That differs from where it reads only if norms lie between. Those are taken as in the last pass.
        """
        reader_stages = np.array([reader.stage for reader in self._graph.readers])
        writer_stages = self._graph.writer_stages
        for stage in np.unique(reader_stages).tolist():
            readers = np.flatnonzero(reader_stages == stage)
            gradients = self._totals[readers[0] : readers[-1] + 1]
            if not self._sums:
                yield readers, np.flatnonzero(writer_stages <= stage), gradients
                continue
            for earlier in np.unique(writer_stages[writer_stages <= stage])[::-1].tolist():
                gradients = self._through_sum(earlier, gradients)
                yield readers, np.flatnonzero(writer_stages == earlier), gradients

    def _through_block(self, layer: int, gradient: Array, *, with_heads: bool) -> Array:
        """From the gradient at a block's output to that at its input, or else at its MLP's."""
        network = self._network
        of_mlp: Array | int = 0
        if network.neuron_count(layer):
            self._note_sum(2 * layer + 2, lambda: self._seen[sites.mlp(layer)])
            gradient = self._through_sum(2 * layer + 2, gradient)
            of_mlp = self._through_mlp(layer, gradient)
        is_parallel = network.architecture.parallel
        if not is_parallel:
            gradient = gradient + of_mlp
        if with_heads and network.head_count(layer):
            self._note_sum(
                2 * layer + 1, lambda: network.written_by_heads(layer, self._seen[sites.head(layer)])
            )
            gradient = self._through_sum(2 * layer + 1, gradient)
            gradient = gradient + self._through_heads(layer, gradient)
        return gradient + of_mlp if is_parallel else gradient

    def _through_mlp(self, layer: int, gradient: Array) -> Array:
        network = self._network
        reader = self._graph.reader_numbers[f"M{layer}"]
        stream = self._seen[sites.residual(self._graph.readers[reader].stage)]
        norm = sites.block(layer) + "ln2"
        x = network.before(norm, stream)
        at_neurons = _times_transpose(gradient, network.weight(layer, "mlp.W_out"))

        is_gated = sites.block(layer) + "mlp.W_gate" in network.weights
        activated = "gate" if is_gated else "in"
        inner = network.mlp_layer(layer, activated, x)
        factor = network.mlp_layer(layer, "in", x) if is_gated else 1
        if network.architecture.activation == "solu_ln":
            at_neurons = self._through_standardising(
                network.activate(inner.copy()) * factor, at_neurons, True
            )
        at_inner = _through_activation(network.architecture.activation, inner, at_neurons * factor)
        at_x = _times_transpose(at_inner, network.weight(layer, f"mlp.W_{activated}"))
        if is_gated:
            at_x += _times_transpose(at_neurons * network.activate(inner), network.weight(layer, "mlp.W_in"))

        at_stream = self._through_norm(norm, stream, at_x) if network.architecture.norm_first else at_x
        self._totals[reader] += at_stream
        return at_stream

    def _through_heads(self, layer: int, gradient: Array) -> Array:
        network = self._network
        queries, keys, values, pattern = (
            self._seen[kind(layer)] for kind in (sites.queries, sites.keys, sites.values, sites.pattern)
        )
        batch, heads, length, _ = values.shape
        output_matrix = network.weight(layer, "attn.W_O").reshape(-1, network.width)
        at_z = _times_transpose(gradient, output_matrix).reshape(batch, length, heads, -1).swapaxes(1, 2)
        at_scores = _through_softmax(pattern, at_z @ values.swapaxes(2, 3)) / np.float32(
            math.sqrt(keys.shape[3])
        )
        at_projections = {
            "Q": network.rotate(at_scores @ keys, 0, backwards=True),
            "K": network.rotate(at_scores.swapaxes(2, 3) @ queries, 0, backwards=True),
            "V": pattern.swapaxes(2, 3) @ at_z,
        }

        stream = self._seen[sites.resid_pre(layer)]
        norm = sites.block(layer) + "ln1"
        total = np.zeros_like(stream)
        for letter, at_projection in at_projections.items():
            gain = network.weights.get(f"{sites.block(layer)}attn.{letter.lower()}_norm.w")
            if gain is not None:
                raw = network.project(layer, letter, network.before(norm, stream), 0)
                at_projection = self._through_standardising(raw, at_projection * gain, False)
            by_head = at_projection.swapaxes(0, 1).reshape(heads, batch * length, -1)
            at_x = (by_head @ network.weight(layer, f"attn.W_{letter}").swapaxes(1, 2)).reshape(
                heads, *stream.shape
            )
            at_stream = self._through_norm(norm, stream, at_x) if network.architecture.norm_first else at_x
            first = self._graph.reader_numbers[f"{sites.head(layer, 0)}.{letter.lower()}"]
            self._totals[first : first + heads] += at_stream
            total += at_stream.sum(axis=0)
        return total

    def _note_sum(self, stage: int, written: Callable[[], Array]) -> None:
        if not self._network.architecture.norm_first:
            self._sums[stage] = self._seen[sites.residual(stage - 1)] + written()

    def _through_sum(self, stage: int, gradient: Array) -> Array:
        """From the gradient at a stage to that at the residual sum which it is made from."""
        if stage not in self._sums:
            return gradient
        return self._through_norm(self._network.norm_before(stage), self._sums[stage], gradient)

    def _through_norm(self, norm: str, x: Array, gradient: Array) -> Array:
        kind = self._network.architecture.norm
        if kind == "none":
            return gradient
        return self._through_standardising(
            x, gradient * self._network.weights.get(norm + ".w", 1), kind == "layer"
        )

    def _through_standardising(self, x: Array, gradient: Array, centres: bool) -> Array:
        """Standardising ignores a change along its own output, and if it centres, along the mean."""
        width = x.shape[-1]
        if centres:
            x = x - x.mean(axis=-1, keepdims=True)
        scale = 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + self._network.architecture.norm_epsilon)
        output = x * scale
        along_output = np.einsum("...i,...i->...", gradient, output)[..., None] / width
        result: Array = gradient - along_output * output
        if centres:
            result -= gradient.mean(axis=-1, keepdims=True)
        result *= scale
        return result


def _times_transpose(x: Array, matrix: Array) -> Array:
    product: Array = x.reshape(-1, x.shape[-1]) @ matrix.T
    return product.reshape(*x.shape[:-1], -1)


def _through_softmax(shares: Array, gradient: Array) -> Array:
    return np.asarray(shares * (gradient - (shares * gradient).sum(axis=-1, keepdims=True)))


def _through_activation(name: str, x: Array, gradient: Array) -> Array:
    if name.startswith("solu"):
        shares = softmax(x)
        return np.asarray(shares * gradient + _through_softmax(shares, x * gradient))
    if name == "relu":
        return np.asarray(gradient * (x > 0))
    # The others are x times a gate.
    if name == "gelu":
        from scipy.special import ndtr

        gate, gate_slope = ndtr(x), np.exp(-x * x / 2) / math.sqrt(math.tau)
    else:
        rate = 2 * math.sqrt(2 / math.pi)
        inner, inner_slope = (
            (x, 1) if name == "silu" else (rate * x * (1 + 0.044715 * x * x), rate * (1 + 0.134145 * x * x))
        )
        gate = (1 + np.tanh(inner / 2)) / 2  # the logistic function
        gate_slope = gate * (1 - gate) * inner_slope
    return np.asarray(gradient * (gate + x * gate_slope))
