"""Functions that compare real scores, as a classifier does, when the scores have too many values to list.

The function is called on symbols. Each comparison that it makes becomes a staircase on the difference of the
two sides, and the function is called again for each answer. Its result is then a table of those staircases.
float32 cannot tell the sign of a very small difference, so `run` refuses an input on which one decides.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from rasp_anchor.compiler.front.arithmetic import NotLinear, Symbol, added, is_plain, scaled
from rasp_anchor.compiler.front.builder import Builder, fingerprint, whole
from rasp_anchor.compiler.front.merging import grid_for
from rasp_anchor.compiler.front.numbers import Number, staircase
from rasp_anchor.compiler.graph import NUMBER, Linear, Mean, Steps, View
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.values import Interner, Value, is_ordinary_number

_HARMLESS = (max, min, abs, sorted, range, len, enumerate, zip, tuple, list, sum, int, bool, all, any, np)
_ATTRIBUTES = ("argmax", "argmin", "index", "__getitem__", "items", "values", "get")
_MOST_PATHS = 4096
_TOO_CLOSE = -1  # in place of a path's number
_NO_WEIGHTS = np.zeros(1)


@dataclass(frozen=True, eq=False)
class Undecided:
    """An S-op whose value is `outcomes[the code of cases]`, where some outcomes have scores inside."""

    cases: View
    outcomes: Sequence[Value]


@dataclass(frozen=True, eq=False)
class _Question(BaseException):
    """A comparison that the function makes, and that has no answer yet."""

    compare: Callable[[float, float], bool]
    left: Linear
    right: Linear


@dataclass(frozen=True, eq=False)
class _Score(Symbol):
    """A symbol that can also be compared. It gets its answers from the path that is being followed."""

    answers: list[bool]
    is_numpy: bool  # then a comparison gives NumPy's True or False, which do not add as Python's do

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operation to this class

    def _ask(self, compare: Callable[[float, float], bool], other: Any) -> Any:
        answer = self._answer(compare, other)
        return np.bool_(answer) if self._meets_numpy(other) else answer

    def _answer(self, compare: Callable[[float, float], bool], other: Any) -> bool:
        if isinstance(other, _Score) and other.linear is self.linear:
            return compare(0, 0)
        if not isinstance(other, _Score) and not (is_ordinary_number(other) and other == other):
            raise NotLinear
        if not isinstance(other, _Score) and math.isinf(other):  # as in `best = -math.inf`
            return compare(0, float(other))
        if self.answers:
            return self.answers.pop(0)
        right = other.linear if isinstance(other, _Score) else Linear(constant=float(other))
        raise _Question(compare, self.linear, right)

    def _meets_numpy(self, other: Any) -> bool:
        return self.is_numpy or type(other) is np.float64 or (isinstance(other, _Score) and other.is_numpy)

    def __add__(self, other: Any) -> Self:
        return replace(super().__add__(other), is_numpy=self._meets_numpy(other))

    def __mul__(self, other: Any) -> Self:
        return replace(super().__mul__(other), is_numpy=self._meets_numpy(other))

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: Any) -> Any:
        return self._ask(operator.lt, other)

    def __le__(self, other: Any) -> Any:
        return self._ask(operator.le, other)

    def __gt__(self, other: Any) -> Any:
        return self._ask(operator.gt, other)

    def __ge__(self, other: Any) -> Any:
        return self._ask(operator.ge, other)

    def __eq__(self, other: Any) -> Any:
        return self._ask(operator.eq, other)

    def __ne__(self, other: Any) -> Any:
        return self._ask(operator.ne, other)

    def __abs__(self) -> "_Score":
        return -self if self < 0 else self

    __hash__ = __repr__ = Symbol._refuse


@dataclass(frozen=True, eq=False)
class _Path:
    """A call of the function, with the answers to its comparisons so far."""

    arguments: tuple[Value, ...]
    answers: tuple[bool, ...]
    question: _Question | None = None  # the next one. If there is none, the call has its `result`
    result: Value = None


@dataclass(frozen=True)
class _Sign:
    """The sign of a difference: -1, 0 or 1. With a `margin`, 0 only says that it is smaller than that."""

    view: View
    margin: float | None


class Decisions:
    """Lowers the functions that compare scores. Each distinct comparison gets one staircase."""

    def __init__(self, builder: Builder, *, signs: bool) -> None:
        """With `signs`, a score may be compared with 0, and not only with another score."""
        self.builder = builder
        self.takes_signs = signs
        self.used = False
        self._signs: dict[Hashable, _Sign] = {}
        self._answers: list[bool] = []  # shared by all scores

    def decide(
        self, function: Any, operands: Sequence[View | Number | Undecided], origin: Origin
    ) -> View | Undecided | None:
        """A Map or SequenceMap, if it only adds, scales and compares scores, or passes them on."""
        is_approximate = any(isinstance(operand, Number) and not operand.list_values for operand in operands)
        if is_approximate or not is_plain(function, _is_harmless, _ATTRIBUTES):
            return None
        try:
            cases, arguments = self._arguments(list(map(self._as_cases, operands)), origin)
            paths = [self._follow(function, given, ()) for given in arguments]
            return self._explore(function, replace(cases, values=range(len(paths))), paths, origin)
        except NotLinear:
            return None

    def _arguments(self, operands: list[Undecided], origin: Origin) -> tuple[View, list[tuple[Value, ...]]]:
        """A view that tells the case of every operand, and the arguments for each of its values."""
        first, last = operands[0], operands[-1]
        if len(operands) == 1:
            return first.cases, [(outcome,) for outcome in first.outcomes]
        cases, firsts, lasts = self.builder.pair(first.cases, last.cases, origin, "cases")
        pairs = zip(firsts.tolist(), lasts.tolist(), strict=True)
        return cases, [(first.outcomes[a], last.outcomes[b]) for a, b in pairs]

    def _as_cases(self, operand: View | Number | Undecided) -> Undecided:
        if isinstance(operand, View):
            return Undecided(operand, operand.values)
        if isinstance(operand, Number):
            is_numpy, *others = {type(value) is np.float64 for value in operand.spread}
            if others:
                raise NotLinear
            score = _Score(operand.linear, _NO_WEIGHTS, self._answers, is_numpy)
            return Undecided(
                operand.kind, [score if kind is NUMBER else kind for kind in operand.kind.values]
            )
        return operand

    def _follow(self, function: Any, arguments: tuple[Value, ...], answers: tuple[bool, ...]) -> _Path:
        """Call the function until it ends, or asks what these answers do not tell."""
        if any(argument is None for argument in arguments):
            return _Path(arguments, answers)
        self._answers[:] = answers
        before = _key(arguments)
        try:
            path = _Path(arguments, answers, result=function(*arguments))
        except _Question as question:
            path = _Path(arguments, answers, question)
        except Exception:
            raise NotLinear from None
        if _key(arguments) != before:  # it changes an argument in place
            raise NotLinear
        return path

    def _explore(self, function: Any, cases: View, paths: list[_Path], origin: Origin) -> View | Undecided:
        """Answer one comparison at a time. The values of `cases` are places in `paths`."""
        margins = []
        while waiting := [path for path in map(paths.__getitem__, _open(cases)) if path.question]:
            if len(paths) > _MOST_PATHS:
                raise NotLinear
            earliest = min(waiting, key=lambda path: len(path.answers))
            assert earliest.question
            sign = self._sign(earliest.question, origin)
            margins += [sign.margin] if sign.margin else []
            moves = self._moves(function, paths, _open(cases), sign, earliest.question)
            step = replace(origin, name=f"{origin.name}.path")
            cases = self.builder.combine(partial(_moved, moves), cases, sign.view, step)

        if margins:
            self._forbid_close_calls(cases, max(margins), origin)
        # Any outcome will do for an input that is refused.
        results = [paths[place if place != _TOO_CLOSE else _open(cases)[0]].result for place in cases.values]
        distinct = Interner()
        codes = distinct.codes([_key(result) for result in results])
        outcomes = [results[place] for place in np.unique(codes, return_index=True)[1].tolist()]
        self.used = True
        view = View(cases.node, codes[cases.codes], range(len(outcomes)))
        return (
            Undecided(view, outcomes) if any(map(_has_a_score, outcomes)) else replace(view, values=outcomes)
        )

    def _moves(
        self, function: Any, paths: list[_Path], places: list[int], sign: _Sign, asked: _Question
    ) -> dict[tuple[int, int], int]:
        """Where each path that waits for this sign goes on each side of it. New paths are appended."""
        moves = {}
        for place in places:
            path = paths[place]
            if not path.question or _sides(path.question) != _sides(asked):
                continue
            continued: dict[bool, int] = {}
            for side in (-1, 1) if sign.margin else (-1, 0, 1):
                answer = path.question.compare(side, 0)
                if answer not in continued:
                    continued[answer] = len(paths)
                    paths.append(self._follow(function, path.arguments, (*path.answers, answer)))
                moves[place, side] = continued[answer]
            moves.setdefault((place, 0), _TOO_CLOSE)
        return moves

    def _sign(self, question: _Question, origin: Origin) -> _Sign:
        """A staircase with a step on each side of 0, as close to it as float32 allows."""
        if _sides(question) in self._signs:
            return self._signs[_sides(question)]
        difference = added(question.left, scaled(question.right, -1))
        terms = len(difference.reals) + len(difference.views)
        is_a_sign = self.takes_signs and not question.right.constant
        if terms < (1 if is_a_sign else 2):
            raise NotLinear
        steps = staircase(
            self.builder, difference, (-1, 0, 1), replace(origin, name=f"{origin.name}.difference")
        )
        bounds = difference.bounds()
        margin = 10.0 ** math.floor(math.log10(max(bounds.worst, 1e-20)))
        while not _fits(steps, margin):
            margin *= 10
            if margin > bounds.magnitude:
                raise NotLinear
        is_exact = _least_difference(question.left, question.right) >= margin
        sign = _Sign(whole(self.builder.add(steps)), None if is_exact else margin)
        self._signs[_sides(question)] = sign
        return sign

    def _forbid_close_calls(self, cases: View, margin: float, origin: Origin) -> None:
        self.builder.forbid(
            cases,
            np.array(cases.values) == _TOO_CLOSE,
            f"the scores that {origin.name} compares differ by at least {margin:g}",
            f"{origin} compares scores that differ by less than {margin:g} here, which float32 cannot order. "
            "Change the input, or use whole numbers as weights: their ties are exact.",
        )


def _is_harmless(item: Any) -> bool:
    """Data, and the functions that can only compare scores or pass them on."""
    if type(item) in (tuple, list):
        return all(map(_is_harmless, item))
    if type(item) is dict:
        return _is_harmless(list(item.items()))
    is_data = item is None or type(item) in (str, range) or is_ordinary_number(item)
    return is_data or any(item is known for known in _HARMLESS)


def _moved(moves: dict[tuple[int, int], int], place: int, side: int) -> int:
    return moves.get((place, side), place)


def _open(cases: View) -> list[int]:
    return [place for place in cases.values if place != _TOO_CLOSE]


def _sides(question: _Question) -> Hashable:
    """A key that is equal for comparisons of the same two numbers."""
    return tuple(
        (
            tuple((fingerprint(view), tuple(view.values)) for view in side.views),
            side.reals,
            side.constant,
            side.slack,
        )
        for side in (question.left, question.right)
    )


def _key(result: Value) -> Value:
    """The result with a name in place of each score, so that equal results can be found."""
    if isinstance(result, _Score):
        return NUMBER, id(result.linear)
    if type(result) in (tuple, list):
        return type(result)(map(_key, result))
    if type(result) is dict:
        return {key: _key(value) for key, value in result.items()}
    if not isinstance(result, np.integer | np.bool_) and not _is_harmless(result):  # it might hide a score
        raise NotLinear
    return result


def _has_a_score(result: Value) -> bool:
    if type(result) is dict:
        result = list(result.values())
    return any(map(_has_a_score, result)) if type(result) in (tuple, list) else isinstance(result, _Score)


def _fits(steps: Steps, margin: float) -> bool:
    """Put the steps at half the margin on each side of 0. Gives whether float32 can tell them from it."""
    steps.points = np.array([-margin, 0, margin]) - steps.shift
    return grid_for(steps, None) is not None


def _least_difference(left: Linear, right: Linear) -> float:
    """How close two unequal scores can come, if they are means of whole numbers over the same positions.

    Python adds those exactly, so it sees a tie just where the true difference is 0. Otherwise this gives 0.
    """
    means = []
    for side in (left, right):
        if side.views or side.constant or side.slack or [factor for _, factor in side.reals] not in ([], [1]):
            return 0
        means += [real for real, _ in side.reals]
    selections = set()
    for mean in means:
        if not isinstance(mean, Mean) or mean.source.reals or mean.source.slack:
            return 0
        terms = [
            mean.default,
            mean.source.constant,
            *(value for view in mean.source.views for value in view.values),
        ]
        if any(term % 1 or abs(term) > 2**24 for term in terms):
            return 0
        selections.add(mean.selection)
    return 1 / selections.pop().most if len(selections) == 1 else 0
