"""Picking one of the selected positions: the first, the last, the least or the greatest.

One attention head can do this, by scoring the selected positions differently. RASP has no word for it, so
each block is written out in tracr's own operations, for tracr's interpreter, and carries a `Pick` that tells
the compiler, the batched evaluator and the analyses to treat it as one step.
"""

from collections.abc import Sequence

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.limits import Misuse
from rasp_anchor.language.origin import Expr, Pick
from rasp_anchor.language.values import Ints, Value, is_ordinary_number

UNRANKED = -1  # the rank of None


def first(selector: Expr, sop: Expr, default: Value = None) -> Expr:
    """The value of `sop` at the first selected position. It compiles to one attention head.

    Args:
        selector: a tracr selector, such as a `rasp.Select`.
        sop: the S-op whose value is copied. None is copied like any other value.
        default: the value where nothing is selected.

    Examples:
        >>> same = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.EQ)
        >>> ra.compile(ra.first(same, rasp.indices), vocab="ab", max_len=4).run(list("aba"))
        [0, 1, 0]

    Note:
        It needs the native back end and ordinary positions, so neither `backend="tracr"` nor
        `ra.position_ids` goes with it.
    """
    return _picked("first", selector, sop, rasp.indices, default, greatest=False)


def last(selector: Expr, sop: Expr, default: Value = None) -> Expr:
    """The value of `sop` at the last selected position. It compiles to one attention head.

    Args:
        selector: a tracr selector, such as a `rasp.Select`.
        sop: the S-op whose value is copied. None is copied like any other value.
        default: the value where nothing is selected.

    Examples:
        >>> same = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.EQ)
        >>> ra.compile(ra.last(same, rasp.indices), vocab="ab", max_len=4).run(list("aba"))
        [2, 1, 2]

    Note:
        It needs the native back end and ordinary positions, so neither `backend="tracr"` nor
        `ra.position_ids` goes with it.
    """
    return _picked("last", selector, sop, rasp.indices, default, greatest=True)


def least(selector: Expr, sop: Expr, by: Expr | None = None, default: Value = None) -> Expr:
    """The value of `sop` at the selected position whose `by` is least. It compiles to one attention head.

    Args:
        selector: a tracr selector, such as a `rasp.Select`.
        sop: the S-op whose value is copied.
        by: an S-op of numbers, of text, or of tuples of those. The default is `sop`. Of equal values the
            first wins, and a position where it is None is passed over.
        default: the value where nothing is selected, or all that is selected is passed over.

    Examples:
        The next larger token:

        >>> above = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.GT)
        >>> ra.compile(ra.least(above, rasp.tokens), vocab=range(10), max_len=4).run([5, 9, 7])
        [7, None, 9]

    Note:
        It needs the native back end and ordinary positions, so neither `backend="tracr"` nor
        `ra.position_ids` goes with it. The number of values of `by`, times `max_len` rounded up to a power of
        two, may be up to 262,144.
    """
    return _picked("least", selector, sop, sop if by is None else by, default, greatest=False)


def greatest(selector: Expr, sop: Expr, by: Expr | None = None, default: Value = None) -> Expr:
    """The value of `sop` at the selected position whose `by` is greatest. It compiles to one attention head.

    Args:
        selector: a tracr selector, such as a `rasp.Select`.
        sop: the S-op whose value is copied.
        by: an S-op of numbers, of text, or of tuples of those. The default is `sop`. Of equal values the
            first wins, and a position where it is None is passed over.
        default: the value where nothing is selected, or all that is selected is passed over.

    Examples:
        The running maximum:

        >>> so_far = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LEQ)
        >>> ra.compile(ra.greatest(so_far, rasp.tokens), vocab=range(10), max_len=4).run([5, 9, 7])
        [5, 9, 9]

    Note:
        It has the limits of `ra.least`.
    """
    return _picked("greatest", selector, sop, sop if by is None else by, default, greatest=True)


class _Candidate(int):
    """A position's index. The interpreter's mean, `sum(xs) / len(xs)`, of several is the best of them."""

    by: Value
    greatest: bool

    def __add__(self, later: "_Candidate") -> "_Candidate":  # type: ignore[override]
        is_better = later.by > self.by if self.greatest else later.by < self.by
        return later if is_better else self

    def __radd__(self, _zero: int) -> "_Candidate":
        return self

    def __truediv__(self, _count: int) -> "_Candidate":
        return self


def _picked(name: str, selector: Expr, sop: Expr, by: Expr, default: Value, *, greatest: bool) -> Expr:
    if not (isinstance(selector, rasp.Selector) and isinstance(sop, rasp.SOp) and isinstance(by, rasp.SOp)):
        raise RaspAnchorError(f"{name} takes a selector and then S-ops: ra.{name}(selector, rasp.tokens).")

    def candidate(index: int, value: Value) -> _Candidate:
        made = _Candidate(index)
        made.by = value
        made.greatest = greatest
        return made

    candidates = rasp.SequenceMap(candidate, rasp.indices.copy(), by)
    has_a_value = rasp.Select(by, rasp.indices, lambda key, _: key is not None)
    winner = rasp.Aggregate(rasp.SelectorAnd(selector, has_a_value), candidates)
    # tracr's `&`, `|` and `~` merge plain Selects into a new one, which would lose the annotation.
    at_winner = rasp.SelectorNot(rasp.Select(rasp.indices, winner, lambda index, won: index != won))
    picked = at_winner.annotated(pick=Pick(name, selector, by, greatest))
    return rasp.Aggregate(picked, sop, default=default)


def preference(values: Sequence[Value], greatest: bool) -> Ints:
    """A rank for each value of a pick's `by`: 0 for the best, the same for equal ones, or `UNRANKED`."""
    present = [value for value in values if value is not None]
    try:
        if not all(map(_is_ordered, present)):
            raise TypeError
        best_first = sorted(set(present), reverse=greatest)
    except TypeError:
        raise Misuse(
            "picks by values that have no order",
            "Make `by` all numbers other than nan, all text, or all tuples of those, and the rest None",
        ) from None
    rank = {value: place for place, value in enumerate(best_first)}
    return np.array([UNRANKED if value is None else rank[value] for value in values], np.intp)


def _is_ordered(value: Value) -> bool:
    if type(value) is tuple:
        return all(map(_is_ordered, value))
    return type(value) is str or (is_ordinary_number(value) and value == value)
