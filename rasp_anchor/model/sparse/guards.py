"""Seeing, in a forward pass, that an input breaks one of a compiled model's assumptions.

`readings` are a guard's probes, each [positions, batch] with BOS first. The batch axis may have size 1.
"""

from collections.abc import Sequence

import numpy as np

from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model.circuit import SELECTED_WITHIN, Guard


def broken(guard: Guard, readings: Sequence[Floats]) -> Bools:
    """Which inputs break a `value` or `pair` guard."""
    if guard.kind == "value":
        return np.asarray((readings[0][1:] != 0).any(axis=0))

    pairs = np.array(guard.pairs).reshape(-1, 2)
    firsts, row_of_pair = np.unique(pairs[:, 0], return_inverse=True)
    seconds, column_of_pair = np.unique(pairs[:, 1], return_inverse=True)
    # One spare row and column stand for every reading that is in no pair.
    forbidden = np.zeros((len(firsts) + 1, len(seconds) + 1), bool)
    forbidden[row_of_pair, column_of_pair] = True

    rows = _places_in(firsts, readings[0][1:])
    columns = _places_in(seconds, readings[1][1:])
    meets_a_partner = [forbidden[row, columns].any(axis=0) for row in rows]  # for each position
    return np.asarray(np.any(meets_a_partner, axis=0))


def _places_in(known: Ints, reading: Floats) -> Ints:
    """Where each number of the reading is in the sorted `known`, or -1."""
    return np.where(np.isin(reading, known), known.searchsorted(reading), -1)


def too_wide(guard: Guard, readings: Sequence[Floats], scores: Floats) -> Bools:
    """Which inputs break a `width` guard. `scores` is [queries other than BOS, keys, batch]."""
    selected = scores[:, 1:] >= scores[:, :1] - SELECTED_WITHIN
    widths = selected.view(np.uint8).sum(axis=1, dtype=np.min_scalar_type(scores.shape[1]))
    crowded = widths > guard.most
    if readings and crowded.any():  # several are allowed if they all have one reading, other than 0
        highest = np.where(selected, readings[0][1:], -np.inf).max(axis=1)
        lowest = np.where(selected, readings[0][1:], np.inf).min(axis=1)
        crowded = crowded & ((highest != lowest) | (lowest == 0))
    return np.asarray(crowded.any(axis=0))
