"""How well activations encode a column: the share of their variance that its values explain.

This ranks hundreds of candidates for each head, so it is a quick fit on a few principal components. The
judge fits the chosen variables properly, in `causal.codes`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rasp_anchor.language.values import Floats, Ints

_COMPONENTS = 16
_SWEEPS = 3
_EXACT = 1e-5  # of the variance: what rounding leaves in a compiled model
_CELLS_A_VALUE = 4  # with fewer, a value's mean fits anything


class Encoding:
    """One site in some cells. `given` are factors whose effect does not count, such as the token."""

    def __init__(self, activations: Floats, given: Sequence[Ints]) -> None:
        self._centred = activations - activations.mean(axis=0, dtype=np.float64)
        self._variance = float((self._centred**2).sum())
        self._given = [Groups(factor) for factor in given]
        residuals = unexplained(self._centred, self._given * 3)
        spreads, directions = np.linalg.eigh(residuals.T @ residuals)
        self._residuals = residuals @ directions[:, -_COMPONENTS:]
        self.is_settled = spreads.sum() <= 100 * _EXACT * self._variance  # by the given factors alone

    def gain(self, *factors: Ints) -> float:
        """The share of the remaining variance that the factors explain, beyond what chance would."""
        groups = [Groups(factor) for factor in factors]
        left = unexplained(self._residuals, [*groups, *self._given])
        freedom = max(1 - sum(len(group.sizes) for group in groups) / len(left), 0.05)
        return 1 - float((left**2).sum() / (self._residuals**2).sum()) / freedom

    def is_function_of(self, factor: Ints) -> bool:
        groups = Groups(factor)
        if len(groups.sizes) * _CELLS_A_VALUE > len(factor):
            return False
        explained = (groups.means(self._centred) ** 2).sum(axis=1) @ groups.sizes
        return bool(self._variance - explained <= _EXACT * self._variance)

    def is_linear_in(self, numbers: Floats) -> bool:
        centred = numbers - numbers.mean()
        explained = ((centred @ self._centred) ** 2).sum() / max(centred @ centred, 1e-30)
        return bool(self._variance - explained <= _EXACT * self._variance)

    def classes(self, factor: Ints) -> Ints:
        """A number for each cell, equal where the factor's values have the same activations."""
        groups = Groups(factor)
        scale = np.sqrt(self._variance / len(factor))
        return _clusters(groups.means(self._centred) / scale)[groups.members]


class Span:
    """The functions of the input that can be read off some activations exactly, by a linear map."""

    def __init__(self, activations: Floats) -> None:
        centred = activations - activations.mean(axis=0, dtype=np.float64)
        spreads, directions = np.linalg.eigh(centred.T @ centred / len(centred))
        is_used = spreads > max(_EXACT * spreads[-1], 1e-12)
        self._whitened = centred @ (directions[:, is_used] / np.sqrt(spreads[is_used]))

    def functions_of(self, factor: Ints) -> tuple[int, Ints]:
        """How many independent ones depend on the factor alone, and the classes of cells that they make."""
        groups = Groups(factor)
        if len(groups.sizes) * _CELLS_A_VALUE > len(factor) or not self._whitened.size:
            return 0, np.zeros_like(factor)
        means = groups.means(self._whitened)
        correlations, directions = np.linalg.eigh((means.T * groups.sizes) @ means / len(factor))
        is_exact = correlations > 1 - _EXACT
        if not is_exact.any():
            return 0, np.zeros_like(factor)
        return int(is_exact.sum()), _clusters(means @ directions[:, is_exact])[groups.members]


class Groups:
    """Cells, grouped by the value of a factor."""

    def __init__(self, factor: Ints) -> None:
        from scipy import sparse

        _, self.members, self.sizes = np.unique(factor, return_inverse=True, return_counts=True)
        shares = 1 / self.sizes[self.members]
        self._averaging: Any = sparse.csc_array((shares, self.members, np.arange(len(factor) + 1)))

    def means(self, activations: Floats) -> Floats:
        return np.asarray(self._averaging @ activations)


def unexplained(activations: Floats, groups: Sequence[Groups]) -> Floats:
    """What is left after fitting a vector to each value of each factor, by backfitting."""
    left = activations.copy()
    for group in list(groups) * _SWEEPS:
        left -= group.means(left)[group.members]
    return left


def averaged_numbers(outputs: Floats, weights: Floats, codes: Ints, size: int) -> Floats | None:
    """A number for each value of a column, if a head's outputs are exactly the mean of those. Else None.

    `weights` and `codes` are [cells, keys]. The scale is not known, so the numbers start at 0 and step by 1.
    """
    shares = np.zeros((len(outputs), size))
    np.add.at(shares, (np.arange(len(outputs))[:, None], codes), weights)
    output = outputs[:, outputs.var(axis=0).argmax()].astype(float)
    numbers = np.linalg.lstsq(shares, output)[0]
    if not output.var() or (shares @ numbers - output).var() > _EXACT * output.var():
        return None
    is_seen = shares.any(axis=0)
    numbers = np.where(is_seen, numbers - numbers[is_seen].min(), 0)
    gaps = np.diff(np.sort(numbers))
    steps: Floats = (numbers / gaps[gaps > 1e-3 * numbers.max()].min()).round(3)
    return steps


def partition(factor: Ints) -> bytes:
    """Equal for factors that are one another relabelled."""
    _, first, members = np.unique(factor, return_index=True, return_inverse=True)
    return bytes(first[members].tobytes())


def _clusters(points: Floats) -> Ints:
    """A number for each point, in order of first appearance. Points that nearly coincide share one."""
    squares = (points**2).sum(axis=1)
    distances = squares[:, None] + squares - 2 * points @ points.T
    first_alike = (distances < 10 * _EXACT).argmax(axis=1)
    return np.unique(first_alike, return_inverse=True)[1]
