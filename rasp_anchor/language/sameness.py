"""When two values are one.

The compiler calls a function once for each distinct value, so two values may count as one only if no function
can tell them apart. `==` is too coarse for that: `1 == 1.0 == True`, `0.0 == -0.0` and
`Decimal("1.0") == Decimal("1.00")`. So is `repr`, which abridges arrays.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.language.limits import Misuse

OWN_KEYS = {int, str, type(None)}  # values of these types are their own `identity`
_PICKLE_PROTOCOL = 4


def identity(value: Any) -> Any:
    """A key that is equal only for values that no function can tell apart.

    Numbers, text and the built-in containers go by type and content. Another object that defines `==` goes by
    all that a copy of it would be built from. Any other object is the same only as itself.
    """
    return _identity(value, within=())


def identities(values: Sequence[Any]) -> Sequence[Any]:
    """`identity` of each value. Tables have millions, so the commonest types skip the call."""
    kinds = set(map(type, values))
    if kinds <= OWN_KEYS:
        return values
    if kinds <= {bool, type(None)}:
        keys = {value: identity(value) for value in (False, True, None)}
        return list(map(keys.__getitem__, values))
    return [value if type(value) is float and value % 1 > 0 else _identity(value, ()) for value in values]


def _identity(value: Any, within: tuple[int, ...]) -> Any:
    """`within` has the ids of the objects that hold this one, so that a cycle ends."""
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if kind is float:
        if value % 1 > 0:
            return value  # a fraction equals no value of another type
        return kind, repr(value), math.copysign(1, value)  # nan equals nan so, and -0.0 is not 0.0
    if kind is bool or kind is bytes:
        return kind, value
    if isinstance(value, np.number | np.bool_) and kind is not np.longdouble:
        return value.dtype, value.tobytes()
    if isinstance(value, rasp.RASPExpr):
        raise Misuse(
            f"has the expression {value.name} inside a value",
            "Values are plain data. Combine two S-ops with rasp.SequenceMap(lambda x, y: ..., first, second)",
        )
    parts = None if id(value) in within else _parts(value)
    if parts is None:
        return _Itself(value)
    within = (*within, id(value))
    keys = [_identity(part, within) for part in parts]
    if kind in (set, frozenset) and any(isinstance(part, str) for part in parts):
        return kind, frozenset(keys)  # Python shuffles sets of text anew in every process
    return kind, tuple(keys)


def _parts(value: Any) -> list[Any] | None:
    """All that a value is made of, in order, or None if we cannot know that."""
    kind: Any = type(value)
    if kind in (tuple, list, set, frozenset):
        return list(value)
    if kind is dict:
        return list(value.items())
    if kind.__eq__ is object.__eq__:
        return None
    try:
        recipe = value.__reduce_ex__(_PICKLE_PROTOCOL)  # how `copy` and `pickle` rebuild it
    except Exception:
        return None
    if isinstance(recipe, str):  # the name of a global
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


class _Itself:
    """A key for one object. It keeps the object alive, so that no other can get its `id`."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def is_mutable(value: Any) -> bool:
    """Whether the value, or one inside it, can be changed in place. Python marks those by having no hash."""
    try:
        hash(value)
    except TypeError:
        return True
    return False


def detached(value: Any) -> Any:
    """An equal value that shares nothing mutable with this one."""
    if not is_mutable(value):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    if type(value) is dict:
        return {key: detached(item) for key, item in value.items()}
    if isinstance(_identity(value, within=()), _Itself):
        return value  # a copy would be another value
    duplicate = copy.deepcopy(value)
    return duplicate if identity(duplicate) == identity(value) else copy.copy(value)
