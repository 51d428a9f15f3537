"""MLP neurons. Those that write a discrete variable see only whole numbers, so float32 is exact."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from rasp_anchor.compiler.back.slots import Reading, SumReading, VariableSlot
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.graph import Curve, Node, Real
from rasp_anchor.language.values import Floats, Ints


class NeuronGroup(ABC):
    """Neighbouring neurons of one MLP, with one job: usually to write `node`."""

    node: Node | None = None
    count: int
    readings: Sequence[Reading] = ()
    # They are kept from firing at BOS, with this much to spare since the record of BOS is not exact.
    doubt: float | Floats | None = 0.0

    @abstractmethod
    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        """`inputs` maps the stream to these neurons, and `outputs` maps them back."""


def write_class(slot: VariableSlot, outputs: Affine, neurons: Ints, classes: Ints, sign: int) -> None:
    """Make each of the distinct `neurons` add or take away its class."""
    if slot.code is None:
        outputs.weights[neurons, slot.columns[classes]] += sign
    else:
        outputs.weights[neurons[:, None], slot.columns] += sign * slot.code[classes]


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
        self._lowest[column] = lowest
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
