"""What a proof knows of the neurons of one variable: cases of what they read, and what they then write."""

from dataclasses import dataclass

import numpy as np

from rasp_anchor.checking.arithmetic import multiplier
from rasp_anchor.language.values import Floats, Ints

_FLOATS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class MlpWeights:
    """Some neurons of one MLP: they add `relu(x @ into + bias) @ out`."""

    into: Floats
    bias: Floats
    out: Floats

    def __getitem__(self, places: slice | Ints) -> "MlpWeights":
        return MlpWeights(self.into[:, places], self.bias[places], self.out[places])


@dataclass(frozen=True)
class Cases:
    """Some of all that a node's neurons can read, with the class that the program gives each case."""

    classes: Ints
    sums: Floats  # [cases, 3, columns]: what the neurons write, the sum of its terms' sizes, and its error
    grain: Floats  # of all the neurons


class Outputs:
    """The output weights of a node's neurons, in the columns that they write."""

    def __init__(self, out: Floats) -> None:
        self.columns = np.flatnonzero(out.any(axis=0))
        self.weights = out[:, self.columns]
        self._matrix = multiplier(self.weights)
        self._sizes = abs(self._matrix)

    def written(self, hidden: Floats, neurons: Ints | slice) -> Floats:
        return np.asarray(hidden @ self._matrix[neurons])

    def sums(self, hidden: Floats, errors: Floats | None, neurons: Ints | slice) -> Floats:
        """The `sums` of some cases, from the outputs of the only neurons that may fire, and their errors."""
        sizes = self._sizes[neurons]
        sums = np.zeros((len(hidden), 3, len(self.columns)))
        sums[:, 0] = self.written(hidden, neurons)
        sums[:, 1] = hidden @ sizes
        if errors is not None:
            sums[:, 2] = errors @ sizes
        return sums


def in_parts(count: int, floats_each: int) -> list[slice]:
    """Slices that cover `count` things, few enough at a time to bound the memory."""
    at_once = max(1, _FLOATS_AT_ONCE // floats_each)
    return [slice(start, start + at_once) for start in range(0, count, at_once)]
