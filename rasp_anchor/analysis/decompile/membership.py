"""Writing a set of values as a short test: `x == 3`, `x <= 8`, or at worst a list."""

from collections.abc import Callable, Sequence

import numpy as np

from rasp_anchor.language.values import Bools, Value


def membership(
    values: Sequence[Value], is_in: Bools, is_out: Bools
) -> tuple[Callable[[str], str], Bools, float]:
    """The shortest test that parts two sets of values: its text given a name, its results, and its cost."""
    places = np.arange(len(values))
    inside = np.flatnonzero(is_in)
    outside = np.flatnonzero(is_out)
    # Text has an order too, but a model knows nothing of how its tokens are spelt.
    is_ordered = all(type(value) in (int, float) for value in values)

    def written(rest: str) -> Callable[[str], str]:
        return lambda name: f"{name} {rest}"

    if not len(outside):
        return written("is not None"), is_in, 0.9
    if [type(value) for value in values] == [bool, bool]:
        return (str if is_in[1] else "not {}".format), is_in, 0.9
    if len(inside) == 1:
        return written(f"== {values[inside[0]]!r}"), is_in, 0.9
    if len(outside) == 1 and not (is_ordered and outside[0] == 0 and values[0] == 0):  # `> 0` is plainer
        return written(f"!= {values[outside[0]]!r}"), ~is_out, 0.95
    if is_ordered and outside[-1] < inside[0]:
        bounds = f"> {values[outside[-1]]!r}", f">= {values[inside[0]]!r}"
        if len(bounds[1]) < len(bounds[0]):
            return written(bounds[1]), places >= inside[0], 1.0
        return written(bounds[0]), places > outside[-1], 1.0
    if is_ordered and inside[-1] < outside[0]:
        bounds = f"<= {values[inside[-1]]!r}", f"< {values[outside[0]]!r}"
        if len(bounds[1]) + 1 < len(bounds[0]):
            return written(bounds[1]), places < outside[0], 1.0
        return written(bounds[0]), places <= inside[-1], 1.0
    if is_ordered and not is_out[inside[0] : inside[-1]].any():
        low, high = values[inside[0]], values[inside[-1]]
        return (
            (lambda name: f"{low!r} <= {name} <= {high!r}"),
            (inside[0] <= places) & (places <= inside[-1]),
            1.5,
        )
    sign, listed, holds = (
        ("in", inside, is_in) if len(inside) <= len(outside) else ("not in", outside, ~is_out)
    )
    return written(f"{sign} {[values[place] for place in listed.tolist()]!r}"), holds, 1 + 0.25 * len(listed)
