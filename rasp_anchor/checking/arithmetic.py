"""What float32 makes of sums of products, whatever their order: the exact result, or one within a bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rasp_anchor.checking.terms import ONE, TableSum, require
from rasp_anchor.language.tables import group_rows
from rasp_anchor.language.values import Bools, Floats, Ints

ROUNDING = 2.0**-24  # the relative error of one operation
ALLOWANCE = 1.001  # on each rounding, for the float64 in which the proof itself is worked
SMALLEST, LARGEST = 2.0**-126, 2.0**126  # no underflow or overflow happens between these

# An error bound has the form intercept + slope * |value|. `deviation` finds the intercept for each of these.
_FLOAT64_SLOPES = 2.0 ** np.arange(-52, -25, 3)
_FLOAT32_SLOPES = np.geomspace(ROUNDING, 0.99e-4, 32)  # up to just under the tolerance
SLOPES = np.concatenate([[0], _FLOAT64_SLOPES, _FLOAT32_SLOPES])

_WORTH_SPARSE = 1 << 17
_MANY_TERMS = 8


def lowest_bit(numbers: Floats) -> Floats:
    """The largest power of two that each number is a whole multiple of."""
    fractions, exponents = np.frexp(numbers.astype(np.float64))
    digits = (fractions * 2.0**53).astype(np.int64)  # the significand, as a whole number
    lowest_digit = (digits & -digits).astype(np.float64)
    powers = np.ldexp(lowest_digit, exponents - 53)
    return np.where(digits, powers, np.inf)  # 0 is a multiple of anything


def column_grains(matrix: Floats, row_grains: Floats | None = None) -> Floats:
    """A power of two for each column that divides all its entries, once they are scaled by their rows'."""
    rows, columns = np.nonzero(matrix)
    grains = np.full(matrix.shape[1], np.inf)
    bits = lowest_bit(matrix[rows, columns])
    if row_grains is not None:
        bits = bits * row_grains[rows]
    np.minimum.at(grains, columns, bits)
    return grains


def spacing(sizes: Floats) -> Floats:
    """The distance between neighbouring float32 numbers of these sizes."""
    _, exponents = np.frexp(sizes)
    return np.ldexp(ROUNDING, exponents)


def multiplier(matrix: Floats) -> Any:
    """The matrix in float64, and sparse if that makes products with it faster."""
    if matrix.size < _WORTH_SPARSE or np.count_nonzero(matrix) * 20 > matrix.size:
        return matrix.astype(np.float64)
    from scipy.sparse import csr_array

    return csr_array(matrix).astype(np.float64)


def shared_codes(queries: Floats, keys: Floats) -> tuple[Ints, Ints, float, float] | None:
    """All dot products at once, if the rows are odd numbers with one length, but for a gain on each side.

    For such codes a · b is |a|² - |a - b|² / 2, which is highest where they are equal. Gives a number for
    each query's code and for each key's, that highest product, and the least by which any other falls short.
    """
    key_gain = lowest_bit(keys[0]).min(initial=np.inf)
    top = ((keys[0] / key_gain) ** 2).sum()
    query_gain = np.sqrt((queries[0] ** 2).sum() / top)
    if not (0 < query_gain < np.inf and key_gain < np.inf):
        return None
    codes = np.vstack([np.round(queries / query_gain), keys / key_gain]) + 0.0
    if not np.array_equal(codes[: len(queries)] * query_gain, queries):
        return None
    is_exact = top * query_gain <= 2**24 * lowest_bit(np.array([query_gain]))  # in float32
    if not is_exact or (codes % 2 != 1).any() or ((codes**2).sum(axis=1) != top).any():
        return None
    gain = query_gain * key_gain
    numbers, _ = group_rows(codes)
    return numbers[: len(queries)], numbers[len(queries) :], gain * top, gain * 2  # odd numbers differ by 2


