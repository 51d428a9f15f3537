"""Recognising Python functions that only add and scale, which cost nothing on real numbers."""

import builtins
import dis
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from types import CodeType, FunctionType
from typing import Any, Self

import numpy as np

from rasp_anchor.compiler.front.builder import numbered, whole
from rasp_anchor.compiler.graph import Linear, Real, View
from rasp_anchor.language.values import Floats, is_ordinary_number

_OPERATORS = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)
_FAR = 1e150
_IS = dis.opmap["IS_OP"]
PYTHON_ROUNDING = 2.0**-51  # the relative error of one step of Python's own arithmetic, with room to spare


def scaled(linear: Linear, factor: float) -> Linear:
    """`linear * factor`."""
    if not factor:
        return Linear()
    views = []
    for view in linear.views:
        views.append(View(view.node, view.codes, [value * factor for value in view.values]))
    reals = tuple((real, weight * factor) for real, weight in linear.reals)
    return Linear(tuple(views), reals, linear.constant * factor, linear.slack * abs(factor))


def shifted(linear: Linear, amount: float) -> Linear:
    """`linear + amount`. It goes into a view's table if it can, so that float32 rounds only the result."""
    if not amount or not linear.views:
        return replace(linear, constant=linear.constant + amount)
    first, *others = linear.views
    values = [value + (amount + linear.constant) for value in first.values]
    return replace(linear, views=(View(first.node, first.codes, values), *others), constant=0.0)


def added(a: Linear, b: Linear) -> Linear:
    """`a + b`. Terms of one node become one term, so that they cancel before they are rounded."""
    constant = a.constant + b.constant
    views = {view.node: view for view in a.views}
    for view in b.views:
        other = views.pop(view.node, None)
        if other is None:
            views[view.node] = view
            continue
        sum_by_class = np.array(view.values)[view.codes] + np.array(other.values)[other.codes]
        total = numbered(whole(view.node), sum_by_class)  # a constant, if the two cancel
        views |= {term.node: term for term in total.views}
        constant += total.constant

    factors: dict[Real, float] = dict(a.reals)
    for real, factor in b.reals:
        factors[real] = factors.get(real, 0.0) + factor
    reals = tuple((real, factor) for real, factor in factors.items() if factor)
    return Linear(tuple(views.values()), reals, constant, a.slack + b.slack)


def as_linear(
    function: Callable[..., Any], operands: Sequence[Linear]
) -> tuple[Linear, tuple[float, ...]] | None:
    """What `function` makes of its operands, if all that it does is add and scale them.

    Gives that sum, and its weights: a factor for each operand, and then a constant.

    It is called once, on symbols that allow nothing else. That speaks for every ordinary number only if the
    function cannot tell a symbol from a number. Any other function is left to a table, which calls it on each
    value that reaches it.
    """
    if not is_plain(function):
        return None
    try:
        result = function(*map(Symbol, operands, np.eye(len(operands), len(operands) + 1)))
    except (NotLinear, Exception):
        return None
    return (result.linear, tuple(result.weights.tolist())) if isinstance(result, Symbol) else None


def is_plain(
    function: Any, harmless: Callable[[Any], bool] = lambda _: False, attributes: Container[str] = ()
) -> bool:
    """Whether the function reaches nothing but numbers and plain functions, so cannot inspect a symbol.

    It may also reach what is `harmless`, and use these `attributes`.
    """
    pending = [function]
    seen = set()
    while pending:
        item = pending.pop()
        is_known = is_ordinary_number(item) or any(item is known for known in _OPERATORS) or harmless(item)
        if is_known or id(item) in seen:
            continue
        seen.add(id(item))
        if not isinstance(item, FunctionType) or item.__kwdefaults__:
            return False
        for code in _with_inner_code(item.__code__):
            if _may_inspect(code):
                return False
            for step in dis.get_instructions(code) if code.co_names else ():
                if step.opname == "LOAD_GLOBAL":
                    pending.append(item.__globals__.get(step.argval, getattr(builtins, step.argval, object)))
                elif step.opcode in dis.hasname and step.argval not in attributes:
                    return False
        pending += [cell.cell_contents for cell in item.__closure__ or ()]
        pending += item.__defaults__ or ()
    return True


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _may_inspect(code: CodeType) -> bool:
    """Whether this code could act on a number in a way that a symbol does not notice."""
    tests_identity = _IS in code.co_code[::2]  # `x is True` calls no method of x
    catches_errors = bool(code.co_exceptiontable)
    return tests_identity or catches_errors


class NotLinear(BaseException):
    """A symbol was put to another use than adding and scaling."""


@dataclass(frozen=True, eq=False)
class Symbol:
    """Stands in for a number, and records the sum that a function builds from it."""

    linear: Linear
    weights: Floats  # of the function's operands, and then of 1

    def __add__(self, other: Any) -> Self:
        if isinstance(other, Symbol):
            return self._rounded(added(self.linear, other.linear), self.weights + other.weights)
        weights = self.weights.copy()
        weights[-1] += _number(other)
        return self._rounded(added(self.linear, Linear(constant=_number(other))), weights)

    def __mul__(self, other: Any) -> Self:
        return self._rounded(scaled(self.linear, _number(other)), self.weights * _number(other))

    def __neg__(self) -> Self:
        return replace(self, linear=scaled(self.linear, -1), weights=-self.weights)

    def _rounded(self, linear: Linear, weights: Floats) -> Self:
        """The result of one step, which Python would round."""
        factors = [abs(factor) for _, factor in linear.reals]
        if not all(size == 0 or 1 / _FAR < size < _FAR for size in linear.sizes() + factors):
            raise NotLinear  # Python's own floats may overflow or underflow on the way
        slack = linear.slack + PYTHON_ROUNDING * linear.bounds().magnitude
        return replace(self, linear=replace(linear, slack=slack), weights=weights)

    def __sub__(self, other: Any) -> Self:
        return self.__add__(-other)

    def __rsub__(self, other: Any) -> Self:
        return (-self).__add__(other)

    def __truediv__(self, other: Any) -> Self:
        if not _number(other):
            raise NotLinear
        return self.__mul__(1 / other)

    def _refuse(self, *_: Any) -> Any:
        raise NotLinear

    __radd__, __rmul__ = __add__, __mul__
    __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __format__ = _refuse


def _number(value: Any) -> float:
    if not is_ordinary_number(value):
        raise NotLinear
    return float(value)
