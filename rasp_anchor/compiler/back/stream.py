"""The residual stream while weights are written: reading variables from it, and what it holds at BOS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rasp_anchor.compiler.back.slots import Reading, SumReading, VariableSlot
from rasp_anchor.compiler.graph import Node
from rasp_anchor.language.values import Floats
from rasp_anchor.model.circuit import BOS_COLUMN


@dataclass(frozen=True)
class Affine:
    """Some outputs of `x @ weights + bias`. Both arrays are views of the model's own."""

    weights: Floats
    bias: Floats

    def part(self, start: int, width: int) -> "Affine":
        return Affine(self.weights[:, start : start + width], self.bias[start : start + width])


class StreamWriter:
    """Writes the weights through which heads and neurons read variables and add to them."""

    def __init__(
        self,
        width: int,
        slots: Mapping[Node, VariableSlot],
        outlets: Mapping[Node, Sequence[tuple[VariableSlot, float]]],
    ) -> None:
        self.slots = slots
        self.outlets = outlets  # for each real node, the slots that it adds to and by what factor
        # BOS attends only to itself, so its vector is known. Each reader corrects for it through BOS_COLUMN.
        self.bos = np.zeros(width)

    def read(self, reading: Reading, into: Affine, matrix: Floats | None = None, gain: float = 1) -> None:
        """Add `gain * (the reading) @ matrix`. No matrix is the identity. An output reads a slot once."""
        view = reading.view
        weights, bias = into.weights, into.bias

        def mapped(table: Any) -> Any:
            product = table if matrix is None else table @ matrix
            return product if gain == 1 else product * np.float32(gain)

        if view.constant:
            bias += mapped(reading.by_class()[0])
            return
        slot = self.slots[view.node]
        if slot.code is not None:
            # The slot holds the very columns that were wanted.
            chosen, constant = slot.answers[reading]
            weights[slot.columns] = mapped(chosen)
            bias += mapped(constant)
        elif reading.code is not None:  # from here on the slot is one-hot, so each class has its own row
            weights[slot.columns] = mapped(reading.code[view.codes])
        elif matrix is not None:
            weights[slot.columns] = matrix[view.codes] * gain
        else:
            weights[slot.columns, view.codes] = gain

    def read_sum(self, total: SumReading, into: Affine, factors: Floats) -> None:
        """Add the sum times each factor to the outputs."""
        weights, bias = into.weights, into.bias
        for reading in total.readings:
            self.read(reading, into, factors[None])
        for real, factor in total.linear.reals:
            weights[self.slots[real].columns] += factor * factors
        bias += total.linear.constant * factors

    def at_bos(self, outputs: Affine) -> Floats:
        """The outputs at BOS, with the weights as they are so far."""
        held = np.flatnonzero(self.bos)
        return self.bos[held] @ outputs.weights[held] + outputs.bias

    def set_at_bos(self, outputs: Affine, wanted: Floats) -> None:
        """Make the outputs `wanted` at BOS, and leave them as they are elsewhere."""
        outputs.weights[BOS_COLUMN] += wanted - self.at_bos(outputs)

    def write_number(self, node: Node, weights: Floats, amounts: Floats | float) -> None:
        """Make each row of `weights` add its amount to a real node, wherever that is held."""
        for slot, factor in self.outlets.get(node, ()):
            weights[..., slot.columns[0]] += factor * amounts