@dataclass(frozen=True, eq=False)
class Numbers:
    """A float32 vector, each entry within `error` of `value` and a whole multiple of `grain` (0: unknown)."""

    value: TableSum
    error: TableSum
    grain: Floats

    @classmethod
    def exactly(cls, value: TableSum, grain: Floats | None = None) -> "Numbers":
        if grain is None:
            grain = np.min([column_grains(table) for table in value.tables.values()], axis=0)
        return cls(value, TableSum.constant(np.zeros(len(grain))), grain)

    @classmethod
    def gathered(cls, parts: Sequence[tuple[Ints, "Numbers"]], width: int) -> "Numbers":
        """The parts at their own places in a wider vector, and 0 elsewhere."""
        grain = np.full(width, np.inf)
        for places, part in parts:
            grain[places] = part.grain
        value = TableSum.gathered([(places, part.value) for places, part in parts], width)
        return cls(value, TableSum.gathered([(places, part.error) for places, part in parts], width), grain)

    def __getitem__(self, places: Any) -> "Numbers":
        return Numbers(self.value[places], self.error[places], self.grain[places])

    @property
    def exact(self) -> bool:
        return not self.error.high.any()

    @property
    def size(self) -> TableSum:
        return abs(self.value) + self.error

    def widened(self, error: TableSum) -> "Numbers":
        """The same numbers, with more error."""
        return Numbers(self.value, self.error + error * ALLOWANCE, self.grain)

    def with_own_grain(self) -> "Numbers":
        """An exact entry may have fewer digits than its terms had, as the 0 or 1 of a step does."""
        grain = np.full(len(self.grain), np.inf)
        for unknown, table in self.value.tables.items():
            own = np.where(table.any(axis=0), 0, np.inf) if unknown.real else column_grains(table)
            grain = np.minimum(grain, own)
        is_exact = self.error.high == 0
        return Numbers(self.value, self.error, np.where(is_exact, np.maximum(grain, self.grain), self.grain))

    def blurred(self, noise: float) -> "Numbers":
        """The same numbers, once each has been changed by up to `noise`."""
        width = len(self.grain)
        return Numbers(self.value, self.error + TableSum.constant(np.full(width, noise)), np.zeros(width))

    def term(self) -> "PendingSum":
        """These numbers as a sum of one term each, so that more can be added."""
        size = self.size
        no_products = np.zeros(len(self.grain))
        return PendingSum(
            self.value, self.error, size, count=np.sign(size.high), products=no_products, grain=self.grain
        )

    def times(self, weights: Floats) -> "PendingSum":
        """`self @ weights`, before float32 adds the products up."""
        matrix = multiplier(weights)
        weight_sizes = abs(matrix)
        size = self.size

        # How many products can be non-zero at once. Of a one-hot variable only one entry counts at a time.
        may_be_nonzero = {}
        for unknown, table in size.tables.items():
            if unknown.real:  # it lies between rows, where the entries of both count
                table = table.max(axis=0, keepdims=True)
            may_be_nonzero[unknown] = np.sign(table)
        active_products = (TableSum(may_be_nonzero) @ (weight_sizes > 0)).high
        count = np.minimum(active_products, np.count_nonzero(weights, axis=0))

        significands, _ = np.frexp(weights)
        multiplies_exactly = (weights == 0) | (abs(significands) == 0.5)  # by a power of two
        return PendingSum(
            value=self.value @ matrix,
            error=self.error @ weight_sizes,
            size=size @ weight_sizes,
            count=count,
            products=(~multiplies_exactly).any(axis=0).astype(float),
            grain=column_grains(weights, self.grain),
        )

    def affine(self, weights: Floats, bias: Floats) -> "Numbers":
        """What float32 makes of `self @ weights + bias`."""
        places = np.arange(len(bias))
        parts = [self.times(weights), Numbers.exactly(TableSum.constant(bias)).term()]
        return PendingSum.gathered([(places, part) for part in parts], len(bias)).rounded()


@dataclass(frozen=True, eq=False)
class PendingSum:
    """A vector of sums that float32 has yet to work out."""

    value: TableSum
    error: TableSum  # what the terms bring with them
    size: TableSum  # at least the sum of the terms' sizes
    count: Floats  # how many terms can be non-zero at once
    products: Floats  # positive if a term is a product that may be rounded
    grain: Floats  # every term is a whole multiple of it

    @classmethod
    def gathered(cls, parts: Sequence[tuple[Ints, "PendingSum"]], width: int) -> "PendingSum":
        """All the terms of the parts, each at its own places in a wider vector."""
        count = np.zeros(width)
        products = np.zeros(width)
        grain = np.full(width, np.inf)
        for places, part in parts:
            count[places] += part.count
            products[places] += part.products
            grain[places] = np.minimum(grain[places], part.grain)
        value = TableSum.gathered([(places, part.value) for places, part in parts], width)
        error = TableSum.gathered([(places, part.error) for places, part in parts], width)
        size = TableSum.gathered([(places, part.size) for places, part in parts], width)
        return cls(value, error, size, count, products, grain)

    def rounded(self) -> Numbers:
        """The sums as float32 gives them, in whatever order it adds the terms."""
        # No partial sum passes that of all the positive terms, or of all the negative ones.
        outer = self.size + self.error
        positive_peak = (outer + self.value).high / 2
        negative_peak = (outer - self.value).high / 2
        peak = np.maximum(positive_peak, negative_peak)
        require(peak < LARGEST, "a sum may overflow")
        # Multiples of the grain are exact up to 2**24 grains.
        inexact = (peak * ROUNDING > self.grain) | (self.grain < SMALLEST)
        if not inexact.any():
            return Numbers(self.value.tidied(), self.error, self.grain)

        additions = np.maximum(self.count - 1, 0) * inexact
        products = (self.products > 0) & inexact
        growth = np.exp((additions + products) * ROUNDING)  # errors are rounded in their turn
        # An addition errs by at most ROUNDING of the size, and by at most half the spacing at the peak.
        # Either bound holds. The second is better if sizes are never small, or if many terms may cancel.
        half_spacing = spacing(peak * growth) / 2
        may_cancel = (self.count > _MANY_TERMS) & (self.value.low < 0) & (self.value.high > 0)
        by_spacing = (half_spacing <= ROUNDING * self.size.low) | may_cancel
        relative = (additions * ~by_spacing + products) * ROUNDING * ALLOWANCE
        underflow = self.count * SMALLEST * inexact
        absolute = additions * by_spacing * half_spacing * ALLOWANCE + underflow
        error = (self.error + self.size * relative + TableSum.constant(absolute)) * growth
        # A float32 that cannot be small has few digits after the point. This is what puts a sum on a grid.
        least = np.maximum((self.value - error).low, -(self.value + error).high)
        grain = np.where(least > SMALLEST, np.maximum(self.grain, spacing(least)), self.grain)
        return Numbers(self.value.tidied(), error, grain)


