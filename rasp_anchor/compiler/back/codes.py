"""Short codes: how the compact layout holds one of many values in few columns.

A value's code is a point x. For any one value's point p, the closeness -|x - p|² = 2 p·x - |x|² - |p|² is 0
at that value and -1 or less at all others. It is linear in x and |x|², so one more column lets a head or a
neuron test for equality. The unembedding does without that column, since |x|² is the same for every logit.

The points are the digits of the values' numbers. Very few values, or very many, take the bits of their
numbers as ±1 instead. Then |x|² is a constant, and no sum is large.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rasp_anchor.language.values import Floats

# These keep every weight and bias exact in float16.
_LARGEST_BASE = 32
_LARGEST_BASE_OF_OUTPUTS = 127
_MOST_WITH_DIGITS = _LARGEST_BASE**2
_FEWEST_WITH_DIGITS = 5


@dataclass(frozen=True, eq=False)
class Code:
    """A value's test, `held @ weights[value] + biases[value]`, is 0 on its own row, and else -1 or less."""

    held: Floats  # [values, columns]
    weights: Floats
    biases: Floats

    @property
    def is_bits(self) -> bool:
        """Then the weights are the code itself, and other values fall short by 2 or more."""
        return self.weights is self.held

    @property
    def reach(self) -> float:
        """The most that the sizes of a test's terms add up to."""
        products = abs(self.held).max(axis=0) @ abs(self.weights).max(axis=0)
        return float(products - self.biases.min())


@lru_cache(maxsize=64)
def short_code(count: int) -> Code:
    """A code with which `count` values can be tested for equality."""
    if not _FEWEST_WITH_DIGITS <= count <= _MOST_WITH_DIGITS:
        return bits(count)
    points = _digits(count, _LARGEST_BASE)
    squares = (points**2).sum(axis=1)
    held = np.column_stack([points, squares])
    return Code(held, weights=np.column_stack([2 * points, -np.ones(count)]), biases=-squares)


@lru_cache(maxsize=64)
def output_code(count: int) -> Code:
    """A code for the unembedding. Each value's own test is the highest, but is not 0."""
    if not 2 < count <= _MOST_WITH_DIGITS:
        held = bits(count).held
        return Code(held, held, biases=np.zeros(count))
    points = _digits(count, _LARGEST_BASE_OF_OUTPUTS)
    squares = (points**2).sum(axis=1)
    return Code(points, weights=2 * points, biases=squares.max() // 2 - squares)


def bits(count: int) -> Code:
    """The widest code, which has the smallest numbers."""
    places = np.arange((count - 1).bit_length())
    signs = 2.0 * ((np.arange(count)[:, None] >> places) & 1) - 1
    return Code(signs, signs, biases=np.full(count, -float(len(places))))


def _digits(count: int, largest_base: int) -> Floats:
    """The numbers below `count` as one or two digits, each counted from the middle of its range."""
    numbers = np.arange(count)
    if count <= largest_base:
        digits = numbers[:, None]
    else:
        digits = np.column_stack(np.divmod(numbers, math.ceil(math.sqrt(count))))
    return np.asarray(digits - digits.max(axis=0) // 2, float)
