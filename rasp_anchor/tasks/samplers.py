"""A ready-made sampler: patterns planted among random fillers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Value, as_objects

Sampler = Callable[[np.random.Generator, int], Sequence[Sequence[Value]] | NDArray[Any]]


def planted(
    *patterns: Sequence[Any], fillers: Iterable[Value], length: int
) -> Callable[[np.random.Generator, int], NDArray[Any]]:
    """A sampler that plants the patterns in order, at uniformly drawn places, among uniform fillers.

    Args:
        patterns: Runs of tokens that stay together. Each item of one is a token, a list or range of tokens
            to draw one from, or a list of equally long lists to draw several tokens together.
        fillers: The tokens that the other places are drawn from.
        length: How many tokens an input has.

    Examples:
        The anchor 3, with a key after it, somewhere among nine tokens:

        >>> sampler = ra.planted([3, range(20, 100)], fillers=range(20, 100), length=9)
        >>> inputs = sampler(np.random.default_rng(0), 50)
        >>> inputs.shape, (inputs == 3).sum(axis=1).tolist() == [1] * 50
        ((50, 9), True)

    Note:
        All inputs have one length. Keep an anchor out of `fillers`, or it may occur twice.
    """
    if not all(isinstance(pattern, list | tuple) for pattern in patterns):
        raise RaspAnchorError("A pattern is a list of tokens and choices: planted([3, range(20, 100)], ...).")
    background = _choices(list(fillers))
    slots = [[_choices(item) for item in pattern] for pattern in patterns]
    needed = sum(choices.shape[1] for pattern in slots for choices in pattern)
    if needed > length:
        raise RaspAnchorError(f"The pattern takes {needed} tokens, but length is {length}. Raise the length.")
    kind = np.result_type(background, *(choices for pattern in slots for choices in pattern))

    def sample(rng: np.random.Generator, count: int) -> NDArray[Any]:
        drawn_fillers = rng.integers(len(background), size=(count, length))
        tokens: NDArray[Any] = background[drawn_fillers, 0].astype(kind)
        # Each pattern stands as one item in a row of fillers, so every arrangement is equally likely.
        items = length - needed + len(slots)
        shuffled = rng.random((count, items)).argsort(axis=1)
        item_places = np.sort(shuffled[:, : len(slots)], axis=1)

        rows = np.arange(count)
        written = 0  # tokens of the patterns so far
        for number, pattern in enumerate(slots):
            fillers_before = item_places[:, number] - number
            for choices in pattern:
                chosen = choices[rng.integers(len(choices), size=count)]
                for column in chosen.T:
                    tokens[rows, fillers_before + written] = column
                    written += 1
        return tokens

    return sample


def _choices(item: Any) -> NDArray[Any]:
    """What one item of a pattern may be, as [choices, tokens]."""
    options = list(item) if isinstance(item, list | range | np.ndarray) else [item]
    rows = [list(option) if isinstance(option, list | np.ndarray) else [option] for option in options]
    if len(set(map(len, rows))) != 1:
        raise RaspAnchorError(f"Cannot draw from {item!r}. List one or more choices, all of one length.")
    flat = [token for row in rows for token in row]
    are_whole_numbers = all(type(token) is int or isinstance(token, np.integer) for token in flat)
    array = np.array(flat) if are_whole_numbers else as_objects(flat)  # the former is much quicker to index
    return array.reshape(len(rows), -1)
