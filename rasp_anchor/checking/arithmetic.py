"""What float32 makes of sums of products, whatever their order: the exact result, or one within a bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rasp_anchor.checking.terms import ONE, TableSum, require
from rasp_anchor.language.values import Bools, Floats, Ints

ROUNDING = 2.0**-24  # the relative error of one operation
ALLOWANCE = 1.001  # on each rounding, for the float64 in which the proof itself is worked
SMALLEST, LARGEST = 2.0**-126, 2.0**126  # no underflow or overflow happens between these
# The relative errors that `deviation` tries.
SLOPES = np.concatenate([[0], 2.0 ** np.arange(-52, -25, 3), np.geomspace(ROUNDING, 0.99e-4, 32)])

_WORTH_SPARSE = 1 << 17
_MANY_TERMS = 8


def lowest_bit(numbers: Floats) -> Floats:
    """The largest power of two that each number is a whole multiple of."""
    fractions, exponents = np.frexp(numbers.astype(np.float64))
    digits = (fractions * 2.0**53).astype(np.int64)
    return np.where(digits, np.ldexp((digits & -digits).astype(np.float64), exponents - 53), np.inf)


def column_grains(matrix: Floats, row_grains: Floats | None = None) -> Floats:
    """A power of two for each column that divides all its entries, once they are scaled by their rows'."""
    rows, columns = np.nonzero(matrix)
    grains = np.full(matrix.shape[1], np.inf)
    bits = lowest_bit(matrix[rows, columns])
    np.minimum.at(grains, columns, bits if row_grains is None else bits * row_grains[rows])
    return grains


def spacing(sizes: Floats) -> Floats:
    """The distance between neighbouring float32 numbers of these sizes."""
    return np.ldexp(ROUNDING, np.frexp(sizes)[1])


def multiplier(matrix: Floats) -> Any:
    """The matrix in float64, and sparse if that makes products with it faster."""
    if matrix.size < _WORTH_SPARSE or np.count_nonzero(matrix) * 20 > matrix.size:
        return matrix.astype(np.float64)
    from scipy.sparse import csr_array

    return csr_array(matrix).astype(np.float64)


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
        return Numbers(self.value, self.error + error * ALLOWANCE, self.grain)

    def term(self) -> "PendingSum":
        size = self.size
        return PendingSum(
            self.value, self.error, size, np.sign(size.high), np.zeros(len(self.grain)), self.grain
        )

    def times(self, weights: Floats) -> "PendingSum":
        matrix, size = multiplier(weights), self.size
        sizes = abs(matrix)
        # Of a one-hot variable only one entry counts at a time.
        nonzero = {
            key: np.sign(t.max(axis=0, keepdims=True) if key.real else t) for key, t in size.tables.items()
        }
        count = np.minimum((TableSum(nonzero) @ (sizes > 0)).high, np.count_nonzero(weights, axis=0))
        rounds = ((weights != 0) & (abs(np.frexp(weights)[0]) != 0.5)).any(axis=0)
        grain = column_grains(weights, self.grain)
        return PendingSum(self.value @ matrix, self.error @ sizes, size @ sizes, count, rounds * 1.0, grain)

    def affine(self, weights: Floats, bias: Floats) -> "Numbers":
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
        count, products, grain = np.zeros(width), np.zeros(width), np.full(width, np.inf)
        for places, part in parts:
            count[places] += part.count
            products[places] += part.products
            grain[places] = np.minimum(grain[places], part.grain)
        value, error, size = (
            TableSum.gathered([(places, getattr(part, name)) for places, part in parts], width)
            for name in ("value", "error", "size")
        )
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
        return Numbers(self.value.tidied(), error, self.grain)


Write = tuple[Ints, PendingSum]  # some columns of the residual stream, and what is added to them


def written(numbers: Numbers, weights: Floats) -> Write:
    columns = np.flatnonzero(weights.any(axis=0))
    return columns, numbers.times(weights[:, columns])


class SymbolicStream:
    """The residual stream. Each column is an entry of the vector that was last written to it."""

    def __init__(self, width: int) -> None:
        self.used: Bools = np.zeros(width, bool)  # the other columns are exactly 0
        self._vectors: list[Numbers] = []
        self._vector, self._entry = np.zeros((2, width), np.intp)

    def read(self, columns: Ints) -> Numbers:
        owners = np.where(self.used[columns], self._vector[columns], -1)
        groups = {owner: np.flatnonzero(owners == owner) for owner in sorted(set(owners.tolist()) - {-1})}
        parts = [(at, self._vectors[owner][self._entry[columns[at]]]) for owner, at in groups.items()]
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
        writes = [*writes, written(Numbers.exactly(TableSum.constant(1)), bias[None])]
        columns = np.unique(np.concatenate([at for at, _ in writes]))
        width, places = len(columns), np.arange(len(columns))
        output = PendingSum.gathered(
            [(columns.searchsorted(at), total) for at, total in writes], width
        ).rounded()
        total = PendingSum.gathered(
            [(places, part.term()) for part in (self.read(columns), output)], width
        ).rounded()
        self._vector[columns], self._entry[columns] = len(self._vectors), places
        self._vectors.append(total)
        self.used[columns] = total.size.high > 0


def deviation(held: Numbers, wanted: TableSum) -> tuple[Floats, Floats]:
    """For one number and each of `SLOPES`: how far it can be below and above `wanted` ± slope * |wanted|."""
    wanted = wanted.tidied()
    unknowns = wanted.unknowns
    if len(unknowns) == 1:
        table = wanted.tables[unknowns[0]]
        cancels = unknowns[0].real and bool((table[1:] * table[:-1] < 0).any())
        least = abs(wanted) * (not cancels)
    else:
        least = wanted * (1 if wanted.low >= 0 else -1 if wanted.high <= 0 else 0)
    difference, spare = held.value - wanted, held.error - least * SLOPES
    return (spare - difference).high, (spare + difference).high


def value_of(numbers: Numbers) -> Floats:
    """The value of a vector that depends on nothing."""
    return np.asarray(numbers.value.tables[ONE][0])
