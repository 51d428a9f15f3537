"""Operators on plain values: Python's own, within sizes that keep a slip from exhausting the machine."""

import operator
from collections.abc import Callable
from typing import Any

from rasp_anchor.language.values import Value

MOST_ITEMS = 100_000  # of one list or string
MOST_BITS = 4096  # of one whole number

Atom = bool | int | float | str


def _check_size(size: int, most: int, unit: str) -> None:
    if size > most:
        raise OverflowError(f"the result would have more than {most:,} {unit}")


def _add(a: Any, b: Any) -> Value:
    if isinstance(a, str | list) and isinstance(b, str | list):
        _check_size(len(a) + len(b), MOST_ITEMS, "items")
    return a + b


def _multiply(a: Any, b: Any) -> Value:
    if isinstance(a, int) and isinstance(b, int):
        _check_size(a.bit_length() + b.bit_length(), MOST_BITS, "bits")
    for repeated, times in (a, b), (b, a):
        if isinstance(repeated, str | list) and isinstance(times, int):
            _check_size(len(repeated) * times, MOST_ITEMS, "items")
    return a * b


def _remainder(a: Any, b: Any) -> Value:
    if isinstance(a, str):  # Python would format it
        raise TypeError("% takes numbers")
    return a % b


def _power(base: Any, exponent: Any) -> Value:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        _check_size((base.bit_length() - 1) * exponent, MOST_BITS, "bits")
    result = base**exponent
    if isinstance(result, complex):
        raise ValueError("a negative number has no fractional power")
    return result


COMPARISONS: dict[str, Callable[[Any, Any], Value]] = {
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
BINARY: dict[str, Callable[[Any, Any], Value]] = COMPARISONS | {
    "+": _add,
    "-": operator.sub,
    "*": _multiply,
    "/": operator.truediv,
    "%": _remainder,
    "^": _power,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
}
UNARY: dict[str, Callable[[Any], Value]] = {"not": operator.not_, "-": operator.neg, "+": operator.pos}