Write = tuple[Ints, PendingSum]  # some columns of the residual stream, and what is added to them


def written(numbers: Numbers, weights: Floats) -> Write:
    """What `numbers @ weights` adds to the residual stream."""
    columns = np.flatnonzero(weights.any(axis=0))
    return columns, numbers.times(weights[:, columns])


class SymbolicStream:
    """The residual stream on every input at once. A column is an entry of the vector last written to it."""

    def __init__(self, width: int) -> None:
        self.used: Bools = np.zeros(width, bool)  # the other columns are exactly 0
        self._vectors: list[Numbers] = []
        self._vector = np.zeros(width, np.intp)  # for each column, which of those holds it
        self._entry = np.zeros(width, np.intp)  # and where in that

    def read(self, columns: Ints) -> Numbers:
        owners = np.where(self.used[columns], self._vector[columns], -1)
        parts = []
        for owner in sorted(set(owners.tolist()) - {-1}):
            places = np.flatnonzero(owners == owner)
            entries = self._entry[columns[places]]
            parts.append((places, self._vectors[owner][entries]))
        return Numbers.gathered(parts, len(columns))

    def operands(self, weights: Floats) -> tuple[Numbers, Floats]:
        """The columns that these weights read, and the weights' rows for them."""
        columns = np.flatnonzero(weights.any(axis=1) & self.used)
        return self.read(columns), weights[columns]

    def project(self, weights: Floats, bias: Floats) -> Numbers:
        numbers, rows = self.operands(weights)
        return numbers.affine(rows, bias)

    def add(self, writes: Sequence[Write], bias: Floats) -> None:
        """Add a sublayer's output, which is summed before it joins the stream."""
        biased = np.flatnonzero(bias)
        writes = [*writes, (biased, Numbers.exactly(TableSum.constant(bias[biased])).term())]
        columns = np.unique(np.concatenate([targets for targets, _ in writes]))
        width = len(columns)
        parts = [(columns.searchsorted(targets), addend) for targets, addend in writes]
        output = PendingSum.gathered(parts, width).rounded()

        places = np.arange(width)
        before = self.read(columns)
        after = PendingSum.gathered([(places, before.term()), (places, output.term())], width).rounded()
        self._vector[columns] = len(self._vectors)
        self._entry[columns] = places
        self._vectors.append(after.with_own_grain())
        self.used[columns] = after.size.high > 0

    def blur(self, noise: float) -> None:
        """Let every column change by up to `noise`, those that held nothing too."""
        unused = np.flatnonzero(~self.used)
        self._vector[unused] = len(self._vectors)
        self._entry[unused] = 0
        self._vectors.append(Numbers.exactly(TableSum.constant(0)))
        self._vectors = [vector.blurred(noise) for vector in self._vectors]
        self.used[:] = True


def deviation(held: Numbers, wanted: TableSum) -> tuple[Floats, Floats]:
    """For one number and each of `SLOPES`: how far it can be below and above `wanted` ± slope * |wanted|."""
    wanted = wanted.tidied()
    difference = held.value - wanted
    excess_error = held.error - _least_size(wanted) * SLOPES
    below = (excess_error - difference).high
    above = (excess_error + difference).high
    return below, above


def _least_size(number: TableSum) -> TableSum:
    """At most |number|. It is 0 where a sum of tables cannot express that size."""
    unknowns = number.unknowns
    if len(unknowns) == 1:
        table = number.tables[unknowns[0]]
        passes_zero = unknowns[0].real and bool((table[1:] * table[:-1] < 0).any())  # between two rows
        return abs(number) * (not passes_zero)
    if number.low >= 0:
        return number
    if number.high <= 0:
        return number * -1
    return number * 0


def value_of(numbers: Numbers) -> Floats:
    """The value of a vector that depends on nothing."""
    return np.asarray(numbers.value.tables[ONE][0])
