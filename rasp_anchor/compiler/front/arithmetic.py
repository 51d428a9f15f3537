"""Recognising Python functions that only add and scale, which cost nothing on real numbers."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import numpy as np

from rasp_anchor.compiler.front.builder import numbered, whole
from rasp_anchor.compiler.graph import Linear, Real, View
from rasp_anchor.language.values import is_number

_OPERATORS = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)
PYTHON_ROUNDING = 2.0**-51


def scaled(linear: Linear, factor: float) -> Linear:
    if not factor:
        return Linear()
    views = tuple(View(view.node, view.codes, [v * factor for v in view.values]) for view in linear.views)
    reals = tuple((real, weight * factor) for real, weight in linear.reals)
    return Linear(views, reals, linear.constant * factor, linear.slack * abs(factor))


def shifted(linear: Linear, amount: float) -> Linear:
    """Adding into a table happens before float32 rounds it."""
    if not amount or not linear.views:
        return replace(linear, constant=linear.constant + amount)
    first, *others = linear.views
    values = [value + (amount + linear.constant) for value in first.values]
    return replace(linear, views=(View(first.node, first.codes, values), *others), constant=0.0)


def added(a: Linear, b: Linear) -> Linear:
    """Terms of one node become one term, so that they cancel before they are rounded."""
    views, constant = {id(view.node): view for view in a.views}, a.constant + b.constant
    for view in b.views:
        if other := views.pop(id(view.node), None):
            numbers = np.array(view.values)[view.codes] + np.array(other.values)[other.codes]
            total = numbered(whole(view.node), numbers)
            views |= {id(view.node): term for term in total.views}
            constant += total.constant
        else:
            views[id(view.node)] = view
    factors: dict[Real, float] = dict(a.reals)
    for real, factor in b.reals:
        factors[real] = factors.get(real, 0.0) + factor
    reals = tuple((real, factor) for real, factor in factors.items() if factor)
    return Linear(tuple(views.values()), reals, constant, a.slack + b.slack)


def as_linear(function: Callable[..., Any], operands: Sequence[Linear]) -> Linear | None:
    """What `function` makes of its operands, if all that it does is add and scale them."""
    if not _is_plain(function):
        return None
    try:
        result = function(*map(_Symbol, operands))
    except (_NotLinear, Exception):
        return None
    return result.linear if isinstance(result, _Symbol) else None


def _is_plain(function: Any) -> bool:
    """Whether the function reaches nothing but numbers and plain functions, so cannot inspect a symbol."""
    pending, seen = [function], set()
    while pending:
        item = pending.pop()
        if id(item) in seen or is_number(item) or any(item is known for known in _OPERATORS):
            continue
        seen.add(id(item))
        if not isinstance(item, FunctionType) or item.__code__.co_exceptiontable or item.__kwdefaults__:
            return False
        if any(hasattr(constant, "co_code") for constant in item.__code__.co_consts):
            return False
        pending += [item.__globals__.get(name) for name in item.__code__.co_names]
        pending += [cell.cell_contents for cell in item.__closure__ or ()] + list(item.__defaults__ or ())
    return True


class _NotLinear(BaseException):
    pass


@dataclass(frozen=True, eq=False)
class _Symbol:
    linear: Linear

    def __add__(self, other: Any) -> "_Symbol":
        term = other.linear if isinstance(other, _Symbol) else Linear(constant=_number(other))
        return _rounded(added(self.linear, term))

    def __mul__(self, other: Any) -> "_Symbol":
        return _rounded(scaled(self.linear, _number(other)))

    def __neg__(self) -> "_Symbol":
        return _Symbol(scaled(self.linear, -1))

    def __sub__(self, other: Any) -> "_Symbol":
        return self.__add__(-other)

    def __rsub__(self, other: Any) -> "_Symbol":
        return (-self).__add__(other)

    def __truediv__(self, other: Any) -> "_Symbol":
        return self * (1 / _number(other))

    def _refuse(self, *_: Any) -> Any:
        raise _NotLinear

    __radd__, __rmul__ = __add__, __mul__
    __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __format__ = _refuse


def _number(value: Any) -> float:
    if not is_number(value):
        raise _NotLinear
    return float(value)


def _rounded(linear: Linear) -> _Symbol:
    return _Symbol(replace(linear, slack=linear.slack + PYTHON_ROUNDING * linear.bounds().magnitude))
