"""The checker's own account of real numbers: the sums that they are, and the values that they can take."""

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rasp_anchor.checking.terms import require
from rasp_anchor.compiler.graph import NUMBER, Curve, Linear, Real, Selection, View
from rasp_anchor.language.sameness import identity
from rasp_anchor.language.values import Floats, Value, is_number, is_ordinary_number

_FLOAT64 = 2.0**-48  # room for the checker's own rounding, as a share of the terms' sizes
_CHEAP = 20_000  # calls or additions
_SPREAD = 32

ByWidth = dict[int | None, list[Value]]  # values by how many positions are selected, or all under None


class TooMany(Exception):
    """Listing a number's values would take more work than was allowed."""


@dataclass(frozen=True, eq=False)
class Values:
    """What a number can be, even where its kind says that it is none."""

    list_within: Callable[[float], ByWidth]  # takes the work that is allowed
    spread: list[Value]  # some of them, with the least and the greatest
    selection: Selection | None = None  # whose width the keys of the listing are

    def all(self, work: float) -> list[Value]:
        return _distinct(itertools.chain(*self.list_within(work).values()))

    def sample(self) -> list[Value]:
        """All the values if listing them is cheap, and otherwise the spread."""
        try:
            return self.all(_CHEAP)
        except TooMany:
            return self.spread


def from_view(view: View) -> tuple[Linear, View, Values]:
    """A discrete S-op as a sum and a kind, with its values. Its first number stands in where it has none."""
    numbers = [value for value in view.values if is_number(value)]
    require(numbers and all(map(is_ordinary_number, numbers)), "an operand does not hold plain numbers")
    term = View(view.node, view.codes, [value if is_number(value) else numbers[0] for value in view.values])
    kinds = [NUMBER if is_number(value) else value for value in view.values]
    code_of_kind: dict[Any, int] = {}
    codes = np.array([code_of_kind.setdefault(identity(kind), len(code_of_kind)) for kind in kinds])
    kind = View(view.node, codes[view.codes], _distinct(kinds))
    return Linear((term,)), kind, Values(lambda _: {None: numbers}, _thinned(numbers))


def of_means(source: Values, selection: Selection, when_empty: Value) -> Values:
    """Every mean of as many values as the selection can have, as Python rounds it."""
    empty: ByWidth = {0: [when_empty]} if selection.fewest == 0 else {}

    def list_within(work: float) -> ByWidth:
        singles = source.all(work)
        found: ByWidth = {**empty, 1: singles} if selection.fewest <= 1 else {}
        are_numpy = {type(value) is np.float64 for value in singles}
        types: list[type] = [np.float64 if is_numpy else float for is_numpy in are_numpy]
        sums = terms = np.unique(np.array(singles, np.float64)) + 0.0
        if selection.most > 1 and abs(terms).max() * selection.most >= 2**53 and int in map(type, singles):
            raise TooMany  # Python adds those exactly, and float64 does not
        for width in range(2, selection.most + 1):
            work -= len(sums) * len(terms)
            if work < 0:
                raise TooMany
            sums = np.unique(np.add.outer(sums, terms))
            if width >= selection.fewest:
                means = np.unique(_as_python_sums(sums, terms, width) / width)
                found[width] = [kind(mean) for kind in types for mean in means.tolist()]
        return found

    spread = [*empty.get(0, ()), *(source.spread if selection.fewest <= 1 else ())]
    if selection.most > 1:
        low, high, width = min(source.spread), max(source.spread), min(selection.most, _SPREAD)
        spread += [sum([low] * lows + [high] * (width - lows)) / width for lows in range(width + 1)]
    return Values(_remembered(list_within), _thinned(spread), selection)


def _as_python_sums(sums: Floats, terms: Floats, width: int) -> Floats:
    """From 3.12 Python's sum corrects its rounding. It is taken to land within two steps of a plain sum."""
    if sys.version_info < (3, 12) or width == 2 or (terms * 2**20 % 1 == 0).all():
        return sums
    return np.asarray(sums[:, None] + np.spacing(sums)[:, None] * np.arange(-2, 3))


