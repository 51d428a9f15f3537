"""The neurons that turn a mean or a count into a category.

The source is one of a few known points. Between two points of different classes stands a step, the pair
relu(y) - relu(y - 1), which climbs from 0 to 1 along a ramp. Each ramp takes about the middle quarter of its
gap. So the weights are no larger than the gap requires, and noise has room on both sides of the ramp.

The result is exactly 0 or 1, because the source lies on a grid (see `Grid`), and so do the ends of the ramps.
"""

from dataclasses import dataclass

import numpy as np

from rasp_anchor.compiler.back.neurons import NeuronGroup, write_class
from rasp_anchor.compiler.back.slots import VariableSlot
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.front.merging import grid_for
from rasp_anchor.compiler.graph import Steps, is_count
from rasp_anchor.compiler.rounding import WHOLE, Grid, next_power_of_two
from rasp_anchor.language.values import Floats, Ints

LARGEST_ERASED = 32  # the widest range of a column that may be cleared while a staircase writes to it
_RAMP = 1 / 4  # of the free part of a gap, at most
# Wide ramps beside narrow ones need a coarser grid, whose larger offset costs precision in another basis.
_MOST_COARSENING = 4
_COARSEST_IN_FLOAT16 = 2.0**-8  # the unit whose offset is 49,152


@dataclass(frozen=True)
class _Gaps:
    """The two points around each step, and their classes."""

    below: Floats
    above: Floats
    class_below: Ints
    class_above: Ints

    def mirrored(self) -> "_Gaps":
        """The same gaps, on minus the source."""
        return _Gaps(-self.above[::-1], -self.below[::-1], self.class_above[::-1], self.class_below[::-1])


class StaircaseNeurons(NeuronGroup):
    """Two neurons for each step.

    Attributes:
        grid: what the source's column is rounded to.
        points: for each step, the larger size of the two points beside it.
        free: for each step, the part of its gap that rounding cannot reach.
    """

    def __init__(
        self, steps: Steps, slot: VariableSlot, source: VariableSlot, *, only_at_points: bool, reused: bool
    ) -> None:
        """Unless the source is `only_at_points`, it may lie anywhere, so no ramp may span a grid point.

        If the slot's columns may be `reused`, other neurons add to them too.
        """
        finest = grid_for(steps, slot.code)
        assert finest
        risers = steps.risers()
        points, codes = steps.points, steps.codes
        gaps = _Gaps(points[risers], points[risers + 1], codes[risers], codes[risers + 1])
        self.node = steps
        self.count = 2 * len(risers)
        self._source = source
        self._slot = slot
        self._direction = 1 if finest.rising else -1
        self._gaps = gaps if finest.rising else gaps.mirrored()
        self._first_class = steps.codes[0 if finest.rising else -1]

        bounds = steps.source.bounds()
        self._highest = (bounds.high if finest.rising else -bounds.low) + bounds.worst
        self._writers = len(steps.source.sizes())
        self.points = np.maximum(abs(self._gaps.below), abs(self._gaps.above))
        self._beyond_errors = self._gaps.above - self._gaps.below - 2 * bounds.error(self.points)

        self.grid = finest
        self._ramps = np.full(len(risers), finest.unit)  # these always fit
        if only_at_points and self.count:
            self._widen(LARGEST_ERASED * reused)
        self.free = self._free(self.grid) * only_at_points

        # A pair's slope is shared evenly between its input and its output weights.
        self._output_gains = _power_of_two_below(self._ramps**-0.5)
        self._input_gains = 1 / (self._ramps * self._output_gains)
        # BOS holds the sum of the defaults, give or take what leaks into its heads.
        reals = steps.source.reals
        largest_at_bos = sum(abs(factor * real.at_bos) for real, factor in reals)
        if any(is_count(real) for real, _ in reals):
            largest_at_bos = 1  # BOS counts nothing, so it keeps all of its own attention
        error_at_bos = max(bounds.magnitude, largest_at_bos) / 6 + bounds.worst + 8 * self.grid.unit
        self.doubt = (error_at_bos * self._input_gains).repeat(2)

    def _free(self, grid: Grid) -> Floats:
        return np.asarray(self._beyond_errors - grid.unit * self._writers)

    def _widen(self, erased: float) -> None:
        """Take the widest ramps whose sums float32 still adds exactly, on a grid that is not much coarser."""
        largest_code = 1 if self._slot.code is None else abs(self._slot.code).max(initial=0)
        coarsest = max(self.grid.unit, min(_MOST_COARSENING * self.grid.unit, _COARSEST_IN_FLOAT16))
        ramps = np.maximum(_power_of_two_below(_RAMP * self._free(self.grid)), self.grid.unit)
        while ramps.max() > self.grid.unit:
            needed = self._load(ramps, erased + largest_code) / WHOLE
            grid = Grid(max(self.grid.unit, next_power_of_two(needed)), self.grid.rising)
            # On a coarser grid, the ramps must still lie on it, and well inside their gaps.
            fits = grid == self.grid or ((ramps >= grid.unit) & (3 * ramps <= self._free(grid))).all()
            if fits and grid.unit <= coarsest:
                self.grid, self._ramps = grid, ramps
                return
            ramps = np.minimum(ramps, ramps.max() / 2)

    def _load(self, ramps: Floats, others: float) -> float:
        """The most that one column sums, with `others` from elsewhere, times its widest ramp.

        The column's terms are multiples of the grid's unit over that ramp.
        """
        gaps = self._gaps
        activations = (self._highest - gaps.below) / ramps
        if self._slot.code is None:  # a step takes one class away and adds another
            columns = np.concatenate([gaps.class_below, gaps.class_above])
            sums: Floats = np.bincount(columns, np.tile(activations, 2)).astype(float)
            widest = np.zeros(len(sums))
            np.maximum.at(widest, columns, np.tile(ramps, 2))
        else:
            changes = abs(self._slot.code[gaps.class_above] - self._slot.code[gaps.class_below])
            sums = activations @ changes
            widest = (ramps[:, None] * (changes > 0)).max(axis=0)
        return float(((sums + others) * widest).max(initial=self.grid.unit))

    def write(self, stream: StreamWriter, inputs: Affine, outputs: Affine) -> None:
        gaps = self._gaps
        # Each ramp starts at a multiple of half its width, so its bias has few digits and fits float16.
        pitch = np.maximum(self._ramps / 2, self.grid.unit)
        centred_starts = (gaps.below + gaps.above - self._ramps) / 2
        starts = np.floor(centred_starts / pitch + 0.5) * pitch
        knots = np.column_stack([starts, starts + self._ramps]).ravel()
        input_gains = self._input_gains.repeat(2)
        inputs.weights[self._source.columns] = self._direction * input_gains
        inputs.bias[:] = -knots * input_gains

        neurons = np.arange(self.count)
        write_class(self._slot, outputs, neurons, gaps.class_above.repeat(2), 1)
        write_class(self._slot, outputs, neurons, gaps.class_below.repeat(2), -1)
        climbs_and_levels_off = np.outer(self._output_gains, [1, -1]).reshape(-1, 1)
        outputs.weights[:, self._slot.columns] *= climbs_and_levels_off
        outputs.bias[self._slot.columns] += self._slot.row(self._first_class)


def _power_of_two_below(numbers: Floats) -> Floats:
    """The largest power of two that is no greater."""
    _, exponents = np.frexp(numbers)
    return np.ldexp(0.5, exponents)
