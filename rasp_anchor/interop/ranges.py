"""What a compiled model's residual stream can hold, on inputs that break no assumption."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from rasp_anchor.interop.conventions import block_weight
from rasp_anchor.language.values import Bools, Floats
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import BOS_COLUMN
from rasp_anchor.model.model import Model


class Range(NamedTuple):
    """For each of some numbers, the least and the greatest that it can be."""

    low: Floats
    high: Floats

    @property
    def size(self) -> Floats:
        return np.maximum(-self.low, self.high)

    def times(self, weights: Floats, bias: Floats | float = 0.0) -> "Range":
        """Of `numbers @ weights + bias`."""
        positive, negative = np.maximum(weights, 0), np.minimum(weights, 0)
        low = self.low @ positive + self.high @ negative + bias
        high = self.high @ positive + self.low @ negative + bias
        return Range(low, high)


class StreamRanges:
    """Interval arithmetic, except that a categorical variable is known to hold one of its codes.

    Attributes:
        is_number: for each column, whether it belongs to no categorical variable.
        holds_whole_numbers: for each column, whether it only ever holds whole numbers.
        sizes: for each column, the largest size that it has at any stage.
    """

    def __init__(self, model: Model) -> None:
        assert model.circuit
        self._network = model.network
        self._categorical = [variable for variable in model.circuit.variables if variable.values]
        width = model.network.width
        self.is_number: Bools = np.ones(width, bool)
        self.holds_whole_numbers: Bools = np.ones(width, bool)
        self.sizes: Floats = np.zeros(width)
        self.is_number[BOS_COLUMN] = False
        self.sizes[BOS_COLUMN] = 1
        for variable in self._categorical:
            columns = list(variable.columns)
            code = np.ones((1, len(columns))) if variable.code is None else np.array(variable.code)
            self.is_number[columns] = False
            self.holds_whole_numbers[columns] &= (code % 1 == 0).all(axis=0)
            self.sizes[columns] = np.maximum(self.sizes[columns], abs(code).max(axis=0))
        self.holds_whole_numbers &= ~self.is_number

        self._numbers = [self._only_numbers(self._embedded())]  # by stage
        for stage in range(2 * model.network.blocks):
            before = self._numbers[stage]
            added = self._only_numbers(self._written_after(stage))
            self._numbers.append(Range(before.low + added.low, before.high + added.high))
        self.sizes += np.max([numbers.size for numbers in self._numbers], axis=0)

    def of(self, stage: int, weights: Floats, bias: Floats | float = 0.0) -> Range:
        """Of `stream @ weights + bias` at a stage, at any position but BOS."""
        low, high = self._numbers[stage].times(weights, bias)
        for terms in self.by_value(stage, weights):
            low = low + terms.min(axis=0)
            high = high + terms.max(axis=0)
        return Range(low, high)

    def by_value(self, stage: int, weights: Floats) -> Iterator[Floats]:
        """For each categorical variable that the weights read, its term of each output: [values, outputs]."""
        for variable in self._categorical:
            own_rows = weights[list(variable.columns)].astype(np.float64)
            if variable.held_at(stage) and own_rows.any():
                yield own_rows if variable.code is None else np.array(variable.code) @ own_rows

    def _only_numbers(self, stream: Range) -> Range:
        return Range(np.where(self.is_number, stream.low, 0), np.where(self.is_number, stream.high, 0))

    def _embedded(self) -> Range:
        weights = self._network.weights
        tables = [weights[name].astype(np.float64) for name in ("W_E", "W_pos", "W_pos2") if name in weights]
        low = np.sum([table.min(axis=0) for table in tables], axis=0)
        high = np.sum([table.max(axis=0) for table in tables], axis=0)
        return Range(low, high)

    def _written_after(self, stage: int) -> Range:
        """What the sublayer that reads this stage adds to the stream."""
        layer, is_mlp = divmod(stage, 2)
        width = self._network.width

        def weight(name: str) -> Floats:
            return self._network.weights[block_weight(layer, name)]

        def bias(name: str) -> Floats | float:
            return self._network.weights.get(block_weight(layer, name), 0.0)

        if is_mlp and self._network.neuron_count(layer):
            low, high = self.of(stage, weight("mlp.W_in"), bias("mlp.b_in"))
            active = Range(np.maximum(low, 0), np.maximum(high, 0))
            return active.times(weight("mlp.W_out"), bias("mlp.b_out"))
        if not is_mlp and self._network.head_count(layer):
            value_weights = np.concatenate(list(weight("attn.W_V")), axis=1)
            low, high = self.of(stage, value_weights, np.ravel(bias("attn.b_V")))
            # A head gives a mean of its values, and at BOS those have a term of their own.
            at_bos = value_weights[BOS_COLUMN]
            means = Range(low + np.minimum(at_bos, 0), high + np.maximum(at_bos, 0))
            return means.times(weight("attn.W_O").reshape(-1, width), bias("attn.b_O"))
        return Range(np.zeros(width), np.zeros(width))


def stream_at_bos(model: Model) -> dict[int, Array]:
    """By stage. BOS attends only to itself, so its vector is the same in every input."""
    streams: dict[int, Array] = {}

    def keep(stage: int, stream: Array) -> None:
        streams[stage] = stream[0, 0].copy()

    hooks = {sites.residual(stage): partial(keep, stage) for stage in range(2 * model.network.blocks + 1)}
    model.network.forward(np.zeros((1, 1), np.intp), hooks=hooks)
    return streams
