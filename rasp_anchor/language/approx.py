"""Declared approximate operations on bounded reals, public as `ra.approx`.

Each returns a plain numerical tracr expression. The interpreter computes the true function; the compiled
model computes a piecewise linear one within `tolerance` of it, and states a bound on its output's error.

Examples:
    >>> model = ra.compile(ra.approx.exp(ra.mean(rasp.tokens)), vocab=range(3), max_len=20)
    >>> assert abs(model.run([0, 2])[0] - math.e) <= model.error_bound < 1e-3

Note:
    An approximate number can be added, scaled, averaged, approximated further and output. It cannot be a
    key, or the operand of any other function. `ra.verify` holds such a model to its `error_bound`, and
    `ra.prove` does not cover it.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import is_number

__all__ = ["exp", "function", "maximum", "product", "reciprocal"]


@dataclass(frozen=True)
class Declaration:
    """What the compiler needs to know of an approximate operation. It travels as a tracr annotation."""

    kind: Literal["product", "maximum", "exp", "reciprocal", "function"]
    tolerance: float = 0.0
    least: float = -math.inf  # these two are the author's word, which `run` checks
    most: float = math.inf
    lipschitz: float = 0.0


def product(a: Expr, b: Expr, *, tolerance: float | None = None) -> Expr:
    """`a * b`, approximately, for numbers with too many values for a table.

    Args:
        a: an S-op of numbers.
        b: another S-op of numbers.
        tolerance: the largest error that this step may add. The default suits the operands' ranges, and is
            near the best that float32 can promise.

    Examples:
        >>> square = ra.approx.product(ra.mean(rasp.tokens), ra.mean(rasp.tokens))
        >>> round(ra.compile(square, vocab=range(4), max_len=20).run([0, 3])[0], 2)
        2.25

    Note:
        The number of neurons grows with the root of 1 / `tolerance`. For operands with few values,
        `rasp.SequenceMap` is exact.
    """
    given = 0.0 if tolerance is None else _positive("tolerance", tolerance)
    return _declare(operator.mul, a, b, Declaration("product", given))


def maximum(a: Expr, b: Expr | float) -> Expr:
    """The larger of `a` and `b`. It is piecewise linear, so its only error is rounding.

    Args:
        a: an S-op of numbers.
        b: another S-op of numbers, or one number.

    Examples:
        >>> positive_part = ra.approx.maximum(ra.mean(rasp.tokens), 0)
        >>> model = ra.compile(positive_part, vocab=[-2, 4], max_len=20, causal=True)
        >>> [round(value, 2) + 0 for value in model.run([-2, 4])]
        [0.0, 1.0]

    Note:
        The model still counts as approximate, so `ra.prove` does not cover it.
    """
    other = rasp.Full(b) if is_number(b) else b
    return _declare(max, a, other, Declaration("maximum"))


def exp(sop: Expr, *, tolerance: float = 1e-5, most: float = math.inf) -> Expr:
    """e to the power `sop`, approximately.

    Args:
        sop: an S-op of numbers.
        tolerance: the largest error that this step may add. A smaller one takes more neurons.
        most: a promise that `sop` is no larger, which saves neurons. `run` raises if it is broken.

    Examples:
        >>> growth = ra.approx.exp(ra.mean(rasp.tokens))
        >>> round(ra.compile(growth, vocab=range(3), max_len=20).run([0, 2])[0], 2)
        2.72

    Note:
        The tolerance is absolute, so large arguments take very many neurons. As in a softmax, subtract their
        maximum first, and give `most=0`.
    """
    if not is_number(most) or math.isnan(most):
        raise RaspAnchorError(f"most is {most!r}. Give a number.")
    return _unary(math.exp, sop, Declaration("exp", _positive("tolerance", tolerance), most=most))


def reciprocal(sop: Expr, *, least: float, tolerance: float = 1e-5) -> Expr:
    """`1 / sop`, approximately.

    Args:
        sop: an S-op of positive numbers.
        least: a positive number, and a promise that `sop` is no smaller. `run` raises if it is broken.
        tolerance: the largest error that this step may add. A smaller one takes more neurons.

    Examples:
        >>> inverse = ra.approx.reciprocal(ra.mean(rasp.tokens), least=1)
        >>> round(ra.compile(inverse, vocab=[1, 2, 3], max_len=20).run([1, 3])[0], 2)
        0.5

    Note:
        The nearer `least` is to 0, the more neurons it takes.
    """
    declaration = Declaration("reciprocal", _positive("tolerance", tolerance), _positive("least", least))
    return _unary(lambda x: 1 / x, sop, declaration)


def function(f: Callable[[float], float], sop: Expr, *, lipschitz: float, tolerance: float = 1e-3) -> Expr:
    """`f(sop)`, approximately, for any continuous function of one number.

    Args:
        f: a Python function that is defined on the whole range of `sop`.
        sop: an S-op of numbers.
        lipschitz: a bound on the size of the slope of `f`. Compiling checks it at the points that it samples.
        tolerance: the largest error that this step may add. A smaller one takes more neurons.

    Examples:
        >>> wave = ra.approx.function(math.sin, ra.mean(rasp.tokens), lipschitz=1, tolerance=0.01)
        >>> model = ra.compile(wave, vocab=range(4), max_len=20)
        >>> assert abs(model.run([3, 0])[0] - math.sin(1.5)) <= model.error_bound < 0.011

    Note:
        Between the sampled points `lipschitz` is taken on trust. If it is too small there, so is the error
        bound.
    """
    if not callable(f) or isinstance(f, rasp.RASPExpr):
        raise RaspAnchorError("approx.function takes a Python function and then an S-op, as rasp.Map does.")
    slope = _positive("lipschitz", lipschitz)
    return _unary(f, sop, Declaration("function", _positive("tolerance", tolerance), lipschitz=slope))


def _unary(f: Callable[[Any], Any], sop: Expr, declaration: Declaration) -> Expr:
    # Not a Map: tracr would fuse that with the next one, and drop the declaration.
    return _declare(lambda x, _: f(x), sop, rasp.Full(0), declaration)


def _declare(f: Callable[[Any, Any], Any], a: Expr, b: Expr, declaration: Declaration) -> Expr:
    if not isinstance(a, rasp.SOp) or not isinstance(b, rasp.SOp):
        raise RaspAnchorError(f"approx.{declaration.kind} takes S-ops. Write a constant as rasp.Full(...).")
    second = b.copy() if a is b else b  # tracr logs a warning about one S-op in both places
    return rasp.numerical(rasp.SequenceMap(f, a, second)).annotated(approximate=declaration)


def _positive(name: str, number: Any) -> float:
    if not is_number(number) or not 0 < number < math.inf:
        raise RaspAnchorError(f"{name} is {number!r}. Give a positive number.")
    return float(number)
