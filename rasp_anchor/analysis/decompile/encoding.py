"""How well activations encode a variable: the share of their variance that its values explain.

This ranks hundreds of candidates for each head, so it is a quick fit on a few principal components. The
judge fits the chosen variables properly, with `causal.featurisers`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rasp_anchor.analysis.deadline import check_deadline
from rasp_anchor.language.values import Floats, Ints

_COMPONENTS = 16
_SWEEPS = 3
_NOISE = 1e-3  # of the variance. What is left below this is not worth explaining
_LEAST_AVERAGED = 0.9  # of the variance along a head's main direction, for it to be a mean


class Encoding:
    """One site in some cells. `given` are factors whose effect does not count, such as the token."""

    def __init__(self, activations: Floats, given: Sequence[Ints]) -> None:
        centred = activations - activations.mean(axis=0, dtype=np.float64)
        self._given = [Groups(factor) for factor in given]
        principal = _principal(centred, 4 * _COMPONENTS)
        self._residuals = _principal(unexplained(principal, self._given * 3), _COMPONENTS)
        self._variance = float((self._residuals**2).sum())
        self.is_settled = self._variance <= _NOISE * (centred**2).sum()  # by the given factors alone

    def gain(self, *factors: Ints) -> float:
        """The share of the remaining variance that the factors explain, beyond what chance would."""
        check_deadline()
        groups = [Groups(factor) for factor in factors]
        left = unexplained(self._residuals, [*groups, *self._given])
        return self._beyond_chance(float((left**2).sum()), sum(len(group.sizes) for group in groups))

    def gain_alone(self, factor: Ints) -> float:
        """The same, but quicker and a little lower: the given factors are not fitted again beside it."""
        groups = Groups(factor)
        explained = (groups.means(self._residuals) ** 2).sum(axis=1) @ groups.sizes
        return self._beyond_chance(self._variance - explained, len(groups.sizes))

    def _beyond_chance(self, left: float, values: int) -> float:
        freedom = max(1 - values / len(self._residuals), 0.05)
        return 1 - left / self._variance / freedom


class Groups:
    """Cells, grouped by the value of a factor."""

    def __init__(self, factor: Ints) -> None:
        from scipy import sparse

        self.members = numbered(factor)[1]
        self.sizes = np.bincount(self.members)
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
    """A number from 0 to 1 for each value of a column, if a head's outputs are about the mean of those.

    `weights` and `codes` are [cells, keys].
    """
    places = np.arange(len(outputs))[:, None] * size + codes
    shares = np.bincount(places.ravel(), weights.ravel(), len(outputs) * size).reshape(-1, size)
    output = _principal(outputs - outputs.mean(axis=0, dtype=np.float64), 1)[:, 0]
    numbers = np.linalg.lstsq(shares, output)[0]
    is_seen = shares.any(axis=0)
    if (
        not np.ptp(numbers[is_seen])
        or (shares @ numbers - output).var() > (1 - _LEAST_AVERAGED) * output.var()
    ):
        return None
    return np.where(is_seen, (numbers - numbers[is_seen].min()) / np.ptp(numbers[is_seen]), 0)


def numbered(levels: Any) -> tuple[Any, Ints]:
    """`np.unique` with the inverse, which needs no sorting for small whole numbers."""
    low = levels.min()
    if levels.max() - low < 20 * len(levels):
        offsets = (levels - low).astype(np.intp)
        if (offsets + low == levels).all():
            occurs = np.bincount(offsets) > 0
            return np.flatnonzero(occurs) + low, (occurs.cumsum() - 1)[offsets]
    distinct, codes = np.unique(levels, return_inverse=True)
    return distinct, codes


def crossed(first: Ints, second: Ints) -> Ints:
    """One code for each combination of two factors' values."""
    return np.asarray(first.astype(np.int64) * (second.max() + 1) + second)


def partition(factor: Ints) -> bytes:
    """Equal for factors that are one another relabelled."""
    _, first, members = np.unique(factor, return_index=True, return_inverse=True)
    return bytes(first[members].tobytes())


def _principal(centred: Floats, count: int) -> Floats:
    """Their coordinates along the directions in which they vary most."""
    directions = np.linalg.eigh(centred.T @ centred)[1]
    return np.asarray(centred @ directions[:, -count:])
