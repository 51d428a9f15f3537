"""Seeing, in a forward pass, that an input breaks one of a compiled model's assumptions.

`readings` are a guard's probes, each [positions, batch] with BOS first. The batch axis may have size 1.
"""

from collections.abc import Sequence

import numpy as np

from rasp_anchor.language.values import Bools, Floats
from rasp_anchor.model.circuit import Guard


def broken(guard: Guard, readings: Sequence[Floats]) -> Bools:
    """Which inputs break a `value` or `pair` guard."""
    if guard.kind == "value":
        return np.asarray((readings[0][1:] != 0).any(axis=0))
    firsts, seconds = (
        np.unique(side, return_inverse=True) for side in np.array(guard.pairs).reshape(-1, 2).T
    )
    # One spare row and column stand for every reading that is in no pair.
    forbidden = np.zeros((len(firsts[0]) + 1, len(seconds[0]) + 1), bool)
    forbidden[firsts[1], seconds[1]] = True
    rows, columns = (
        np.where(np.isin(reading[1:], known), known.searchsorted(reading[1:]), -1)
        for reading, (known, _) in zip(readings, (firsts, seconds), strict=True)
    )
    return np.asarray(np.any([forbidden[row, columns].any(axis=0) for row in rows], axis=0))


def too_wide(guard: Guard, readings: Sequence[Floats], scores: Floats) -> Bools:
    """Which inputs break a `width` guard. `scores` is [queries other than BOS, keys, batch]."""
    selected = scores[:, 1:] >= scores[:, :1]
    crowded = selected.view(np.uint8).sum(axis=1, dtype=np.min_scalar_type(scores.shape[1])) > guard.most
    if readings and crowded.any():
        highest = np.where(selected, readings[0][1:], -np.inf).max(axis=1)
        lowest = np.where(selected, readings[0][1:], np.inf).min(axis=1)
        crowded = crowded & ((highest != lowest) | (lowest == 0))
    return np.asarray(crowded.any(axis=0))
