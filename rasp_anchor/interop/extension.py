"""Adding columns, heads, neurons and logits to a model's weights. Its own keep their numbers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rasp_anchor.interop.conventions import Block, block_weight, in_block
from rasp_anchor.interop.uniform import padded
from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.forward import Network


@dataclass(frozen=True, eq=False)
class Sum:
    """`stream[columns] @ weights + constant`, with the arithmetic of a number. A column may repeat."""

    columns: Ints
    weights: Floats
    constant: float = 0.0

    @classmethod
    def of_column(cls, column: int) -> "Sum":
        return cls(np.array([column]), np.ones(1))

    @classmethod
    def of_constant(cls, constant: float) -> "Sum":
        return cls(np.zeros(0, np.intp), np.zeros(0), constant)

    @classmethod
    def of_weights(cls, weights: Floats, constant: float) -> "Sum":
        """From a weight for every column."""
        columns = np.flatnonzero(weights)
        return cls(columns, weights[columns].astype(np.float64), float(constant))

    def __add__(self, other: "Sum | float") -> "Sum":
        if not isinstance(other, Sum):
            other = Sum.of_constant(other)
        columns = np.concatenate([self.columns, other.columns])
        return Sum(columns, np.concatenate([self.weights, other.weights]), self.constant + other.constant)

    def __sub__(self, other: "Sum | float") -> "Sum":
        return self + other * -1

    def __mul__(self, factor: float) -> "Sum":
        return Sum(self.columns, self.weights * factor, self.constant * factor)

    def at(self, stream: Floats) -> float:
        """Its value on one vector of the residual stream."""
        return float(stream[self.columns] @ self.weights + self.constant)


def as_matrix(sums: Sequence[Sum], width: int) -> tuple[Floats, Floats]:
    """The weights, as [width, sums], and the bias of a linear layer with these outputs."""
    weights = np.zeros((width, len(sums)))
    for output, total in enumerate(sums):
        np.add.at(weights[:, output], total.columns, total.weights)
    return weights, np.array([total.constant for total in sums])


class _Head(NamedTuple):
    projections: Mapping[str, Sequence[Sum]]  # by letter: Q, K and V
    writes: Sequence[int]  # a column for each value


class _Neuron(NamedTuple):
    reads: Sum
    writes: int  # a column
    weight: float


class Extension:
    """Collects what is added to a plain ReLU network, and then gives the weights of the whole.

    A layer may be one that the network does not have yet.
    """

    def __init__(self, network: Network) -> None:
        self.width = network.width
        self._network = network
        self._heads: dict[int, list[_Head]] = defaultdict(list)
        self._neurons: dict[int, list[_Neuron]] = defaultdict(list)
        self._logits: list[Sum] = []

    def add_column(self) -> int:
        """Gives its number. It holds 0 until something writes to it."""
        self.width += 1
        return self.width - 1

    def add_head(
        self, layer: int, queries: Sequence[Sum], keys: Sequence[Sum], values: Mapping[int, Sum]
    ) -> int:
        """A head that adds each of `values` to its column. Gives its index.

        Scores are divided by the root of the keys' width, so these may be no wider than the layer's own.
        """
        projections = {"Q": queries, "K": keys, "V": list(values.values())}
        self._heads[layer].append(_Head(projections, list(values)))
        return self._network.head_count(layer) + len(self._heads[layer]) - 1

    def add_neuron(self, layer: int, reads: Sum, column: int, weight: float) -> int:
        """A neuron that adds `weight * relu(reads)` to the column. Gives its index."""
        self._neurons[layer].append(_Neuron(reads, column, weight))
        return self._network.neuron_count(layer) + len(self._neurons[layer]) - 1

    def add_logit(self, reads: Sum) -> None:
        self._logits.append(reads)

    def weights(self) -> dict[str, Array]:
        own = self._network.weights
        tables = [name for name in ("W_E", "W_pos", "W_pos2") if name in own]
        weights = {name: padded(own[name], len(own[name]), self.width) for name in tables}
        for layer in {*range(self._network.blocks), *self._heads, *self._neurons}:
            weights |= in_block(layer, self._attention(layer) | self._mlp(layer))
        weights["W_U"], weights["b_U"] = self._with_outputs(own["W_U"], own.get("b_U"), self._logits)
        return weights

    def _own(self, layer: int, name: str) -> Array | None:
        return self._network.weights.get(block_weight(layer, name))

    def _with_outputs(
        self, own_weights: Array | None, own_bias: Array | None, added: Sequence[Sum]
    ) -> tuple[Array, Array]:
        """A linear layer that reads the stream, with more outputs."""
        first = 0 if own_weights is None else own_weights.shape[1]
        weights = padded(own_weights, self.width, first + len(added))
        bias = padded(own_bias, first + len(added))
        weights[:, first:], bias[first:] = as_matrix(added, self.width)
        return weights, bias

    def _attention(self, layer: int) -> Block:
        added = self._heads.get(layer, [])
        first = self._network.head_count(layer)
        count = first + len(added)
        if not count:
            return {}
        block = {}
        for letter in "QKV":
            own = self._own(layer, f"attn.W_{letter}")
            own_size = 0 if own is None else own.shape[2]
            size = max([own_size, *(len(head.projections[letter]) for head in added)])
            weights = block[f"attn.W_{letter}"] = padded(own, count, self.width, size)
            bias = block[f"attn.b_{letter}"] = padded(self._own(layer, f"attn.b_{letter}"), count, size)
            for index, head in enumerate(added, start=first):
                sums = head.projections[letter]
                weights[index, :, : len(sums)], bias[index, : len(sums)] = as_matrix(sums, self.width)

        value_width = block["attn.W_V"].shape[2]
        out = block["attn.W_O"] = padded(self._own(layer, "attn.W_O"), count, value_width, self.width)
        block["attn.b_O"] = padded(self._own(layer, "attn.b_O"), self.width)
        for index, head in enumerate(added, start=first):
            out[index, np.arange(len(head.writes)), head.writes] = 1
        return block

    def _mlp(self, layer: int) -> Block:
        added = self._neurons.get(layer, [])
        first = self._network.neuron_count(layer)
        if not first and not added:
            return {}
        inputs = [neuron.reads for neuron in added]
        weights, bias = self._with_outputs(self._own(layer, "mlp.W_in"), self._own(layer, "mlp.b_in"), inputs)
        out = padded(self._own(layer, "mlp.W_out"), first + len(added), self.width)
        for index, neuron in enumerate(added, start=first):
            out[index, neuron.writes] = neuron.weight
        out_bias = padded(self._own(layer, "mlp.b_out"), self.width)
        return {"mlp.W_in": weights, "mlp.b_in": bias, "mlp.W_out": out, "mlp.b_out": out_bias}
