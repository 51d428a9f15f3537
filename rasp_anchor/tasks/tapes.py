"""Inputs near a given one that a sampler can really draw.

An edit to an input's tokens may break what the sampler keeps to, such as balanced brackets or distinct names.
So the edit is made to the random numbers instead, and the sampler runs again on them, as in Hypothesis.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any, TypeVar

import numpy as np

Drawn = TypeVar("Drawn")
# Methods that draw each entry apart, and the place of `size` among their arguments.
_SIZE_PLACES = {
    "integers": 2,
    "random": 0,
    "uniform": 2,
    "normal": 2,
    "binomial": 2,
    "geometric": 1,
    "choice": 1,
}
_ORDERINGS = ("permutation", "permuted")


@dataclass(frozen=True, eq=False)
class _Call:
    asked: bytes  # the method and its arguments, apart from a size
    result: Any


Tape = Sequence[_Call]  # the random numbers behind one input


def drawn_with_tape(
    draw: Callable[[np.random.Generator], Drawn],
    rng: np.random.Generator,
    near: Tape = (),
    *,
    lower: bool = False,
) -> tuple[Drawn, Tape]:
    """One input and its tape. It has the random numbers of `near` but for one, which with `lower` falls."""
    player = _Player(rng, near, lower)
    return draw(player), player.calls


class _Player(np.random.Generator):
    """Answers each call as the earlier tape did, if it is the same call. Any other gets fresh numbers."""

    def __init__(self, rng: np.random.Generator, earlier: Tape, lower: bool) -> None:
        super().__init__(rng.bit_generator)
        self.calls: list[_Call] = []
        self._rng = rng
        self._earlier = earlier
        self._lower = lower
        # Each entry of each call is as likely to be the one that changes.
        ends = np.cumsum([np.size(call.result) for call in earlier])
        self._changed = int(ends.searchsorted(rng.random() * ends[-1], "right")) if len(earlier) else -1

    def shuffle(self, x: Any, axis: int = 0) -> None:
        order = self.permutation(len(x) if isinstance(x, list) else x.shape[axis])
        x[:] = [x[place] for place in order] if isinstance(x, list) else x.take(order, axis)

    def play(self, method: str, *arguments: Any, **options: Any) -> Any:
        fresh = getattr(self._rng, method)(*arguments, **options)
        replaces = options.get("replace", arguments[2:3] != (False,)) if method == "choice" else True
        by_entry = method in _SIZE_PLACES and replaces and (method != "choice" or np.ndim(arguments[0]) < 2)
        if by_entry:
            place = _SIZE_PLACES[method]
            arguments = (*arguments[:place], *arguments[place + 1 :])
            options.pop("size", None)
        asked = pickle.dumps((method, arguments, options, np.ndim(fresh)))

        number = len(self.calls)
        result = fresh
        if number < len(self._earlier) and self._earlier[number].asked == asked:
            old = self._earlier[number].result
            if by_entry:
                result = self._by_entry(old, fresh, changes=number == self._changed)
            elif number != self._changed:
                result = old
            elif method in _ORDERINGS and (np.ndim(old) == 1 or options.get("axis") in (1, -1)):
                result = self._with_two_swapped(old)
        self.calls.append(_Call(asked, result))
        return result.copy() if isinstance(result, np.ndarray) else result

    def _by_entry(self, old: Any, fresh: Any, *, changes: bool) -> Any:
        if not isinstance(fresh, np.ndarray) or not fresh.ndim:
            return self._new_entry(old, fresh) if changes else old
        result = fresh.copy()
        shared = tuple(map(slice, np.minimum(old.shape, fresh.shape)))
        result[shared] = old[shared]
        if changes and result.size:
            entry = self._rng.integers(result.size)
            result.flat[entry] = self._new_entry(result.flat[entry], fresh.flat[entry])
        return result

    def _new_entry(self, old: Any, fresh: Any) -> Any:
        return min(old, fresh) if self._lower and isinstance(fresh, int | float | np.number) else fresh

    def _with_two_swapped(self, old: Any) -> Any:
        result = old.copy()
        places = self._rng.integers(max(1, old.shape[-1]), size=2 if old.size else 0)
        result[..., places] = old[..., places[::-1]]
        return result


for _method in (*_SIZE_PLACES, *_ORDERINGS):
    setattr(_Player, _method, partialmethod(_Player.play, _method))