def of_linear_function(
    function: Any, operands: Sequence[Values], weights: Sequence[float], slack: float
) -> Values:
    """The function's results. On every value that it is called on, it must be the sum with these weights."""
    first, last = operands[0], operands[-1]
    selection = first.selection if first.selection is last.selection else None

    def results(sides: Sequence[list[Value]]) -> list[Value]:
        cases = (
            [(value,) * len(operands) for value in sides[0]]
            if first is last
            else list(itertools.product(*sides))
        )
        try:
            found = [function(*case) for case in cases]
        except Exception:
            found = [None]
        require(all(map(is_ordinary_number, found)), "its function does not always give a number")
        terms = np.array([(*case, 1) for case in cases], np.float64) * weights
        error = abs(terms.sum(axis=1) - np.array(found, np.float64))
        require(
            error <= slack + _FLOAT64 * abs(terms).sum(axis=1), "its function is not the sum that is claimed"
        )
        return _distinct(found)

    def list_within(work: float) -> ByWidth:
        listings: list[ByWidth] = [
            side.list_within(work) if selection else {None: side.all(work)} for side in operands
        ]
        groups = {width: [listing[width] for listing in listings] for width in listings[0]}
        if first is not last and sum(math.prod(map(len, sides)) for sides in groups.values()) > work:
            raise TooMany
        return {width: results(sides) for width, sides in groups.items()}

    samples = [operand.sample() for operand in operands]
    if first is last or math.prod(map(len, samples)) <= _CHEAP:
        tried = results(samples)
    else:  # each value is still tried, with a spread of the other operand's
        tried = results([samples[0], last.spread]) + results([first.spread, samples[1]])
    return Values(_remembered(list_within), _thinned(tried), selection)


def _remembered(list_within: Callable[[float], ByWidth]) -> Callable[[float], ByWidth]:
    outcomes: dict[float, ByWidth | None] = {}

    def listing(work: float) -> ByWidth:
        if work not in outcomes:
            outcomes[work] = None  # which stays if there are too many
            outcomes[work] = list_within(work)
        if (found := outcomes[work]) is None:
            raise TooMany
        return found

    return listing


def _distinct(values: Any) -> list[Value]:
    return list({identity(value): value for value in values}.values())


def _thinned(numbers: Sequence[Value]) -> list[Value]:
    ordered = sorted(numbers)
    one_of_each_type = {type(number): number for number in ordered}
    return [*ordered[:: 1 + len(ordered) // _SPREAD], ordered[-1], *one_of_each_type.values()]


def same_sum(claimed: Linear, terms: Sequence[tuple[Linear, float]], constant: float = 0) -> float:
    """Check that `claimed` is these sums times their factors, plus the constant. Gives its spare slack."""
    by_class: dict[Any, Floats] = {}  # what each discrete node adds to the difference
    by_real: dict[Real, list[float]] = {}
    constants = [-constant]
    size = slack = 0.0
    pending = [(claimed, 1.0, 1), *((linear, -factor, -1) for linear, factor in terms)]
    while pending:
        linear, factor, side = pending.pop()
        constants.append(linear.constant * factor)
        slack += side * abs(factor) * linear.slack
        for view in linear.views:
            numbers = np.array(view.values, np.float64)[view.codes] * factor
            by_class[view.node] = by_class.get(view.node, 0) + numbers
            size += abs(numbers).max()
        for real, weight in linear.reals:
            by_real.setdefault(real, []).append(weight * factor)
            is_unmatched = side > 0 and not any(
                real is other for given, _ in terms for other, _ in given.reals
            )
            if isinstance(real, Curve) and is_unmatched:  # a new node that only gives a sum a column
                bends = real.signs.tolist() == real.slopes.tolist() == [1, -1]
                require(bends and not real.knots.any() and not real.level, "a curve is not a plain sum")
                pending.append((real.source, by_real[real].pop(), side))

    low = sum(constants) + sum(numbers.min() for numbers in by_class.values())
    high = sum(constants) + sum(numbers.max() for numbers in by_class.values())
    cancels = all(abs(sum(factors)) <= _FLOAT64 * sum(map(abs, factors)) for factors in by_real.values())
    size += sum(map(abs, constants))
    require(cancels and max(-low, high) <= _FLOAT64 * size, "its sum is not the program's")
    require(
        slack >= -_FLOAT64 * size - claimed.slack * _FLOAT64, "it forgets how Python rounded its operands"
    )
    return max(slack, 0.0)
