"""Holding a model that has no norms in a class whose LayerNorm subtracts the mean, in float32.

Every column gets a *mirror* that holds minus its value, so the true mean is 0. The computed mean is still off
by a rounding error, and that is enough to break the ties and the exact sums on which a compiled model relies.
Readers shed the error in one of two ways:

- The norm's bias *lifts* the originals by so much that float32 rounds the error away. A whole number, or one
  on a staircase's grid, is then exact again. An output reads those if it can take the lift out exactly.
- Any other output reads the mirrors, less a mirror that holds 0 and so shows the error alone.

The error grows with the largest column, so columns that can be large are stored scaled down.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from rasp_anchor.compiler.rounding import next_power_of_two
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop.conventions import block_weight
from rasp_anchor.interop.ranges import StreamRanges
from rasp_anchor.interop.uniform import common_divisor, is_as_compiled, padded
from rasp_anchor.language.values import Bools, Floats
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import BOS_COLUMN, Variable
from rasp_anchor.model.model import Model

_LARGEST_STORED = 16  # the digits of a short code fit, but its squared length may not
_LIFT = 4  # times the largest column. Then float32's step is many times the error of the mean
_EXACT_STEPS = 2**24  # float32 adds multiples of a power of two exactly, up to so many of it
_LIFT_IN_STEPS = 0.75 * _EXACT_STEPS  # on both sides of this, float32's own step is one of those
# Taking the error away rounds too, by about 2**-48 of an output's weights. Its least weight must dwarf that.
_WIDEST_RATIO = 2**31


@dataclass(frozen=True)
class MirroredStream:
    """A model's columns, one that holds 0, and the mirrors of all those. Zeros may follow."""

    scales: Floats  # the power of two that each column is stored times
    lifts: Floats  # what the norm adds to each, as stored
    is_whole: Bools  # whether it only holds whole numbers
    is_on_a_grid: Bools  # whether it is the source of a staircase

    @classmethod
    def of(cls, model: Model) -> "MirroredStream":
        width = model.network.width
        is_on_a_grid = np.zeros(width, bool)
        if not is_as_compiled(model):  # nothing is known of its columns, so every output reads the mirrors
            return cls(np.ones(width), np.zeros(width), np.zeros(width, bool), is_on_a_grid)

        ranges = StreamRanges(model)
        scales = np.array([1 / next_power_of_two(max(1, size / _LARGEST_STORED)) for size in ranges.sizes])
        lifts = next_power_of_two(_LIFT * (ranges.sizes * scales).max()) * ranges.holds_whole_numbers
        for variable in _staircase_sources(model):
            [column] = variable.columns
            is_on_a_grid[column] = True
            lifts[column] = (_lift_to_grid(model, column) - variable.offset) * scales[column]
        return cls(scales, lifts, ranges.holds_whole_numbers, is_on_a_grid)

    @property
    def zero_column(self) -> int:
        """No one reads it, so a norm's bias can make it a constant."""
        return len(self.scales)

    @property
    def width(self) -> int:
        return 2 * (self.zero_column + 1)

    def writing(self, weights: Array) -> Array:
        """For weights whose last axis is the stream, padded to at least `width`."""
        own = weights[..., : self.zero_column] * self.scales
        mirrored = np.zeros_like(weights)
        mirrored[..., : self.zero_column] = own
        mirrored[..., self._mirrors] = -own
        return mirrored

    def reading(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        """For a linear layer after the norm, with weights as [..., stream, outputs]."""
        own = weights[..., : self.zero_column, :].astype(np.float64)
        stored = own / self.scales[:, None]
        is_exact = self._is_exact_when_lifted(own, bias)[..., None, :]
        from_originals = np.where(is_exact, stored, 0)
        from_mirrors = np.where(is_exact, 0, -stored)

        least_weight = abs(own).min(axis=-2, where=own != 0, initial=np.inf)
        if (abs(from_mirrors).sum(axis=-2) > _WIDEST_RATIO * np.maximum(least_weight, 1)).any():
            raise RaspAnchorError(
                "This model holds numbers so large that GPT-2's LayerNorm would lose the small ones beside "
                "them in float32. Use --to transformer-lens, which needs no norm, or use smaller numbers."
            )

        mirrored = np.zeros_like(weights)
        mirrored[..., : self.zero_column, :] = from_originals
        mirrored[..., self._mirrors, :] = from_mirrors
        mirrored[..., self.width - 1, :] = -from_mirrors.sum(axis=-2)
        lowered_bias = bias - self.lifts @ from_originals
        return mirrored, lowered_bias.astype(np.float32)

    @property
    def _mirrors(self) -> slice:
        return slice(self.zero_column + 1, self.width - 1)

    def _is_exact_when_lifted(self, weights: Floats, bias: Array) -> Bools:
        """For each output, whether the lift can be taken out without rounding, in any order of summing."""
        is_a_step = ~weights[..., ~self.is_on_a_grid, :].any(axis=-2)  # it has one weight, a power of two
        reads_only_whole = ~weights[..., ~self.is_whole, :].any(axis=-2)
        # A lifted column is less than twice the lift, and the bias takes one lift away.
        largest_sum = 3 * (self.lifts / self.scales) @ abs(weights) + abs(bias)
        _, exponent = np.frexp(largest_sum / _EXACT_STEPS)
        step = 2.0**exponent
        has_whole_steps = (weights % step[..., None, :] == 0).all(axis=-2) & (bias % step == 0)
        is_exact: Bools = is_a_step | (reads_only_whole & has_whole_steps)
        return is_exact


def with_grids_read_alone(model: Model) -> Model:
    """The same model, but that a staircase reads nothing except its source.

    The compiler silences a staircase at BOS by a weight on the column of BOS, which is too large to lift.
    Here the source is moved at BOS instead, by as much as any of its neurons needs.
    """
    weights = {name: array.copy() for name, array in model.weights.items()}
    for variable, layer in product(_staircase_sources(model), _layers_with_neurons(model)):
        [column] = variable.columns
        inputs = weights[block_weight(layer, "mlp.W_in")]
        neurons = np.flatnonzero(inputs[column])
        moves = inputs[BOS_COLUMN, neurons] / inputs[column, neurons]
        weights["W_E"][0, column] += max(moves, key=abs, default=0)
        inputs[BOS_COLUMN, neurons] = 0
    return Model(weights, model.architecture, model.vocabulary, model.readout, model.circuit, model.info)


def _staircase_sources(model: Model) -> list[Variable]:
    """The numbers from which a categorical variable is computed."""
    variables = model.circuit.variables if model.circuit and is_as_compiled(model) else ()
    read = {name for variable in variables if variable.values for name in variable.reads}
    return [variable for variable in variables if not variable.values and variable.name in read]


def _layers_with_neurons(model: Model) -> list[int]:
    return [layer for layer in range(model.network.blocks) if model.network.neuron_count(layer)]


def _lift_to_grid(model: Model, column: int) -> float:
    """The number beside which float32 has no finer steps than a staircase's source."""
    weights = model.weights
    if offset := float(weights["W_E"][0, column]):  # the compiler rounds the source with it too
        return offset
    # The embeddings alone write this source. The grid must hold their entries, and the staircase's knots.
    on_the_grid = [weights[name][:, column] for name in ("W_E", "W_pos", "W_pos2") if name in weights]
    for layer in _layers_with_neurons(model):
        gains = model.network.weight(layer, "mlp.W_in")[column]
        bias = padded(weights.get(block_weight(layer, "mlp.b_in")), len(gains))
        on_the_grid.append(bias[gains != 0] / gains[gains != 0])
    step = common_divisor(np.concatenate(on_the_grid))
    return _LIFT_IN_STEPS * _power_of_two_in(step)


def _power_of_two_in(number: float) -> float:
    """The largest that the number is a whole multiple of, or 1 for 0."""
    numerator, denominator = number.as_integer_ratio()
    return (numerator & -numerator or 1) / denominator
