"""MLP neurons. Those that write a discrete variable see only whole numbers, so float32 is exact."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from rasp_anchor.compiler.back.slots import Reading, SumReading, VariableSlot
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.graph import Curve, Node, Real, Steps
from rasp_anchor.compiler.rounding import Grid
from rasp_anchor.language.values import Ints


class NeuronGroup(ABC):
    """Neighbouring neurons of one MLP, with one job: usually to write `node`."""

    node: Node | None = None
    count: int
    readings: Sequence[Reading] = ()
    # They are kept from firing at BOS, with this much to spare since the record of BOS is not exact.
    doubt: float | None = 0.0

    @abstractmethod
    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        """`inputs` maps the stream to these neurons, and `outputs` maps them back."""


def write_class(slot: VariableSlot, outputs: Affine, neurons: Ints, classes: Ints, sign: int) -> None:
    """Make each of the distinct `neurons` add or take away its class."""
    if slot.code is None:
        outputs.weights[neurons, slot.columns[classes]] += sign
    else:
        outputs.weights[neurons[:, None], slot.columns] += sign * slot.code[classes]


def write_stairs(slot: VariableSlot, outputs: Affine, knots: Ints, starts: Ints, classes: Ints) -> None:
    """From `classes[i]` to the next as the input passes from `starts[i]` to one more.

    For a whole number x, relu(x - start) - relu(x - start - 1) is exactly 0 or 1. Neurons bend at `knots`.
    """
    ramps_up = np.searchsorted(knots, starts)
    levels_off = np.searchsorted(knots, starts + 1)
    outputs.bias[slot.columns] += slot.row(classes[0])
    for neurons, sign in ((ramps_up, 1), (levels_off, -1)):
        write_class(slot, outputs, neurons, classes[1:], sign)
        write_class(slot, outputs, neurons, classes[:-1], -sign)


class StaircaseNeurons(NeuronGroup):
    """A staircase on a number that float32 has rounded to a grid."""

    def __init__(self, steps: Steps, grid: Grid, source: VariableSlot) -> None:
        risers = steps.risers()
        middles = (steps.points[risers] + steps.points[risers + 1]) / 2
        self.node = steps
        self.grid = grid
        self.source = source
        self.starts = np.floor((middles + grid.offset) / grid.unit).astype(np.int64)  # in the grid's units
        self.classes = steps.codes[np.append(risers, -1)]
        if not grid.rising:  # the same staircase, on minus the number
            self.starts = -1 - self.starts[::-1]
            self.classes = self.classes[::-1]
        self.knots = np.union1d(self.starts, self.starts + 1)
        self.count = len(self.knots)
        self.doubt = np.ceil(steps.source.bounds().worst / grid.unit) + 8

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        direction = 1 if self.grid.rising else -1
        inputs.weights[self.source.columns] = direction / self.grid.unit
        inputs.bias[:] = -self.knots
        write_stairs(stream.slots[self.node], outputs, self.knots, self.starts, self.classes)


class CurveNeurons(NeuronGroup):
    """A piecewise linear function of a sum, added to a real node."""

    def __init__(self, node: Real, curve: Curve) -> None:
        self.node = node
        self.curve = curve
        self.total = SumReading(curve.source)
        self.count = len(curve.knots)
        self.readings = self.total.readings
        self.doubt = sum(curve.source.sizes()) + float(abs(curve.knots).max())

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        assert self.node
        curve = self.curve
        stream.read_sum(self.total, inputs, curve.signs)
        inputs.bias[:] -= curve.signs * curve.knots
        stream.write_number(self.node, outputs.weights, curve.slopes)
        stream.write_number(self.node, outputs.bias, curve.level)


class EraserNeurons(NeuronGroup):
    """A neuron for each dead column, which takes away what it holds so that it can be used again."""

    doubt = None  # these fire at BOS too

    def __init__(self) -> None:
        self.count = 0
        self._lowest: dict[int, float] = {}

    def erase(self, column: int, lowest: float) -> None:
        self._lowest[column] = min(lowest, 0)  # inputs are 0 at BOS
        self.count += 1

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        columns = list(self._lowest)
        lowest = np.array(list(self._lowest.values()))
        neurons = np.arange(self.count)
        # x - relu(x - lowest) - lowest is 0 for any x that the column can hold.
        inputs.weights[columns, neurons] = 1
        inputs.bias[:] = -lowest
        outputs.weights[neurons, columns] = -1
        outputs.bias[columns] -= lowest
