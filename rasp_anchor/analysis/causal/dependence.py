"""Whether some values settle another. A variable counts up to relabelling, given the token and position."""

from collections.abc import Sequence

import numpy as np

from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.tasks.examples import Examples

_RADIX = 2_097_143  # three factors fit in 63 bits


def places_of(examples: Examples) -> Ints:
    """[inputs, length]: a number for each position, which stands for its IDs if the task assigns them."""
    if examples.positions is None:
        return np.broadcast_to(np.arange(examples.tokens.shape[1]), examples.tokens.shape)
    places = examples.positions[:, 0]
    for table in range(1, examples.positions.shape[1]):
        places = places + 1024 * examples.positions[:, table]
    return places


def combined(factors: Sequence[Ints]) -> Ints:
    """One number for each combination of up to three factors' values, which are -1 or more."""
    total = np.zeros(factors[0].shape, np.int64)
    for factor in factors:
        total = total * _RADIX + factor + 1
    return total


def is_settled(values: Ints, by: Sequence[Ints], cells: Bools) -> bool:
    """Whether `values` are equal in all of the `cells` that are equal in each of `by`."""
    situations = combined([factor[cells] for factor in by])
    _, first_alike, situation = np.unique(situations, return_index=True, return_inverse=True)
    return bool((values[cells] == values[cells][first_alike][situation]).all())
