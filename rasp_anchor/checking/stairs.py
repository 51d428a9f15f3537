"""The cases of the neurons that turn a number into a category: a range of the number for each class."""

from collections.abc import Iterator

import numpy as np

from rasp_anchor.checking.arithmetic import (
    ALLOWANCE,
    ROUNDING,
    SLOPES,
    SMALLEST,
    Numbers,
    SymbolicStream,
    column_grains,
    deviation,
    lowest_bit,
)
from rasp_anchor.checking.cases import Cases, MlpWeights, Outputs, in_parts
from rasp_anchor.checking.meaning import Meaning
from rasp_anchor.checking.terms import require
from rasp_anchor.compiler.graph import Steps
from rasp_anchor.language.values import Floats, Ints


def stair_cases(
    meaning: Meaning, node: Steps, stream: SymbolicStream, neurons: MlpWeights, outputs: Outputs
) -> Iterator[Cases]:
    """Each range that the source's column can lie in. No neuron may bend inside one."""
    held, into = stream.operands(neurons.into)
    starts = np.flatnonzero(np.diff(node.codes, prepend=-1))  # of each run of points with one class
    if not len(neurons.bias):  # nothing is written, so whatever needs the class will find that it is missing
        yield Cases(node.codes[starts], np.zeros((len(starts), 3, 0)), grain=np.zeros(0))
        return
    reading = _Reading(held, into, neurons.bias)

    lows, highs = _column_ranges(reading.column, meaning.number(node.source), node.points, starts)
    unit = reading.column.grain.item()
    if 0 < unit < np.inf:  # the column lies on a grid
        lows, highs = np.ceil(lows / unit) * unit, np.floor(highs / unit) * unit
    possible = lows <= highs
    require(possible.any(), "its input cannot be any of the program's values")
    ends = np.column_stack([lows, highs])[possible]
    classes = node.codes[starts][possible]
    for part in in_parts(len(ends), 2 * len(neurons.bias)):
        yield Cases(classes[part], reading.sums(ends[part], outputs), reading.grain)


class _Reading:
    """What a staircase's neurons read: one column, and the noise of columns that hold nothing, as BOS's."""

    def __init__(self, held: Numbers, into: Floats, bias: Floats) -> None:
        is_the_column = abs(held.value).high > 0
        if not is_the_column.any():  # the source is always 0
            is_the_column = np.arange(len(into)) == len(into) - 1
        require(is_the_column.sum() == 1, "its neurons do not read one column alone")
        self.column = held[is_the_column]
        [self._slopes] = into[is_the_column].astype(np.float64)
        self._bias = bias
        self._noise = held.error.high[~is_the_column]
        self._noise_weights = into[~is_the_column].astype(np.float64)
        self._from_noise = self._noise @ abs(self._noise_weights)  # in each neuron
        self.grain = np.minimum(column_grains(self._slopes[None], self.column.grain), lowest_bit(bias))
        self.grain[self._from_noise > 0] = 0

    def sums(self, ends: Floats, outputs: Outputs) -> Floats:
        """The `sums` for some ranges of the column. The same neurons must fire all through each."""
        products = ends[:, :, None] * self._slopes  # [ranges, 2, neurons]
        at_ends = products + self._bias
        rounding = self._rounding(products, at_ends)
        doubt = rounding + self._from_noise
        fires = at_ends.min(axis=1) >= doubt
        is_silent = at_ends.max(axis=1) <= -doubt
        require(fires | is_silent, "a step lies within the error of a possible value")

        every = slice(None)
        largest_inputs = fires * (at_ends.max(axis=1) + doubt)
        sums = outputs.sums(largest_inputs, fires * rounding, every)
        # So the output is linear there. Its value at the low end is what is written, and the rest is error.
        # That is 0 if the slopes of the firing neurons cancel, as those of a step do.
        net_slopes = outputs.written(fires * self._slopes, every)
        sums[:, 0] = outputs.written(fires * self._bias, every) + net_slopes * ends[:, :1]
        sums[:, 2] += abs(net_slopes) * np.diff(ends)
        for weights, noise in zip(self._noise_weights, self._noise, strict=True):
            sums[:, 2] += noise * abs(outputs.written(fires * weights, every))
        return sums

    def _rounding(self, products: Floats, at_ends: Floats) -> Floats:
        """How far float32 may take each neuron's input. Up to 2**24 grains are exact."""
        peaks = np.maximum(abs(products), abs(at_ends)).max(axis=1)
        is_exact = (peaks * ROUNDING <= self.grain) & (self.grain >= SMALLEST)
        sizes = abs(products).max(axis=1) + abs(self._bias) + self._from_noise
        operations = len(self._noise) + 2
        return np.where(is_exact, 0, operations * ROUNDING * ALLOWANCE * sizes + SMALLEST)


def _column_ranges(held: Numbers, source: Numbers, points: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """For each run of points, the least and the most that the column holds when the source is one of them."""
    by_row = _ranges_by_row(held, source, points)
    low_by_point, high_by_point = by_row or _ranges_by_bound(held, source, points)
    lows = np.minimum.reduceat(low_by_point, starts).clip(min=(held.value - held.error).low)
    highs = np.maximum.reduceat(high_by_point, starts).clip(max=(held.value + held.error).high)
    return lows, highs


def _ranges_by_row(held: Numbers, source: Numbers, points: Floats) -> tuple[Floats, Floats] | None:
    """If the source has a row for each point, as a count has, then each has an error bound of its own."""
    unknowns = source.value.unknowns
    if len(unknowns) != 1 or unknowns[0].real or not source.exact:
        return None
    [unknown] = unknowns
    by_row = source.value.at({unknown: np.arange(unknown.rows)})[:, 0]
    order = by_row.argsort()
    if not np.array_equal(by_row[order], points) or (np.diff(points) <= 0).any():
        return None
    lows = -(held.error - held.value).high_by_row(unknown)
    highs = (held.error + held.value).high_by_row(unknown)
    return lows[order, 0], highs[order, 0]


def _ranges_by_bound(held: Numbers, source: Numbers, points: Floats) -> tuple[Floats, Floats]:
    below, above = deviation(held.widened(source.error), source.value)
    relative_margins = abs(points)[:, None] * SLOPES  # every slope gives a bound, so take each point's best
    return points - (below + relative_margins).min(axis=1), points + (above + relative_margins).min(axis=1)
